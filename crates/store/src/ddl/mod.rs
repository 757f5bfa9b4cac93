//! Commands that define collections, views and indexes, and those that list them.

mod capped;
mod create;
mod drop;
mod index_kinds;
mod indexes;
mod kinds;
mod listing;
mod modify;
mod options;
mod sizes;
mod specification;
mod staging;
mod tables;
mod uniqueness;

use dynaport_catalog::Definition;
use dynaport_layout::plan::CollectionPlan;
use dynaport_mql::raw::{DocBuf, Value};
use dynaport_mql::{Code, Error, Namespace, json};

pub use create::Design;
pub(crate) use create::{options_of, require_same_options};
pub use indexes::IndexesCreated;
pub(crate) use indexes::{building, with_indexes};
pub(crate) use kinds::with_sorted_source;
pub(crate) use options::normalize;
pub(crate) use sizes::narrowed;
pub use sizes::{DataSize, Statistics};
pub(crate) use staging::remove_abandoned_staging;
pub(crate) use tables::set_aside;

use crate::Result;
use crate::catalog_cache::{CatalogCache, Snapshot, is_a_view};
use crate::changes::definition_event;
use specification::DeclaredIndex;

/// As `listIndexes` gives them, `_id_` first.
pub(crate) fn declared_indexes(plan: &CollectionPlan) -> Result<Vec<DocBuf>> {
    Ok(DeclaredIndex::all_in(plan)?.iter().map(DeclaredIndex::listed).collect())
}

/// The options of a collection or a view, from the catalog's Extended JSON.
pub(crate) fn read_definition(text: Option<&str>) -> Result<DocBuf> {
    let bson = json::parse_document(text.unwrap_or("{}")).map_err(|cause| cause.to_string());
    bson.and_then(|bson| DocBuf::parse(bson).map_err(|cause| cause.to_string())).map_err(|cause| {
        Error::new(
            Code::OperationFailed,
            format!("the catalog holds a definition that is not valid JSON: {cause}"),
        )
    })
}

fn write_definition(definition: &DocBuf) -> String {
    json::to_text(definition.as_doc().into())
}

impl CatalogCache {
    /// Has the definition's worker log this event, if anybody watches.
    fn with_event(
        &self,
        mut definition: Definition,
        kind: &str,
        namespace: &Namespace,
        description: DocBuf,
    ) -> Definition {
        definition.events.push(write_definition(&definition_event(
            kind,
            namespace,
            description,
            self.dynamo.host(),
        )));
        definition
    }
}

/// The definition of a collection that a command cannot do without.
fn required<'s>(snapshot: &'s Snapshot, namespace: &Namespace) -> Result<&'s Definition> {
    if snapshot.contents.views.contains_key(namespace) {
        return Err(is_a_view(namespace));
    }
    snapshot.existing(namespace).ok_or_else(|| not_found(namespace))
}

fn not_found(namespace: &Namespace) -> Error {
    Error::new(Code::NamespaceNotFound, format!("ns not found: {namespace} does not exist"))
}

fn refuse<T>(code: Code, message: impl Into<String>) -> Result<T> {
    Err(Error::new(code, message))
}

fn wrong_type(field: &str, expected: &str, value: Value<'_>) -> Error {
    let found = value.kind().alias();
    Error::new(Code::TypeMismatch, format!("The field '{field}' must be {expected}, but got {found}"))
}
