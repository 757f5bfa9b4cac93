//! A lease as others see it. No two clocks are compared: a lease has run out once one observer has seen it
//! go unrenewed for its whole length.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::lock_file;
use crate::{Catalog, Error, Record, Slot};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LeaseRecord {
    /// Rises with each holder.
    pub fence: u64,
    pub tenure: Option<LeaseTerm>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LeaseTerm {
    /// Random, so that a contender knows its own write from a rival's.
    pub token: u64,
    pub renewals: u64,
    pub millis: u64,
    /// For a gateway: the version of the catalog that it has read, and finished all earlier writes for.
    #[serde(default)]
    pub acknowledged: u64,
    /// In milliseconds since 1970. It is for people, and decides nothing.
    #[serde(default)]
    pub renewed_at: u64,
}

impl Record for LeaseRecord {
    const KIND: &'static str = "lease";
}

/// One holding of one lease. Once it has ended, it never resumes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Holder {
    pub lease: String,
    pub fence: u64,
}

/// What a connection has seen of others' leases, and since when.
#[derive(Debug, Default)]
pub(crate) struct ObservedLeases(Mutex<HashMap<(String, String), (LeaseRecord, Instant)>>);

impl Catalog {
    /// Whether someone may still be working under the lease.
    pub(super) fn is_live(&self, slot: &Slot<LeaseRecord>) -> bool {
        let Some((title, tenure)) = slot.value.and_then(|title| Some((title, title.tenure?))) else {
            return false;
        };
        let mut observed_leases = self.observed_leases.0.lock().expect("nothing panics under this lock");
        let fresh = (title, Instant::now());
        let sighting = observed_leases.entry((self.table.to_string(), slot.name.clone())).or_insert(fresh);
        if sighting.0 != title {
            *sighting = fresh;
        }
        sighting.1.elapsed() < Duration::from_millis(tenure.millis) && !lock_file::has_stopped(tenure.token)
    }

    /// Forgets the leases under this prefix that no longer have a record.
    pub(super) fn forget_sightings(&self, prefix: &str, present: &[Slot<LeaseRecord>]) {
        let present = HashSet::<&str>::from_iter(present.iter().map(|slot| &*slot.name));
        let mut observed_leases = self.observed_leases.0.lock().expect("nothing panics under this lock");
        observed_leases.retain(|(table, name), _| {
            **table != *self.table || !name.starts_with(prefix) || present.contains(&**name)
        });
    }

    /// Ends the tenure that was seen, unless it has been renewed since.
    pub(super) async fn succeed(
        &self,
        slot: &mut Slot<LeaseRecord>,
        title: LeaseRecord,
    ) -> Result<bool, Error> {
        let ended = slot.value.and_then(|title| title.tenure);
        let is_done = self.swap(slot, title).await?;
        ended.iter().filter(|_| is_done).for_each(|tenure| lock_file::forget(tenure.token));
        Ok(is_done)
    }

    /// Who may still be working under a lease whose name begins with `prefix`.
    ///
    /// Leases that have run out are revoked, so whoever is not listed has stopped for good. A holder that
    /// died on another machine stays listed until it has been asked about for the length of its lease.
    pub async fn holders(&self, prefix: &str) -> Result<Vec<Holder>, Error> {
        let mut holders = Vec::new();
        for mut slot in self.slots::<LeaseRecord>(prefix).await? {
            let Some(LeaseRecord { fence, tenure: Some(_) }) = slot.value else { continue };
            if self.is_live(&slot) || !self.succeed(&mut slot, LeaseRecord { fence, tenure: None }).await? {
                holders.push(Holder { lease: slot.name, fence });
            }
        }
        Ok(holders)
    }

    /// The holders under this prefix whose process is proven to have ended. Revoking a lease removes the
    /// proof, so ask before [`holders`](Self::holders).
    pub async fn dead_holders(&self, prefix: &str) -> Result<Vec<Holder>, Error> {
        let dead = self.slots::<LeaseRecord>(prefix).await?.into_iter().filter_map(|slot| {
            let title = slot.value?;
            lock_file::has_stopped(title.tenure?.token)
                .then_some(Holder { lease: slot.name, fence: title.fence })
        });
        Ok(dead.collect())
    }
}
