//! The scrubber: it makes entries, parts, counters and times of expiry agree with the items, beside working gateways.
//!
//! The items are taken to be right. Every write is a transaction on condition that the items it was worked out
//! from are unchanged, so it can neither undo nor miss a concurrent write, however late it lands.
//!
//! An index build's backfill, the mending of late writes, scheduled scrubs, failover and `repair` all use it.

mod counters;
mod expired;
mod items;
mod repairer;
mod scan;
mod scheduled;
mod side_items;
mod stored;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use dynaport_dynamo::{Action, Outcome};
use dynaport_layout::ItemKey;
use dynaport_mql::{Code, Error, Namespace};
use serde::Serialize;
use tokio::time::timeout;

pub(crate) use dynaport_catalog::ScrubPass;
pub use dynaport_catalog::ScrubTally;
pub use repairer::{RepairObserver, RepairOptions, Repaired, Repairer};
pub(crate) use scan::ScrubScan;
pub(crate) use scheduled::run_scheduled;

use crate::catalog_cache::{CatalogCache, CollectionMeta};
use crate::maintain::build::MaintenanceError;
use crate::transaction::Lock;

const MAX_WAIT: Duration = Duration::from_secs(30);

/// Damage that the scrubber cannot repair, and that needs a decision by a person.
#[derive(Clone, Debug, Serialize)]
pub struct Damage {
    pub namespace: Namespace,
    pub key: String,
    pub problem: String,
}

pub(crate) struct Scrubber<'a> {
    catalog_cache: &'a CatalogCache,
    meta: &'a Arc<CollectionMeta>,
    mode: ScrubMode<'a>,
    tally: Mutex<ScrubTally>,
    /// An estimate, for pacing.
    read_units: Mutex<f64>,
    /// Of the counted items that it has read.
    checksums: Mutex<counters::CountChecksums>,
}

#[derive(Clone, Copy)]
pub(crate) enum ScrubMode<'a> {
    /// Gives older items their entries in these new indexes. A document that one cannot hold stops it.
    Backfill { indexes: &'a [String] },
    /// Puts older items into new counters, and does nothing else.
    Count,
    /// Mends the few items that a writer names. Damage stops it.
    Mend,
    /// The same, for a writer that already holds a permit for the collection.
    Reclaim,
    /// Mends all that it can, and reports the rest.
    Repair { options: &'a RepairOptions, observer: &'a dyn RepairObserver },
}

impl<'a> Scrubber<'a> {
    pub fn new(catalog_cache: &'a CatalogCache, meta: &'a Arc<CollectionMeta>, mode: ScrubMode<'a>) -> Self {
        Self {
            catalog_cache,
            meta,
            mode,
            tally: Mutex::default(),
            read_units: Mutex::default(),
            checksums: Mutex::default(),
        }
    }

    pub fn tally(&self) -> ScrubTally {
        *self.tally.lock().expect("no holder panics")
    }

    fn count(&self, add: impl FnOnce(&mut ScrubTally)) {
        add(&mut self.tally.lock().expect("no holder panics"));
    }

    fn charge(&self, read_units: f64) {
        *self.read_units.lock().expect("no holder panics") += read_units;
    }

    fn is_dry_run(&self) -> bool {
        matches!(self.mode, ScrubMode::Repair { options, .. } if options.dry_run)
    }

    async fn transact(&self, actions: &[Action]) -> Result<Outcome, MaintenanceError> {
        loop {
            let write = self.catalog_cache.dynamo.transact(actions);
            let outcome = match self.mode {
                _ if self.is_dry_run() => Outcome::Applied(None),
                ScrubMode::Reclaim => write.await?,
                _ => self.catalog_cache.write_in_phase(self.meta, write).await?,
            };
            let Outcome::Refused(refusals) = &outcome else { return Ok(outcome) };
            let Some(lock) = Lock::among(actions, refusals) else { return Ok(outcome) };
            let wait = Box::pin(lock.outwait(self.catalog_cache));
            // The large transaction may be waiting for this writer's permit, or for the failover that this repairs.
            let may_block_it = matches!(self.mode, ScrubMode::Reclaim)
                || !self.catalog_cache.dynamo.is_writable()
                || self.awaits_replication();
            let limit = if may_block_it { MAX_WAIT } else { Duration::MAX };
            let held = || {
                Error::new(Code::WriteConflict, "a large transaction holds the document that has this key")
            };
            timeout(limit, wait).await.unwrap_or_else(|_| Err(held())).map_err(MaintenanceError::Failed)?;
        }
    }

    /// False if a condition failed.
    async fn apply(
        &self,
        actions: &[Action],
        add: impl FnOnce(&mut ScrubTally),
    ) -> Result<bool, MaintenanceError> {
        let is_applied = matches!(self.transact(actions).await?, Outcome::Applied(_));
        if is_applied {
            self.count(add);
        }
        Ok(is_applied)
    }

    /// Reports damage in a repair. In any other mode it fails with `error`.
    fn report(&self, key: &ItemKey, problem: String, error: Error) -> Result<(), MaintenanceError> {
        let ScrubMode::Repair { observer, .. } = self.mode else {
            return Err(MaintenanceError::Impossible(error));
        };
        self.count(|tally| tally.damaged += 1);
        observer.damage(Damage { namespace: self.meta.namespace.clone(), key: key.to_string(), problem });
        Ok(())
    }
}

impl std::fmt::Display for Damage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} at {}: {}", self.namespace, self.key, self.problem)
    }
}
