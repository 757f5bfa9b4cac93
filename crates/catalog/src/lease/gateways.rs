//! The leases of gateways, each of which says how far its holder has read the catalog.
//!
//! A publisher raises the catalog's version and then reads the leases. A gateway takes its lease and then reads
//! the version. Whichever way those interleave, at least one of the two sees the other.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::watch::{LeaseRecord, LeaseTerm};
use super::{Lease, lock_file};
use crate::{Catalog, Error, PendingScrub, Slot};

/// A lease is named `gateway/NAME/NUMBER`. A gateway that has lost one takes another, under a new number.
const PREFIX: &str = "gateway/";

const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(100);

impl Catalog {
    /// Takes a lease for a gateway that acts on no version before `acknowledged`. It must read the catalog's
    /// version after this, and before it writes.
    pub async fn join_gateways(&self, gateway: &str, acknowledged: u64) -> Result<Lease, Error> {
        let name = format!(
            "{PREFIX}{gateway}/{:08x}",
            getrandom::u32().expect("the system has a source of randomness")
        );
        let lease = Lease::take(self, Slot::empty(&name), acknowledged).await?;
        lease.ok_or(Error::LeaseLost(name))
    }

    /// Waits until every gateway with a lease, other than `except`, has acknowledged the version.
    pub async fn await_gateways(&self, version: u64, except: Option<&str>) -> Result<(), Error> {
        let is_behind =
            |(name, acknowledged): (&String, &u64)| *acknowledged < version && except != Some(name);
        let mut pause = FIRST_PAUSE;
        while self.gateways().await?.iter().any(is_behind) {
            tokio::time::sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause + FIRST_PAUSE);
        }
        Ok(())
    }

    /// The gateways that may still be working, and the version that each has acknowledged.
    ///
    /// Leases that this connection has seen run out are revoked, so whoever is not listed must read the catalog
    /// again before it writes.
    pub async fn gateways(&self) -> Result<BTreeMap<String, u64>, Error> {
        let (slots, mut live) = (self.slots::<LeaseRecord>(PREFIX).await?, BTreeMap::new());
        self.forget_sightings(PREFIX, &slots);
        for mut slot in slots {
            let Some(tenure) = slot.value.and_then(|title| title.tenure) else { continue };
            if self.is_live(&slot) || !self.revoke(&mut slot, tenure).await? {
                let gateway = slot.name.split('/').nth(1).unwrap_or_default();
                let least = live.entry(gateway.to_owned()).or_insert(tenure.acknowledged);
                *least = tenure.acknowledged.min(*least);
            }
        }
        Ok(live)
    }

    /// When a gateway last renewed its lease, by its own clock and as far as this Region has heard.
    pub async fn last_renewal(&self) -> Result<Option<SystemTime>, Error> {
        let slots = self.slots::<LeaseRecord>(PREFIX).await?;
        let latest = slots.iter().filter_map(|slot| Some(slot.value?.tenure?.renewed_at)).max();
        Ok(latest.map(|millis| UNIX_EPOCH + Duration::from_millis(millis)))
    }

    /// False if it has been renewed meanwhile. The holder may have writes on their way, so a scrub is scheduled.
    async fn revoke(&self, slot: &mut Slot<LeaseRecord>, tenure: LeaseTerm) -> Result<bool, Error> {
        let late_writes = PendingScrub::for_late_writes(tenure.acknowledged);
        match self.schedule_scrub(&slot.name, late_writes).await {
            // Whoever may only read changes nothing, and so has nobody to wait for.
            Err(error) if error.is_denied() => return Ok(true),
            scheduled => scheduled?,
        }
        let is_revoked = self.clear(slot).await?;
        if is_revoked {
            lock_file::forget(tenure.token);
        }
        Ok(is_revoked)
    }
}
