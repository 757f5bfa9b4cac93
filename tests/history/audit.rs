//! Once the clients have stopped: every index against a scan, through a gateway and in the tables.

use std::collections::{BTreeMap, HashSet};

use bson::{Bson, Document, doc};
use dynaport_catalog::Catalog;
use dynaport_dynamo::{CollectionTables, Dynamo, Segment};
use dynaport_layout::counter::{self, CountChanges, StoredCount};
use dynaport_layout::index::{EntrySet, diff};
use dynaport_layout::names::Prefix;
use dynaport_layout::{ItemKey, Revision, Table, side};
use dynaport_mql::raw::Doc;
use futures::TryStreamExt;

use crate::check::{Anomaly, Kind};
use crate::wire::{Connection, Failure};

pub async fn through_gateway(gateway: &mut Connection, collection: &str) -> Result<Vec<Anomaly>, Failure> {
    let scanned = gateway.all(doc! { "find": collection }).await?;
    let mut anomalies = Vec::new();
    for index in gateway.all(doc! { "listIndexes": collection }).await? {
        let (name, fields) = (index.get_str("name").unwrap(), index.get_document("key").unwrap());
        let field = fields.keys().next().unwrap();
        let listed = Vec::from_iter(scanned.iter().filter(|document| document.contains_key(field)).cloned());
        let values = Vec::from_iter(listed.iter().flat_map(|document| values_of(&document[field.as_str()])));
        let found = gateway
            .all(doc! { "find": collection, "filter": { field: { "$in": &values } }, "hint": name })
            .await?;
        let (expected, found) = (ids(&listed), ids(&found));
        if found != expected {
            let missing = Vec::from_iter(expected.iter().filter(|id| !found.contains(id)));
            let (found, expected) = (found.len(), expected.len());
            let explanation = format!(
                "{collection}: the index {name} gives {found} documents and a scan {expected}; it lacks {missing:?}"
            );
            anomalies.push(Anomaly::new(Kind::Index, explanation));
        }

        let mut met = HashSet::new();
        if (field == "_id" || index.get_bool("unique").unwrap_or(false))
            && let Some(value) = values.iter().find(|value| !met.insert(value.to_string()))
        {
            let explanation = format!("{collection}: two documents have {field} {value}");
            anomalies.push(Anomaly::new(Kind::Uniqueness, explanation));
        }
    }
    Ok(anomalies)
}

fn ids(documents: &[Document]) -> Vec<String> {
    let mut ids = Vec::from_iter(documents.iter().map(|document| document["_id"].to_string()));
    ids.sort();
    ids
}

fn values_of(field: &Bson) -> Vec<Bson> {
    field.as_array().cloned().unwrap_or_else(|| vec![field.clone()])
}

/// Each side table must hold the entries and counts that its items call for, and no others.
pub async fn in_tables(dynamo: &Dynamo) -> Vec<Anomaly> {
    let prefix = Prefix::default();
    let catalog = Catalog::open(dynamo, &prefix).await.unwrap().expect("a catalog");
    let items = async |table: &str| dynamo.scan(table, Segment::WHOLE).try_concat().await.unwrap();
    let mut anomalies = Vec::new();
    for (namespace, definition) in catalog.definitions().await.unwrap() {
        if !definition.is_at_rest() {
            anomalies
                .push(Anomaly::new(Kind::Index, format!("{namespace} is still in {:?}", definition.phase())));
            continue;
        }
        let (table, tables) =
            (Table::new(&definition.plan).unwrap(), CollectionTables::new(&prefix, &definition.plan.table));
        let (table, mut expected) = (table.observing(&definition.observed), EntrySet::default());
        let mut counts = definition.generation.map(CountChanges::new);
        for item in items(&tables.main).await {
            let bson = dynamo.document(&tables, &item).await.unwrap().unwrap().unwrap();
            expected.extend(table.store(&bson, Revision::of(&item).stamp).unwrap().entries);
            counts
                .iter_mut()
                .for_each(|counts| counts.count(table.counters(), Doc::parse(&bson).unwrap(), 1));
        }
        let found = BTreeMap::from_iter(
            items(&tables.side).await.into_iter().map(|entry| (ItemKey::of(&entry).unwrap(), entry)),
        );
        let stored = found.values().filter_map(StoredCount::of).filter(|stored| stored.count != 0);
        let stored = BTreeMap::from_iter(stored.map(|stored| (stored.key, stored.count)));
        let counts = BTreeMap::from_iter(
            counts.iter().flat_map(CountChanges::steps).map(|(key, count)| (key.clone(), count)),
        );
        if stored != counts || definition.awaits_counting() {
            anomalies.push(Anomaly::new(
                Kind::Index,
                format!("{namespace} has the counts {stored:?}, and not {counts:?}"),
            ));
        }
        let lacking = Vec::from_iter(
            diff(&expected.as_found_in(&found), &expected)
                .filter_map(|change| Some(change.after()?.key.clone())),
        );
        // A write that was cut short may leave checked entries behind, which readers pass over.
        let is_checked = |key: &ItemKey| {
            table.entry_indexes().any(|index| index.is_checked && side::is_entry_of(key, &index.name))
        };
        let stray = Vec::from_iter(
            found
                .into_keys()
                .filter(|key| !expected.contains(key) && !is_checked(key) && !counter::is_counter(key)),
        );
        for (entries, what) in [(lacking, "lacks"), (stray, "has stray")] {
            if let Some(first) = entries.first() {
                let explanation =
                    format!("{} {what} entries: {}, such as {first:?}", tables.side, entries.len());
                anomalies.push(Anomaly::new(Kind::Index, explanation));
            }
        }
    }
    anomalies
}
