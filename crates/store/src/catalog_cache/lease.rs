//! Keeps the lease, and the snapshot up to date.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};
use std::time::Duration;

use dynaport_catalog::{Catalog, Contents, Error as CatalogError, Lease};
use futures::FutureExt;
use tokio::time::{Instant, sleep, timeout};

use super::{CacheState, CatalogCache, LeaseState, Snapshot};
use crate::Result;
use crate::error::from_target;

const POLL: Duration = Duration::from_millis(500);

/// One command makes several changes, and each waits for this store. So it polls faster for a while after any change.
const FAST_POLL: Duration = Duration::from_millis(25);
const FAST_POLL_PERIOD: Duration = Duration::from_secs(1);

/// However short the lease, a round of requests gets this long.
const MIN_ROUND_TIMEOUT: Duration = Duration::from_secs(5);

/// `None` if the credentials may not write.
pub(super) async fn take(catalog: &Catalog, name: &str) -> Result<Option<Lease>> {
    let join = async {
        catalog.upgrade().await?;
        catalog.leases().join_gateways(name, catalog.version().await?).await
    };
    match join.await {
        Ok(lease) => Ok(Some(lease)),
        Err(error) if error.is_denied() => {
            tracing::warn!("the AWS credentials may not write to the catalog, so only reads are served");
            Ok(None)
        }
        Err(error) => Err(from_target(error)),
    }
}

struct LeaseKeeper {
    lease: Option<Lease>,
    /// Set from the loss of a lease until the catalog has been read under the next.
    has_gap: bool,
    polls_fast_until: Option<Instant>,
}

pub(super) async fn keep(shared: Weak<CacheState>, lease: Option<Lease>) {
    let mut keeper = LeaseKeeper { lease, has_gap: false, polls_fast_until: None };
    while let Some(catalog_cache) = shared.upgrade().map(CatalogCache) {
        let length = catalog_cache.dynamo.lease_length();
        let round = async {
            // A store that opened while no Region took writes has yet to do this, and it can take a while.
            if catalog_cache.has_lease && keeper.lease.is_none() && catalog_cache.dynamo.is_writable() {
                catalog_cache.catalog.upgrade().await.map_err(from_target)?;
            }
            timeout(catalog_cache.trust().max(MIN_ROUND_TIMEOUT), keeper.round(&catalog_cache))
                .await
                .ok()
                .transpose()
        };
        match round.await {
            Ok(Some(())) => catalog_cache.adopt_unfinished(),
            Ok(None) => {
                tracing::warn!("cannot keep the lease on the catalog: DynamoDB does not answer in time")
            }
            Err(error) => tracing::warn!("cannot keep the lease on the catalog: {error}"),
        }
        let mut fleet_pause = catalog_cache.catalog.fleet_pause().min(length / 4);
        // Gateways that learn of a longer pause at about the same time would go on polling in a bunch.
        if !fleet_pause.is_zero() {
            fleet_pause = fleet_pause.mul_f64(0.5 + catalog_cache.dynamo.random().rng().f64());
        }
        drop(catalog_cache);
        let polls_fast = keeper.polls_fast_until.is_some_and(|until| Instant::now() < until);
        sleep(if polls_fast { FAST_POLL } else { POLL }.min(length / 10).max(fleet_pause)).await;
    }
}

impl LeaseKeeper {
    async fn round(&mut self, catalog_cache: &CatalogCache) -> Result<()> {
        let is_writable = catalog_cache.dynamo.is_writable();
        if is_writable && catalog_cache.has_lease {
            self.hold(catalog_cache).await.map_err(from_target)?;
        }
        // Only now: a version that was raised before the lease was taken does not wait for this store.
        let read_until = Instant::now() + catalog_cache.trust();
        if catalog_cache.refresh().await? {
            self.polls_fast_until = Some(Instant::now() + FAST_POLL_PERIOD);
        }
        if !is_writable {
            catalog_cache.lease_state.modify(|lease_state| lease_state.readable_until = read_until);
            return Ok(());
        }
        catalog_cache.lease_state.modify(|lease_state| {
            if std::mem::take(&mut self.has_gap) {
                lease_state.retired.iter().for_each(|(_, meta)| meta.permits.are_void.store(true, SeqCst));
            }
            let held_until = self.lease.as_ref().map(|lease| Instant::now() + lease.time_left());
            let until = held_until.map_or(read_until, |held_until| held_until.min(read_until));
            (lease_state.trusted_until, lease_state.readable_until) = (until, until);
            lease_state.lease.clone_from(&self.lease);
        });
        let finished = catalog_cache.lease_state.borrow().finished();
        match &self.lease {
            Some(lease) => lease.acknowledge(finished).await.map_err(from_target),
            None => Ok(()),
        }
    }

    /// Renews the lease if it has lapsed, and takes another if it was revoked.
    async fn hold(&mut self, catalog_cache: &CatalogCache) -> Result<(), CatalogError> {
        if let Some(lease) = &self.lease {
            match lease.confirm().await {
                Err(CatalogError::LeaseLost(_)) => {
                    tracing::warn!("this process stalled for longer than its lease, and takes a new one")
                }
                outcome => return outcome,
            }
        }
        self.has_gap = true;
        let finished = catalog_cache.lease_state.borrow().finished();
        self.lease = Some(catalog_cache.catalog.leases().join_gateways(&catalog_cache.name, finished).await?);
        Ok(())
    }
}

impl LeaseState {
    /// The latest version such that no write under an earlier one is still going on.
    fn finished(&self) -> u64 {
        let busy = self.retired.iter().filter(|(_, meta)| !meta.permits.out.is_closed());
        busy.map(|(version, _)| *version).min().unwrap_or(self.snapshot.contents.version)
    }
}

impl CatalogCache {
    /// Reads the catalog again if its version has changed, and says whether it had.
    pub async fn refresh(&self) -> Result<bool> {
        let version = self.catalog.version().await.map_err(from_target)?;
        if version == self.snapshot().contents.version {
            return Ok(false);
        }
        let _reading = self.reading.lock().await;
        let is_newer = version != self.snapshot().contents.version;
        if is_newer {
            self.install(self.catalog.contents_after(&self.snapshot().contents).await.map_err(from_target)?);
        }
        Ok(is_newer)
    }

    /// Returns once the snapshot has every change that anybody had acted on when this was called.
    ///
    /// With a lease that costs nothing, since nobody acts without this store. Without one it takes a read of the
    /// version, which callers that wait at the same time share.
    pub async fn catch_up(&self) -> Result<()> {
        if self.has_lease {
            return if self.is_readable() { Ok(()) } else { self.trusted_snapshot().boxed().await.map(drop) };
        }
        let asked_at = Instant::now();
        let mut checked_at = self.checked_at.lock().await;
        if *checked_at <= asked_at {
            let began = Instant::now();
            self.refresh().boxed().await?;
            *checked_at = began;
        }
        Ok(())
    }

    /// For the holder of `reading`.
    pub(super) fn install(&self, contents: Contents) {
        let old = self.snapshot();
        let new = Arc::new(Snapshot::new(contents, &self.target, self.has_lease, Some(&old)));
        self.lease_state.modify(|lease_state| {
            let replaced = old.metas().filter(|meta| !new.has(meta));
            lease_state.retired.extend(replaced.map(|meta| (old.contents.version, meta.clone())));
            lease_state.retired.retain(|(_, meta)| !meta.permits.out.is_closed());
            lease_state.snapshot = new;
        });
    }
}
