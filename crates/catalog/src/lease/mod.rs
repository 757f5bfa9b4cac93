//! A named lease in the catalog: at most one holder at a time, and a dead one is soon replaced.
//!
//! The holder counts its time from before it sent a renewal, and others from after they saw it, so the
//! holder always stops first. Its writes have a [`Deadline`] that ends with the lease.

mod gateways;
mod lock_file;
mod watch;

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::task::Poll;
use std::time::{Duration, SystemTime};

use dynaport_dynamo::{Admission, Deadline, Dynamo};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

pub use watch::Holder;
pub(crate) use watch::{LeaseRecord, ObservedLeases};

use crate::{Catalog, Error, Slot};
use lock_file::LockFile;
use watch::LeaseTerm;

/// Renews itself until it is released or lost, or its last clone is dropped.
#[derive(Clone)]
pub struct Lease(Arc<Held>);

struct Held {
    catalog: Catalog,
    holder: Holder,
    length: Duration,
    /// Locked across each write, so that a release cannot overtake a renewal.
    record: Mutex<Record>,
    /// When the last renewal that succeeded was sent. `None` once the lease has ended.
    renewed: tokio::sync::watch::Sender<Option<Moment>>,
    _pulse: Option<LockFile>,
}

struct Record {
    slot: Slot<LeaseRecord>,
    /// The renewal in hand, and when it was first sent. One that was given up may have landed all the same,
    /// so the next attempt must write the very same value.
    renewal: Option<(LeaseTerm, Moment)>,
}

/// The monotonic clock cannot be set back, but only the wall clock runs while the machine sleeps.
#[derive(Clone, Copy)]
struct Moment(Instant, SystemTime);

impl Moment {
    fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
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
    /// this connection has been asking for the length of the lease.
    pub async fn try_acquire(catalog: &Catalog, name: &str) -> Result<Option<Self>, Error> {
        let slot = catalog.slot::<LeaseRecord>(name).await?;
        if catalog.is_live(&slot) { Ok(None) } else { Self::take(catalog, slot, 0).await }
    }

    /// `None` if the record has changed since it was seen.
    async fn take(
        catalog: &Catalog,
        mut slot: Slot<LeaseRecord>,
        acknowledged: u64,
    ) -> Result<Option<Self>, Error> {
        let token = getrandom::u64().expect("the system has a source of randomness");
        let (pulse, length) = (LockFile::start(token), catalog.dynamo.lease_length());
        let fence = slot.value.map_or(1, |title| title.fence + 1);
        let millis = length.as_millis() as u64;
        let tenure = Some(LeaseTerm { token, renewals: 0, millis, acknowledged, renewed_at: unix_millis() });
        let sent = Moment::now();
        if !catalog.succeed(&mut slot, LeaseRecord { fence, tenure }).await? {
            lock_file::forget(token);
            return Ok(None);
        }
        let held = Arc::new(Held {
            catalog: catalog.clone(),
            holder: Holder { lease: slot.name.clone(), fence },
            length,
            record: Mutex::new(Record { slot, renewal: None }),
            renewed: tokio::sync::watch::Sender::new(Some(sent)),
            _pulse: pulse,
        });
        tokio::spawn(keep(Arc::downgrade(&held), length / 5));
        Ok(Some(Self(held)))
    }

    pub fn holder(&self) -> &Holder {
        &self.0.holder
    }

    /// Greater than that of every earlier holder.
    pub fn fence(&self) -> u64 {
        self.0.holder.fence
    }

    /// Whether work may begin now. The last quarter of the lease is left for that work to land.
    pub fn is_held(&self) -> bool {
        !self.time_left().is_zero()
    }

    /// For how long it [is held](Self::is_held) without another renewal.
    pub fn time_left(&self) -> Duration {
        let left = |sent: Moment| self.0.length.mul_f64(0.75).saturating_sub(sent.elapsed());
        self.0.renewed.borrow().map(left).unwrap_or_default()
    }

    /// Whether it is known to be released or lost.
    pub fn has_ended(&self) -> bool {
        self.0.renewed.borrow().is_none()
    }

    /// Returns at once if work may begin. After a stall it renews first, which fails if the lease is gone.
    pub async fn confirm(&self) -> Result<(), Error> {
        while !self.is_held() {
            self.renew_unless(|lease, _| lease.is_held(), None).await?;
        }
        Ok(())
    }

