//! Leases as others see them. No two clocks are compared: a lease has run out once one observer has seen it go
//! unrenewed for its whole length.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::lock_file::LockFile;
use super::record::{Holder, LeaseRecord, Stall};
use crate::{Catalog, CatalogItem, Error};

/// How often an upgrade looks whether the holders of format 1 have stopped.
const UPGRADE_POLL: Duration = Duration::from_millis(100);

/// The record of each lease as this process last saw it, and since when.
#[derive(Debug, Default)]
pub(crate) struct ObservedLeases(Mutex<BTreeMap<String, (LeaseRecord, Instant)>>);

impl ObservedLeases {
    pub(super) fn lock(&self) -> MutexGuard<'_, BTreeMap<String, (LeaseRecord, Instant)>> {
        self.0.lock().expect("nothing panics under this lock")
    }
}

/// The leases of a catalog, whoever holds them.
#[derive(Clone, Copy)]
pub struct Leases<'a>(pub(super) &'a Catalog);

/// The holders of some leases who were replaced without having released them, and without proof of their death.
pub struct Stalls(BTreeMap<String, Stall>);

impl Stalls {
    /// For a holder that has ended: until when its requests can land, in seconds since 1970, if it may have stalled.
    pub fn until(&self, holder: &Holder) -> Option<u64> {
        self.0.get(&holder.lease).filter(|stall| stall.fence >= holder.fence).map(|stall| stall.until)
    }

    /// Likewise for all of them.
    pub fn latest(&self) -> Option<u64> {
        self.0.values().map(|stall| stall.until).max()
    }
}

impl Catalog {
    pub fn leases(&self) -> Leases<'_> {
        Leases(self)
    }
}

impl Leases<'_> {
    /// Who may still be working under a lease whose name begins with `prefix`.
    ///
    /// Leases that have run out are revoked, so whoever is not listed has stopped for good. A holder that
    /// died on another machine stays listed until it has been asked about for the length of its lease.
    pub async fn holders(self, prefix: &str) -> Result<Vec<Holder>, Error> {
        let mut holders = Vec::new();
        for mut item in self.0.list::<LeaseRecord>(prefix).await? {
            let Some(record @ LeaseRecord { term: Some(_), .. }) = item.value else { continue };
            if self.is_live(&item) || !self.replace(&mut item, Some(self.revoked(record))).await? {
                holders.push(Holder { lease: item.name, fence: record.fence });
            }
        }
        Ok(holders)
    }

    /// It covers the holders that have been revoked, so ask after [`holders`](Self::holders).
    pub async fn stalls(self, prefix: &str) -> Result<Stalls, Error> {
        let items = self.0.list::<LeaseRecord>(prefix).await?.into_iter();
        Ok(Stalls(items.filter_map(|item| Some((item.name, item.value?.last_stall?))).collect()))
    }

    /// Whether someone may still be working under the lease.
    pub(super) fn is_live(self, item: &CatalogItem<LeaseRecord>) -> bool {
        let Some(record @ LeaseRecord { term: Some(term), .. }) = item.value else { return false };
        let (mut observed, fresh) = (self.0.observed_leases.lock(), (record, Instant::now()));
        let seen = observed.entry(item.name.clone()).or_insert(fresh);
        if seen.0 != record {
            *seen = fresh;
        }
        seen.1.elapsed() < Duration::from_millis(term.millis)
            && !LockFile::of(&self.0.dynamo, term.token).proves_holder_dead()
    }

    /// The record without a holder who is no longer live. Replacing it removes the proof of that holder's death,
    /// so the record must say from then on whether there was any.
    pub(super) fn revoked(self, record: LeaseRecord) -> LeaseRecord {
        let dynamo = &self.0.dynamo;
        let stalled = record.term.filter(|term| !LockFile::of(dynamo, term.token).proves_holder_dead());
        let stall = stalled.map(|term| {
            let earlier = record.last_stall.map_or(0, |stall| stall.until);
            Stall {
                fence: record.fence,
                until: term.latest_landing(dynamo.clock().unix_seconds()).max(earlier),
            }
        });
        LeaseRecord { term: None, last_stall: stall.or(record.last_stall), ..record }
    }

    /// Ends the term that was read, unless it has been renewed since.
    pub(super) async fn replace(
        self,
        item: &mut CatalogItem<LeaseRecord>,
        next: Option<LeaseRecord>,
    ) -> Result<bool, Error> {
        let ended = item.value.and_then(|record| record.term);
        let is_replaced = self.0.swap(item, next).await?;
        if let Some(term) = ended.filter(|_| is_replaced) {
            LockFile::of(&self.0.dynamo, term.token).remove();
        }
        Ok(is_replaced)
    }

    /// Returns once no follower or worker of format 1 can write. Rewriting its lease in this format makes its next
    /// renewal fail, and the lease then runs out as usual.
    pub(crate) async fn stop_old_holders(self) -> Result<(), Error> {
        loop {
            let mut is_any_live = false;
            for mut item in self.0.list::<LeaseRecord>("").await? {
                let old =
                    item.value.filter(|record| record.term.is_some_and(|term| term.renewed_at.is_none()));
                if old.is_some() && self.is_live(&item) {
                    is_any_live = true;
                    self.0.swap(&mut item, old).await?;
                }
            }
            if !is_any_live {
                return Ok(());
            }
            sleep(UPGRADE_POLL).await;
        }
    }
}
