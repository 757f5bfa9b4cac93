//! What there is, and how large.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::kinds;
use crate::catalog_cache::CollectionMeta;
use crate::{Damage, RepairObserver, RepairOptions, Repaired, ScrubTally};
use dynaport_catalog::Definition;
use dynaport_mql::raw::{OwnedValue, Value};

use dynaport_layout::Table;
use dynaport_mql::Cap;
use dynaport_mql::raw::{Builder, DocBuf};
use futures::TryStreamExt;

use super::create::options_of;
use super::specification::DeclaredIndex;
use crate::catalog_cache::{NamespaceEntry, is_a_view};
use crate::error::from_target;
use crate::{Collection, Query, Result, Store};

/// DynamoDB's own figures, which cost nothing to read. AWS brings them up to date about every six hours.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    pub documents: u64,
    /// Of the collection's table.
    pub bytes: u64,
    /// Of its side table: index entries, and the parts of large documents.
    pub side_bytes: u64,
    pub indexes: usize,
    pub cap: Option<Cap>,
}

/// What a collection holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DataSize {
    pub documents: u64,
    /// Of their BSON.
    pub bytes: u64,
}

impl Store {
    /// The names of the databases that have a collection or a view.
    pub async fn databases(&self) -> Result<Vec<String>> {
        let snapshot = self.0.catalog_cache.trusted_snapshot().await?;
        Ok(Vec::from_iter(BTreeSet::from_iter(
            snapshot.namespaces().map(|namespace| namespace.database.clone()),
        )))
    }

    /// A database's collections and views, as `listCollections` gives them.
    pub async fn collections(&self, database: &str) -> Result<Vec<DocBuf>> {
        let snapshot = self.0.catalog_cache.trusted_snapshot().await?;
        let describe = |namespace| {
            let options = options_of(&snapshot, namespace)?.unwrap_or_default();
            let is_view = snapshot.contents.views.contains_key(namespace);
            let on_id = DeclaredIndex::on_id(options.get("collation")).listed();
            let [is_series, is_clustered] =
                [kinds::TIMESERIES, kinds::CLUSTERED].map(|kind| options.get(kind).is_some());
            let uuid = snapshot
                .existing(namespace)
                .filter(|_| !is_series)
                .map(|found| OwnedValue::binary(4, &uuid_of(found)));
            let info = Builder::new()
                .with("readOnly", is_view)
                .finish()
                .with_field("uuid", uuid.as_ref().map(OwnedValue::as_value));
            let listed = (Builder::new().with("name", &*namespace.collection))
                .with(
                    "type",
                    if is_view {
                        "view"
                    } else if is_series {
                        "timeseries"
                    } else {
                        "collection"
                    },
                )
                .with("options", options)
                .with("info", info);
            Ok(if is_view || is_series || is_clustered { listed } else { listed.with("idIndex", on_id) }
                .finish())
        };
        snapshot.namespaces().filter(|namespace| namespace.database == database).map(describe).collect()
    }
}

/// It outlasts a rename, which keeps the tables, but not a drop.
fn uuid_of(definition: &Definition) -> [u8; 16] {
    let mut uuid = xxhash_rust::xxh3::xxh3_128(
        format!("{} {}", definition.plan.table, definition.incarnation).as_bytes(),
    )
    .to_be_bytes();
    (uuid[6], uuid[8]) = (uuid[6] & 0x0f | 0x40, uuid[8] & 0x3f | 0x80);
    uuid
}

impl Collection {
    /// Fails for a view.
    async fn existing(&self) -> Result<Option<Arc<CollectionMeta>>> {
        match self.store.0.catalog_cache.entry(&self.namespace).await? {
            Some(NamespaceEntry::Collection(meta)) => Ok(Some(meta)),
            Some(NamespaceEntry::View(_)) => Err(is_a_view(&self.namespace)),
            None => Ok(None),
        }
    }

    /// `None` if it does not exist.
    pub async fn uuid(&self) -> Result<Option<[u8; 16]>> {
        Ok(self.existing().await?.map(|meta| uuid_of(&meta.definition)))
    }

    /// `$indexStats`: the reads through each index by this store, since the collection's definition last changed.
    pub async fn index_statistics(&self, host: &str) -> Result<Vec<DocBuf>> {
        let Some(meta) = self.existing().await? else { return Ok(Vec::new()) };
        let describe = |spec: DocBuf| {
            let [name, key] = ["name", "key"].map(|field| spec.get(field).unwrap_or(Value::NULL));
            let uses = meta.index_uses.of(name.as_str().unwrap_or_default());
            let accesses = Builder::new()
                .with("ops", uses.cast_signed())
                .with("since", OwnedValue::date(meta.index_uses.since));
            Builder::new()
                .with("name", name)
                .with("key", key)
                .with("host", host)
                .with("accesses", accesses.finish())
                .with("spec", spec.clone())
                .finish()
        };
        Ok(self.indexes().await?.into_iter().map(describe).collect())
    }

    /// What `repair` would change, and what it could not mend. It reads every item and entry.
    pub async fn check(&self) -> Result<(ScrubTally, Vec<Damage>)> {
        self.existing().await?.ok_or_else(|| super::not_found(&self.namespace))?;
        self.store.0.catalog_cache.await_opening(&self.namespace).await?;
        let (options, found) =
            (RepairOptions { dry_run: true, ..RepairOptions::default() }, DamageList::default());
        match self.store.0.catalog_cache.repair(&self.namespace, &options, &found).await? {
            Repaired::Scrubbed { tally, .. } => Ok((tally, found.0.into_inner().unwrap_or_default())),
            Repaired::Skipped(reason) => super::refuse(
                dynaport_mql::Code::IllegalOperation,
                format!("{} cannot be checked, because {reason}", self.namespace),
            ),
        }
    }

    /// Its keys, and the indexes that a write keeps up. `None` unless this is a collection that exists.
    pub async fn table(&self) -> Result<Option<Table>> {
        Ok(match self.entry().await? {
            Some(NamespaceEntry::Collection(meta)) => Some(meta.write.clone()),
            _ => None,
        })
    }

    /// Reads the whole collection, within the settings' limits on scans.
    pub async fn data_size(&self) -> Result<DataSize> {
        let (mut documents, mut size) = (self.find(Query::default()).await?, DataSize::default());
        while let Some(document) = documents.try_next().await? {
            size.documents += 1;
            size.bytes += document.as_bytes().len() as u64;
            self.store.admit_unreturned(&self.namespace, size.documents)?;
        }
        Ok(size)
    }

    /// All zero if the collection does not exist.
    pub async fn statistics(&self) -> Result<Statistics> {
        let catalog_cache = &self.store.0.catalog_cache;
        let Some(meta) = self.existing().await? else { return Ok(Statistics::default()) };
        let [main, side] = meta.tables.both().map(|table| catalog_cache.dynamo.tables().size(table));
        let (main, side) = tokio::try_join!(main, side).map_err(from_target)?;
        let indexes = meta.declared_indexes().len();
        Ok(Statistics {
            documents: main.items,
            bytes: main.bytes,
            side_bytes: side.bytes,
            indexes,
            cap: meta.cap,
        })
    }
}

/// The first hundred.
#[derive(Default)]
struct DamageList(std::sync::Mutex<Vec<Damage>>);

impl RepairObserver for DamageList {
    fn damage(&self, damage: Damage) {
        self.0.lock().into_iter().filter(|all| all.len() < 100).for_each(|mut all| all.push(damage.clone()));
    }
}
