//! Carries out changes of definition online: index builds, counting, the removal of indexes, and drops.
//!
//! A change goes through phases. Any gateway can do any phase's work again from the start, so one can take over
//! from another that has died. Each write holds a permit for its phase, and the next phase begins only when those
//! permits are returned or their lease is revoked. A worker that was wrongly taken for dead thus does no harm.

use std::sync::Arc;
use std::time::Duration;

use dynaport_catalog::{Definition, Phase};
use dynaport_dynamo::limits::MAX_BATCH_WRITE_ITEMS;
use dynaport_dynamo::{Action, Outcome, Segment, Write};
use dynaport_layout::plan::{CollectionPlan, IndexPlan, Storage};
use dynaport_layout::{Item, ItemKey, Mark, Revision, Table, side};
use dynaport_mql::{Code, Error, Namespace};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::Result;
use crate::catalog_cache::{CatalogCache, CollectionMeta, Covered, Decision, Permit};
use crate::ddl::building;
use crate::error::from_target;
use crate::maintain::scrub::{ScrubMode, ScrubPass, ScrubScan, Scrubber};

/// How often to look whether another gateway has finished.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

const WRITE_CONCURRENCY: usize = 16;
const DELETE_CONCURRENCY: usize = 64;

/// Why a phase's work stopped short.
pub(crate) enum MaintenanceError {
    /// The collection has moved on without this worker.
    Superseded,
    /// The documents do not allow the index.
    Impossible(Error),
    /// It may go better another time.
    Failed(Error),
}

impl From<dynaport_dynamo::Error> for MaintenanceError {
    fn from(error: dynaport_dynamo::Error) -> Self {
        Self::Failed(from_target(error))
    }
}

impl From<dynaport_catalog::Error> for MaintenanceError {
    fn from(error: dynaport_catalog::Error) -> Self {
        Self::Failed(from_target(error))
    }
}

impl CatalogCache {
    /// Gives the reason if a build had to be rolled back on the way.
    pub async fn bring_to_rest(&self, namespace: &Namespace) -> Result<Option<Error>> {
        let mut failure = None;
        while let Some(definition) = self.snapshot().definition(namespace) {
            if definition.is_at_rest() {
                self.settle(definition.version).await?;
                break;
            }
            failure = self.advance(namespace).await?.or(failure);
        }
        Ok(failure)
    }

    /// Does one phase's work, or waits a moment for the gateway that does.
    pub async fn advance(&self, namespace: &Namespace) -> Result<Option<Error>> {
        let Some(meta) = self.snapshot().meta(namespace)?.filter(|meta| !meta.definition.is_at_rest()) else {
            return Ok(None);
        };
        let Definition { worker, version, .. } = &meta.definition;
        if *worker != self.name {
            if self.catalog.leases().has_gateway(worker).await.map_err(from_target)? {
                let pause = POLL_INTERVAL.max(4 * self.catalog.fleet_pause());
                let has_changed = tokio::time::timeout(pause, self.replacement_of(&meta)).await.is_ok();
                if !has_changed && !self.catalog.has_large_fleet() {
                    self.refresh().await?;
                }
            } else {
                self.replace(&meta, meta.definition.clone()).await?;
            }
            return Ok(None);
        }
        self.require_write_owner(&self.snapshot(), namespace)?;
        self.settle(*version).await?;

        let mut next = meta.definition.clone();
        if *next.phase() == Phase::Dropping && !std::mem::take(&mut next.events).is_empty() {
            Box::pin(self.log_definition(&meta.definition)).await?;
            return self.replace(&meta, next).await.map(|()| None);
        }
        let mut failure = None;
        let phase = match (self.work(&meta).boxed().await, meta.definition.phase()) {
            (Err(MaintenanceError::Superseded), _) => return Ok(None),
            (Err(MaintenanceError::Impossible(error)), Phase::Building { indexes }) => {
                failure = Some(error);
                Phase::Clearing { indexes: indexes.clone(), were_ready: false }
            }
            (Err(MaintenanceError::Impossible(error) | MaintenanceError::Failed(error)), _) => {
                return Err(error);
            }
            (Ok(()), Phase::Announcing { indexes }) => Phase::Building { indexes: indexes.clone() },
            (Ok(()), Phase::Building { indexes }) => {
                next.plan.indexes.clone_from(indexes);
                next.redeclared.clear();
                Phase::Open
            }
            (Ok(()), Phase::Retiring { indexes }) => {
                Phase::Clearing { indexes: indexes.clone(), were_ready: true }
            }
            (Ok(()), Phase::Provisioning) => Phase::Opening,
            (Ok(()), Phase::Dropping) => Phase::Dropped,
            (Ok(()), _) => Phase::Open,
        };
        if !matches!(phase, Phase::Building { .. })
            && !std::mem::take(&mut next.events).is_empty()
            && failure.is_none()
        {
            Box::pin(self.log_definition(&meta.definition)).await?;
        }
        let mut next = next.with_phase(phase);
        while *next.phase() == Phase::Open
            && let Some(index) = next.redeclared.pop()
        {
            match next.declare_index(&index.name, &index.definition) {
                Ok(declared) => next = building(&next, declared),
                Err(error) => failure = Some(error),
            }
        }
        self.replace(&meta, next).await.map(|()| failure)
    }

