//! Rewrites what any version of MongoDB recorded as the command that a driver would send today.

use dynaport_mql::Namespace;
use dynaport_mql::raw::{Doc, Kind};

use super::body::Body;
use super::entry::{Entry, Op};
use crate::builder::DocumentBuilder;

/// Programs that copy, browse or watch over the data, by the start of their `appName`.
const TOOLS: [&str; 10] = [
    "dynaport",
    "mongodump",
    "mongorestore",
    "mongoexport",
    "mongoimport",
    "mongosync",
    "MongoDB Compass",
    "MongoDB Automation Agent",
    "MongoDB Monitoring Module",
    "MongoDB CPS Module",
];

/// Stages that begin a pipeline about a collection, rather than one over its documents.
const REPORTS: [&str; 5] =
    ["$changeStream", "$collStats", "$indexStats", "$listSearchIndexes", "$planCacheStats"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Find,
    Aggregate,
    Count,
    Distinct,
    FindAndModify,
    Insert,
    Update,
    Delete,
}

impl Verb {
    const ALL: [Self; 8] = [
        Self::Find,
        Self::Aggregate,
        Self::Count,
        Self::Distinct,
        Self::FindAndModify,
        Self::Insert,
        Self::Update,
        Self::Delete,
    ];

    /// Old shells send `findandmodify`.
    pub fn parse(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|verb| verb.name().as_bytes().eq_ignore_ascii_case(name))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Find => "find",
            Self::Aggregate => "aggregate",
            Self::Count => "count",
            Self::Distinct => "distinct",
            Self::FindAndModify => "findAndModify",
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
        }
    }

    pub fn begin(self, collection: &str) -> DocumentBuilder {
        let mut command = DocumentBuilder::new();
        command.string(self.name().as_bytes(), collection);
        command
    }
}

/// What an entry says that the application did.
pub struct Action {
    pub verb: Verb,
    pub namespace: Namespace,
    /// One for each statement whose filter is known.
    pub commands: Vec<Vec<u8>>,
    pub is_truncated: bool,
    pub is_get_more: bool,
}

/// Why an entry is no action.
pub enum Skip {
    /// It is not a read or a write by the application.
    Ignored,
    /// It is, but in a command that has no form today.
    Obsolete,
    /// Too little was recorded to tell.
    Truncated,
}

pub fn is_tool(app_name: &str) -> bool {
    TOOLS.iter().any(|tool| app_name.starts_with(tool))
}

pub fn is_application_data(database: &str, collection: &str) -> bool {
    !matches!(database, "" | "admin" | "config" | "local") && !collection.starts_with("system.")
}

pub fn is_report(pipeline: Doc) -> bool {
    let first = pipeline.values().next().and_then(|stage| stage.as_document());
    first.is_some_and(|stage| REPORTS.iter().any(|name| stage.get(name).is_some()))
}

pub fn action(entry: &Entry) -> Result<Action, Skip> {
    let (database, collection) = entry.namespace.split_once('.').ok_or(Skip::Ignored)?;
    let app_name = entry.fields.get("appName").and_then(|name| name.as_str());
    if collection.is_empty() || !is_application_data(database, collection) || app_name.is_some_and(is_tool) {
        return Err(Skip::Ignored);
    }
    let recorded = Recorded { entry, database, collection };
    let [command, query, update, origin] = &mut [const { Vec::new() }; 4];
    let (command, query) = (Body::of(entry, "command", command), Body::of(entry, "query", query));
    if let Some(origin) = Body::of(entry, "originatingCommand", origin) {
        return recorded.command(origin).map(Action::into_get_more);
    }
    match (entry.op, command) {
        (Op::Other, _) | (Op::Command, None) => Err(Skip::Ignored),
        (Op::Insert, _) => Ok(recorded.action(
            Verb::Insert,
            Some(Verb::Insert.begin(collection)),
            command.is_some_and(|body| body.is_cut),
        )),
        (Op::Update, Some(statement)) => Ok(recorded.statements(Verb::Update, [statement], statement.is_cut)),
        (Op::Remove, Some(statement)) => Ok(recorded.statements(Verb::Delete, [statement], statement.is_cut)),
        (_, Some(command)) => recorded.command(command),
        (Op::Query, None) => recorded.old_query(query.unwrap_or(Body::EMPTY)),
        (Op::GetMore, None) => recorded.old_query(query.ok_or(Skip::Ignored)?).map(Action::into_get_more),
        (Op::Update, None) => {
            Ok(recorded.old_write(Verb::Update, query, Body::of(entry, "updateobj", update)))
        }
        (Op::Remove, None) => Ok(recorded.old_write(Verb::Delete, query, None)),
    }
}

