//! The scrubber for a process that serves no application.

use std::num::NonZeroU32;

use dynaport_catalog::WriteOwner;
use dynaport_dynamo::{Dynamo, Presence};
use dynaport_layout::names::Prefix;
use dynaport_mql::Namespace;

use super::{Damage, ScrubMode, ScrubPass, ScrubScan, ScrubTally, Scrubber};
use crate::Result;
use crate::catalog_cache::CatalogCache;
use crate::error::from_target;
use crate::maintain::build::MaintenanceError;

const SEGMENTS: u16 = 8;

#[derive(Clone, Debug, Default)]
pub struct RepairOptions {
    /// Only counts what it would change. It writes nothing, so credentials that only read will do.
    pub dry_run: bool,
    /// Deletes large documents that lack some of their parts.
    pub discard_incomplete: bool,
    /// Leaves parts of no item and entries of no index, because those may yet arrive from another Region.
    pub awaits_replication: bool,
    /// The most read units that it uses in a second, by its own estimate.
    pub read_units: Option<NonZeroU32>,
    /// Saves its progress under this name, and goes on where an interrupted repair of that name stopped.
    pub job: Option<String>,
}

/// Is told of a repair's progress and findings.
pub trait RepairObserver: Sync {
    /// This many more items, entries and parts have been read.
    fn advance(&self, _count: u64) {}
    fn damage(&self, damage: Damage);
}

#[derive(Clone, Copy, Debug)]
pub enum Repaired {
    Scrubbed {
        tally: ScrubTally,
        is_resumed: bool,
    },
    /// With the reason.
    Skipped(&'static str),
}

/// Scrubs collections beside working gateways. It holds a lease as they do, so it never works by an old definition.
pub struct Repairer {
    catalog_cache: CatalogCache,
    options: RepairOptions,
}

impl Repairer {
    pub async fn open(dynamo: Dynamo, prefix: Prefix, options: RepairOptions) -> Result<Self> {
        // The holder of the lease whose name sorts first does the background work. This name sorts after every
        // store's, so that a repair never takes that work over.
        let name = format!("repair-{}", dynamo.host().unique_name());
        Ok(Self { catalog_cache: CatalogCache::open(dynamo, prefix, name, options.dry_run).await?, options })
    }

    pub fn collections(&self) -> Vec<Namespace> {
        let snapshot = self.catalog_cache.snapshot();
        snapshot.namespaces().filter(|namespace| snapshot.existing(namespace).is_some()).cloned().collect()
    }

    pub async fn repair(&self, namespace: &Namespace, observer: &dyn RepairObserver) -> Result<Repaired> {
        self.catalog_cache.repair(namespace, &self.options, observer).await
    }

    pub async fn close(self) {
        self.catalog_cache.close().await;
    }
}

impl CatalogCache {
    /// Begins again if the collection is redefined meanwhile.
    pub(crate) async fn repair(
        &self,
        namespace: &Namespace,
        options: &RepairOptions,
        observer: &dyn RepairObserver,
    ) -> Result<Repaired> {
        loop {
            let snapshot = self.trusted_snapshot().await?;
            let Some(meta) = snapshot.meta(namespace)?.filter(|meta| meta.definition.exists()) else {
                return Ok(Repaired::Skipped("it no longer exists"));
            };
            if !matches!(snapshot.write_owner(namespace), WriteOwner::Target { .. }) {
                return Ok(Repaired::Skipped("it is being copied or followed, and a verification mends it"));
            }
            if !options.dry_run {
                self.require_write_owner(&snapshot, namespace)?;
            }
            if self.dynamo.tables().inspect(&meta.tables.main, &self.prefix).await.map_err(from_target)?
                == Presence::Absent
            {
                return Ok(Repaired::Skipped("its table is missing"));
            }
            if !meta.definition.is_at_rest() {
                if options.dry_run {
                    return Ok(Repaired::Skipped("its definition is being changed"));
                }
                self.bring_to_rest(namespace).await?;
                continue;
            }
            let scrubber = Scrubber::new(self, &meta, ScrubMode::Repair { options, observer });
            let job = options.job.as_deref().filter(|_| !options.dry_run);
            let passes = &[ScrubPass::Items, ScrubPass::Side];
            let scan = ScrubScan { passes, segments: SEGMENTS, read_units: options.read_units, job };
            match Box::pin(self.scrub_and_check_counts(&scrubber, &scan)).await {
                Ok(repaired) => return Ok(repaired),
                Err(MaintenanceError::Superseded) => {}
                Err(MaintenanceError::Impossible(error) | MaintenanceError::Failed(error)) => {
                    return Err(error);
                }
            }
        }
    }

    /// Counters that are wrong cannot be mended in place, so they are given up, and gateways build them again.
    async fn scrub_and_check_counts(
        &self,
        scrubber: &Scrubber<'_>,
        scan: &ScrubScan<'_>,
    ) -> Result<Repaired, MaintenanceError> {
        let (meta, before) = (scrubber.meta, scrubber.stored_counts().await?);
        let is_resumed = scrubber.scan(scan).await?;
        let (mut tally, generation) = (scrubber.tally(), meta.definition.generation);
        // The check needs one pass over all items, in which the scrub itself changed no count.
        let is_wrong =
            if generation.is_some() && !scrubber.is_dry_run() && (is_resumed || tally.changes() > 0) {
                let again = Scrubber::new(self, meta, ScrubMode::Count);
                let before = again.stored_counts().await?;
                again.scan(&ScrubScan { passes: &[ScrubPass::Items], job: None, ..*scan }).await?;
                again.has_wrong_counts(&before).await?
            } else {
                scrubber.has_wrong_counts(&before).await?
            };
        tally.counts_corrected += u64::from(is_wrong);
        if is_wrong && !scrubber.is_dry_run() {
            self.catalog.forget_counts(&meta.namespace).await?;
        }
        Ok(Repaired::Scrubbed { tally, is_resumed })
    }
}
