//! Staging collections: hidden ones that are filled, and then take another's place in one amendment.
//!
//! One is named `system.out.OWNER-NONCE.TARGET`, and has its target's design, indexes and options. At the
//! switch the two trade tables. The old ones are emptied, and the target's next staging collection takes
//! them, so a target alternates between two pairs of tables.
//!
//! A name is never used twice, and no write creates a `system.` collection. So an owner that was taken for
//! dead can neither write to its staging collection again, nor switch to a part of it.

use std::sync::Weak;
use std::time::Duration;

use dynaport_catalog::{Definition, Lifecycle};
use dynaport_dynamo::CollectionTables;
use dynaport_layout::Table;
use dynaport_layout::plan::CollectionPlan;
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Code, Namespace};

use super::drop::emptied;
use super::kinds::with_first_index;
use super::tables::{new_plan, spare_tables};
use super::{options, refuse};
use crate::catalog_cache::{Decision, Snapshot, is_a_view};
use crate::error::from_target;
use crate::store::Shared;
use crate::{Result, Store};

const CLEAN_EVERY: Duration = Duration::from_secs(15);

/// Dropping it without [`switch`](Self::switch) has the collection emptied.
pub(crate) struct Staging {
    store: Store,
    pub namespace: Namespace,
    target: Namespace,
    /// The target's plan as it was copied, if the target existed.
    original: Option<CollectionPlan>,
}

pub(crate) async fn remove_abandoned_staging(shared: Weak<Shared>) {
    loop {
        tokio::time::sleep(CLEAN_EVERY).await;
        let Some(store) = shared.upgrade().map(Store) else { return };
        if let Err(error) = store.discard_abandoned().await {
            tracing::warn!("what an interrupted $out left could not be removed: {error}");
        }
    }
}

impl Store {
    /// The options are for a target that does not exist.
    pub(crate) async fn create_staging(&self, target: &Namespace, options: &DocBuf) -> Result<Staging> {
        let catalog_cache = &self.0.catalog_cache;
        options::check_name(target)?;
        self.discard_abandoned().await?;
        let (prefix, nonce) = (Definition::STAGING_PREFIX, self.host().random.u64());
        let name = format!("{prefix}{}-{nonce:x}.{}", catalog_cache.name, target.collection);
        let namespace = Namespace::new(&target.database, name);
        let mut staging = Staging { store: self.clone(), namespace, target: target.clone(), original: None };

        // A collection is in the catalog only once its tables are there, so it may take two tries.
        let mut prepared = None;
        loop {
            let decide = |snapshot: &Snapshot| {
                let (plan, spare) = staging.plan(snapshot, options)?;
                if prepared.as_ref() != Some(&plan) {
                    return Ok(Decision::unchanged(Err(plan)));
                }
                let original = snapshot.existing(target).map(|found| found.plan.clone());
                let decision = Decision::redefine(Definition::new(plan, Lifecycle::CREATED), Ok(original));
                Ok(spare.iter().fold(decision, Decision::without))
            };
            match catalog_cache.define(&[&staging.namespace, target], decide).await? {
                Ok(original) => {
                    staging.original = original;
                    return Ok(staging);
                }
                Err(plan) => {
                    catalog_cache.require_free_tables(&plan).await?;
                    catalog_cache.create_tables(&plan).await?;
                    // Tables that the target once had may still have DynamoDB's TTL, which deletes no entries.
                    let tables = CollectionTables::new(&catalog_cache.prefix, &plan.table);
                    if Table::new(&plan).is_ok_and(|table| table.has_entries()) {
                        catalog_cache.stop_native_ttl(&tables.main).await?;
                    }
                    prepared = Some(plan);
                }
            }
        }
    }

    /// Empties the staging collections whose gateways hold no lease.
    async fn discard_abandoned(&self) -> Result<()> {
        let catalog_cache = &self.0.catalog_cache;
        let snapshot = catalog_cache.snapshot();
        let is_filling = |found: &&Definition| found.is_staging() && found.exists();
        let filling = Vec::from_iter(snapshot.contents.collections.values().filter(is_filling));
        if filling.is_empty() || !catalog_cache.has_lease || !self.0.dynamo.is_writable() {
            return Ok(());
        }
        for namespace in filling.into_iter().map(|found| &found.plan.namespace) {
            let owner = owner_and_target(namespace).map_or("", |(owner, _)| owner);
            if !catalog_cache.catalog.leases().has_gateway(owner).await.map_err(from_target)? {
                self.discard_staging(namespace).await?;
            }
        }
        Ok(())
    }

