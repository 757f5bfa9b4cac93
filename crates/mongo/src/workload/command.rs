//! Rewrites what any version of MongoDB recorded as the command that a driver would send today.

use dynaport_mql::raw::{Doc, Kind, Value};
use dynaport_mql::{Namespace, Verb, refused};

use super::action::{Action, Skip, begin, is_application_data, is_report, is_tool, verb_named};
use super::body::Body;
use super::entry::{Entry, Op, number, text};
use crate::builder::DocumentBuilder;

pub fn action(entry: &Entry) -> Result<Action, Skip> {
    let (database, collection) = entry.namespace.split_once('.').ok_or(Skip::Ignored)?;
    let app_name = text(entry.fields, "appName");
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
        (Op::Other, _) | (Op::Command | Op::Bulk, None) => Err(Skip::Ignored),
        (Op::Bulk, Some(statement)) => recorded.bulk_statement(statement),
        (Op::Insert, _) => Ok(recorded.insert(command.is_some_and(|body| body.is_cut))),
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

    fn insert(self, is_cut: bool) -> Action {
        self.action(Verb::Insert, [begin(Verb::Insert, self.collection)], is_cut)
    }

    fn command(self, outer: Body) -> Result<Action, Skip> {
        let body = unwrap(outer).unwrap_or(outer);
        let (name, target) = body.first().ok_or(if body.is_cut { Skip::Truncated } else { Skip::Ignored })?;
        let naming = |(name, target): (&[u8], Value)| verb_named(name).is_some() && target.as_str().is_some();
        if body.doc.fields().position(naming) > Some(0) {
            return Err(Skip::Reordered);
        }
        let is_obsolete =
            [&b"mapreduce"[..], b"group", b"geoNear"].iter().any(|old| old.eq_ignore_ascii_case(name));
        let verb = verb_named(name).ok_or(if is_obsolete { Skip::Obsolete } else { Skip::Ignored })?;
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
        let mut command = begin(verb, self.collection);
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
                command.optional(b"update", body.update("update").filter(|_| body.whole("update").is_none()));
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
        let flag = |name| recorded.whole(name).and_then(number).map(|flag| flag != 0.0);
        let mut statement = DocumentBuilder::new();
        statement.value(b"q", recorded.whole("q")?.as_document()?.into());
        let list: &[u8] = if verb == Verb::Update {
            let multi = flag("multi").unwrap_or(self.entry.matched() > Some(1));
            let upsert = flag("upsert").unwrap_or(self.entry.upserted() > 0);
            statement.value(b"u", recorded.update("u").unwrap_or(Doc::EMPTY.into()));
            statement.field(b"multi", Kind::Bool, &[multi.into()]);
            statement.field(b"upsert", Kind::Bool, &[upsert.into()]);
            b"updates"
        } else {
            let is_single = flag("limit").unwrap_or(self.entry.deleted() == Some(1));
            statement.field(b"limit", Kind::Int32, &i32::from(is_single).to_le_bytes());
            b"deletes"
        };
        for option in ["collation", "arrayFilters", "hint", "sort"].iter().chain(refused::of_statement(verb))
        {
            statement.optional(option.as_bytes(), recorded.whole(option));
        }
        let mut statements = DocumentBuilder::new();
        statements.field(b"0", Kind::Document, &statement.finish());
        let mut command = begin(verb, self.collection);
        command.field(list, Kind::Array, &statements.finish());
        Some(command)
    }

    /// `bulkWrite` has its own names for the parts of a statement.
    fn bulk_statement(self, recorded: Body) -> Result<Action, Skip> {
        let verb = match recorded.first().and_then(|(name, _)| verb_named(name)) {
            Some(Verb::Insert) => return Ok(self.insert(recorded.is_cut)),
            Some(verb @ (Verb::Update | Verb::Delete)) => verb,
            _ => return Err(Skip::Ignored),
        };
        let mut statement = DocumentBuilder::new();
        statement.optional(b"q", recorded.whole("filter"));
        statement.optional(b"u", recorded.update("updateMods"));
        if let Some(multi) = recorded.whole("multi").and_then(number) {
            statement.field(b"limit", Kind::Bool, &[(multi == 0.0).into()]);
        }
        recorded.whole_fields().for_each(|(name, value)| statement.value(name, value));
        Ok(self.assembled(verb, statement, recorded.is_cut))
    }

    fn assembled(self, verb: Verb, statement: DocumentBuilder, is_cut: bool) -> Action {
        let statement = statement.finish();
        self.statements(verb, Doc::parse(&statement).map(|doc| Body { doc, is_cut: false }), is_cut)
    }

    /// Before 3.6 a write has its filter and its update side by side, and no options.
    fn old_write(self, verb: Verb, query: Option<Body>, update: Option<Body>) -> Action {
        let query = query.unwrap_or(Body::EMPTY);
        let mut statement = DocumentBuilder::new();
        statement.optional(b"q", (!query.is_cut).then_some(query.doc.into()));
        statement.optional(b"u", update.map(|update| update.doc.into()));
        self.assembled(verb, statement, update.is_some_and(|update| update.is_cut))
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
        let mut command = begin(Verb::Find, self.collection);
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
    let is_modifier = |name: &[u8]| matches!(name, b"query" | b"orderby" | [b'$', ..]);
    let is_wrapper = || body.doc.fields().all(|(name, _)| is_modifier(name));
    body.child("$query", Kind::Document)
        .or_else(|| body.child("query", Kind::Document).filter(|_| is_wrapper()))
}
