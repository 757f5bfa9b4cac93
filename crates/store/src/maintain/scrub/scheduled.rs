//! The scrubs that stores run by themselves, after writes that may have landed late.
//!
//! Every store watches the leases, so that one which has run out is revoked. That, a write without a reply, and
//! DynamoDB's TTL beside a new index each leave a [`PendingScrub`]. The store whose name comes first scrubs the
//! collections that it concerns: at once, after any further change to one, and when the last write must have
//! landed. A collection that nobody has redefined is not read at all.

use std::collections::{BTreeMap, HashSet};
use std::num::NonZeroU32;
use std::sync::{Arc, Weak};

use dynaport_catalog::PendingScrub;
use tokio::time::Instant;

use super::{Damage, RepairObserver, RepairOptions, Repaired};
use crate::Result;
use crate::catalog_cache::{CatalogCache, CollectionMeta};
use crate::error::from_target;
use crate::store::Shared;

/// A sixth of what one partition gives.
const READ_UNITS: Option<NonZeroU32> = NonZeroU32::new(500);

/// What this store has done about one [`PendingScrub`]. It is kept in memory, so a successor starts again.
struct ScheduledProgress {
    known_since: Instant,
    /// The tables that it has scrubbed, each with the version of its definition.
    scrubbed: HashSet<(Arc<str>, u64)>,
}

pub(crate) async fn run_scheduled(shared: Weak<Shared>) {
    let mut progress = BTreeMap::new();
    while let Some(interval) = shared.upgrade().map(|store| store.dynamo.lease_length().mul_f64(1.5)) {
        tokio::time::sleep(interval).await;
        let Some(catalog_cache) = shared.upgrade().map(|store| store.catalog_cache.clone()) else { return };
        if let Err(error) = scrub_what_is_due(&catalog_cache, &mut progress).await {
            tracing::warn!("a scheduled scrub failed, and will be tried again: {error}");
        }
    }
}

async fn scrub_what_is_due(
    catalog_cache: &CatalogCache,
    progress: &mut BTreeMap<(String, u64), ScheduledProgress>,
) -> Result<()> {
    if !catalog_cache.has_upkeep().await? {
        return Ok(());
    }
    let mut known = std::mem::take(progress);
    let mut pending = Vec::new();
    for slot in catalog_cache.catalog.list::<PendingScrub>("").await.map_err(from_target)? {
        let Some(scrub) = slot.value.clone() else { continue };
        let id = (slot.name.clone(), scrub.noted_at);
        let own = known
            .remove(&id)
            .unwrap_or(ScheduledProgress { known_since: Instant::now(), scrubbed: HashSet::new() });
        pending.push((
            id.clone(),
            scrub.is_over(own.known_since.elapsed(), catalog_cache.dynamo.clock()),
            scrub,
            slot,
        ));
        progress.insert(id, own);
    }
    let snapshot = catalog_cache.trusted_snapshot().await?;
    for meta in snapshot.metas() {
        let done = (meta.tables.main.clone(), meta.definition.version);
        let concerned = Vec::from_iter(pending.iter().filter(|(_, _, scrub, _)| concerns(scrub, meta)));
        let last = concerned.iter().filter(|(_, is_over, ..)| *is_over).map(|(id, ..)| id.1).max();
        if last.is_none() && concerned.iter().all(|(id, ..)| progress[id].scrubbed.contains(&done)) {
            continue;
        }
        if last.is_some() && !meta.write.suits_native_ttl() {
            catalog_cache.stop_native_ttl(&meta.tables.main).await?;
        }
        // Only the last scrub is worth a checkpoint: it covers all that an earlier one would have.
        let job = last.map(|noted_at| format!("scheduled {noted_at}"));
        let options = RepairOptions { read_units: READ_UNITS, job, ..RepairOptions::default() };
        if let Repaired::Scrubbed { tally, .. } =
            catalog_cache.repair(&meta.namespace, &options, &LoggingObserver).await?
            && tally.changes() > 0
        {
            tracing::warn!("{}: a scrub after late writes made {} changes", meta.namespace, tally.changes());
        }
        for (id, ..) in concerned {
            progress.get_mut(id).expect("it was inserted above").scrubbed.insert(done.clone());
        }
    }
    for (_, _, _, mut slot) in pending.into_iter().filter(|(_, is_over, ..)| *is_over) {
        catalog_cache.catalog.swap(&mut slot, None).await.map_err(from_target)?;
    }
    Ok(())
}

fn concerns(scrub: &PendingScrub, meta: &CollectionMeta) -> bool {
    meta.definition.exists()
        && meta.definition.version > scrub.after_version
        && scrub.table.as_deref().is_none_or(|table| *table == *meta.tables.main)
}

struct LoggingObserver;

impl RepairObserver for LoggingObserver {
    /// The key and the problem quote values, which do not belong in a log.
    fn damage(&self, damage: Damage) {
        tracing::error!(
            "{}: a scrub found a document that it cannot mend; a repair lists it",
            damage.namespace
        );
    }
}