impl Action {
    fn into_get_more(self) -> Self {
        Self { is_get_more: true, ..self }
    }
}

#[derive(Clone, Copy)]
struct Recorded<'a> {
    entry: &'a Entry<'a>,
    database: &'a str,
    collection: &'a str,
}

impl Recorded<'_> {
    fn action(self, verb: Verb, commands: impl IntoIterator<Item = DocumentBuilder>, is_cut: bool) -> Action {
        let commands: Vec<_> = commands.into_iter().map(DocumentBuilder::finish).collect();
        let namespace = Namespace::new(self.database, self.collection);
        Action { verb, namespace, is_truncated: is_cut || commands.is_empty(), commands, is_get_more: false }
    }

    fn command(self, outer: Body) -> Result<Action, Skip> {
        let body = unwrap(outer).unwrap_or(outer);
        let (name, target) = body.first().ok_or(if body.is_cut { Skip::Truncated } else { Skip::Ignored })?;
        let is_obsolete =
            [&b"mapreduce"[..], b"group", b"geoNear"].iter().any(|old| old.eq_ignore_ascii_case(name));
        let verb = Verb::parse(name).ok_or(if is_obsolete { Skip::Obsolete } else { Skip::Ignored })?;
        let collection = match target.as_str() {
            Some(collection) => collection,
            None if !body.is_cut => return Err(Skip::Ignored),
            None if self.collection == "$cmd" => return Err(Skip::Truncated),
            None => self.collection,
        };
        let is_report = body.child("pipeline", Kind::Array).is_some_and(|stages| is_report(stages.doc));
        if is_report || body.doc.get("explain").is_some() || !is_application_data(self.database, collection) {
            return Err(Skip::Ignored);
        }

        let recorded = Recorded { collection, ..self };
        let list = |name| body.child(name, Kind::Array).into_iter().flat_map(Body::elements);
        let mut command = match verb {
            Verb::Update => return Ok(recorded.statements(verb, list("updates"), body.is_cut)),
            Verb::Delete => return Ok(recorded.statements(verb, list("deletes"), body.is_cut)),
            _ => recorded.surviving(verb, body),
        };
        if let (Some(command), Some(_)) = (&mut command, unwrap(outer)) {
            command.optional(b"$readPreference", outer.whole("$readPreference"));
        }
        Ok(recorded.action(verb, command, body.is_cut))
    }

    /// What is known of a command that has no statements, or `None` if that does not include its filter.
    fn surviving(self, verb: Verb, body: Body) -> Option<DocumentBuilder> {
        let mut command = verb.begin(self.collection);
        for (name, value) in body.whole_fields().skip(1).filter(|(name, _)| *name != b"documents") {
            command.value(name, value);
        }
        match verb {
            _ if !body.is_cut => {}
            Verb::Insert => {}
            Verb::Find => _ = body.whole("filter")?,
            Verb::Aggregate if body.whole("pipeline").is_some() => {}
            Verb::Aggregate => {
                let stages = body.child("pipeline", Kind::Array)?;
                stages.whole("0")?.as_document()?.get("$match")?;
                let mut pipeline = DocumentBuilder::new();
                stages.whole_fields().for_each(|(index, stage)| pipeline.value(index, stage));
                command.field(b"pipeline", Kind::Array, &pipeline.finish());
            }
            _ => {
                body.whole("query")?;
                // Part of an update still tells which fields it changes.
                command
                    .optional(b"update", body.doc.get("update").filter(|_| body.whole("update").is_none()));
            }
        }
        Some(command)
    }

    fn statements<'b>(self, verb: Verb, list: impl IntoIterator<Item = Body<'b>>, is_cut: bool) -> Action {
        let commands = list.into_iter().filter_map(|statement| self.statement(verb, statement));
        self.action(verb, commands, is_cut)
    }

    /// Where an option was not recorded, what the statement did stands in for it.
    fn statement(self, verb: Verb, recorded: Body) -> Option<DocumentBuilder> {
        let flag = |name| recorded.whole(name).and_then(super::entry::number).map(|flag| flag != 0.0);
        let mut statement = DocumentBuilder::new();
        statement.value(b"q", recorded.whole("q")?.as_document()?.into());
        let list: &[u8] = if verb == Verb::Update {
            let multi = flag("multi").unwrap_or(self.entry.matched() > Some(1));
            let upsert = flag("upsert").unwrap_or(self.entry.upserted() > 0);
            statement.value(b"u", recorded.doc.get("u").unwrap_or(Doc::EMPTY.into()));
            statement.field(b"multi", Kind::Bool, &[multi.into()]);
            statement.field(b"upsert", Kind::Bool, &[upsert.into()]);
            b"updates"
        } else {
            let is_single = flag("limit").unwrap_or(self.entry.deleted() == Some(1));
            statement.field(b"limit", Kind::Int32, &i32::from(is_single).to_le_bytes());
            b"deletes"
        };
        for option in ["collation", "arrayFilters", "hint", "sort"] {
            statement.optional(option.as_bytes(), recorded.whole(option));
        }
        let mut statements = DocumentBuilder::new();
        statements.field(b"0", Kind::Document, &statement.finish());
        let mut command = verb.begin(self.collection);
        command.field(list, Kind::Array, &statements.finish());
        Some(command)
    }

    /// Before 3.6 a write has its filter and its update side by side, and no options.
    fn old_write(self, verb: Verb, query: Option<Body>, update: Option<Body>) -> Action {
        let query = query.unwrap_or(Body::EMPTY);
        let mut statement = DocumentBuilder::new();
        statement.optional(b"q", (!query.is_cut).then_some(query.doc.into()));
        statement.optional(b"u", update.map(|update| update.doc.into()));
        let statement = statement.finish();
        let statement = Doc::parse(&statement).map(|doc| Body { doc, is_cut: false });
        self.statements(verb, statement, update.is_some_and(|update| update.is_cut))
    }

    /// Before 3.6, `query` holds a bare filter, a filter with modifiers, or a whole command.
    fn old_query(self, query: Body) -> Result<Action, Skip> {
        let is_command = match query.first() {
            Some((b"find", target)) => target.as_str() == Some(self.collection),
            Some((b"getMore", _)) => query.doc.get("collection").is_some(),
            _ => false,
        };
        if is_command || self.collection == "$cmd" {
            return self.command(query);
        }
        let (filter, modifiers) = unwrap(query).map_or((query, Body::EMPTY), |filter| (filter, query));
        if modifiers.whole("$explain").is_some() {
            return Err(Skip::Ignored);
        }
        let mut command = Verb::Find.begin(self.collection);
        command.value(b"filter", filter.doc.into());
        command.optional(b"sort", modifiers.whole("$orderby").or(modifiers.whole("orderby")));
        command.optional(b"$readPreference", modifiers.whole("$readPreference"));
        for (option, counter) in [("skip", "ntoskip"), ("limit", "ntoreturn")] {
            if let Some(count @ 1..) =
                self.entry.counter(&[counter]).and_then(|count| i32::try_from(count).ok())
            {
                command.field(option.as_bytes(), Kind::Int32, &count.to_le_bytes());
            }
        }
        Ok(self.action(Verb::Find, (!filter.is_cut).then_some(command), query.is_cut))
    }
}

/// The filter or command that an old driver wrapped, in order to put modifiers beside it.
fn unwrap(body: Body<'_>) -> Option<Body<'_>> {
    let is_first = |name: &str| body.first().is_some_and(|(first, _)| first == name.as_bytes());
    body.child("$query", Kind::Document)
        .or_else(|| body.child("query", Kind::Document).filter(|_| is_first("query")))
}
