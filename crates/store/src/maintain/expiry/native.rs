//! DynamoDB's own TTL. It deletes an item and nothing else, so a gateway reads the table's stream for what is left.
//!
//! Until then readers and writers pass over those entries, as they do over any stale checked entry.

use std::collections::HashMap;
use std::sync::Arc;

use dynaport_catalog::{CatalogItem, ExpiryStream, PendingScrub};
use dynaport_dynamo::{Error, StreamReader, StreamRecord};
use dynaport_layout::{Item, expiry};

use super::SWEEP_EVERY;
use crate::Result;
use crate::catalog_cache::{CatalogCache, CollectionMeta};
use crate::error::from_target;
use crate::maintain::build::MaintenanceError;
use crate::maintain::scrub::{ScrubMode, Scrubber};

/// Of a position that has passed no expiry. A stream keeps 24 hours.
const SAVE_EVERY_SECONDS: u64 = 600;
const ITEMS_PER_BATCH: usize = 100;

/// By table. They are kept from sweep to sweep, because a new reader of a quiet stream needs hundreds of requests.
pub(super) type StreamReaders = HashMap<Arc<str>, (CatalogItem<ExpiryStream>, StreamReader)>;

impl CatalogCache {
    /// For a collection that is about to have more entries.
    pub async fn prepare_native_ttl(&self, meta: &CollectionMeta) -> Result<()> {
        let table = &meta.tables.main;
        if !meta.write.suits_native_ttl() {
            self.stop_native_ttl(table).await
        } else if self.dynamo.tables().is_expiring(table).await.map_err(from_target)? {
            ExpiryStream::start(&self.catalog, &self.dynamo, table).await.map_err(from_target)
        } else {
            Ok(())
        }
    }

    /// DynamoDB goes on deleting for a while, and AWS refuses the switch within an hour of the last. A scheduled scrub
    /// removes what that leaves, and tries the switch again.
    pub async fn stop_native_ttl(&self, table: &str) -> Result<()> {
        if self.dynamo.tables().is_expiring(table).await.map_err(from_target)? {
            self.schedule_ttl_scrub(table).await?;
            self.catalog.update::<ExpiryStream>(table, |_| None).await.map_err(from_target)?;
            if let Err(error) = self.dynamo.tables().stop_expiry(table).await {
                tracing::warn!("DynamoDB's TTL on {table} stays on for now: {error}");
            }
        }
        Ok(())
    }

    async fn schedule_ttl_scrub(&self, table: &str) -> Result<()> {
        let scrub = PendingScrub::for_native_ttl(table, self.dynamo.clock());
        scrub.schedule(&self.catalog, &format!("ttl/{table}")).await.map_err(from_target)
    }

    /// Removes the entries and parts of what DynamoDB has expired since the last call, by this store or another.
    pub(super) async fn clear_after_native_ttl(
        &self,
        meta: &Arc<CollectionMeta>,
        readers: &mut StreamReaders,
    ) -> Result<()> {
        let (table, clock) = (&meta.tables.main, self.dynamo.clock());
        // After a failure it is not put back, and the next reader starts from the saved position.
        let (mut saved, mut reader) = match readers.remove(table) {
            Some(known) => known,
            None => {
                let saved = self.catalog.read::<ExpiryStream>(table).await.map_err(from_target)?;
                let Some(ExpiryStream { position }) = saved.value.clone() else { return Ok(()) };
                (saved, self.dynamo.read_stream(table, position))
            }
        };
        let scrubber = Scrubber::new(self, meta, ScrubMode::Mend);
        loop {
            let records = match reader.next().await {
                Err(Error::StreamLost(_)) => return self.restart_expiry_stream(table, saved).await,
                records => records.map_err(from_target)?,
            };
            let is_last =
                records.is_empty() || reader.position().lag_seconds(clock) < SWEEP_EVERY.as_secs() / 3;
            let expired = expired_items(records, clock.unix_seconds());

            for batch in expired.chunks(ITEMS_PER_BATCH) {
                match scrubber.clear_after(batch).await {
                    Ok(()) => {}
                    Err(MaintenanceError::Superseded) => return Ok(()),
                    Err(MaintenanceError::Impossible(error) | MaintenanceError::Failed(error)) => {
                        return Err(error);
                    }
                }
            }
            let is_old = |saved: &ExpiryStream| saved.position.lag_seconds(clock) > SAVE_EVERY_SECONDS;
            if !expired.is_empty() || saved.value.as_ref().is_some_and(is_old) {
                let reached = ExpiryStream { position: reader.position().clone() };
                if !self.catalog.swap(&mut saved, Some(reached)).await.map_err(from_target)? {
                    return Ok(());
                }
            }
            if is_last {
                readers.insert(table.clone(), (saved, reader));
                return Ok(());
            }
        }
    }

    /// No gateway has run for a day, or the stream is another, as after a failover. A scrub finds what was missed.
    async fn restart_expiry_stream(&self, table: &str, mut saved: CatalogItem<ExpiryStream>) -> Result<()> {
        let mut next = None;
        if self.dynamo.tables().is_expiring(table).await.map_err(from_target)? {
            next =
                Some(ExpiryStream { position: self.dynamo.start_stream(table).await.map_err(from_target)? });
            self.schedule_ttl_scrub(table).await?;
        }
        self.catalog.swap(&mut saved, next).await.map(drop).map_err(from_target)
    }
}

/// A gateway's own delete of an expired document is among them, which does no harm.
fn expired_items(records: Vec<StreamRecord>, now: u64) -> Vec<Item> {
    let deleted = records.into_iter().filter(|record| record.after.is_none());
    deleted.filter_map(|record| record.before).filter(|item| expiry::is_due(item, now)).collect()
}