    async fn work(&self, meta: &Arc<CollectionMeta>) -> Result<(), MaintenanceError> {
        let tables = &meta.tables;
        match meta.definition.phase() {
            Phase::Building { .. } => {
                self.drain_commits(meta).await.map_err(MaintenanceError::Failed)?;
                let added = entries_beyond(&meta.write.plan().indexes, &meta.read.plan().indexes);
                if !added.is_empty() {
                    self.prepare_native_ttl(meta).await.map_err(MaintenanceError::Impossible)?;
                }
                if !added.is_empty() || !expires_alike(&meta.write, &meta.read) {
                    self.backfill(meta, &added).await?;
                }
            }
            Phase::Clearing { indexes, .. } => {
                let removed = entries_beyond(indexes, &meta.write.plan().indexes);
                if !removed.is_empty() {
                    let is_removed =
                        |key: &ItemKey| removed.iter().any(|index| side::is_entry_of(key, index));
                    self.delete_where(meta, &tables.side, is_removed).await?;
                }
                if !expires_as_with(&meta.write, indexes) {
                    self.backfill(meta, &[]).await?;
                    // A late write could bring a time of expiry back.
                    if !meta.write.expires() {
                        self.stop_native_ttl(&meta.tables.main).await.map_err(MaintenanceError::Failed)?;
                    }
                }
            }
            Phase::Counting => {
                let job = format!("counting {:?}", meta.definition.generation);
                let scan =
                    ScrubScan { passes: &[ScrubPass::Items], segments: 1, read_units: None, job: Some(&job) };
                Scrubber::new(self, meta, ScrubMode::Count).scan(&scan).boxed().await?;
            }
            Phase::Dropping => {
                tokio::try_join!(self.delete_items(meta), self.delete_where(meta, &tables.side, |_| true))?;
            }
            Phase::Provisioning => {
                self.create_tables(&meta.definition.plan).await.map_err(MaintenanceError::Failed)?;
            }
            Phase::Opening
            | Phase::Announcing { .. }
            | Phase::Retiring { .. }
            | Phase::Open
            | Phase::Dropped => {}
        }
        Ok(())
    }

    /// Gives the items that are older than these indexes their entries, and all items their time of expiry.
    /// Writers keep the indexes already, so each item needs this only once.
    async fn backfill(&self, meta: &Arc<CollectionMeta>, indexes: &[String]) -> Result<(), MaintenanceError> {
        let scan = ScrubScan { passes: &[ScrubPass::Items], segments: 1, read_units: None, job: None };
        match Scrubber::new(self, meta, ScrubMode::Backfill { indexes }).scan(&scan).boxed().await {
            Err(MaintenanceError::Impossible(error)) if error.code == Code::DuplicateKey => {
                Err(MaintenanceError::Impossible(Error {
                    message: format!("Index build failed :: caused by :: {error}"),
                    ..error
                }))
            }
            outcome => outcome.map(drop),
        }
    }

    /// Each on condition of its revision, so that a late request cannot delete from the next collection of this name.
    async fn delete_items(&self, meta: &Arc<CollectionMeta>) -> Result<(), MaintenanceError> {
        let table = &meta.tables.main;
        let delete = |item: Item| async move {
            let (key, mut found) = (ItemKey::of(&item).unwrap_or_default(), Some(item));
            while let Some(item) = found.take() {
                let is_as_read =
                    Mark::on(&item).map_or_else(|| Revision::of(&item).unchanged(), |mark| mark.is_held());
                let removal = self.dynamo.apply_idempotent(Action::delete(table, key.clone(), is_as_read));
                let outcome = self.write_in_phase(meta, removal).await?;
                if let Outcome::Refused(mut refusals) = outcome {
                    found = refusals.remove(0).found;
                }
            }
            Ok::<_, MaintenanceError>(())
        };
        let mut pages = self.dynamo.clone().showing_placeholders().scan(table, Segment::WHOLE);
        while let Some(mut page) = pages.try_next().await? {
            // Neighbours in a scan share a partition.
            self.dynamo.random().shuffle(&mut page);
            stream::iter(page).map(Ok).try_for_each_concurrent(DELETE_CONCURRENCY, delete).await?;
        }
        Ok(())
    }

