//! `$queryStats`: a count for each shape of read, with the values replaced by their types.
//!
//! ```text
//! { key: { queryShape: { cmdNs: { db, coll }, command: "find", filter: { age: { $gt: "?number" } } } }, metrics }
//! ```

use std::collections::{BTreeSet, HashSet};

use dynaport_mql::raw::{Builder, Doc, Kind, OwnedValue, Value, View};
use dynaport_mql::{Namespace, Verb, json};

use crate::action::{
    begin, is_application_data, is_change_stream, is_report, is_tool, push_some, verb_named,
};
use crate::entry::{child, count, date, text};
use crate::evidence::EvidenceKind;
use crate::observed::Observed;
use crate::reader::Reader;

/// What is known across servers.
pub struct QueryStats {
    /// Collections whose reads are already on record in full.
    recorded: BTreeSet<Namespace>,
    /// The key and first sighting of each row, which another URI for the same server would repeat.
    seen: HashSet<(String, i64)>,
}

/// The rows of one server, oldest first.
pub struct QueryStatsRows<'a, 'r> {
    stats: &'a mut QueryStats,
    databases: &'a [String],
    reader: &'a mut Reader<'r>,
    source: usize,
}

impl QueryStats {
    pub fn new(recorded: BTreeSet<Namespace>) -> Self {
        Self { recorded, seen: HashSet::new() }
    }

    pub fn begin<'a, 'r>(
        &'a mut self,
        name: String,
        databases: &'a [String],
        reader: &'a mut Reader<'r>,
    ) -> QueryStatsRows<'a, 'r> {
        QueryStatsRows {
            source: reader.begin(name, EvidenceKind::QueryStats),
            stats: self,
            databases,
            reader,
        }
    }
}

impl QueryStatsRows<'_, '_> {
    pub fn take(&mut self, bson: &[u8]) {
        let evidence = &mut self.reader.tally(self.source).evidence;
        let Some(row) = Doc::parse(bson).ok().and_then(QueryStatsRow::parse) else {
            evidence.unreadable += 1;
            return;
        };
        // A rare query's own first sighting may be a moment ago, which would make it look frequent.
        let counting_since = *evidence.first.get_or_insert(row.first_seen);
        evidence.last = Some(row.as_of);
        let observed = row.observed(counting_since);
        // What is left of the server's own databases is a change stream on the whole cluster.
        let is_wanted =
            |namespace: &Namespace| self.databases.contains(&namespace.database) || namespace.is_internal();
        let Some(observed) = observed.filter(|observed| is_wanted(&observed.namespace)) else {
            evidence.ignored += row.executions;
            return;
        };
        if self.stats.recorded.contains(&observed.namespace)
            || !self.stats.seen.insert((row.hash.into(), row.first_seen))
        {
            evidence.repeated += row.executions;
        } else {
            self.reader.pass_on(self.source, observed);
        }
    }

    pub fn finish(self, refusal: Option<String>) {
        let evidence = &mut self.reader.tally(self.source).evidence;
        if evidence.operations > 0 {
            let gap = "It has no writes and no values, so it shows neither hot keys nor the width of a range, and \
                       it may count only a sample; add a profile.";
            evidence.gaps.push(gap.into());
        }
        if evidence.repeated > 0 {
            let gap = format!(
                "{} of its reads are left out, since another input covers their collections.",
                evidence.repeated
            );
            evidence.gaps.push(gap);
        }
        let empty =
            "It is empty; set the server parameter `internalQueryStatsRateLimit` to -1 to count every read.";
        evidence.gaps.extend(refusal.or_else(|| evidence.first.is_none().then(|| empty.into())));
    }
}

struct QueryStatsRow<'a> {
    hash: &'a str,
    key: Doc<'a>,
    shape: Doc<'a>,
    metrics: Doc<'a>,
    executions: u64,
    first_seen: i64,
    as_of: i64,
}

impl<'a> QueryStatsRow<'a> {
    fn parse(row: Doc<'a>) -> Option<Self> {
        let (key, metrics) = (child(row, "key")?, child(row, "metrics")?);
        Some(Self {
            hash: text(row, "keyHash")?,
            key,
            shape: child(key, "queryShape")?,
            metrics,
            executions: count(metrics, "execCount")?,
            first_seen: date(metrics, "firstSeenTimestamp")?,
            as_of: date(row, "asOf")?,
        })
    }

