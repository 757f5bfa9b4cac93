//! What planning has to know of the catalog. The caller looks it up.

use dynaport_layout::Table;
use dynaport_layout::plan::Storage;
use dynaport_mql::pipeline::Stage;
use dynaport_mql::raw::{Doc, Value};
use dynaport_mql::{Error, Namespace, Scope, Statement, json, options};

/// What the name in a statement stands for.
#[derive(Clone, Copy)]
pub struct PlanContext<'a> {
    /// That of the collection, under any views.
    pub namespace: &'a Namespace,
    /// Unset if the collection does not exist.
    pub collection: Option<CollectionInfo<'a>>,
    /// The view that the statement names, and then each that it rests on.
    pub views: &'a [View],
    /// Set for a transaction and for a compare-and-swap. They check later what they have read, so they need each
    /// item whole and as it is now: not from a projection, a GSI or an eventually consistent read.
    pub needs_current_items: bool,
}

#[derive(Clone, Copy)]
pub struct CollectionInfo<'a> {
    /// With the indexes that are ready to be read.
    pub table: &'a Table,
    /// A capped collection is read in the order of insertion.
    pub is_capped: bool,
    /// Whether the table may still hold expired documents, which the reader must leave out.
    pub hides_expired: bool,
    pub is_watched: bool,
    /// Only for the sweeper: documents go on expiring by a hidden index, and are found through it.
    pub uses_hidden_indexes: bool,
}

#[derive(Clone, Debug)]
pub struct View {
    pub namespace: Namespace,
    pub stages: Vec<Stage>,
}

impl<'a> PlanContext<'a> {
    /// For a statement on this collection itself, outside a transaction.
    pub fn of(collection: CollectionInfo<'a>) -> Self {
        Self { collection: Some(collection), ..Self::absent(&collection.table.plan().namespace) }
    }

    pub fn absent(namespace: &'a Namespace) -> Self {
        Self { namespace, collection: None, views: &[], needs_current_items: false }
    }
}

impl<'a> CollectionInfo<'a> {
    /// As a gateway will see the collection once it has been migrated with this design.
    pub fn designed(table: &'a Table) -> Self {
        Self {
            table,
            is_capped: has_option(table, "capped", options::flag),
            hides_expired: expires_slowly(table),
            is_watched: false,
            uses_hidden_indexes: false,
        }
    }
}

/// MongoDB stores a clustered collection in the order of `_id`, and not of insertion.
pub(crate) fn is_clustered(table: &Table) -> bool {
    has_option(table, "clusteredIndex", |options, name| {
        options.get(name).and_then(Value::as_document).is_some()
    })
}

fn has_option(table: &Table, name: &str, is_set: fn(Doc<'_>, &str) -> bool) -> bool {
    let text = table.plan().options.as_deref().filter(|text| text.contains(name));
    let options = text.and_then(|text| json::parse_document(text).ok());
    options.is_some_and(|bson| Doc::parse(&bson).is_ok_and(|doc| is_set(doc, name)))
}

/// Only a TTL index with entries is swept as promptly as MongoDB deletes.
fn expires_slowly(table: &Table) -> bool {
    table
        .indexes()
        .iter()
        .any(|index| index.spec.expire_after_seconds.is_some() && index.storage != Storage::Entries)
}

/// The scope of a statement: `base` with its collation and its `let`. Unless it names a collation, it has `base`'s.
pub fn statement_scope(statement: &Statement, base: Scope) -> Result<Scope, Error> {
    let variables = match statement {
        Statement::Aggregate(aggregation) => aggregation.variables.as_doc(),
        other => other.query().map_or(Doc::EMPTY, |query| query.variables.as_doc()),
    };
    base.with_options(statement.collation(), variables)
}
