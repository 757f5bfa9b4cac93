//! One record of a profile or a log. The two name most things alike, so both are read in place as BSON.

use dynaport_mql::raw::{Doc, Value, View};

/// The kinds of record, which are named after the wire protocol's original operations.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    Command,
    Query,
    GetMore,
    Insert,
    Update,
    Remove,
    /// One statement of a `bulkWrite` command.
    Bulk,
    Other,
}

impl EntryKind {
    pub fn parse(name: &str) -> Option<Self> {
        Some(match name {
            "command" => Self::Command,
            "query" => Self::Query,
            "getmore" => Self::GetMore,
            "insert" => Self::Insert,
            "update" => Self::Update,
            "remove" => Self::Remove,
            "bulkWrite" | "msg" => Self::Bulk,
            "killcursors" | "none" => Self::Other,
            _ => return None,
        })
    }
}

#[derive(Clone, Copy)]
pub struct LogEntry<'a> {
    pub op: EntryKind,
    /// As logged, so perhaps `db.$cmd`.
    pub namespace: &'a str,
    pub at: Option<i64>,
    pub millis: Option<u64>,
    /// Only logs tell one connection from another.
    pub connection: Option<&'a str>,
    /// The command and the counters.
    pub fields: Doc<'a>,
    /// A JSON log drops the tail of a long command, and notes here, under the same name, where it cut.
    pub shortened: Doc<'a>,
}

impl<'a> LogEntry<'a> {
    /// `None` if this is not a document of `system.profile`.
    pub fn of_profile(document: Doc<'a>) -> Option<Self> {
        let entry = Self {
            op: EntryKind::parse(text(document, "op")?)?,
            namespace: text(document, "ns")?,
            // Amazon DocumentDB writes a number.
            at: date(document, "ts").or_else(|| count(document, "ts")?.try_into().ok()),
            millis: count(document, "millis"),
            connection: None,
            fields: document,
            shortened: Doc::EMPTY,
        };
        (entry.at.is_some() || entry.millis.is_some()).then_some(entry)
    }

    /// The first of these counters that is present. Most have had several names.
    pub fn counter(&self, names: &[&str]) -> Option<u64> {
        names.iter().find_map(|name| count(self.fields, name))
    }

    pub fn matched(&self) -> Option<u64> {
        self.counter(&["nMatched", "nupdated"])
    }

    pub fn deleted(&self) -> Option<u64> {
        self.counter(&["ndeleted"])
    }

    pub fn upserted(&self) -> u64 {
        self.counter(&["nUpserted", "upsert"]).unwrap_or(0)
    }

    /// Whether the server says for how long the write held its place in the oplog.
    pub fn times_oplog(&self) -> bool {
        self.fields.get("totalOplogSlotDurationMicros").is_some()
    }

    /// A command says so itself. A lone statement shows it by changing documents without a place in the oplog,
    /// which a transaction takes only when it commits; that tells something only if its server times others.
    pub fn is_in_transaction(&self, server_times_oplog: bool) -> bool {
        let has_changed = self.counter(&["nModified", "ndeleted"]) > Some(0) || self.upserted() > 0;
        let is_statement = matches!(self.op, EntryKind::Update | EntryKind::Remove);
        child(self.fields, "command").is_some_and(|command| command.get("autocommit").is_some())
            || (is_statement && has_changed && server_times_oplog && !self.times_oplog())
    }

    pub fn examined(&self) -> Option<u64> {
        self.counter(&["docsExamined", "nscannedObjects", "nscanned"])
    }
}

pub fn text<'a>(document: Doc<'a>, name: &str) -> Option<&'a str> {
    document.get(name)?.as_str()
}

pub fn child<'a>(document: Doc<'a>, name: &str) -> Option<Doc<'a>> {
    document.get(name)?.as_document()
}

pub fn date(document: Doc, name: &str) -> Option<i64> {
    match document.get(name)?.view() {
        View::Date(millis) => Some(millis),
        _ => None,
    }
}

/// A negative count, such as an `ntoreturn` that closes its cursor, is taken without its sign.
pub fn count(document: Doc, name: &str) -> Option<u64> {
    number(document.get(name)?).map(|number| number.abs() as u64)
}

/// JSON does not keep the type of a number, and a flag is `true` in a profile but `1` in a log.
pub fn number(value: Value) -> Option<f64> {
    match value.view() {
        View::Int32(number) => Some(number.into()),
        View::Int64(number) => Some(number as f64),
        View::Double(number) => Some(number),
        View::Bool(flag) => Some(flag.into()),
        _ => None,
    }
}
