//! Retryable writes: what each statement of a session's latest write came to.
//!
//! A retry that comes here gets the same outcomes, and runs the statements that were not applied. A statement that may
//! have been applied, here or by another gateway, is never run again. Its item shows its outcome, or it fails.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dynaport_dynamo::Deadline;
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Code, Error, Statement};
use dynaport_store::{Collection, Found, Inserted, Store, TransactionKey, WriteClaim};
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;

use crate::sessions::SessionId;
use crate::{Limits, Result};

/// A driver retries at once. After this long, an outcome of over so many bytes is forgotten, to free its memory.
const LARGE_OUTCOME: (Duration, usize) = (Duration::from_secs(120), 4096);

pub struct RetryableWrites {
    limits: Limits,
    /// A retry waits for the lock, so that it finds what the first attempt came to.
    latest: Mutex<HashMap<SessionId, SharedWrite>>,
}

type SharedWrite = Arc<tokio::sync::Mutex<Option<LatestWrite>>>;

struct LatestWrite {
    number: i64,
    used_at: Instant,
    /// By position. Any that is not listed is as `others` says.
    statements: Vec<Progress>,
    others: Progress,
}

#[derive(Clone)]
enum Progress {
    NotApplied,
    InDoubt,
    Done(Found),
}

/// One attempt at a command.
pub struct RetryableWrite {
    pub key: TransactionKey,
    is_first: bool,
    latest: Mutex<OwnedMutexGuard<Option<LatestWrite>>>,
}

impl RetryableWrites {
    pub fn new(limits: Limits) -> Self {
        Self { limits, latest: Mutex::default() }
    }

    pub async fn begin(&self, session: &SessionId, number: i64, store: &Store) -> Result<RetryableWrite> {
        let (key, shared) = (session.key(number), {
            let mut sessions = self.lock();
            // The store still knows their numbers, so a retry that is forgotten here is not applied again.
            if sessions.len() >= self.limits.sessions && !sessions.contains_key(session) {
                sessions.retain(|_, latest| Arc::strong_count(latest) > 1);
            }
            sessions.entry(session.clone()).or_default().clone()
        });
        let (mut latest, mut is_first) = (shared.lock_owned().await, false);
        if latest.as_ref().is_none_or(|latest| latest.number != number) {
            is_first = store.claim_write(key).await? == WriteClaim::First;
            let others = if is_first { Progress::NotApplied } else { Progress::InDoubt };
            *latest = Some(LatestWrite { number, used_at: Instant::now(), statements: Vec::new(), others });
        }
        Ok(RetryableWrite { key, is_first, latest: latest.into() })
    }

    pub fn end(&self, is_chosen: impl Fn(&SessionId) -> bool) {
        self.lock().retain(|session, _| !is_chosen(session));
    }

    pub fn sweep(&self) {
        self.lock().retain(|_, latest| {
            let is_kept = |latest: &LatestWrite| match latest.used_at.elapsed() {
                idle if idle < LARGE_OUTCOME.0 => true,
                idle => idle < self.limits.session_idle && latest.bytes() <= LARGE_OUTCOME.1,
            };
            Arc::strong_count(latest) > 1
                || latest.try_lock().is_ok_and(|latest| latest.as_ref().is_some_and(is_kept))
        });
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<SessionId, SharedWrite>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LatestWrite {
    fn bytes(&self) -> usize {
        let bytes = |progress: &Progress| match progress {
            Progress::Done(Found { document: Some(document), .. }) => document.as_bytes().len(),
            _ => size_of::<Progress>(),
        };
        self.statements.iter().map(bytes).sum()
    }
}

impl RetryableWrite {
    /// Gives the statement's outcome, and calls `run` only if it has not been applied.
    pub async fn once<Work: Future<Output = Result<Found>>>(
        &self,
        (collection, position): (Collection, usize),
        statement: Statement,
        run: impl FnOnce(Collection, Statement) -> Work,
    ) -> Result<Found> {
        if matches!(
            statement,
            Statement::Update { is_multi: true, .. } | Statement::Delete { is_multi: true, .. }
        ) {
            return Err(Error::new(
                Code::InvalidOptions,
                "Cannot use (or request) retryable writes with multi=true or limit=0",
            ));
        }
        let collection = collection.for_statement(position);
        let outcome = match self.replace(position, Progress::InDoubt) {
            Progress::Done(found) => Ok(found),
            Progress::InDoubt => Box::pin(collection.earlier_outcome(&statement)).await,
            Progress::NotApplied => {
                let attempt = Attempt { write: self, position, deadline: Deadline::open() };
                let outcome = attempt.deadline.within(run(collection, statement)).await;
                // A late write that is undone counts as written.
                if outcome.as_ref().is_err_and(|error| error.code == Code::DuplicateKey) {
                    self.replace(position, Progress::NotApplied);
                }
                outcome
            }
        };
        outcome.inspect(|found| drop(self.replace(position, Progress::Done(found.clone()))))
    }

    /// The first attempt at an `insert`, whose documents go together. Gives them back if this is a retry.
    pub async fn insert_first(
        &self,
        collection: &Collection,
        documents: Vec<DocBuf>,
        is_ordered: bool,
    ) -> Result<Result<Inserted>, Vec<DocBuf>> {
        if !self.is_first {
            return Err(documents);
        }
        let (count, deadline) = (documents.len(), Deadline::open());
        self.with(|latest| latest.others = Progress::InDoubt);
        let inserted = deadline.within(collection.insert_many(documents, is_ordered)).await;
        let is_unclear = |error: &Error| {
            deadline.has_unanswered_writes()
                || matches!(error.code, Code::NetworkTimeout | Code::ExceededTimeLimit)
        };
        self.with(|latest| {
            latest.others = Progress::NotApplied;
            let Ok(Inserted { count: done, failures }) = &inserted else { return };
            latest.statements =
                vec![Progress::Done(Found::default()); if is_ordered { *done as usize } else { count }];
            for (position, error) in failures {
                let progress = if is_unclear(error) { Progress::InDoubt } else { Progress::NotApplied };
                // The documents after an ordered insert's failure may have been in the same request.
                *latest.statements.get_mut(*position).unwrap_or(&mut latest.others) = progress;
            }
        });
        Ok(inserted)
    }

    /// For a command that has written nothing, and that its driver may now send to any gateway.
    pub async fn abandon(&self, store: &Store) {
        let is_untouched = |latest: &mut LatestWrite| {
            latest
                .statements
                .iter()
                .chain([&latest.others])
                .all(|progress| matches!(progress, Progress::NotApplied))
        };
        if self.with(is_untouched) {
            // If the request fails or lands late, the retry fails, and is not applied twice.
            **self.latest.lock().unwrap_or_else(PoisonError::into_inner) = None;
            store.unclaim_write(self.key).await.ok();
        }
    }

    fn replace(&self, position: usize, progress: Progress) -> Progress {
        self.with(|latest| {
            if latest.statements.len() <= position {
                latest.statements.resize(position + 1, latest.others.clone());
            }
            std::mem::replace(&mut latest.statements[position], progress)
        })
    }

    fn with<T>(&self, act: impl FnOnce(&mut LatestWrite) -> T) -> T {
        act(self.latest.lock().unwrap_or_else(PoisonError::into_inner).as_mut().expect("it has begun"))
    }
}

/// A statement that fails, or is dropped, before it has sent anything can be run again.
struct Attempt<'w> {
    write: &'w RetryableWrite,
    position: usize,
    deadline: Deadline,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        self.deadline.cancel();
        if !self.deadline.may_have_written() {
            self.write.replace(self.position, Progress::NotApplied);
        }
    }
}
