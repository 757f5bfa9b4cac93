//! The hand-written workload: queries and rates for a team with no logs, and what any team knows that
//! its data cannot show.

use std::path::Path;

use bson::{Bson, RawDocumentBuf, doc};
use dynaport_mql::raw::Doc;
use dynaport_mql::{Namespace, Verb, json};
use dynaport_query::Hint;
use dynaport_workload::Interpretation;
use serde::Deserialize;
use toml::Spanned;

use super::Hints;
use super::refused::obstacle;
use super::shape::{Origin, Shape};
use crate::Error;
use crate::input::TomlFile;

/// Far above any real rate or size, and far below where arithmetic overflows.
pub(super) const LARGEST: f64 = 1e18;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    query: Vec<Spanned<WrittenQuery>>,
    #[serde(default)]
    collection: Vec<Spanned<Hints>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenQuery {
    namespace: Namespace,
    // One of these says what it is.
    find: Option<String>,
    count: Option<String>,
    aggregate: Option<String>,
    insert: Option<f64>,
    update: Option<String>,
    find_and_modify: Option<String>,
    delete: Option<String>,
    // And one of these how often it runs.
    per_second: Option<f64>,
    per_minute: Option<f64>,
    per_hour: Option<f64>,
    per_day: Option<f64>,
    rising_to: Option<f64>,

    sort: Option<String>,
    projection: Option<String>,
    limit: Option<u32>,
    change: Option<String>,
    #[serde(default)]
    many: bool,
    #[serde(default)]
    upsert: bool,
    #[serde(default)]
    secondary: bool,
    #[serde(default)]
    transaction: bool,
    documents: Option<f64>,
    hottest_share: Option<f64>,
}

pub(super) struct Written {
    pub shapes: Vec<(Namespace, Shape)>,
    pub hints: Vec<(Namespace, Hints)>,
}

impl Written {
    pub fn namespaces(&mut self) -> impl Iterator<Item = &mut Namespace> {
        let of_hints = self.hints.iter_mut().map(|(namespace, _)| namespace);
        self.shapes.iter_mut().map(|(namespace, _)| namespace).chain(of_hints)
    }
}

pub(super) fn read(path: &Path) -> Result<Written, Error> {
    let file = TomlFile::open(path)?;
    let File { query, collection } = file.parse()?;
    if query.is_empty() && collection.is_empty() {
        return Err(file.invalid(0, "this is no workload: it has neither a [[query]] nor a [[collection]]"));
    }
    let shapes = query.iter().map(|query| {
        query.get_ref().shape().map_err(|problem| file.invalid_table(query.span().start, problem))
    });
    let hints = collection.iter().map(|hints| {
        hints.get_ref().checked().map_err(|problem| file.invalid_table(hints.span().start, problem))
    });
    Ok(Written { shapes: shapes.collect::<Result<_, _>>()?, hints: hints.collect::<Result<_, _>>()? })
}

impl WrittenQuery {
    fn shape(&self) -> Result<(Namespace, Shape), String> {
        let rates = [
            (self.per_second, 1.0),
            (self.per_minute, 60.0),
            (self.per_hour, 3600.0),
            (self.per_day, 86_400.0),
        ];
        let rates = rates.into_iter().filter_map(|(rate, seconds)| Some((rate?, seconds)));
        let (rate, seconds) =
            only(rates).ok_or("a query needs one of per_second, per_minute, per_hour and per_day")?;
        within("the rate", Some(rate), LARGEST)?;
        within("`rising_to`", self.rising_to, LARGEST)?;
        within("`documents`", self.documents, LARGEST)?;
        within("`insert`", self.insert, 1e9)?;
        if let Some(share) = self.hottest_share.filter(|share| !(0.0..=1.0).contains(share)) {
            let percent = if (1.0..=100.0).contains(&share) { share } else { 25.0 };
            return Err(format!(
                "`hottest_share` is a share from 0 to 1; write {percent}% as {}",
                percent / 100.0
            ));
        }

        let command = RawDocumentBuf::try_from(&self.command()?).map_err(|error| error.to_string())?;
        let command = Doc::parse(command.as_bytes()).map_err(|error| error.to_string())?;
        let interpretation = Interpretation::of(&self.namespace, command).map_err(|error| error.message)?;
        let operation = interpretation.operation().expect("each of the verbs is a statement");
        let unused = [
            (
                "sort",
                self.sort.is_some()
                    && !matches!(operation.verb, Verb::Find | Verb::FindAndModify | Verb::Update),
            ),
            ("limit", self.limit.is_some() && !matches!(operation.verb, Verb::Find | Verb::Count)),
            ("projection", self.projection.is_some() && operation.verb != Verb::Find),
            (
                "change",
                self.change.is_some() && !matches!(operation.verb, Verb::Update | Verb::FindAndModify),
            ),
            ("hottest_share", self.hottest_share.is_some() && operation.verb == Verb::Insert),
            ("transaction", self.transaction && !operation.in_transaction),
            ("upsert", self.upsert && !operation.upserts),
            ("many", self.many && !matches!(operation.verb, Verb::Update | Verb::Delete)),
            ("secondary", self.secondary && !operation.accepts_lag),
        ];
        if let Some((option, _)) = unused.iter().find(|(_, is_unused)| *is_unused) {
            return Err(format!("`{option}` does not go with {}", operation.verb.name()));
        }
        let shape = Shape {
            per_second_now: rate / seconds,
            documents: self.insert.or(self.documents),
            hottest_share: self.hottest_share,
            hint: interpretation.statement.as_ref().and_then(Hint::of),
            obstacle: interpretation.refusal.as_deref().map(obstacle),
            ..Shape::new(operation, self.rising_to.unwrap_or(rate).max(rate) / seconds, Origin::Written)
        };
        Ok((self.namespace.clone(), shape))
    }

