//! Commits that take more than one TransactWriteItems, in the manner of Percolator.
//!
//! 1. Stage the `steps`, and write a pending record.
//! 2. Mark each item, on condition of its revision, and put a placeholder at each key and unique value that is taken.
//! 3. Flip the record. That is the commit.
//! 4. Roll each item forward with its entries and counters, on condition of its mark. Then remove the record.
//!
//! Whoever meets one of the `marks` asks the record. A range has no one item to ask, so its readers pass a `gate`.
//! If the owner dies, another store finishes from the record: see `recovery`.

mod gate;
mod marks;
mod recovery;
mod steps;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use dynaport_catalog::log::{CommitRecord, CommitState};
use dynaport_dynamo::{Action, Deadline, Outcome};
use dynaport_layout::{Mark, Observed};
use dynaport_mql::Namespace;
use futures::{StreamExt, stream};
use tokio::time::{Instant, sleep_until};

pub(crate) use gate::CommitGate;
pub(crate) use marks::{Lock, see_through_marks};
pub(crate) use recovery::finish_interrupted;
pub use recovery::rename_staged_tables;
use steps::{Step, Steps};

use super::{aborted_elsewhere, conflict};
use crate::catalog_cache::{Covered, Permit};
use crate::error::{from_target, in_doubt};
use crate::write::{Attempt, CommitOutcome, CommitRequest, Obstacle, WRITE_CONCURRENCY};
use crate::{Result, Store};

impl Store {
    /// The permits keep the collections' indexes as they are until the commit.
    pub(crate) async fn commit_large(
        &self,
        permits: Vec<Permit>,
        request: CommitRequest<'_>,
    ) -> Result<Attempt> {
        let (catalog_cache, log) = (&self.0.catalog_cache, &self.0.catalog_cache.target.log);
        let unannounced =
            permits.iter().map(Permit::meta).filter(|meta| !meta.definition.observed.has_large_commits);
        let news = Observed { has_large_commits: true, ..Observed::default() };
        let news: Vec<(Namespace, _)> =
            unannounced.map(|meta| (meta.namespace.clone(), news.clone())).collect();
        if !news.is_empty() {
            return Ok(Attempt::Blocked(Obstacle::News(news)));
        }
        let steps = match Steps::of(request.edits).await? {
            Ok(steps) => steps,
            Err(attempt) => return Ok(attempt),
        };
        let tables = BTreeSet::from_iter(permits.iter().map(|permit| permit.meta().tables.main.to_string()));
        let mut record = CommitRecord {
            mark: Mark(self.host().unique_name()),
            owner: catalog_cache.name.clone(),
            tables: tables.into_iter().collect(),
            steps: log.stage_steps(&mut steps.staged()).await.map_err(from_target)?,
            state: CommitState::Pending,
        };
        // Once this is dropped, the store's background task ends whatever is left.
        let _attending = catalog_cache.commit_gate.attend(&record.mark);
        log.begin_commit(&record).await.map_err(from_target)?;
        let (announced_at, begun) = (Instant::now(), AtomicUsize::new(0));
        let prepared = match self.mark_all(&record.mark, &steps, request, &begun).await {
            Ok(None) => {
                sleep_until(announced_at + gate::NOTICE).await;
                self.flip(&permits, &record.mark, &steps, request).await
            }
            Ok(Some(attempt)) => Ok(Err(attempt)),
            Err(error) => Err(error),
        };
        drop(permits);
        record.state = match &prepared {
            Ok(Ok(time)) => CommitState::Committed { time: *time },
            _ => self.outcome_of(&record.mark, request).await?,
        };
        let finish = async {
            match record.state {
                CommitState::Committed { time } => {
                    self.roll_all_forward(&record.mark, &steps.all, time).await?
                }
                _ => self.release_all(&record.mark, &steps.all[..begun.load(Relaxed)]).await?,
            }
            log.end_commit(&record).await.map_err(from_target)
        };
        if let Err(error) = finish.await {
            tracing::warn!(
                "a large transaction is left to be finished in the background: {}",
                error.code.name()
            );
        }
        match (record.state, prepared) {
            (CommitState::Committed { time }, _) => {
                request.trace.zip(time).into_iter().for_each(|(trace, time)| trace.note_commit(time));
                Ok(Attempt::Done(CommitOutcome::Applied))
            }
            (_, Ok(Err(attempt))) => Ok(attempt),
            (_, Err(error)) => Err(error),
            (_, Ok(Ok(_))) => unreachable!("it has committed"),
        }
    }

