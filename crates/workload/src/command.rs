//! Rewrites what any version of MongoDB recorded as the command that a driver would send today.

use dynaport_mql::command::{Category, CommandSpec};
use dynaport_mql::raw::{Builder, Doc, DocBuf, Kind, Value};
use dynaport_mql::{Namespace, Verb};

use crate::action::{
    LoggedOperation, Skip, begin, is_application_data, is_change_stream, is_report, is_tool, push_some,
    verb_named,
};
use crate::body::LoggedDocument;
use crate::entry::{EntryKind, LogEntry, number, text};
use crate::interpret::Interpretation;
use crate::recording::RecordedShape;

/// Where a change stream on a whole cluster is logged.
const CLUSTER: &str = "admin.$cmd.aggregate";

/// What `redactClientLogData` leaves of every value, even of a collection's name.
const REDACTED: &str = "###";

pub fn action(entry: &LogEntry) -> Result<LoggedOperation, Skip> {
    let (database, collection) = entry.namespace.split_once('.').ok_or(Skip::Ignored)?;
    let app_name = text(entry.fields, "appName");
    let is_wanted = is_application_data(database, collection) || entry.namespace == CLUSTER;
    if collection.is_empty() || !is_wanted || app_name.is_some_and(is_tool) {
        return Err(Skip::Ignored);
    }
    let recorded = EntryContext { entry, database, collection };
    let [command, query, update, origin] = &mut <[DocBuf; 4]>::default();
    let (command, query) =
        (LoggedDocument::of(entry, "command", command), LoggedDocument::of(entry, "query", query));
    if let Some(origin) = LoggedDocument::of(entry, "originatingCommand", origin) {
        return recorded.command(origin).map(LoggedOperation::into_get_more);
    }
    match (entry.op, command) {
        (EntryKind::Other, _) | (EntryKind::Command | EntryKind::Bulk, None) => Err(Skip::Ignored),
        (EntryKind::Bulk, Some(statement)) => recorded.bulk_statement(statement),
        (EntryKind::Insert, _) => Ok(recorded.insert(command.is_some_and(|body| body.is_cut))),
        (EntryKind::Update, Some(statement)) => {
            Ok(recorded.statements(Verb::Update, [statement], statement.is_cut))
        }
        (EntryKind::Remove, Some(statement)) => {
            Ok(recorded.statements(Verb::Delete, [statement], statement.is_cut))
        }
        (_, Some(command)) => recorded.command(command),
        (EntryKind::Query, None) => recorded.old_query(query.unwrap_or(LoggedDocument::EMPTY)),
        (EntryKind::GetMore, None) => {
            recorded.old_query(query.ok_or(Skip::Ignored)?).map(LoggedOperation::into_get_more)
        }
        (EntryKind::Update, None) => {
            Ok(recorded.old_write(Verb::Update, query, LoggedDocument::of(entry, "updateobj", update)))
        }
        (EntryKind::Remove, None) => Ok(recorded.old_write(Verb::Delete, query, None)),
    }
}

#[derive(Clone, Copy)]
struct EntryContext<'a> {
    entry: &'a LogEntry<'a>,
    database: &'a str,
    collection: &'a str,
}