    /// Lets the work go on, and its writes leave, only while the lease is held. Drops it if the lease is lost.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        let held = Arc::downgrade(&self.0);
        let deadline = Deadline::new(move || match held.upgrade().map(Lease) {
            Some(lease) if lease.is_held() => Admission::Open,
            // This loop renews it, or else drops the work.
            _ => Admission::Paused,
        });
        let mut work = pin!(deadline.within(work));
        loop {
            self.confirm().await?;
            let step = poll_fn(|waker| match self.is_held() {
                true => work.as_mut().poll(waker).map(Some),
                false => Poll::Ready(None),
            });
            if let Some(outcome) = step.await {
                return Ok(outcome);
            }
        }
    }

    /// Fails with [`Error::LeaseLost`] if the lease has passed to someone else.
    pub async fn renew(&self) -> Result<(), Error> {
        self.renew_unless(|_, _| false, None).await
    }

    /// Tells publishers that the holder has read this version of the catalog, and finished all earlier writes.
    pub async fn acknowledge(&self, version: u64) -> Result<(), Error> {
        self.renew_unless(move |_, tenure| tenure.acknowledged >= version, Some(version)).await
    }

    /// Completes once the lease is known to have ended.
    pub async fn ended(&self) {
        let _ = self.0.renewed.subscribe().wait_for(Option::is_none).await;
    }

    /// Lets the next holder in at once. Call it only when no work is in flight.
    pub async fn release(&self) -> Result<(), Error> {
        let slot = &mut self.0.record.lock().await.slot;
        if self.0.renewed.send_replace(None).is_some() {
            self.0.catalog.succeed(slot, LeaseRecord { fence: self.fence(), tenure: None }).await?;
        }
        Ok(())
    }

    /// As [`release`](Self::release), for a lease whose name is never used again. It leaves no record.
    pub async fn remove(&self) -> Result<(), Error> {
        let slot = &mut self.0.record.lock().await.slot;
        self.0.renewed.send_replace(None);
        // A renewal that was given up may have landed, and nobody else writes under this name.
        while let Some(tenure) = slot.value.and_then(|title| title.tenure) {
            if !self.0.catalog.clear(slot).await? {
                *slot = self.0.catalog.slot(&slot.name).await?;
            }
            lock_file::forget(tenure.token);
        }
        Ok(())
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
        let Record { slot, renewal } = &mut *self.0.record.lock().await;
        let Some(tenure) = slot.value.and_then(|title| title.tenure).filter(|_| !self.has_ended()) else {
            return Err(Error::LeaseLost(slot.name.clone()));
        };
        if is_needless(self, &tenure) {
            return Ok(());
        }
        let (next, sent) = *renewal.get_or_insert_with(|| {
            let (renewals, acknowledged) = (tenure.renewals + 1, acknowledged.unwrap_or(tenure.acknowledged));
            (LeaseTerm { renewals, acknowledged, renewed_at: unix_millis(), ..tenure }, Moment::now())
        });
        // A request that goes unanswered is sent again long before it times out, and the lease with it.
        let (title, mut wait) = (LeaseRecord { fence: self.fence(), tenure: Some(next) }, self.0.length / 4);
        let is_renewed = loop {
            match timeout(wait, self.0.catalog.swap(slot, title)).await {
                Ok(is_renewed) => break is_renewed?,
                Err(_) => wait *= 2,
            }
        };
        *renewal = None;
        self.0.renewed.send_replace(is_renewed.then_some(sent));
        if is_renewed {
            return Ok(());
        }
        lock_file::forget(tenure.token);
        Err(Error::LeaseLost(slot.name.clone()))
    }
}

pub(crate) fn unix_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

impl std::fmt::Debug for Lease {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.holder.fmt(f)
    }
}

async fn keep(held: Weak<Held>, interval: Duration) {
    loop {
        sleep(interval).await;
        let Some(lease) = held.upgrade().map(Lease) else { return };
        match lease.renew().await {
            Ok(()) => {}
            Err(Error::LeaseLost(_)) => return,
            Err(error) => tracing::debug!("the lease {} was not renewed: {error}", lease.holder().lease),
        }
    }
}
