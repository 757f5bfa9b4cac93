//! The reads and writes that make up a workload, and how to tell them from all else that a server does.

use dynaport_mql::raw::{Builder, Doc, DocBuf, Value};
use dynaport_mql::{Namespace, Verb};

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

pub fn begin(verb: Verb, collection: &str) -> Builder {
    Builder::new().with(verb.name(), collection)
}

/// Adds a field if there is a value for it.
pub fn push_some(document: &mut Builder, name: &str, value: Option<Value<'_>>) {
    value.into_iter().for_each(|value| document.push(name, value));
}

/// What an entry says that the application did.
pub struct LoggedOperation {
    /// Unset for a command that the gateway lacks, or a definition that it refuses.
    pub verb: Option<Verb>,
    pub refusal: Option<String>,
    pub namespace: Namespace,
    /// One for each statement whose filter is known.
    pub commands: Vec<DocBuf>,
    pub is_truncated: bool,
    pub is_get_more: bool,
}

impl LoggedOperation {
    pub fn into_get_more(self) -> Self {
        Self { is_get_more: true, ..self }
    }
}

/// Why an entry is no operation of the workload.
pub enum Skip {
    /// It is not a read or a write by the application.
    Ignored,
    /// Too little was recorded to tell.
    Truncated,
    /// A tool such as `jq -S` has moved its fields, so its sort is not to be trusted either.
    Reordered,
}

pub fn is_tool(app_name: &str) -> bool {
    TOOLS.iter().any(|tool| app_name.starts_with(tool))
}

pub fn is_application_data(database: &str, collection: &str) -> bool {
    !database.is_empty() && !Namespace::new(database, collection).is_internal()
}

pub fn is_report(pipeline: Doc) -> bool {
    REPORTS.iter().any(|stage| starts_with(pipeline, stage))
}

pub fn is_change_stream(pipeline: Doc) -> bool {
    starts_with(pipeline, "$changeStream")
}

fn starts_with(pipeline: Doc, stage: &str) -> bool {
    pipeline.values().next().and_then(Value::as_document).is_some_and(|first| first.get(stage).is_some())
}