    /// Gives the reason if one cannot be marked. `begun` counts the steps that may have a mark.
    async fn mark_all(
        &self,
        mark: &Mark,
        steps: &Steps<'_>,
        request: CommitRequest<'_>,
        begun: &AtomicUsize,
    ) -> Result<Option<Attempt>> {
        // Requests that are under way are awaited, or their marks could land after the release.
        let has_failed = AtomicBool::new(false);
        let mark_one = async |number: usize| {
            if has_failed.load(Relaxed) {
                return Ok(None);
            }
            begun.fetch_max(number + 1, Relaxed);
            let outcome = self.mark_step(mark, &steps.all[number], request.edits).await;
            has_failed.fetch_or(!matches!(outcome, Ok(None)), Relaxed);
            outcome
        };
        let outcomes = stream::iter(0..steps.all.len()).map(&mark_one).buffer_unordered(WRITE_CONCURRENCY);
        outcomes
            .fold(Ok(None), async |first, next| if matches!(first, Ok(None)) { next } else { first })
            .await
    }

    /// Gives the commit's time in the change log, or the reason why it was not made.
    async fn flip(
        &self,
        permits: &[Permit],
        mark: &Mark,
        steps: &Steps<'_>,
        request: CommitRequest<'_>,
    ) -> Result<Result<Option<u64>, Attempt>> {
        let (catalog_cache, log) = (&self.0.catalog_cache, &self.0.catalog_cache.target.log);
        let mut payload = None;
        if !request.events.is_empty() {
            payload = Some(log.pack_events(request.events).await.map_err(from_target)?);
            let claims = steps.all.iter().filter(|step| step.claim.is_some());
            let claims = Vec::from_iter(claims.map(|step| (&*step.table, &step.key)));
            self.host().observe_micros(log.last_freed(&claims).await.map_err(from_target)?);
            self.observe_versions(request.edits);
        }
        loop {
            let mut ticket = match payload {
                Some(_) => Some(catalog_cache.change_log.ticket().await?),
                None => None,
            };
            let time = ticket.as_ref().map(|ticket| ticket.time);
            let mut actions: Vec<Action> = vec![log.flip_commit(mark, time)];
            actions.extend(request.transaction.map(|transaction| log.record_commit(transaction, None)));
            let decisive = actions.len();
            actions.extend(
                ticket
                    .iter()
                    .zip(&payload)
                    .flat_map(|(ticket, events)| log.append(ticket.fence, ticket.time, events)),
            );
            let send = async {
                let send = async { self.0.dynamo.transact(&actions).await.map_err(from_target) };
                Permit::cover(&Vec::from_iter(permits), send).await
            };
            let deadline = ticket.as_ref().map_or_else(Deadline::open, |ticket| ticket.deadline.clone());
            let (Covered::InTime(outcome) | Covered::Late(outcome)) = deadline.within(send).await? else {
                return Ok(Err(Attempt::Blocked(Obstacle::Overtaken)));
            };
            match outcome? {
                Outcome::Refused(refusals) if refusals[0].action == 0 => return Err(conflict()),
                Outcome::Refused(refusals) if refusals[0].action < decisive => {
                    return Err(aborted_elsewhere());
                }
                Outcome::Refused(_) => {
                    ticket.iter().for_each(|ticket| catalog_cache.change_log.note_fenced(ticket.fence))
                }
                _ => {
                    ticket.iter_mut().for_each(|ticket| ticket.is_applied = true);
                    return Ok(Ok(time));
                }
            }
        }
    }

    /// Aborts it, unless a flip whose reply was lost has landed.
    async fn outcome_of(&self, mark: &Mark, request: CommitRequest<'_>) -> Result<CommitState> {
        let log = &self.0.catalog_cache.target.log;
        match (log.decide_commit(mark).await.map_err(from_target)?, request.transaction) {
            (Some(state), _) => Ok(state),
            (None, Some(transaction)) if self.settle_transaction(transaction).await? => {
                Ok(CommitState::Committed { time: None })
            }
            (None, Some(_)) => Ok(CommitState::Aborted),
            (None, None) => {
                Err(in_doubt("another gateway took this one for dead, and ended its transaction"))
            }
        }
    }

    async fn roll_all_forward(&self, mark: &Mark, steps: &[Step<'_>], time: Option<u64>) -> Result<()> {
        let roll = async |number: usize| match &steps[number] {
            step @ Step { is_entry: false, .. } => {
                self.roll_forward(mark, (&step.table, step.before), step.after, time).await
            }
            _ => Ok(()),
        };
        each(steps.len(), &roll).await
    }

    async fn release_all(&self, mark: &Mark, steps: &[Step<'_>]) -> Result<()> {
        let release = async |number: usize| {
            let Step { table, key, .. } = &steps[number];
            Lock { table: table.clone(), key: key.clone(), mark: mark.clone() }.release(&self.0.dynamo).await
        };
        each(steps.len(), &release).await
    }
}

/// Does the work for each number below `count`, several at a time.
async fn each<Work: Future<Output = Result<()>>>(count: usize, work: impl Fn(usize) -> Work) -> Result<()> {
    futures::TryStreamExt::try_for_each_concurrent(stream::iter(0..count).map(Ok), WRITE_CONCURRENCY, work)
        .await
}
