//! The TTL sweeper: it deletes expired documents, and parts that no document points to.
//!
//! Of the stores that hold a lease, the one whose name comes first does it. That only saves capacity:
//! two sweepers at once would be just as correct.

mod hiding;
mod native;

use std::sync::{Arc, Weak};
use std::time::Duration;

use dynaport_catalog::{StagedDocument, StagedParts};
use dynaport_dynamo::Clock;
use dynaport_layout::ItemKey;
use dynaport_layout::index::checked::LONGEST_WRITE;
use dynaport_mql::raw::{Builder, DocBuf, OwnedValue};
use dynaport_mql::{IndexDefinition, IndexSpec, options};

pub(crate) use hiding::Deleter;
use native::StreamReaders;

use crate::catalog_cache::{CollectionMeta, Snapshot};
use crate::error::from_target;
use crate::maintain::build::MaintenanceError;
use crate::maintain::scrub::{ScrubMode, Scrubber};
use crate::store::Shared;
use crate::{Collection, Query, Result, Store};

const SWEEP_EVERY: Duration = Duration::from_secs(15);

/// The sweeps that scan a table, and the removal of orphans, are made as an hour begins. That keeps their pace when
/// gateways come and go.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum SweepKind {
    Routine,
    NewHour,
}

pub(crate) async fn ttl_sweeper(shared: Weak<Shared>, clock: Clock) {
    let this_hour = || clock.unix_seconds() / 3600;
    let (mut hour, mut readers) = (this_hour(), StreamReaders::new());
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let Some(store) = shared.upgrade().map(Store) else { return };
        let kind = match std::mem::replace(&mut hour, this_hour()) {
            last if last != hour => SweepKind::NewHour,
            _ => SweepKind::Routine,
        };
        if let Err(error) = store.sweep_once(kind, &mut readers).await {
            tracing::warn!("expired documents could not all be deleted: {error}");
        }
    }
}

impl Store {
    /// Deletes the documents that a TTL index has expired, and says how many. An open store does this
    /// by itself every 15 seconds, or every hour where it takes a scan. Where DynamoDB deletes them, it removes
    /// their entries and parts.
    pub async fn remove_expired(&self) -> Result<u64> {
        self.sweep_all(SweepKind::NewHour, &mut StreamReaders::new()).await
    }

    /// Deletes the parts of large documents that interrupted writes have left without an item, and says how many. Those of
    /// the last hour are left, since their item may be on its way. An open store does this by itself every hour.
    pub async fn remove_orphans(&self) -> Result<u64> {
        let (catalog_cache, mut removed) = (&self.0.catalog_cache, 0);
        let over_before = self.host().clock.unix_seconds().saturating_sub(LONGEST_WRITE.as_secs());
        for mut record in catalog_cache.catalog.list::<StagedParts>("").await.map_err(from_target)? {
            let Some(staged) = record.value.take().filter(|staged| staged.at < over_before) else { continue };
            let mut is_done = true;
            for StagedDocument { table, owner: (partition, sort), parts } in staged.documents {
                let metas = self.writable_collections(&*catalog_cache.trusted_snapshot().await?);
                // A drop has emptied any other table.
                let Some(meta) = metas.iter().find(|meta| *meta.tables.main == table) else { continue };
                let (scrubber, owner) =
                    (Scrubber::new(catalog_cache, meta, ScrubMode::Mend), ItemKey { partition, sort });
                for part in parts.keys() {
                    match scrubber.scrub_part(part, &owner).await {
                        Ok(()) => {}
                        Err(MaintenanceError::Superseded) => is_done = false,
                        Err(MaintenanceError::Impossible(error) | MaintenanceError::Failed(error)) => {
                            return Err(error);
                        }
                    }
                }
                removed += scrubber.tally().parts_removed;
            }
            if is_done {
                catalog_cache.catalog.swap(&mut record, None).await.map_err(from_target)?;
            }
        }
        Ok(removed)
    }

    async fn sweep_once(&self, kind: SweepKind, readers: &mut StreamReaders) -> Result<()> {
        let catalog_cache = &self.0.catalog_cache;
        let may_have_work = kind == SweepKind::NewHour
            || catalog_cache.has_expired_watches()
            || catalog_cache.snapshot().metas().any(|meta| meta.read.expires());
        if !may_have_work || !catalog_cache.has_upkeep().await? {
            return Ok(());
        }
        catalog_cache.remove_expired_watches().await?;
        // After a forced failover, a part's item may still be in the Region that was lost.
        if kind == SweepKind::NewHour && !catalog_cache.awaits_replication() {
            let store = self.clone();
            catalog_cache.spawn(async move {
                if let Err(error) = store.remove_orphans().await {
                    tracing::warn!("orphaned parts could not all be deleted: {error}");
                }
            });
        }
        self.sweep_all(kind, readers).await.map(drop)
    }

