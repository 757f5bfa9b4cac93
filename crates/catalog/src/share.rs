//! Divides a job among any number of workers, with no coordinator.
//!
//! A job is a list of parts that every worker agrees on. A worker holds one lease, and claims a part by
//! writing that lease's name and fence into the part's record. The record also holds the part's progress,
//! and changes only by compare-and-swap, so a worker that has been replaced can save nothing. A part
//! whose worker's lease has ended is free again, with its progress.
//!
//! A finished part's record stays until [`forget`]: without it, a slow worker would find the part untouched.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use dynaport_dynamo::Random;
use dynaport_mql::Namespace;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

use crate::{Catalog, CatalogItem, Error, Holder, Lease, PartProgress, WorkPart};

const PART: &str = "part ";
const REMOVAL_CONCURRENCY: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PartId {
    pub namespace: Namespace,
    pub number: usize,
}

/// A job, as one of its workers sees it.
pub struct SharedJob<P> {
    catalog: Catalog,
    lease: Lease,
    parts: Vec<PartId>,
    random: Random,
    /// What was free at the last look.
    free: Mutex<VecDeque<FreePart<P>>>,
}

struct FreePart<P> {
    /// Into the parts that the worker joined with.
    index: usize,
    item: CatalogItem<WorkPart<P>>,
    /// What a worker that claims it begins with.
    progress: P,
}

/// A part that this worker has to itself for as long as its lease lasts.
pub struct ClaimedPart<P> {
    /// An index into the parts that the worker joined with.
    pub part: usize,
    catalog: Catalog,
    item: CatalogItem<WorkPart<P>>,
}

/// How a job stands.
#[derive(Clone, Copy, Debug)]
pub struct JobStatus {
    /// How many parts wait for a worker.
    pub free: usize,
    /// How many workers have an unfinished part, this one included.
    pub busy_workers: usize,
}

impl JobStatus {
    pub fn is_finished(self) -> bool {
        self.free == 0 && self.busy_workers == 0
    }
}

impl<P: PartProgress> SharedJob<P> {
    pub async fn join(catalog: &Catalog, parts: Vec<PartId>) -> Result<Arc<Self>, Error> {
        let taken: BTreeSet<_> =
            workers::<P>(catalog).await?.into_iter().map(|holder| holder.lease).collect();
        let mut names = (0u64..)
            .map(|number| format!("{}/{number}", P::KIND.name()))
            .filter(|name| !taken.contains(name));
        let lease = loop {
            let name = names.next().expect("the numbers never end");
            if let Some(lease) = Lease::try_acquire(catalog, &name).await? {
                break lease;
            }
        };
        Ok(Arc::new(Self {
            catalog: catalog.clone(),
            lease,
            parts,
            random: catalog.dynamo.random().clone(),
            free: Mutex::default(),
        }))
    }

    pub fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// The work on claimed parts must be [run](Lease::run) under it.
    pub fn lease(&self) -> &Lease {
        &self.lease
    }

    /// Reads the catalog, and notes which parts are free. With each part's progress, in the parts' order.
    pub async fn poll(&self) -> Result<(JobStatus, Vec<P>), Error> {
        let seen = self.refill(&mut *self.free.lock().await).await?;
        // A worker that has been replaced must not take its successor's work for its own success.
        self.lease.confirm().await?;
        Ok(seen)
    }

    /// A part that was free at the last [`poll`](Self::poll), if one still is.
    pub async fn claim(&self) -> Result<Option<ClaimedPart<P>>, Error> {
        let mut free = self.free.lock().await;
        while let Some(FreePart { index: part, mut item, progress }) = free.pop_front() {
            self.lease.confirm().await?;
            let entry = WorkPart { worker: self.lease.holder().clone(), is_done: false, progress };
            if self.catalog.swap(&mut item, Some(entry)).await? {
                return Ok(Some(ClaimedPart { part, catalog: self.catalog.clone(), item }));
            }
            // Another worker is claiming the same parts in the same order, so this one takes them in a random one.
            self.refill(&mut free).await?;
            self.random.shuffle(free.make_contiguous());
        }
        Ok(None)
    }