    /// `None` unless this is a read by the application.
    fn observed(&self, counting_since: i64) -> Option<Observed> {
        let target = child(self.shape, "cmdNs")?;
        let (database, collection) = (text(target, "db")?, text(target, "coll")?);
        let verb = verb_named(text(self.shape, "command")?.as_bytes())?;
        let app_name =
            child(self.key, "client").and_then(|client| text(child(client, "application")?, "name"));
        let pipeline = self.shape.get("pipeline").and_then(Value::as_array);
        let is_change_stream = pipeline.is_some_and(is_change_stream);
        let is_ignored = !matches!(verb, Verb::Find | Verb::Aggregate | Verb::Count | Verb::Distinct)
            || !(is_application_data(database, collection) || is_change_stream)
            || app_name.is_some_and(is_tool)
            || self.key.get("explain").is_some()
            || pipeline.is_some_and(is_report);
        if is_ignored || self.executions == 0 {
            return None;
        }

        let metric = |name, part| count(child(self.metrics, name)?, part);
        let limit = metric("docsReturned", "max").unwrap_or(1).max(1).cast_signed();
        let mut command = begin(verb, collection);
        for (name, value) in self.shape.fields().filter(|(name, _)| !matches!(*name, b"cmdNs" | b"command")) {
            fill_in(name, value, limit, &mut command);
        }
        push_some(&mut command, "$readPreference", self.key.get("$readPreference"));
        let says_something = |concern: &Doc| {
            text(*concern, "level").is_some_and(|level| level != "local")
                || concern.get("afterClusterTime").is_some()
        };
        if let Some(concern) = child(self.key, "readConcern").filter(says_something) {
            fill_in(b"readConcern", concern.into(), limit, &mut command);
        }
        Some(Observed {
            namespace: Namespace::new(database, collection),
            command: command.finish(),
            refusal: None,
            at: None,
            executions: self.executions,
            documents: metric("docsReturned", "sum").filter(|_| matches!(verb, Verb::Find | Verb::Aggregate)),
            upserted: 0,
            examined: metric("docsExamined", "sum"),
            seconds: Some((self.as_of.abs_diff(counting_since) as f64 / 1000.0).max(1.0)),
        })
    }
}

/// Copies a field, with stand-ins for its placeholders. The largest answer on record stands in for a limit.
fn fill_in(name: &[u8], value: Value, limit: i64, out: &mut Builder) {
    match (name, value.view()) {
        (b"limit" | b"$limit", View::String(b"?number")) => {
            out.push(name, OwnedValue::from(limit).as_value())
        }
        (b"$options", View::String(b"?string")) => out.push(name, OwnedValue::from("").as_value()),
        (_, View::Document(inner) | View::Array(inner)) => {
            let mut filled = Builder::new();
            inner.fields().for_each(|(name, value)| fill_in(name, value, limit, &mut filled));
            let filled = filled.finish();
            match value.kind() {
                Kind::Array => out.push_array(name, filled.as_doc().values()),
                _ => out.push(name, filled.as_doc().into()),
            }
        }
        _ => match value.as_str().and_then(stand_in).and_then(|text| json::parse_value(&text).ok()) {
            Some(stand_in) => out.push(name, stand_in.as_value()),
            None => out.push(name, value),
        },
    }
}

/// A value of a placeholder's type, in the shell's notation.
fn stand_in(placeholder: &str) -> Option<String> {
    if let Some(element) = placeholder.strip_prefix("?array<").and_then(|rest| rest.strip_suffix('>')) {
        return Some(format!("[{}]", stand_in(element).as_deref().unwrap_or("1")));
    }
    let value = match placeholder {
        "[]" => "[]",
        "?number" => "1",
        "?string" => "'a'",
        "?bool" => "true",
        "?null" => "null",
        "?undefined" => "undefined",
        "?date" => "new Date(0)",
        "?timestamp" => "Timestamp(1, 1)",
        "?objectId" => "ObjectId('000000000000000000000000')",
        "?binData" => "BinData(0, '')",
        "?regex" => "/a/",
        "?object" => "{ a: 1 }",
        "?array" => "[1]",
        "?minKey" => "MinKey",
        "?maxKey" => "MaxKey",
        _ => return None,
    };
    Some(value.into())
}
