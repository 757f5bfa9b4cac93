//! Each session's latest transaction. A session that has run none needs no record.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dynaport_mql::command::{SessionUuid, TransactionRef};
use dynaport_mql::{Code, Error};
use dynaport_store::{Activity, Store, Transaction};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::time::Instant;

use crate::client::{Client, Owner};
use crate::interrupt::yielding;
use crate::{Limits, Result};

/// The same UUID from another user is another session.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SessionId {
    pub owner: Owner,
    pub uuid: SessionUuid,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionId {
    pub session: SessionId,
    pub number: i64,
}

impl SessionId {
    pub fn new(client: &Client, uuid: SessionUuid) -> Self {
        Self { owner: client.owner(), uuid }
    }
}

impl TransactionId {
    pub fn new(client: &Client, transaction: TransactionRef) -> Self {
        Self { session: SessionId::new(client, transaction.session), number: transaction.number }
    }
}

pub struct Sessions {
    limits: Limits,
    latest: Mutex<HashMap<SessionId, LatestTransaction>>,
}

struct LatestTransaction {
    number: i64,
    began: Instant,
    state: TransactionState,
}

enum TransactionState {
    Running(Transaction),
    /// The outcome is kept, because a driver that misses the reply sends the commit again.
    Committing(SharedCommit),
    Aborted,
}

pub type SharedCommit = Shared<BoxFuture<'static, Result<()>>>;

impl Sessions {
    pub fn new(limits: Limits) -> Self {
        Self { limits, latest: Mutex::default() }
    }

    /// Aborts the session's previous transaction, if that is still running.
    pub fn begin(&self, id: &TransactionId, store: &Store) -> Result<Transaction> {
        let mut sessions = self.lock();
        match sessions.get(&id.session) {
            Some(latest) if latest.number > id.number => return Err(too_old(id, latest)),
            Some(latest) if latest.number == id.number => {
                let message = format!("transaction {} has already been started", id.number);
                return Err(Error::new(Code::ConflictingOperationInProgress, message));
            }
            None if sessions.len() >= self.limits.sessions => {
                let message = format!(
                    "the gateway's limit of {} sessions with a transaction is reached; end sessions",
                    self.limits.sessions
                );
                return Err(Error::new(Code::TooManyLogicalSessions, message));
            }
            _ => {}
        }
        let transaction = store.begin();
        let state = TransactionState::Running(transaction.clone());
        sessions.insert(
            id.session.clone(),
            LatestTransaction { number: id.number, began: Instant::now(), state },
        );
        Ok(transaction)
    }

    pub fn join(&self, id: &TransactionId) -> Result<Transaction> {
        self.with_state(id, |state| state.running(id))?
    }

    pub fn abort(&self, id: &TransactionId) -> Result<()> {
        self.with_state(id, |state| state.running(id).map(|_| *state = TransactionState::Aborted))?
    }

    /// The commit goes on by itself, whatever becomes of the command that asked for it.
    pub fn commit(&self, id: &TransactionId) -> Result<SharedCommit> {
        self.with_state(id, |state| {
            if let TransactionState::Committing(commit) = state {
                return Ok(commit.clone());
            }
            let transaction = state.running(id)?;
            let activity = Activity::new("commitTransaction");
            let work = Box::pin(async move { transaction.commit().await });
            let task = tokio::spawn(activity.carry_out(yielding(work)));
            let failed = |cause| Err(Error::new(Code::InternalError, format!("the commit failed: {cause}")));
            let commit = task.map(move |joined| joined.unwrap_or_else(failed)).boxed().shared();
            *state = TransactionState::Committing(commit.clone());
            Ok(commit)
        })?
    }

    /// False of a transaction that ran on another gateway, or before a restart.
    pub fn knows(&self, id: &TransactionId) -> bool {
        self.lock().get(&id.session).is_some_and(|latest| latest.number == id.number)
    }

    pub fn end(&self, is_chosen: impl Fn(&SessionId) -> bool) {
        self.lock().retain(|session, _| !is_chosen(session));
    }

    pub fn sweep(&self) {
        self.lock().retain(|_, latest| {
            latest.expire(self.limits.transaction_lifetime);
            latest.began.elapsed() < self.limits.session_idle
        });
    }

    fn with_state<T>(&self, id: &TransactionId, act: impl FnOnce(&mut TransactionState) -> T) -> Result<T> {
        match self.lock().get_mut(&id.session) {
            Some(latest) if latest.number > id.number => Err(too_old(id, latest)),
            Some(latest) if latest.number == id.number => {
                latest.expire(self.limits.transaction_lifetime);
                Ok(act(&mut latest.state))
            }
            _ => {
                let message = format!(
                    "this gateway does not know transaction {}: it began on another, or before a restart. \
                     If its commit was sent before, it may have been applied",
                    id.number
                );
                Err(Error::new(Code::NoSuchTransaction, message))
            }
        }
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<SessionId, LatestTransaction>> {
        self.latest.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LatestTransaction {
    fn expire(&mut self, lifetime: Duration) {
        if matches!(self.state, TransactionState::Running(_)) && self.began.elapsed() >= lifetime {
            self.state = TransactionState::Aborted;
        }
    }
}

impl TransactionState {
    fn running(&self, id: &TransactionId) -> Result<Transaction> {
        let (code, what) = match self {
            Self::Running(transaction) => return Ok(transaction.clone()),
            Self::Committing(commit) if !matches!(commit.peek(), Some(Err(error)) if is_transient(error.code)) => {
                (Code::TransactionCommitted, "committed")
            }
            _ => (Code::NoSuchTransaction, "aborted"),
        };
        Err(Error::new(code, format!("Transaction with {{ txnNumber: {} }} has been {what}.", id.number)))
    }
}

/// Whether a transaction that met this has had no effect, and may work if it is run again.
pub fn is_transient(code: Code) -> bool {
    matches!(code, Code::WriteConflict | Code::NoSuchTransaction)
}

fn too_old(id: &TransactionId, latest: &LatestTransaction) -> Error {
    let message = format!("transaction {} is over: its session has started {}", id.number, latest.number);
    Error::new(Code::TransactionTooOld, message)
}
