//! What there is: databases, collections, and the state of their indexes.

use std::collections::BTreeSet;
use std::sync::Arc;

use dynaport_catalog::Definition;
use dynaport_layout::Table;
use dynaport_mql::ID_INDEX;
use dynaport_mql::raw::{Builder, DocBuf, OwnedValue, Value};

use super::create::options_of;
use super::kinds;
use super::specification::DeclaredIndex;
use crate::catalog_cache::{CollectionMeta, NamespaceEntry, is_a_view};
use crate::{Collection, Damage, RepairObserver, RepairOptions, Repaired, Result, ScrubTally, Store};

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
pub(super) fn uuid_of(definition: &Definition) -> [u8; 16] {
    let mut uuid = xxhash_rust::xxh3::xxh3_128(
        format!("{} {}", definition.plan.table, definition.incarnation).as_bytes(),
    )
    .to_be_bytes();
    (uuid[6], uuid[8]) = (uuid[6] & 0x0f | 0x40, uuid[8] & 0x3f | 0x80);
    uuid
}

impl Collection {
    /// Fails for a view.
    pub(super) async fn existing(&self) -> Result<Option<Arc<CollectionMeta>>> {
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

    /// `$indexStats`: the reads through each index by this store, since that index last changed.
    pub async fn index_statistics(&self, host: &str) -> Result<Vec<DocBuf>> {
        let Some(meta) = self.existing().await? else { return Ok(Vec::new()) };
        let describe = |spec: DocBuf| {
            let [name, key] = ["name", "key"].map(|field| spec.get(field).unwrap_or(Value::NULL));
            // A clustered collection may give `_id_` another name.
            let uses =
                name.as_str().and_then(|name| meta.index_uses.of(name)).or(meta.index_uses.of(ID_INDEX));
            let (uses, since) = uses.unwrap_or_default();
            let accesses =
                Builder::new().with("ops", uses.cast_signed()).with("since", OwnedValue::date(since));
            Builder::new()
                .with("name", name)
                .with("key", key)
                .with("host", host)
                .with("accesses", accesses.finish())
                .with("spec", spec.clone())
                .finish()
        };
        Ok(kinds::listed_indexes(&meta.options, meta.declared_indexes()).into_iter().map(describe).collect())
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
}

/// The first hundred.
#[derive(Default)]
struct DamageList(std::sync::Mutex<Vec<Damage>>);

impl RepairObserver for DamageList {
    fn damage(&self, damage: Damage) {
        self.0.lock().into_iter().filter(|all| all.len() < 100).for_each(|mut all| all.push(damage.clone()));
    }
}
