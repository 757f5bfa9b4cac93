//! A lease as its holder has it.

use std::fs::File;
use std::future::poll_fn;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use dynaport_dynamo::{Admission, Clock, Deadline, Dynamo};
use tokio::sync::{Mutex, watch};
use tokio::time::{Instant, sleep, timeout};

use super::lock_file::LockFile;
use super::record::{Holder, LeaseRecord, LeaseTerm};
use crate::{Catalog, CatalogItem, Error};

/// Renews itself until it is released or lost, or its last clone is dropped.
#[derive(Clone)]
pub struct Lease(Arc<HeldLease>);

struct HeldLease {
    catalog: Catalog,
    holder: Holder,
    length: Duration,
    /// Locked across each write, so that a release cannot overtake a renewal.
    stored: Mutex<StoredLease>,
    /// When the last renewal that succeeded was sent. `None` once the lease has ended.
    renewed: watch::Sender<Option<SentAt>>,
    _lock: Option<File>,
}

struct StoredLease {
    item: CatalogItem<LeaseRecord>,
    /// The renewal under way, and when it was first sent. One that was given up may have landed all the same,
    /// so the next attempt must write the very same value.
    renewal: Option<(LeaseTerm, SentAt)>,
}

/// By both clocks: the monotonic one cannot be set back, but only the wall clock runs while the machine sleeps.
#[derive(Clone, Copy)]
struct SentAt(Instant, SystemTime);

impl SentAt {
    fn now(clock: &Clock) -> Self {
        Self(Instant::now(), clock.now())
    }

    fn elapsed(self, clock: &Clock) -> Duration {
        self.0.elapsed().max(clock.since(self.1))
    }
}

impl Lease {
    /// Waits for as long as someone else holds it.
    pub async fn acquire(catalog: &Catalog, name: &str) -> Result<Self, Error> {
        loop {
            if let Some(lease) = Self::try_acquire(catalog, name).await? {
                return Ok(lease);
            }
            sleep(catalog.dynamo.lease_length().min(Dynamo::DEFAULT_LEASE_LENGTH) / 50).await;
        }
    }

    /// `None` if someone else may hold it. A holder that died on another machine is taken to hold it until
    /// this process has been asking for the length of the lease.
    pub async fn try_acquire(catalog: &Catalog, name: &str) -> Result<Option<Self>, Error> {
        let item = catalog.read::<LeaseRecord>(name).await?;
        if catalog.leases().is_live(&item) { Ok(None) } else { Self::take(catalog, item, 0).await }
    }

    /// `None` if the record has changed since it was read.
    pub(super) async fn take(
        catalog: &Catalog,
        mut item: CatalogItem<LeaseRecord>,
        acknowledged: u64,
    ) -> Result<Option<Self>, Error> {
        let (dynamo, clock) = (&catalog.dynamo, catalog.dynamo.clock());
        let (token, length) = (dynamo.random().u64(), dynamo.lease_length());
        let lock_file = LockFile::of(dynamo, token);
        let lock = lock_file.lock();
        let (millis, renewed_at) = (length.as_millis() as u64, Some(clock.unix_millis().unsigned_abs()));
        let term = Some(LeaseTerm { token, renewals: 0, millis, acknowledged, renewed_at });
        let before = catalog.leases().revoked(item.value.unwrap_or_default());
        let (fence, sent) = (before.fence + 1, SentAt::now(clock));
        if !catalog.leases().replace(&mut item, Some(LeaseRecord { fence, term, ..before })).await? {
            lock_file.remove();
            return Ok(None);
        }
        let held = Arc::new(HeldLease {
            catalog: catalog.clone(),
            holder: Holder { lease: item.name.clone(), fence },
            length,
            stored: Mutex::new(StoredLease { item, renewal: None }),
            renewed: watch::Sender::new(Some(sent)),
            _lock: lock,
        });
        tokio::spawn(keep_renewing(Arc::downgrade(&held)));
        Ok(Some(Self(held)))
    }

    /// Does the work under the lease, and then releases it.
    ///
    /// The work goes on, and its writes leave, only while the lease is held. It is dropped if the lease is lost.
    /// If it fails while a write is unanswered, the lease is not released. The next holder then counts this one as
    /// stalled, unless it has proof that this process has ended and so closed its connections.
    pub fn run<T, E: From<Error>>(
        &self,
        work: impl Future<Output = Result<T, E>>,
    ) -> impl Future<Output = Result<T, E>> {
        let work = Box::pin(work);
        async move {
            let held = Arc::downgrade(&self.0);
            let deadline = Deadline::new(move || match held.upgrade().map(Lease) {
                Some(lease) if lease.is_held() => Admission::Open,
                // The loop below renews it, or else drops the work.
                _ => Admission::Paused,
            });
            let mut work = Box::pin(deadline.within(work));
            let outcome = loop {
                self.confirm().await?;
                let step = poll_fn(|waker| match self.is_held() {
                    true => work.as_mut().poll(waker).map(Some),
                    false => Poll::Ready(None),
                });
                if let Some(outcome) = step.await {
                    break outcome;
                }
            };
            deadline.cancel();
            if outcome.is_ok() {
                self.release().await?;
            } else if !deadline.has_unanswered_writes() {
                // The work may have failed because DynamoDB does not answer, and its error is the one to report.
                _ = timeout(self.0.length.min(Dynamo::DEFAULT_LEASE_LENGTH) / 4, self.release()).await;
            }
            outcome
        }
    }

    pub fn holder(&self) -> &Holder {
        &self.0.holder
    }