    async fn refill(&self, free: &mut VecDeque<FreePart<P>>) -> Result<(JobStatus, Vec<P>), Error> {
        // In this order, so that a worker which has a part and no lease has lost it rather than just joined.
        let items = self.catalog.list::<WorkPart<P>>(PART).await?;
        let alive = BTreeSet::from_iter(workers::<P>(&self.catalog).await?);
        let mut items = BTreeMap::from_iter(items.into_iter().map(|item| (item.name.clone(), item)));
        let (mut busy, mut progress, mut now_free) = (BTreeSet::new(), Vec::new(), VecDeque::new());
        for (index, name) in self.parts.iter().map(PartId::name).enumerate() {
            let item = items.remove(&name).unwrap_or_else(|| CatalogItem::absent(name));
            let saved = item.value.as_ref().map(|part| part.progress.clone()).unwrap_or_default();
            match &item.value {
                Some(part) if part.is_done => {}
                Some(part) if alive.contains(&part.worker) => drop(busy.insert(part.worker.clone())),
                _ => now_free.push_back(FreePart { index, item, progress: saved.clone() }),
            }
            progress.push(saved);
        }
        if now_free.iter().any(|part| part.item.value.is_some()) {
            let stalls = self.catalog.leases().stalls(&leases::<P>()).await?;
            for FreePart { item, progress, .. } in &mut now_free {
                let until = item.value.as_ref().and_then(|left| stalls.until(&left.worker));
                until.into_iter().for_each(|until| progress.note_stall(until));
            }
        }
        *free = now_free;
        Ok((JobStatus { free: free.len(), busy_workers: busy.len() }, progress))
    }
}

impl<P: PartProgress> ClaimedPart<P> {
    /// As last saved, by this worker or the one before it.
    pub fn progress(&self) -> &P {
        &self.entry().progress
    }

    /// Call it after the work that it records. It fails if the part has passed to another worker.
    pub async fn save(&mut self, progress: P, is_done: bool) -> Result<(), Error> {
        let worker = self.entry().worker.clone();
        let lost = Error::LeaseLost(worker.lease.clone());
        let is_saved =
            self.catalog.swap(&mut self.item, Some(WorkPart { worker, is_done, progress })).await?;
        if is_saved { Ok(()) } else { Err(lost) }
    }

    fn entry(&self) -> &WorkPart<P> {
        self.item.value.as_ref().expect("claiming a part writes its record")
    }
}

impl PartId {
    fn name(&self) -> String {
        format!("{PART}{} {}", self.namespace, self.number)
    }
}

/// Who may still be working on the job. See [`Leases::holders`](crate::Leases::holders).
pub async fn workers<P: PartProgress>(catalog: &Catalog) -> Result<Vec<Holder>, Error> {
    catalog.leases().holders(&leases::<P>()).await
}

/// What the names of the workers' leases begin with.
pub fn leases<P: PartProgress>() -> String {
    format!("{}/", P::KIND.name())
}

/// The progress of those parts of a collection that have been begun.
pub async fn progress<P: PartProgress>(catalog: &Catalog, namespace: &Namespace) -> Result<Vec<P>, Error> {
    let entries = records::<P>(catalog, namespace).await?.into_iter().filter_map(|item| item.value);
    Ok(entries.map(|entry| entry.progress).collect())
}

/// The progress of each of these parts, if all are done.
pub async fn results<P: PartProgress>(catalog: &Catalog, parts: &[PartId]) -> Result<Option<Vec<P>>, Error> {
    let Some(first) = parts.first() else { return Ok(Some(Vec::new())) };
    let records = records::<P>(catalog, &first.namespace).await?.into_iter();
    let mut records = BTreeMap::from_iter(records.filter_map(|item| Some((item.name, item.value?))));
    let done =
        |part: &PartId| records.remove(&part.name()).filter(|part| part.is_done).map(|part| part.progress);
    Ok(parts.iter().map(done).collect())
}

/// Makes a collection's parts untouched again. No worker may be on them.
pub async fn forget<P: PartProgress>(catalog: &Catalog, namespace: &Namespace) -> Result<(), Error> {
    let remove = |mut item: CatalogItem<WorkPart<P>>| async move {
        while !catalog.swap(&mut item, None).await? {
            item = catalog.read(&item.name).await?;
        }
        Ok(())
    };
    let items = stream::iter(records::<P>(catalog, namespace).await?);
    items.map(Ok).try_for_each_concurrent(REMOVAL_CONCURRENCY, remove).await
}

async fn records<P: PartProgress>(
    catalog: &Catalog,
    namespace: &Namespace,
) -> Result<Vec<CatalogItem<WorkPart<P>>>, Error> {
    let prefix = format!("{PART}{namespace} ");
    let mut items = catalog.list(&prefix).await?;
    // Another collection's name may begin with this one's and a space.
    items.retain(|item| !item.name[prefix.len()..].contains(' '));
    Ok(items)
}
