//! A target of a test's own, and shorthands for documents and commands.

use std::collections::BTreeSet;
use std::sync::Arc;

use dynaport_catalog::{Catalog, CopyInfo, Definition, Lifecycle, Origin};
use dynaport_dynamo::{CollectionTables, Dynamo, Meter, Segment};
use dynaport_layout::counter::StoredCount;
use dynaport_layout::names::{EXPIRY, NATURAL, Prefix};
use dynaport_layout::plan::CollectionPlan;
use dynaport_layout::{Item, ItemKey, Revision, Schema, Table, side};
use dynaport_local::Local;
use dynaport_mql::json;
use dynaport_store::{Code, Collection, DocBuf, Namespace, OwnedValue, Query, Result, Settings, Store};
use futures::TryStreamExt;

pub struct Target {
    pub local: Local,
    pub dynamo: Dynamo,
    pub catalog: Catalog,
}

impl Target {
    pub async fn empty() -> Self {
        let local = Local::in_memory().unwrap();
        let dynamo = Dynamo::embedded(&local);
        Self { catalog: Catalog::create(&dynamo, &Prefix::default()).await.unwrap(), local, dynamo }
    }

    /// As a copy of an empty collection leaves it. The plan is given without its names.
    pub async fn planned(mut plan: serde_json::Value) -> Self {
        let target = Self::empty().await;
        (plan["namespace"], plan["table"]) = ("shop.things".into(), "shop.things".into());
        let plan: CollectionPlan = serde_json::from_value(plan).unwrap();
        let schemas = [Table::new(&plan).unwrap().schema(), Schema::SORTED];
        for (table, schema) in tables(&plan).both().into_iter().zip(schemas) {
            target.dynamo.tables().create(table, &schema, &Prefix::default()).await.unwrap();
        }
        target
            .define(Some(Definition::new(plan, Lifecycle::serving(Origin::Copied(CopyInfo::default())))))
            .await;
        target
    }

    /// Replaces the definition of [`things`], and waits until every store obeys it.
    pub async fn define(&self, definition: Option<Definition>) {
        let define = |_: &Namespace, _| Ok::<_, dynaport_catalog::Error>(definition.clone());
        self.catalog.redefine([&things()], define).await.unwrap();
        self.catalog.publish().await.unwrap();
    }

    /// For a collection with no documents yet, so that only its declared indexes have entries.
    pub async fn without_insertion_entries(&self) {
        let mut definition = self.definition().await;
        definition.plan.index_insertion = false;
        self.define(Some(definition)).await;
    }

    /// Likewise for a step in its lifecycle.
    pub async fn transition(&self, step: impl FnMut(&mut Lifecycle)) {
        self.catalog.transition([&things()], step).await.unwrap();
        self.catalog.publish().await.unwrap();
    }

    pub async fn open_with(&self, settings: Settings) -> (Store, Collection) {
        let store = Store::open(self.dynamo.clone(), Prefix::default(), settings).await.unwrap();
        (store.clone(), store.collection(things()))
    }

    pub async fn open(&self) -> (Store, Collection) {
        self.open_with(Settings { allow_drop: true, ..Settings::default() }).await
    }

    /// A store with a short lease, and a connection of its own whose faults concern no other store.
    pub async fn open_apart(&self) -> (Store, Collection, Local) {
        let local = self.local.connect();
        let dynamo = Dynamo::embedded(&local).with_lease_length(std::time::Duration::from_secs(2));
        let store = Store::open(dynamo, Prefix::default(), Settings::default()).await.unwrap();
        (store.clone(), store.collection(things()), local)
    }

    /// With a meter on the requests that commands make.
    pub async fn open_metered(&self) -> (Store, Collection, Arc<Meter>) {
        let meter = Arc::new(Meter::default());
        let dynamo = self.dynamo.clone().metered(meter.clone());
        let store = Store::open(dynamo, Prefix::default(), Settings::default()).await.unwrap();
        (store.clone(), store.collection(things()), meter)
    }

    pub async fn definition(&self) -> Definition {
        self.catalog.definitions().await.unwrap().remove(&things()).unwrap()
    }

    pub async fn items(&self, table: &str) -> Vec<Item> {
        self.dynamo.scan(table, Segment::WHOLE).try_concat().await.unwrap()
    }

    /// Checks the side table and the times of expiry against what the items give. Counts the entries of declared
    /// indexes.
    pub async fn audit(&self) -> usize {
        self.audit_allowing(false).await
    }

    /// A write that failed may have left checked entries behind.
    pub async fn audit_allowing(&self, stale_entries: bool) -> usize {
        let definition = self.definition().await;
        assert!(definition.is_at_rest(), "{:?}", definition.lifecycle);
        let (table, tables) =
            (Table::new(&definition.plan).unwrap().observing(&definition.observed), tables(&definition.plan));
        let mut expected = BTreeSet::new();
        for item in self.items(&tables.main).await {
            let bson = self.dynamo.document(&tables, &item).await.unwrap().unwrap().unwrap();
            let stored = table.store(&bson, Revision::of(&item).stamp).unwrap();
            assert_eq!(ItemKey::of(&item).as_ref(), Some(&stored.item.key));
            assert_eq!(item.get(EXPIRY), stored.item.to_item().get(EXPIRY));
            expected.extend(stored.entries.into_iter().map(|entry| (entry.key, stored.item.key.clone())));
        }
        let found = self.items(&tables.side).await;
        let found = found.iter().filter(|item| StoredCount::of(item).is_none());
        let found = found.map(|entry| (ItemKey::of(entry).unwrap(), side::owner(entry).unwrap()));
        let is_checked = |key: &ItemKey| {
            table.entry_indexes().any(|index| index.is_checked && side::is_entry_of(key, &index.name))
        };
        let found =
            found.filter(|entry| !(stale_entries && is_checked(&entry.0)) || expected.contains(entry));
        assert_eq!(BTreeSet::from_iter(found), expected);
        expected.iter().filter(|(key, _)| !side::is_entry_of(key, NATURAL)).count()
    }
}

pub fn things() -> Namespace {
    Namespace::new("shop", "things")
}

pub fn tables(plan: &CollectionPlan) -> CollectionTables {
    CollectionTables::new(&Prefix::default(), &plan.table)
}

pub fn doc(text: &str) -> DocBuf {
    DocBuf::parse(json::parse_document(text).unwrap()).unwrap()
}

pub fn matching(filter: &str) -> Query {
    Query { filter: doc(filter), ..Query::default() }
}

pub fn code<T>(outcome: Result<T>) -> Option<Code> {
    outcome.err().map(|error| error.code)
}

pub async fn insert(collection: &Collection, document: &str) -> Result<()> {
    collection.insert_one(doc(document).as_doc()).await.map(drop)
}

pub async fn index(collection: &Collection, specification: &str) -> Result<()> {
    collection.create_indexes(vec![doc(specification)]).await.map(drop)
}

pub async fn drop_index(collection: &Collection, name: &str) {
    collection.drop_indexes(OwnedValue::from(name).as_value()).await.unwrap();
}

pub async fn index_names(collection: &Collection) -> Vec<String> {
    let indexes = collection.indexes().await.unwrap();
    indexes.iter().map(|index| index.get("name").unwrap().as_str().unwrap().into()).collect()
}

pub async fn count(collection: &Collection, filter: &str) -> u64 {
    collection.count(matching(filter)).await.unwrap()
}
