//! What a change event says, once its contents are left out.

use bson::{RawDocumentBuf, rawdoc};
use dynaport_mql::Namespace;
use dynaport_mql::raw::{Doc, OwnedValue, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub namespace: Namespace,
    pub change: Change,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The document with this `_id` was inserted, updated, replaced or deleted.
    Document(OwnedValue),
    /// The collection or view was created, dropped or modified, or so were the indexes with these names.
    Definition { indexes: Vec<String> },
    /// A rename took its documents away or brought others, with no event for any of them.
    Renamed,
}

/// The stage that keeps only what [`parse`] reads.
pub(super) fn projection() -> RawDocumentBuf {
    rawdoc! { "$project": {
        "operationType": 1,
        "ns": 1,
        "to": 1,
        "documentKey._id": 1,
        "operationDescription.indexes.name": 1,
        "operationDescription.index.name": 1,
    } }
}

/// Adds what the event means. One that is not known is an error, because it might have changed documents.
pub(super) fn parse(event: Doc<'_>, events: &mut Vec<Event>) -> Result<(), String> {
    let kind = event.get("operationType").and_then(Value::as_str).unwrap_or_default();
    let unknown = || format!("a change event of the kind `{kind}` cannot be followed");
    let mut add = |field, change| {
        let name = |part| member(event.get(field), part)?.as_str();
        let (database, collection) = name("db").zip(name("coll")).ok_or_else(unknown)?;
        // A time series shows only as its buckets.
        let collection = collection.strip_prefix(crate::timeseries::BUCKETS_PREFIX).unwrap_or(collection);
        events.push(Event { namespace: Namespace::new(database, collection), change });
        Ok(())
    };
    match kind {
        "insert" | "update" | "replace" | "delete" => {
            add("ns", Change::Document(member(event.get("documentKey"), "_id").ok_or_else(unknown)?.into()))
        }
        "create" | "drop" | "modify" | "createIndexes" | "dropIndexes" => {
            let description = event.get("operationDescription");
            let listed = member(description, "indexes").and_then(Value::as_array).unwrap_or(Doc::EMPTY);
            let indexes = listed.values().chain(member(description, "index"));
            let names = indexes.filter_map(|index| member(Some(index), "name")?.as_str());
            add("ns", Change::Definition { indexes: names.map(String::from).collect() })
        }
        "rename" => add("ns", Change::Renamed).and_then(|()| add("to", Change::Renamed)),
        // Each collection of a dropped database has had an event of its own, and sharding changes no document.
        "dropDatabase"
        | "invalidate"
        | "shardCollection"
        | "reshardCollection"
        | "reshardBegin"
        | "reshardBlockingWrites"
        | "reshardDoneCatchUp"
        | "migrateChunkToNewShard"
        | "migrateLastChunkFromShard"
        | "refineCollectionShardKey" => Ok(()),
        _ => Err(unknown()),
    }
}

fn member<'a>(document: Option<Value<'a>>, name: &str) -> Option<Value<'a>> {
    document?.as_document()?.get(name)
}
