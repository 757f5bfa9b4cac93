//! The leases of gateways, each of which says how far its holder has read the catalog.
//!
//! A publisher raises the catalog's version and then reads the leases. A gateway takes its lease and then reads
//! the version. Whichever way those interleave, at least one of the two sees the other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

use super::held::Lease;
use super::observe::Leases;
use super::record::{LeaseRecord, LeaseTerm};
use crate::{CatalogItem, Error, PendingScrub};

/// A lease is named `gateway/NAME/NUMBER`. A gateway that has lost one takes another, under a new number.
const PREFIX: &str = "gateway/";

/// How many gateways watch the leases of all the others.
const WATCHERS: u32 = 8;

const FIRST_POLL: Duration = Duration::from_millis(10);
const MAX_POLL: Duration = Duration::from_millis(100);

impl Leases<'_> {
    /// Takes a lease for a gateway that acts on no version before `acknowledged`. It must read the catalog's
    /// version after this, and before it writes.
    pub async fn join_gateways(self, gateway: &str, acknowledged: u64) -> Result<Lease, Error> {
        let name = format!("{PREFIX}{gateway}/{:08x}", self.0.dynamo.random().u64() as u32);
        let lease = Lease::take(self.0, CatalogItem::absent(&name), acknowledged).await?;
        lease.ok_or(Error::LeaseLost(name))
    }

    /// Waits until every gateway with a lease, other than `except`, has acknowledged the version.
    pub async fn await_gateways(self, version: u64, except: Option<&str>) -> Result<(), Error> {
        let catalog = self.0;
        // In a large fleet, others leave that to the publisher for as long as it may be alive.
        let patience = catalog.dynamo.lease_length().mul_f64(1.0 + catalog.dynamo.random().rng().f64());
        let (began, mut poll) = (Instant::now(), FIRST_POLL);
        while catalog.has_large_fleet()
            && catalog.fleet.published.load(Relaxed) < version
            && began.elapsed() < patience
        {
            if catalog.fleet.has_settled(version) {
                return Ok(());
            }
            tokio::time::sleep(MAX_POLL).await;
        }
        let is_behind =
            |(name, acknowledged): (&String, &u64)| *acknowledged < version && except != Some(name);
        loop {
            let live = self.gateways().await?;
            let is_settled = !live.iter().any(is_behind);
            catalog.announce_fleet(live.len() as u64, if is_settled { version } else { 0 }).await?;
            if is_settled || catalog.has_large_fleet() && catalog.fleet.has_settled(version) {
                return Ok(());
            }
            tokio::time::sleep(poll.max(catalog.fleet_pause() / 8)).await;
            poll = MAX_POLL.min(poll + FIRST_POLL);
        }
    }

    /// Whether a gateway may still be working. If not, it must read the catalog again before it writes.
    pub async fn has_gateway(self, gateway: &str) -> Result<bool, Error> {
        let items = self.0.list::<LeaseRecord>(&format!("{PREFIX}{gateway}/")).await?;
        Ok(!self.live(items).await?.is_empty())
    }

    /// Whether a gateway's name comes first. The first few read all leases, and so revoke those that have run out.
    pub async fn is_first_gateway(self, gateway: &str, version: u64) -> Result<bool, Error> {
        let first = self.0.list_first::<LeaseRecord>(PREFIX, WATCHERS).await?;
        let is_watcher = first.iter().any(|item| gateway_of(item) == gateway);
        let live = match first.len() < WATCHERS as usize {
            true => self.live(first).await?,
            false if is_watcher => self.gateways().await?,
            false
                if !first.iter().fold(false, |any, item| self.is_live(item) | any)
                    && self.0.is_volunteer() =>
            {
                self.gateways().await?
            }
            false => return Ok(false),
        };
        let settled = live.values().fold(version, |least, acknowledged| least.min(*acknowledged));
        self.0.announce_fleet(live.len() as u64, settled).await?;
        Ok(live.keys().next().is_some_and(|first| first == gateway))
    }

    /// The gateways that may still be working, and the version that each has acknowledged.
    ///
    /// Leases that this process has seen run out are revoked, so whoever is not listed must read the catalog
    /// again before it writes.
    pub async fn gateways(self) -> Result<BTreeMap<String, u64>, Error> {
        let items = self.0.list::<LeaseRecord>(PREFIX).await?;
        let present = BTreeSet::from_iter(items.iter().map(|item| item.name.clone()));
        self.0.observed_leases.lock().retain(|name, _| !name.starts_with(PREFIX) || present.contains(name));
        self.live(items).await
    }

    async fn live(self, items: Vec<CatalogItem<LeaseRecord>>) -> Result<BTreeMap<String, u64>, Error> {
        let mut live = BTreeMap::new();
        for mut item in items {
            let Some(term) = item.value.and_then(|record| record.term) else { continue };
            if self.is_live(&item) || !self.revoke_gateway(&mut item, term).await? {
                let least = live.entry(gateway_of(&item).to_owned()).or_insert(term.acknowledged);
                *least = term.acknowledged.min(*least);
            }
        }
        Ok(live)
    }

    /// When a gateway last renewed its lease, by its own clock and as far as this Region has heard.
    pub async fn last_gateway_renewal(self) -> Result<Option<SystemTime>, Error> {
        let items = self.0.list::<LeaseRecord>(PREFIX).await?;
        let latest = items.iter().filter_map(|item| item.value?.term?.renewed_at).max();
        Ok(latest.map(|millis| UNIX_EPOCH + Duration::from_millis(millis)))
    }

    /// False if it has been renewed meanwhile. The holder may have writes on their way, so a scrub is scheduled.
    async fn revoke_gateway(
        self,
        item: &mut CatalogItem<LeaseRecord>,
        term: LeaseTerm,
    ) -> Result<bool, Error> {
        let scrub = PendingScrub::for_late_writes(term.acknowledged, self.0.dynamo.clock());
        match scrub.schedule(self.0, &item.name).await {
            // A process that may only read changes nothing, and so has nobody to wait for.
            Err(error) if error.is_denied() => return Ok(true),
            scheduled => scheduled?,
        }
        self.replace(item, None).await
    }
}

fn gateway_of(lease: &CatalogItem<LeaseRecord>) -> &str {
    lease.name.split('/').nth(1).unwrap_or_default()
}