    /// The command that a driver would send.
    fn command(&self) -> Result<bson::Document, String> {
        let verbs = [
            ("find", &self.find),
            ("count", &self.count),
            ("aggregate", &self.aggregate),
            ("update", &self.update),
            ("find_and_modify", &self.find_and_modify),
            ("delete", &self.delete),
            ("insert", &self.insert.map(|_| "{}".into())),
        ];
        let (verb, text) = only(verbs.into_iter().filter_map(|(verb, text)| Some((verb, text.clone()?))))
            .ok_or(
                "a query needs one of find, count, aggregate, insert, update, find_and_modify and delete",
            )?;
        let filter = parse(verb, &text)?;
        let optional = |name, text: &Option<String>| parse(name, text.as_deref().unwrap_or("{}"));
        let (sort, limit) = (optional("sort", &self.sort)?, i64::from(self.limit.unwrap_or(0)));
        let change = || {
            parse(
                "change",
                self.change
                    .as_deref()
                    .ok_or(format!("{verb} needs a `change`, such as '{{$set: {{state: 1}}}}'"))?,
            )
        };
        let mut command = match verb {
            "find" => {
                doc! { "find": 1, "filter": filter, "sort": sort, "limit": limit, "projection": optional("projection", &self.projection)? }
            }
            "count" => doc! { "count": 1, "query": filter, "limit": limit },
            "aggregate" => doc! { "aggregate": 1, "pipeline": filter },
            "update" => {
                let sort = if self.sort.is_some() { sort } else { Bson::Null };
                doc! { "update": 1, "updates": [{ "q": filter, "u": change()?, "sort": sort, "multi": self.many, "upsert": self.upsert }] }
            }
            "find_and_modify" => {
                doc! { "findAndModify": 1, "query": filter, "update": change()?, "sort": sort, "upsert": self.upsert }
            }
            "delete" => doc! { "delete": 1, "deletes": [{ "q": filter, "limit": i32::from(!self.many) }] },
            _ => doc! { "insert": 1 },
        };
        if self.secondary {
            command.insert("$readPreference", doc! { "mode": "secondary" });
        }
        if self.transaction {
            command.insert("autocommit", false);
        }
        Ok(command)
    }
}

fn only<T>(mut all: impl Iterator<Item = T>) -> Option<T> {
    all.next().filter(|_| all.next().is_none())
}

pub(super) fn within(name: &str, value: Option<f64>, largest: f64) -> Result<(), String> {
    match value {
        Some(value) if value > largest => Err(format!("{name} must be at most {largest}")),
        Some(value) if value < 0.0 || value.is_nan() => Err(format!("{name} must be a number, zero or more")),
        _ => Ok(()),
    }
}

fn parse(name: &str, text: &str) -> Result<Bson, String> {
    let invalid = |cause: &dyn std::fmt::Display| format!("`{name}` is not valid JSON: {cause}");
    let value = json::parse_value(text).map_err(|cause| invalid(&cause))?;
    let value = value.as_value();
    let raw = || {
        bson::RawDocument::from_bytes(value.as_bytes())
            .and_then(bson::Document::try_from)
            .map_err(|cause| invalid(&cause))
    };
    match (value.as_document(), value.as_array()) {
        (Some(_), _) => raw().map(Bson::Document),
        (_, Some(_)) => Ok(Bson::Array(raw()?.into_iter().map(|(_, element)| element).collect())),
        _ => Err(format!("`{name}` must be a JSON document")),
    }
}