impl EntryContext<'_> {
    fn action(
        self,
        verb: Verb,
        commands: impl IntoIterator<Item = Builder>,
        is_cut: bool,
    ) -> LoggedOperation {
        let commands: Vec<_> = commands.into_iter().map(Builder::finish).collect();
        let namespace = Namespace::new(self.database, self.collection);
        LoggedOperation {
            verb: Some(verb),
            refusal: None,
            namespace,
            is_truncated: is_cut || commands.is_empty(),
            commands,
            is_get_more: false,
        }
    }

    fn insert(self, is_cut: bool) -> LoggedOperation {
        self.action(Verb::Insert, [begin(Verb::Insert, self.collection)], is_cut)
    }

    fn command(self, outer: LoggedDocument) -> Result<LoggedOperation, Skip> {
        let body = unwrap(outer).unwrap_or(outer);
        let (name, target) = body.first().ok_or(if body.is_cut { Skip::Truncated } else { Skip::Ignored })?;
        let naming = |(name, target): (&[u8], Value)| verb_named(name).is_some() && target.as_str().is_some();
        if body.doc.fields().position(naming) > Some(0) {
            return Err(Skip::Reordered);
        }
        if name.eq_ignore_ascii_case(b"mapReduce") {
            return self.map_reduce(body).ok_or(Skip::Ignored);
        }
        let Some(verb) = verb_named(name) else { return self.refused_command(body).ok_or(Skip::Ignored) };
        let pipeline = body.child("pipeline", Kind::Array).map(|stages| stages.doc);
        if target.as_str().is_none() && pipeline.is_some_and(is_change_stream) {
            let Namespace { collection, .. } = &Namespace::without_collection(self.database);
            let mut command = begin(verb, collection);
            command.push_array("pipeline", pipeline.into_iter().flat_map(Doc::values).take(1));
            return Ok(EntryContext { collection, ..self }.action(verb, [command], false));
        }
        let collection = match target.as_str() {
            Some(REDACTED) if self.collection != "$cmd" => self.collection,
            Some(collection) => collection,
            None if !body.is_cut => return Err(Skip::Ignored),
            None if self.collection == "$cmd" => return Err(Skip::Truncated),
            None => self.collection,
        };
        if pipeline.is_some_and(is_report)
            || body.doc.get("explain").is_some()
            || !is_application_data(self.database, collection)
        {
            return Err(Skip::Ignored);
        }

        let recorded = EntryContext { collection, ..self };
        let list = |name| body.child(name, Kind::Array).into_iter().flat_map(LoggedDocument::elements);
        let mut command = match verb {
            Verb::Update => return Ok(recorded.statements(verb, list("updates"), body.is_cut)),
            Verb::Delete => return Ok(recorded.statements(verb, list("deletes"), body.is_cut)),
            _ => recorded.surviving(verb, body),
        };
        if let (Some(command), Some(_)) = (&mut command, unwrap(outer)) {
            push_some(command, "$readPreference", outer.whole("$readPreference"));
        }
        Ok(recorded.action(verb, command, body.is_cut))
    }

    /// Keeps what chooses its documents.
    fn map_reduce(self, body: LoggedDocument) -> Option<LoggedOperation> {
        let namespace = Namespace::new(self.database, body.first()?.1.as_str()?);
        let mut command = Builder::new().with("mapReduce", &*namespace.collection);
        ["query", "sort", "limit", "collation"]
            .into_iter()
            .for_each(|name| push_some(&mut command, name, body.whole(name)));
        let commands = vec![command.finish()];
        Some(LoggedOperation {
            verb: None,
            refusal: None,
            namespace,
            commands,
            is_truncated: body.is_cut,
            is_get_more: false,
        })
    }

    /// A command that is no read or write belongs to the workload only if the gateway would refuse it.
    fn refused_command(self, body: LoggedDocument) -> Option<LoggedOperation> {
        let of_definition = || {
            CommandSpec::named(body.doc).ok().filter(|spec| spec.category == Category::Definition)?;
            let namespace = Namespace::new(self.database, body.first()?.1.as_str()?);
            Interpretation::of(&namespace, body.doc).ok()?.refusal
        };
        let RecordedShape { namespace, command, refusal } =
            RecordedShape::of_refused_command(self.database, body.doc, of_definition().as_deref())?;
        let commands = vec![command];
        Some(LoggedOperation {
            verb: None,
            refusal,
            namespace,
            commands,
            is_truncated: false,
            is_get_more: false,
        })
    }

    /// What is known of a command that has no statements, or `None` if that does not include its filter.
    fn surviving(self, verb: Verb, body: LoggedDocument) -> Option<Builder> {
        let mut command = begin(verb, self.collection);
        for (name, value) in body.whole_fields().skip(1).filter(|(name, _)| *name != b"documents") {
            command.push(name, value);
        }
        match verb {
            _ if !body.is_cut => {}
            Verb::Insert => {}
            Verb::Find => _ = body.whole("filter")?,
            Verb::Aggregate if body.whole("pipeline").is_some() => {}
            Verb::Aggregate => {
                let stages = body.child("pipeline", Kind::Array)?;
                stages.whole("0")?.as_document()?.get("$match")?;
                command.push_array("pipeline", stages.whole_fields().map(|(_, stage)| stage));
            }
            _ => {
                body.whole("query")?;
                push_some(
                    &mut command,
                    "update",
                    body.update("update").filter(|_| body.whole("update").is_none()),
                );
            }
        }
        Some(command)
    }

    fn statements<'b>(
        self,
        verb: Verb,
        list: impl IntoIterator<Item = LoggedDocument<'b>>,
        is_cut: bool,
    ) -> LoggedOperation {
        let commands = list.into_iter().filter_map(|statement| self.statement(verb, statement));
        self.action(verb, commands, is_cut)
    }

    /// Where an option was not recorded, what the statement did stands in for it.
    fn statement(self, verb: Verb, recorded: LoggedDocument) -> Option<Builder> {
        let flag = |name| recorded.whole(name).and_then(number).map(|flag| flag != 0.0);
        let mut statement = Builder::new();
        statement.push("q", recorded.whole("q")?.as_document()?.into());
        let list = if verb == Verb::Update {
            let multi = flag("multi").unwrap_or(self.entry.matched() > Some(1));
            let upsert = flag("upsert").unwrap_or(self.entry.upserted() > 0);
            statement.push("u", recorded.update("u").unwrap_or(Doc::EMPTY.into()));
            statement = statement.with("multi", multi).with("upsert", upsert);
            "updates"
        } else {
            let is_single = flag("limit").unwrap_or(self.entry.deleted() == Some(1));
            statement = statement.with("limit", i32::from(is_single));
            "deletes"
        };
        let mut command = begin(verb, self.collection);
        let spec = CommandSpec::of(verb);
        let (_, options) = spec.options.nested.iter().find(|(name, _)| *name == list)?;
        let is_written = |name: &&&str| matches!(**name, "q" | "u" | "multi" | "upsert" | "limit");
        for option in options.honoured.iter().chain(options.refused).filter(|name| !is_written(name)) {
            push_some(&mut statement, option, recorded.whole(option));
        }
        command.push_array(list, [statement.finish().as_doc().into()]);
        Some(command)
    }

    /// `bulkWrite` has its own names for the parts of a statement.
    fn bulk_statement(self, recorded: LoggedDocument) -> Result<LoggedOperation, Skip> {
        let verb = match recorded.first().and_then(|(name, _)| verb_named(name)) {
            Some(Verb::Insert) => return Ok(self.insert(recorded.is_cut)),
            Some(verb @ (Verb::Update | Verb::Delete)) => verb,
            _ => return Err(Skip::Ignored),
        };
        let mut statement = Builder::new();
        push_some(&mut statement, "q", recorded.whole("filter"));
        push_some(&mut statement, "u", recorded.update("updateMods"));
        push_some(&mut statement, "c", recorded.whole("constants"));
        if let Some(multi) = recorded.whole("multi").and_then(number) {
            statement = statement.with("limit", multi == 0.0);
        }
        recorded.whole_fields().for_each(|(name, value)| statement.push(name, value));
        Ok(self.assembled(verb, statement, recorded.is_cut))
    }

    fn assembled(self, verb: Verb, statement: Builder, is_cut: bool) -> LoggedOperation {
        let statement = statement.finish();
        self.statements(verb, [LoggedDocument { doc: statement.as_doc(), is_cut: false }], is_cut)
    }

    /// Before 3.6 a write has its filter and its update side by side, and no options.
    fn old_write(
        self,
        verb: Verb,
        query: Option<LoggedDocument>,
        update: Option<LoggedDocument>,
    ) -> LoggedOperation {
        let query = query.unwrap_or(LoggedDocument::EMPTY);
        let mut statement = Builder::new();
        push_some(&mut statement, "q", (!query.is_cut).then_some(query.doc.into()));
        push_some(&mut statement, "u", update.map(|update| update.doc.into()));
        self.assembled(verb, statement, update.is_some_and(|update| update.is_cut))
    }

    /// Before 3.6, `query` holds a bare filter, a filter with modifiers, or a whole command.
    fn old_query(self, query: LoggedDocument) -> Result<LoggedOperation, Skip> {
        let is_command = match query.first() {
            Some((b"find", target)) => target.as_str() == Some(self.collection),
            Some((b"getMore", _)) => query.doc.get("collection").is_some(),
            _ => false,
        };
        if is_command || self.collection == "$cmd" {
            return self.command(query);
        }
        let (filter, modifiers) =
            unwrap(query).map_or((query, LoggedDocument::EMPTY), |filter| (filter, query));
        if modifiers.whole("$explain").is_some() {
            return Err(Skip::Ignored);
        }
        let mut command = begin(Verb::Find, self.collection);
        command.push("filter", filter.doc.into());
        push_some(&mut command, "sort", modifiers.whole("$orderby").or(modifiers.whole("orderby")));
        push_some(&mut command, "$readPreference", modifiers.whole("$readPreference"));
        for option in ["min", "max", "returnKey", "maxScan", "snapshot", "hint"] {
            push_some(&mut command, option, modifiers.whole(&format!("${option}")));
        }
        push_some(&mut command, "showRecordId", modifiers.whole("$showDiskLoc"));
        for (option, counter) in [("skip", "ntoskip"), ("limit", "ntoreturn")] {
            if let Some(count @ 1..) =
                self.entry.counter(&[counter]).and_then(|count| i32::try_from(count).ok())
            {
                command = command.with(option, count);
            }
        }
        Ok(self.action(Verb::Find, (!filter.is_cut).then_some(command), query.is_cut))
    }
}

/// The filter or command that an old driver wrapped, in order to put modifiers beside it.
fn unwrap(body: LoggedDocument<'_>) -> Option<LoggedDocument<'_>> {
    let is_modifier = |name: &[u8]| matches!(name, b"query" | b"orderby" | [b'$', ..]);
    let is_wrapper = || body.doc.fields().all(|(name, _)| is_modifier(name));
    body.child("$query", Kind::Document)
        .or_else(|| body.child("query", Kind::Document).filter(|_| is_wrapper()))
}