    /// One collection's failure does not hold up the others.
    async fn sweep_all(&self, kind: SweepKind, readers: &mut StreamReaders) -> Result<u64> {
        let snapshot = self.0.catalog_cache.trusted_snapshot().await?;
        let mut outcomes = Vec::new();
        for meta in self.writable_collections(&snapshot) {
            // DynamoDB's own deletes would have no events.
            if meta.write.expires()
                && snapshot.contents.is_streamed(&meta.namespace, self.host().clock.unix_seconds())
            {
                outcomes.push(self.0.catalog_cache.stop_native_ttl(&meta.tables.main).await.map(|()| 0));
            }
            outcomes.push(self.sweep(&meta, kind).await);
            if meta.deleter == Deleter::Sweeper && meta.write.suits_native_ttl() {
                outcomes.push(self.0.catalog_cache.clear_after_native_ttl(&meta, readers).await.map(|()| 0));
            }
        }
        outcomes.into_iter().sum()
    }

    fn writable_collections(&self, snapshot: &Snapshot) -> Vec<Arc<CollectionMeta>> {
        let is_writable = |meta: &&Arc<CollectionMeta>| {
            (meta.definition.exists() && meta.takes_writes() == Ok(true))
                && self.0.catalog_cache.require_write_owner(snapshot, &meta.namespace).is_ok()
        };
        snapshot.metas().filter(is_writable).cloned().collect()
    }

    async fn sweep(&self, meta: &Arc<CollectionMeta>, kind: SweepKind) -> Result<u64> {
        let catalog_cache = &self.0.catalog_cache;
        let queries = meta
            .read
            .plan()
            .declared_indexes()
            .filter_map(|index| expired_by(&index.definition, &meta.host.clock).transpose());
        let mut queries = queries.collect::<Result<Vec<_>>>()?;
        let collection =
            Collection { limits_scans: false, sees_expired: true, ..self.collection(meta.namespace.clone()) };
        queries.retain(|query| kind > SweepKind::Routine || !takes_a_scan(&collection, meta, query));
        if queries.is_empty() || !self.is_swept(meta).await.map_err(from_target)? {
            return Ok(0);
        }
        let mut deleted = 0;
        for query in queries {
            tokio::select! {
                biased;
                // The index may have been dropped, or given a longer lifetime.
                () = catalog_cache.replacement_of(meta) => break,
                count = collection.delete_many(query) => deleted += count?,
            }
        }
        Ok(deleted)
    }

    /// False for a copy that has not been verified, and where DynamoDB's own TTL deletes the documents.
    async fn is_swept(&self, meta: &CollectionMeta) -> Result<bool, dynaport_dynamo::Error> {
        Ok(meta.deleter == Deleter::Sweeper
            && (!meta.write.suits_native_ttl()
                || !self.0.dynamo.tables().is_expiring(&meta.tables.main).await?))
    }
}

fn takes_a_scan(collection: &Collection, meta: &Arc<CollectionMeta>, query: &Query) -> bool {
    collection.select_current(Some(meta.clone()), query.clone()).is_ok_and(|selection| selection.plan.scans())
}

/// The query for the documents that an index has expired by now, if it expires any.
fn expired_by(definition: &IndexDefinition, clock: &Clock) -> Result<Option<Query>> {
    let index = definition.as_doc();
    let Ok(IndexSpec { fields, expire_after_seconds: Some(seconds), .. }) = definition.spec() else {
        return Ok(None);
    };
    let cutoff = clock.unix_millis().saturating_sub(seconds.saturating_mul(1000));
    let is_old = Builder::new().with("$lte", OwnedValue::date(cutoff)).finish();
    let is_old = Builder::new().with(fields[0].path.to_string(), is_old).finish();
    let conditions =
        [is_old.as_doc()].into_iter().chain(options::document(index, "partialFilterExpression")?);
    let simple = || Builder::new().with("locale", "simple").finish();
    Ok(Some(Query {
        filter: Builder::new().with("$and", OwnedValue::array(conditions.map(Into::into))).finish(),
        collation: Some(options::document(index, "collation")?.map_or_else(simple, DocBuf::from)),
        ..Query::default()
    }))
}
