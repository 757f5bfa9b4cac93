//! The reads and writes that make up a workload, and how to tell them from all else that a server does.

use dynaport_mql::raw::Doc;
use dynaport_mql::{Namespace, Verb};

use crate::builder::DocumentBuilder;
use crate::catalog::is_internal;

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

pub fn verb_named(name: &[u8]) -> Option<Verb> {
    Verb::named(str::from_utf8(name).ok()?)
}

pub fn begin(verb: Verb, collection: &str) -> DocumentBuilder {
    let mut command = DocumentBuilder::new();
    command.string(verb.name().as_bytes(), collection);
    command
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
    /// A tool such as `jq -S` has moved its fields, so its sort is not to be trusted either.
    Reordered,
}

pub fn is_tool(app_name: &str) -> bool {
    TOOLS.iter().any(|tool| app_name.starts_with(tool))
}

pub fn is_application_data(database: &str, collection: &str) -> bool {
    !database.is_empty() && !is_internal(&Namespace::new(database, collection))
}

pub fn is_report(pipeline: Doc) -> bool {
    let first = pipeline.values().next().and_then(|stage| stage.as_document());
    first.is_some_and(|stage| REPORTS.iter().any(|name| stage.get(name).is_some()))
}