    async fn discard_staging(&self, namespace: &Namespace) -> Result<()> {
        let name = owner_and_target(namespace).map_or(&*namespace.collection, |(_, target)| target);
        let target = Namespace::new(&namespace.database, name);
        let decide = |snapshot: &Snapshot| {
            let Some(found) = snapshot.existing(namespace) else { return Ok(Decision::unchanged(())) };
            let mut emptied = emptied(found)?;
            if snapshot.definition(&target).is_some() || snapshot.contents.views.contains_key(&target) {
                return Ok(Decision::redefine(emptied, ()));
            }
            // The tables are named after the target, which gets them if it is ever created.
            emptied.plan.namespace = target.clone();
            Ok(Decision::redefine(emptied, ()).without(namespace))
        };
        self.0.catalog_cache.define(&[namespace, &target], decide).await
    }
}

impl Staging {
    /// Makes it the target, unless the target's definition has changed meanwhile.
    pub async fn switch(&self) -> Result<()> {
        let (staging, target) = (&self.namespace, &self.target);
        let decide = |snapshot: &Snapshot| {
            if snapshot.contents.views.contains_key(target) {
                return Err(is_a_view(target));
            }
            let Some(filled) = snapshot.existing(staging) else {
                return refuse(Code::CommandFailed, "$out stalled for longer than the gateway's lease");
            };
            if snapshot.existing(target).map(|found| &found.plan) != self.original.as_ref() {
                let message = format!("the indexes or options of {target} changed while $out was running");
                return refuse(Code::CommandFailed, message);
            }
            let old = snapshot.definition(target);
            let shelved = old.map(|old| old.shelved.clone()).unwrap_or_default();
            // A cursor that slept through two switches must not take the tables for those that it began on.
            let incarnation = old.map_or(0, |old| old.incarnation + 1);
            let plan = CollectionPlan { namespace: target.clone(), ..filled.plan.clone() };
            let switched = Definition {
                shelved,
                incarnation,
                observed: filled.observed.clone(),
                generation: filled.generation,
                ..Definition::new(plan, Lifecycle::CREATED)
            };
            let decision = Decision::redefine(self.store.with_rename_event(switched, staging), ());
            let Some(old) = old else { return Ok(decision.without(staging)) };
            let mut old = if old.exists() { self.store.dropped(old)? } else { old.clone() };
            old.plan.namespace = staging.clone();
            Ok(decision.and(old))
        };
        self.store.0.catalog_cache.define(&[staging, target], decide).await
    }

    pub async fn discard(&self) -> Result<()> {
        self.store.discard_staging(&self.namespace).await
    }

    /// Its plan, and the emptied staging collection whose tables it takes, if there is one.
    fn plan(&self, snapshot: &Snapshot, options: &DocBuf) -> Result<(CollectionPlan, Option<Namespace>)> {
        if snapshot.contents.views.contains_key(&self.target) {
            return Err(is_a_view(&self.target));
        }
        let fresh = with_first_index(new_plan(snapshot, &self.target, options), options);
        let is_model =
            |found: &&Definition| found.exists() || found.plan.is_keyed_by_id() && fresh.is_keyed_by_id();
        let model = snapshot.definition(&self.target).filter(is_model).map_or(&fresh, |found| &found.plan);
        let spare = spare_tables(snapshot, &self.target, model);
        let table = spare.unwrap_or(&fresh).table.clone();
        let plan = CollectionPlan { namespace: self.namespace.clone(), table, ..model.clone() };
        Ok((plan, spare.map(|spare| spare.namespace.clone())))
    }
}

/// For a command that ran out of time, or lost its client.
impl Drop for Staging {
    fn drop(&mut self) {
        let catalog_cache = &self.store.0.catalog_cache;
        if catalog_cache.snapshot().existing(&self.namespace).is_none()
            || tokio::runtime::Handle::try_current().is_err()
        {
            return;
        }
        let (store, namespace) = (self.store.clone(), self.namespace.clone());
        catalog_cache.spawn(async move {
            if let Err(error) = store.discard_staging(&namespace).await {
                tracing::warn!("what an interrupted $out left could not be removed: {error}");
            }
        });
    }
}

pub(super) fn owner_and_target(namespace: &Namespace) -> Option<(&str, &str)> {
    let (id, target) = namespace.collection.strip_prefix(Definition::STAGING_PREFIX)?.split_once('.')?;
    Some((id.rsplit_once('-')?.0, target))
}
