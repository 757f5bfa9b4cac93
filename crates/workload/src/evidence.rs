//! What an input holds, and what it lacks.

use std::collections::BTreeMap;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum EvidenceKind {
    Profile,
    JsonLog,
    TextLog,
    QueryStats,
    IndexStats,
    /// Written by a gateway.
    Recording,
}

/// Where in an input an entry was.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Line(u64),
    /// Counted after any decompression.
    Byte(u64),
    Server,
}

/// What one input holds, and what it lacks.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Evidence {
    /// The path, or the server without its credentials and what was read from it.
    pub name: String,
    pub kind: EvidenceKind,
    /// Every operation on record, whoever asked for it and however long it took.
    pub slow_operations: u64,
    /// The same by namespace as logged, so with `db.$cmd`, for the first 10,000 namespaces.
    pub logged_namespaces: BTreeMap<String, u64>,
    /// Those passed on, without `getMore`s.
    pub operations: u64,
    /// Logged twice here, or already seen in another input.
    pub repeated: u64,
    /// Not the application's reads or writes.
    pub ignored: u64,
    /// Recorded only in part. Those that kept their filter are among `operations` too.
    pub truncated: u64,
    pub unreadable: u64,
    /// The application's first operation here, repeated or not, in milliseconds since 1970.
    pub first: Option<i64>,
    pub last: Option<i64>,
    /// Next to nothing here is fast, so the hottest queries are absent.
    pub is_slow_only: bool,
    /// What is missing, in sentences, each with its remedy.
    pub gaps: Vec<String>,
}

impl Evidence {
    pub(crate) fn new(name: String, kind: EvidenceKind) -> Self {
        Self {
            name,
            kind,
            slow_operations: 0,
            logged_namespaces: BTreeMap::new(),
            operations: 0,
            repeated: 0,
            ignored: 0,
            truncated: 0,
            unreadable: 0,
            first: None,
            last: None,
            is_slow_only: false,
            gaps: Vec::new(),
        }
    }
}