    async fn delete_where(
        &self,
        meta: &Arc<CollectionMeta>,
        table: &Arc<str>,
        should_delete: impl Fn(&ItemKey) -> bool,
    ) -> Result<(), MaintenanceError> {
        let mut pages = self.dynamo.clone().showing_placeholders().scan_keys(table, Segment::WHOLE);
        while let Some(page) = pages.try_next().await? {
            let keys = page.iter().filter_map(ItemKey::of).filter(&should_delete);
            let mut deletes: Vec<_> = keys.map(|key| Write::delete(table, key)).collect();
            // Neighbours in a scan share a partition.
            self.dynamo.random().shuffle(&mut deletes);
            let batches = stream::iter(deletes).chunks(MAX_BATCH_WRITE_ITEMS).map(Ok);
            let delete = |batch: Vec<Write>| async move {
                self.write_in_phase(meta, self.dynamo.write_all(&batch)).await
            };
            batches.try_for_each_concurrent(WRITE_CONCURRENCY, delete).await?;
        }
        Ok(())
    }

    /// Makes a write only while the collection is in this layout's phase.
    pub async fn write_in_phase<T>(
        &self,
        meta: &Arc<CollectionMeta>,
        write: impl Future<Output = Result<T, dynaport_dynamo::Error>>,
    ) -> Result<T, MaintenanceError> {
        let permit = self
            .permit_for(meta)
            .await
            .map_err(MaintenanceError::Failed)?
            .ok_or(MaintenanceError::Superseded)?;
        let write = async { write.await.map_err(from_target) };
        match Permit::cover(&[&permit], write).await.map_err(MaintenanceError::Failed)? {
            Covered::InTime(outcome) => outcome.map_err(MaintenanceError::Failed),
            // Whoever revoked the lease has scheduled a scrub.
            Covered::Late(_) | Covered::Withheld => Err(MaintenanceError::Superseded),
        }
    }

    /// Writes the next definition, unless the layout's own has been replaced meanwhile.
    async fn replace(&self, meta: &Arc<CollectionMeta>, next: Definition) -> Result<()> {
        self.amend(|snapshot| {
            Ok(if snapshot.has(meta) {
                Decision::redefine(next.clone(), ())
            } else {
                Decision::unchanged(())
            })
        })
        .await
    }
}

/// The names of the indexes that keep entries in one list, and do not in the other.
fn entries_beyond(indexes: &[IndexPlan], others: &[IndexPlan]) -> Vec<String> {
    let with_entries = |indexes: &[IndexPlan]| -> Vec<String> {
        indexes
            .iter()
            .filter(|index| index.storage == Storage::Entries)
            .map(|index| index.name.clone())
            .collect()
    };
    let (mut beyond, others) = (with_entries(indexes), with_entries(others));
    beyond.retain(|name| !others.contains(name));
    beyond
}

/// Whether all that is left of a change is to delete the entries of dropped indexes, for which no client need wait.
/// Times of expiry are another matter: DynamoDB would go on deleting by them.
pub(crate) fn only_removes_entries(meta: &CollectionMeta) -> bool {
    matches!(meta.definition.phase(), Phase::Clearing { indexes, were_ready: true }
        if meta.definition.redeclared.is_empty() && expires_as_with(&meta.write, indexes))
}

fn expires_as_with(table: &Table, indexes: &[IndexPlan]) -> bool {
    let other = Table::new(&CollectionPlan { indexes: indexes.to_vec(), ..table.plan().clone() });
    other.is_ok_and(|other| expires_alike(&other, table))
}

fn expires_alike(a: &Table, b: &Table) -> bool {
    let [a, b] = [a, b].map(|table| {
        table.indexes().iter().map(|index| &index.spec).filter(|spec| spec.expire_after_seconds.is_some())
    });
    a.eq(b)
}