    /// Whether work may begin now. The last quarter of the lease is left for that work to land.
    pub fn is_held(&self) -> bool {
        !self.time_left().is_zero()
    }

    /// For how long it [is held](Self::is_held) without another renewal.
    pub fn time_left(&self) -> Duration {
        let left = |sent: SentAt| self.0.length.mul_f64(0.75).saturating_sub(sent.elapsed(self.clock()));
        self.0.renewed.borrow().map(left).unwrap_or_default()
    }

    /// Returns at once if work may begin. After a stall it renews first, which fails if the lease is gone.
    pub async fn confirm(&self) -> Result<(), Error> {
        while !self.is_held() {
            self.renew_unless(|lease, _| lease.is_held(), None).await?;
        }
        Ok(())
    }

    /// Fails with [`Error::LeaseLost`] if the lease has passed to someone else.
    pub async fn renew(&self) -> Result<(), Error> {
        self.renew_unless(|_, _| false, None).await
    }

    /// Tells publishers that the holder has read this version of the catalog, and finished all earlier writes.
    pub async fn acknowledge(&self, version: u64) -> Result<(), Error> {
        self.renew_unless(move |_, term| term.acknowledged >= version, Some(version)).await
    }

    /// Lets the next holder in at once. Call it only when no write is in flight.
    pub async fn release(&self) -> Result<(), Error> {
        let item = &mut self.0.stored.lock().await.item;
        if self.0.renewed.send_replace(None).is_some() {
            let released = item.value.map(|record| LeaseRecord { term: None, ..record });
            self.0.catalog.leases().replace(item, released).await?;
        }
        Ok(())
    }

    /// As [`release`](Self::release), for a lease whose name is never used again. It leaves no record.
    pub async fn remove(&self) -> Result<(), Error> {
        let (catalog, item) = (&self.0.catalog, &mut self.0.stored.lock().await.item);
        self.0.renewed.send_replace(None);
        // A renewal that was given up may have landed, and nobody else writes under this name.
        while item.value.is_some() && !catalog.leases().replace(item, None).await? {
            *item = catalog.read(&item.name).await?;
        }
        Ok(())
    }

    fn clock(&self) -> &Clock {
        self.0.catalog.dynamo.clock()
    }

    /// In a task of its own, so that neither the caller's deadline nor its being suspended can hold it up.
    async fn renew_unless(
        &self,
        is_needless: impl Fn(&Self, &LeaseTerm) -> bool + Send + 'static,
        acknowledged: Option<u64>,
    ) -> Result<(), Error> {
        let lease = self.clone();
        let renewal = tokio::spawn(async move { lease.send_renewal(is_needless, acknowledged).await });
        renewal.await.unwrap_or_else(|_| Err(Error::LeaseLost(self.0.holder.lease.clone())))
    }

    async fn send_renewal(
        &self,
        is_needless: impl Fn(&Self, &LeaseTerm) -> bool,
        acknowledged: Option<u64>,
    ) -> Result<(), Error> {
        let StoredLease { item, renewal } = &mut *self.0.stored.lock().await;
        let has_ended = self.0.renewed.borrow().is_none();
        let Some(record @ LeaseRecord { term: Some(term), .. }) = item.value.filter(|_| !has_ended) else {
            return Err(Error::LeaseLost(item.name.clone()));
        };
        if is_needless(self, &term) {
            return Ok(());
        }
        let (next, sent) = *renewal.get_or_insert_with(|| {
            let (renewals, acknowledged) = (term.renewals + 1, acknowledged.unwrap_or(term.acknowledged));
            let renewed_at = Some(self.clock().unix_millis().unsigned_abs());
            (LeaseTerm { renewals, acknowledged, renewed_at, ..term }, SentAt::now(self.clock()))
        });
        // A request that goes unanswered is sent again long before it times out, and the lease with it.
        let (renewed, mut wait) = (Some(LeaseRecord { term: Some(next), ..record }), self.0.length / 4);
        let is_renewed = loop {
            match timeout(wait, self.0.catalog.swap(item, renewed)).await {
                Ok(is_renewed) => break is_renewed?,
                Err(_) => wait *= 2,
            }
        };
        *renewal = None;
        self.0.renewed.send_replace(is_renewed.then_some(sent));
        if is_renewed {
            return Ok(());
        }
        LockFile::of(&self.0.catalog.dynamo, term.token).remove();
        Err(Error::LeaseLost(item.name.clone()))
    }
}

impl std::fmt::Debug for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.holder.fmt(f)
    }
}

impl HeldLease {
    /// In a large fleet it is longer than the pause between polls, so that acknowledgements take the place of renewals.
    fn renewal_interval(&self) -> Duration {
        (2 * self.catalog.fleet_pause()).clamp(self.length / 5, self.length / 3)
    }
}

async fn keep_renewing(held: Weak<HeldLease>) {
    let Some(mut pause) = held.upgrade().map(|held| held.renewal_interval()) else { return };
    loop {
        sleep(pause).await;
        let Some(lease) = held.upgrade().map(Lease) else { return };
        let interval = lease.0.renewal_interval();
        pause = interval;
        // An acknowledgement is a renewal too.
        let age = lease.0.renewed.borrow().map_or(interval, |sent| sent.elapsed(lease.clock()));
        if age < interval.mul_f64(0.9) {
            pause = interval - age;
            continue;
        }
        match lease.renew().await {
            Ok(()) => {}
            Err(Error::LeaseLost(_)) => return,
            Err(error) => tracing::debug!("the lease {} was not renewed: {error}", lease.holder().lease),
        }
    }
}
