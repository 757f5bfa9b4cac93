//! The reads and writes that make up a workload, and how to tell them from all else that a server does.

use dynaport_mql::Namespace;
use dynaport_mql::raw::Doc;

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
const REPORTS: [&str; 4] = ["$collStats", "$indexStats", "$listSearchIndexes", "$planCacheStats"];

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

impl Action {
    pub fn into_get_more(self) -> Self {
        Self { is_get_more: true, ..self }
    }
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
