//! Runs the scrubber over whole tables: in parallel segments, rate-limited, and resumable from a checkpoint.

use std::num::NonZeroU32;
use std::time::Duration;

use dynaport_catalog::{CatalogItem, ScrubCheckpoint, ScrubPass};
use dynaport_dynamo::ScanPosition;
use futures::future::try_join_all;
use tokio::time::{Instant, sleep_until};

use super::{ScrubMode, ScrubTally, Scrubber};
use crate::maintain::build::MaintenanceError;

const PAGE_ITEMS: u32 = 1000;

/// An older checkpoint is ignored, because the items that it had passed may have been damaged since.
const CHECKPOINT_LIFETIME_SECONDS: u64 = 86_400;

pub(crate) struct ScrubScan<'a> {
    pub passes: &'a [ScrubPass],
    pub segments: u16,
    /// The most read units to use each second.
    pub read_units: Option<NonZeroU32>,
    /// Its progress is saved under this name, and taken up by the next scan of that name.
    pub job: Option<&'a str>,
}

impl Scrubber<'_> {
    /// Says whether it went on from a checkpoint.
    pub async fn scan(&self, scan: &ScrubScan<'_>) -> Result<bool, MaintenanceError> {
        let catalog = &self.catalog_cache.catalog;
        let mut slot = match scan.job {
            Some(_) => Some(catalog.read::<ScrubCheckpoint>(&self.meta.tables.main).await?),
            None => None,
        };
        let fresh = ScrubCheckpoint {
            job: scan.job.unwrap_or_default().into(),
            version: self.meta.definition.version,
            began: self.meta.host.clock.unix_seconds(),
            pass: scan.passes[0],
            positions: ScanPosition::starts(scan.segments),
            tally: ScrubTally::default(),
        };
        let saved = slot.as_ref().and_then(|slot| slot.value.clone()).filter(|saved| {
            (&saved.job, saved.version) == (&fresh.job, fresh.version)
                && fresh.began < saved.began + CHECKPOINT_LIFETIME_SECONDS
        });
        let (is_resumed, mut progress) = (saved.is_some(), saved.unwrap_or(fresh));
        self.count(|tally| *tally = progress.tally);

        // A round of pages takes about a second at the given pace, if an item costs about a unit.
        let limit = scan.read_units.map_or(PAGE_ITEMS, |units| units.get() / u32::from(scan.segments));
        let limit = limit.clamp(1, PAGE_ITEMS) as u16;
        loop {
            let began = Instant::now();
            let pages =
                Vec::from_iter(progress.positions.iter().map(|at| self.scrub_page(progress.pass, at, limit)));
            progress.positions = try_join_all(pages).await?.into_iter().flatten().collect();
            self.catalog_cache.catch_up().await.map_err(MaintenanceError::Failed)?;
            if !self.catalog_cache.snapshot().has(self.meta) {
                return Err(MaintenanceError::Superseded);
            }
            if progress.positions.is_empty() {
                let Some(next) = scan.passes.iter().skip_while(|pass| **pass != progress.pass).nth(1) else {
                    break;
                };
                (progress.pass, progress.positions) = (*next, ScanPosition::starts(scan.segments));
            }
            progress.tally = self.tally();
            self.save(&mut slot, &progress).await?;
            let spent = std::mem::take(&mut *self.read_units.lock().expect("no holder panics"));
            if let Some(units) = scan.read_units {
                sleep_until(began + Duration::from_secs_f64(spent / f64::from(units.get()))).await;
            }
        }
        if let Some(slot) = slot.as_mut().filter(|slot| slot.value.is_some()) {
            catalog.swap(slot, None).await?;
        }
        Ok(is_resumed)
    }

    async fn scrub_page(
        &self,
        pass: ScrubPass,
        at: &ScanPosition,
        limit: u16,
    ) -> Result<Option<ScanPosition>, MaintenanceError> {
        let table = if pass == ScrubPass::Items { &self.meta.tables.main } else { &self.meta.tables.side };
        let (page, next) = self.catalog_cache.dynamo.scan_from(table, at, limit).await?;
        if let ScrubMode::Repair { observer, .. } = self.mode {
            observer.advance(page.len() as u64);
        }
        match pass {
            ScrubPass::Items => self.scrub_items(page).await?,
            ScrubPass::Side => self.scrub_side_items(page).await?,
        }
        Ok(next)
    }

    /// If another scrub has taken the record, this one goes on without a checkpoint.
    async fn save(
        &self,
        slot: &mut Option<CatalogItem<ScrubCheckpoint>>,
        progress: &ScrubCheckpoint,
    ) -> Result<(), MaintenanceError> {
        if let Some(own) = slot
            && !self.catalog_cache.catalog.swap(own, Some(progress.clone())).await?
        {
            *slot = None;
        }
        Ok(())
    }
}
