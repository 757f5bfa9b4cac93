//! Divides a job among any number of workers, with no coordinator.
//!
//! A job is a list of parts that every worker agrees on. A worker holds one lease, and claims a part by
//! writing that lease's name and fence into the part's record. The record also holds the part's progress,
//! and changes only by compare-and-swap, so a worker that has been replaced can save nothing. A part
//! whose worker's lease has ended is free again, with its progress.
//!
//! A finished part's record stays until [`forget`]: without it, a slow worker would find the part untouched.

use std::collections::{HashMap, HashSet, VecDeque};
use std::sync::Arc;

use dynaport_catalog::{Catalog, Holder, Lease, Record, Slot};
use dynaport_dynamo::Dynamo;
use dynaport_mql::Namespace;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use crate::{Context, Error};

/// How far one part has come. The default is not begun.
pub trait Progress: Clone + Default + Serialize + DeserializeOwned {
    /// The kind of the parts' records in the catalog, which also names the workers' leases.
    const JOB: &'static str;

    /// For a part that is taken from a worker whose death is not proven.
    fn taken_from_stalled(self) -> Self {
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Part {
    pub namespace: Namespace,
    pub number: usize,
}

#[derive(Clone, Serialize, Deserialize)]
struct Entry<P> {
    worker: Holder,
    is_done: bool,
    progress: P,
}

impl<P: Progress> Record for Entry<P> {
    const KIND: &'static str = P::JOB;
}

/// One worker's place in a job.
pub struct Share<P> {
    catalog: Catalog,
    lease: Lease,
    parts: Vec<Part>,
    /// Workers whose process was proven to have ended when this one joined.
    dead: Vec<Holder>,
    /// What was free at the last look, by index into `parts`.
    free: Mutex<VecDeque<(usize, Slot<Entry<P>>)>>,
}

/// A part that this worker has to itself for as long as its lease lasts.
pub struct Claim<P> {
    /// An index into the parts that the worker joined with.
    pub part: usize,
    catalog: Catalog,
    slot: Slot<Entry<P>>,
}

/// How a job stands.
#[derive(Clone, Copy, Debug)]
pub struct Outlook {
    /// How many parts wait for a worker.
    pub free: usize,
    /// How many workers have an unfinished part, this one included.
    pub busy_workers: usize,
}

impl Outlook {
    pub fn is_finished(self) -> bool {
        self.free == 0 && self.busy_workers == 0
    }
}

impl<P: Progress> Share<P> {
    pub async fn join(catalog: &Catalog, parts: Vec<Part>) -> Result<Arc<Self>, Error> {
        let dead = catalog.dead_holders(&leases::<P>()).await?;
        let taken: HashSet<_> = workers::<P>(catalog).await?.into_iter().map(|holder| holder.lease).collect();
        let mut names =
            (0u64..).map(|seat| format!("{}/{seat}", P::JOB)).filter(|name| !taken.contains(name));
        let lease = loop {
            let name = names.next().expect("there is no last seat");
            if let Some(lease) = Lease::try_acquire(catalog, &name).await? {
                break lease;
            }
        };
        Ok(Arc::new(Self { catalog: catalog.clone(), lease, parts, dead, free: Mutex::default() }))
    }

    /// Confirm it before each batch of writes, and release it once none is in flight.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Reads the catalog, and notes which parts are free. With each part's progress, in the parts' order.
    pub async fn look(&self) -> Result<(Outlook, Vec<P>), Error> {
        let seen = self.refill(&mut *self.free.lock().await).await?;
        // A worker that has been replaced must not take its successor's work for its own success.
        self.lease.confirm().await?;
        Ok(seen)
    }

    /// A part that was free at the last [`look`](Self::look), if one still is.
    pub async fn claim(&self) -> Result<Option<Claim<P>>, Error> {
        let mut free = self.free.lock().await;
        while let Some((part, mut slot)) = free.pop_front() {
            self.lease.confirm().await?;
            let progress = slot.value.as_ref().map(|entry| entry.progress.clone()).unwrap_or_default();
            let is_from_stalled = slot.value.as_ref().is_some_and(|entry| !self.dead.contains(&entry.worker));
            let progress = if is_from_stalled { P::taken_from_stalled(progress) } else { progress };
            let entry = Entry { worker: self.lease.holder().clone(), is_done: false, progress };
            if self.catalog.swap(&mut slot, entry).await? {
                return Ok(Some(Claim { part, catalog: self.catalog.clone(), slot }));
            }
            // A rival is going down the same list.
            self.refill(&mut free).await?;
            fastrand::shuffle(free.make_contiguous());
        }
        Ok(None)
    }

    async fn refill(&self, free: &mut VecDeque<(usize, Slot<Entry<P>>)>) -> Result<(Outlook, Vec<P>), Error> {
        // In this order, so that a worker which has a part and no lease has lost it rather than just joined.
        let slots = self.catalog.slots::<Entry<P>>(PART).await?;
        let alive: HashSet<_> = workers::<P>(&self.catalog).await?.into_iter().collect();
        let mut slots: HashMap<_, _> = slots.into_iter().map(|slot| (slot.name.clone(), slot)).collect();
        let (mut busy, mut progress) = (HashSet::new(), Vec::new());
        free.clear();
        for (index, name) in self.parts.iter().map(Part::name).enumerate() {
            let slot = slots.remove(&name).unwrap_or_else(|| Slot::empty(name));
            progress.push(slot.value.as_ref().map(|entry| entry.progress.clone()).unwrap_or_default());
            match &slot.value {
                Some(entry) if entry.is_done => {}
                Some(entry) if alive.contains(&entry.worker) => drop(busy.insert(entry.worker.clone())),
                _ => free.push_back((index, slot)),
            }
        }
        Ok((Outlook { free: free.len(), busy_workers: busy.len() }, progress))
    }
}

impl<P: Progress> Claim<P> {
    /// As last saved, by this worker or the one before it.
    pub fn progress(&self) -> &P {
        &self.entry().progress
    }

    /// Call it after the work that it records. It fails if the part has passed to another worker.
    pub async fn save(&mut self, progress: P, is_done: bool) -> Result<(), Error> {
        let worker = self.entry().worker.clone();
        let lost = dynaport_catalog::Error::LeaseLost(worker.lease.clone());
        let is_saved = self.catalog.swap(&mut self.slot, Entry { worker, is_done, progress }).await?;
        if is_saved { Ok(()) } else { Err(lost.into()) }
    }

    fn entry(&self) -> &Entry<P> {
        self.slot.value.as_ref().expect("claiming a part writes its record")
    }
}

const PART: &str = "part ";

impl Part {
    fn name(&self) -> String {
        format!("{PART}{} {}", self.namespace, self.number)
    }
}

/// Who may still be working on the job. See [`Catalog::holders`].
pub async fn workers<P: Progress>(catalog: &Catalog) -> Result<Vec<Holder>, Error> {
    Ok(catalog.holders(&leases::<P>()).await?)
}

/// What the names of the workers' leases begin with.
pub fn leases<P: Progress>() -> String {
    format!("{}/", P::JOB)
}

/// Whether anyone holds a lease with this prefix. A holder that has died on another machine takes a lease's
/// length to tell from one that has not.
pub async fn has_holders(context: &Context, catalog: &Catalog, prefix: &str) -> Result<bool, Error> {
    let (lease, mut first_seen) = (context.dynamo.lease_length(), None);
    loop {
        let asked = Instant::now();
        if catalog.holders(prefix).await?.is_empty() {
            return Ok(false);
        }
        if asked > *first_seen.get_or_insert_with(Instant::now) + lease {
            return Ok(true);
        }
        context.observer.throttle_reason("waiting for another worker's lease");
        sleep(lease.min(Dynamo::DEFAULT_LEASE_LENGTH) / 20).await;
    }
}

/// The progress of those parts of a collection that have been begun.
pub async fn progress<P: Progress>(catalog: &Catalog, namespace: &Namespace) -> Result<Vec<P>, Error> {
    let entries = records::<P>(catalog, namespace).await?.into_iter().filter_map(|slot| slot.value);
    Ok(entries.map(|entry| entry.progress).collect())
}

/// Makes a collection's parts untouched again. No worker may be on them.
pub async fn forget<P: Progress>(catalog: &Catalog, namespace: &Namespace) -> Result<(), Error> {
    Ok(catalog.remove_slots(&records::<P>(catalog, namespace).await?).await?)
}

async fn records<P: Progress>(
    catalog: &Catalog,
    namespace: &Namespace,
) -> Result<Vec<Slot<Entry<P>>>, Error> {
    let prefix = format!("{PART}{namespace} ");
    let mut slots = catalog.slots(&prefix).await?;
    // Another collection's name may begin with this one's and a space.
    slots.retain(|slot| !slot.name[prefix.len()..].contains(' '));
    Ok(slots)
}
