//! Keeps readers of ranges from a large transaction that is half rolled forward.
//!
//! No mark tells a reader of a document that is about to enter its range, or that a count is about to change. So it
//! asks for the list of records, and waits while one of its table has committed. A list without such a record holds
//! for a moment, since no transaction commits within [`NOTICE`] of writing its record. No two clocks are compared.
//!
//! A collection that has never had a large transaction is not asked about.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use dynaport_catalog::log::{CommitRecord, CommitState, Commits, Log};
use dynaport_layout::Mark;
use dynaport_mql::Namespace;
use tokio::time::{Instant, sleep};

use crate::Result;
use crate::catalog_cache::{CatalogCache, CollectionMeta};
use crate::error::from_target;

const LIST_HOLDS: Duration = Duration::from_millis(100);
/// The rest allows for clocks that run at different rates.
pub(super) const NOTICE: Duration = Duration::from_millis(105);
const POLL: Duration = Duration::from_millis(25);

pub(crate) struct CommitGate {
    log: Log,
    /// With the time at which it was asked for. It is locked during the request, which readers thus share.
    list: tokio::sync::Mutex<Option<(Instant, Arc<Commits>)>>,
    /// The transactions that a task of this store is committing or finishing.
    attended: Mutex<BTreeSet<Mark>>,
}

pub(super) struct Attending<'g>(&'g CommitGate, Mark);

impl CommitGate {
    pub fn new(log: &Log) -> Self {
        Self { log: log.clone(), list: Default::default(), attended: Mutex::default() }
    }

    /// `None` if another task does.
    pub(super) fn attend(&self, mark: &Mark) -> Option<Attending<'_>> {
        let is_free = self.attended.lock().unwrap_or_else(PoisonError::into_inner).insert(mark.clone());
        is_free.then(|| Attending(self, mark.clone()))
    }

    /// A list that is right about the table, now or at some moment during this call.
    async fn list_for(&self, table: &str) -> Result<Arc<Commits>> {
        let asked_at = Instant::now();
        let mut known = self.list.lock().await;
        if let Some((sent_at, list)) = &*known
            && (*sent_at > asked_at || sent_at.elapsed() < LIST_HOLDS && on(list, table).next().is_none())
        {
            return Ok(list.clone());
        }
        let (sent_at, list) = (Instant::now(), Arc::new(self.log.commits().await.map_err(from_target)?));
        *known = Some((sent_at, list.clone()));
        Ok(list)
    }
}

impl Drop for Attending<'_> {
    fn drop(&mut self) {
        self.0.attended.lock().unwrap_or_else(PoisonError::into_inner).remove(&self.1);
    }
}

impl CatalogCache {
    /// Returns once every large transaction that had committed is whole in the collection. Gives the last.
    pub async fn await_commits(&self, meta: &CollectionMeta) -> Result<Option<Mark>> {
        let table = &*meta.tables.main;
        // A cursor's definition may be older than the collection's first large transaction.
        while self.has_large_commits(&meta.namespace) {
            let list = Box::pin(self.commit_gate.list_for(table)).await?;
            if !on(&list, table).any(is_committed) {
                return Ok(list.last.get(table).cloned());
            }
            sleep(POLL).await;
        }
        Ok(None)
    }

    /// Whether one has committed since [`await_commits`](Self::await_commits) gave `last`.
    pub async fn has_committed_since(&self, meta: &CollectionMeta, last: Option<&Mark>) -> Result<bool> {
        let table = &*meta.tables.main;
        if !self.has_large_commits(&meta.namespace) {
            return Ok(false);
        }
        let list = Box::pin(self.commit_gate.list_for(table)).await?;
        Ok(on(&list, table).any(is_committed) || list.last.get(table) != last)
    }

    /// Returns once those that have begun have ended. Their claims on unique values were made under older indexes.
    pub async fn drain_commits(&self, meta: &CollectionMeta) -> Result<()> {
        if !meta.definition.observed.has_large_commits {
            return Ok(());
        }
        let mut awaited = None::<Vec<CommitRecord>>;
        loop {
            let list = self.commit_gate.list_for(&meta.tables.main).await?;
            let awaited = awaited.get_or_insert_with(|| on(&list, &meta.tables.main).cloned().collect());
            awaited.retain(|earlier| list.records.iter().any(|record| record.mark == earlier.mark));
            if awaited.is_empty() {
                return Ok(());
            }
            sleep(4 * POLL).await;
        }
    }

    fn has_large_commits(&self, namespace: &Namespace) -> bool {
        self.snapshot().definition(namespace).is_some_and(|found| found.observed.has_large_commits)
    }
}

fn on<'l>(list: &'l Commits, table: &'l str) -> impl Iterator<Item = &'l CommitRecord> {
    list.records.iter().filter(move |record| record.tables.iter().any(|written| written == table))
}

fn is_committed(record: &CommitRecord) -> bool {
    matches!(record.state, CommitState::Committed { .. })
}
