//! The writes that a drain has under way for one collection.
//!
//! The window is refilled as they end. A throttled write keeps its place while it backs off, so the drain
//! goes as fast as DynamoDB lets it, and one hot partition holds up only its own documents.

use std::collections::HashMap;
use std::time::Duration;

use dynaport_store::{Code, Collection};
use tokio::task::{Id, JoinError, JoinSet};
use tokio::time::{Instant, timeout_at};

use super::receipts::Receipts;
use super::write::{WriteOutcome, write};
use super::{Drain, DrainTotals};
use crate::backlog::Delivery;
use crate::{Backlog, Error, Result};

/// How long one turn waits for writes to end, or for documents to come.
const TURN: Duration = Duration::from_millis(100);
/// How long a drain that is stopped waits for its writes.
const GRACE: Duration = Duration::from_secs(2);

pub(super) struct Window<'d> {
    drain: &'d Drain,
    backlog: Backlog,
    collection: Collection,
    /// Set once the collection is known to exist, unless the drain runs without receipts.
    receipts: Option<Receipts>,
    tasks: JoinSet<Result<WriteOutcome>>,
    members: HashMap<Id, Delivery>,
    /// Written or permanently failed, and not yet acknowledged in Redis. A failed one has a cause.
    ended: Vec<(Delivery, String)>,
    held_at: Instant,
}

impl<'d> Window<'d> {
    pub fn new(drain: &'d Drain, backlog: Backlog) -> Self {
        Self {
            collection: drain.store.collection(backlog.namespace().clone()),
            receipts: None,
            tasks: JoinSet::new(),
            members: HashMap::new(),
            ended: Vec::new(),
            held_at: Instant::now(),
            drain,
            backlog,
        }
    }

    /// Starts a batch of writes and removes those that have ended. True if nothing is left to write.
    pub async fn turn(&mut self) -> Result<bool> {
        if self.held_at.elapsed() > self.drain.hold / 3 {
            self.hold(self.drain.hold).await?;
        }
        self.refill().await?;
        if self.tasks.is_empty() {
            tokio::time::sleep(TURN).await;
        }
        let collected = self.collect(self.drain.window.div_ceil(4), TURN).await;
        self.acknowledge().await?;
        collected?;
        Ok(self.tasks.is_empty() && self.backlog.depth().await?.unwritten() == 0)
    }

    /// Gives back what is not written in time, so that another drain need not wait for the hold to run out.
    pub async fn close(mut self) -> Result<()> {
        let collected = self.collect(usize::MAX, GRACE).await;
        self.tasks.shutdown().await;
        self.acknowledge().await?;
        self.hold(Duration::ZERO).await.and(collected)
    }

    async fn refill(&mut self) -> Result<()> {
        // An insert would create the collection, so with a wrong --target the buffer would be drained into the
        // wrong place.
        if self.collection.table().await?.is_none() {
            return match self.backlog.depth().await?.unwritten() {
                0 => Ok(()),
                _ => Err(Error::NoCollection(self.collection.namespace().clone())),
            };
        }
        if self.drain.keeps_receipts && self.receipts.is_none() {
            self.receipts = Some(Receipts::open(&self.drain.store, &self.backlog).await?);
        }
        for delivery in self.backlog.take(self.drain.window - self.tasks.len(), self.drain.hold).await? {
            let (collection, receipts, own) =
                (self.collection.clone(), self.receipts.clone(), delivery.clone());
            let task = self.tasks.spawn(async move { write(&collection, receipts.as_ref(), &own).await });
            self.members.insert(task.id(), delivery);
        }
        Ok(())
    }

    /// Waits until `enough` writes have ended, or all, or the time is up.
    async fn collect(&mut self, enough: usize, timeout: Duration) -> Result<()> {
        let (deadline, mut outcome) = (Instant::now() + timeout, Ok(()));
        for _ in 0..enough {
            let Ok(Some(ended)) = timeout_at(deadline, self.tasks.join_next_with_id()).await else { break };
            outcome = outcome.and(self.note(ended));
        }
        while let Some(ended) = self.tasks.try_join_next_with_id() {
            outcome = outcome.and(self.note(ended));
        }
        outcome
    }

    /// A member whose write failed is not acknowledged, so it is delivered again when its hold has run out.
    fn note(&mut self, ended: Result<(Id, Result<WriteOutcome>), JoinError>) -> Result<()> {
        let (task, write_outcome) =
            ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()));
        let member = self.members.remove(&task).expect("every task has its member");
        let count = |counter: fn(&mut DrainTotals) -> &mut u64| {
            self.drain.totals.send_modify(|totals| *counter(totals) += 1)
        };
        let mut cause = String::new();
        match write_outcome {
            Ok(WriteOutcome::Written) => count(|totals| &mut totals.written),
            Ok(WriteOutcome::Repeated) => count(|totals| &mut totals.repeated),
            Ok(WriteOutcome::Dead(reason)) => {
                count(|totals| &mut totals.dead);
                // The cause may quote the document, so it is kept with the dead letter and not logged.
                tracing::warn!("a document for {} is now a dead letter", self.collection.namespace());
                cause = reason;
            }
            // A lost reply or a write conflict is no outage. The next attempt finds out whether the document was
            // written.
            Err(error) if matches!(error.store_code(), Some(Code::NetworkTimeout | Code::WriteConflict)) => {
                return Ok(());
            }
            Err(error) => return Err(error),
        }
        self.ended.push((member, cause));
        Ok(())
    }

    async fn acknowledge(&mut self) -> Result<()> {
        if !self.ended.is_empty() {
            self.backlog.acknowledge(&self.ended).await?;
            self.ended.clear();
        }
        Ok(())
    }

    async fn hold(&mut self, length: Duration) -> Result<()> {
        if !self.members.is_empty() {
            self.backlog
                .hold(&Vec::from_iter(self.members.values().map(|taken| &taken.member)), length)
                .await?;
        }
        self.held_at = Instant::now();
        Ok(())
    }
}
