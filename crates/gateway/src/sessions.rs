//! Each session's latest transaction. A session that has run none needs no record.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dynaport_mql::command::{SessionUuid, TransactionRef};
use dynaport_mql::raw::{Builder, DocBuf, OwnedValue};
use dynaport_mql::{Code, Error};
use dynaport_store::{Activity, Losses, SessionKey, Store, Transaction, TransactionKey};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use tokio::time::Instant;
use xxhash_rust::xxh3::xxh3_128;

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

    /// As reports and change events name it.
    pub fn to_doc(&self) -> DocBuf {
        let user = self.owner.as_deref().unwrap_or_default();
        let uid = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, user.as_bytes());
        Builder::new()
            .with("id", OwnedValue::binary(UUID_SUBTYPE, &self.uuid))
            .with("uid", OwnedValue::binary(0, uid.as_ref()))
            .finish()
    }

    /// How other gateways know one of its writes or transactions.
    pub fn key(&self, number: i64) -> TransactionKey {
        let named = [&self.uuid, self.owner.as_deref().unwrap_or_default().as_bytes()].concat();
        TransactionKey { session: SessionKey(xxh3_128(&named)), number }
    }
}

impl TransactionId {
    pub fn new(client: &Client, transaction: TransactionRef) -> Self {
        Self { session: SessionId::new(client, transaction.session), number: transaction.number }
    }

    /// As its change events name it.
    fn event_fields(&self) -> DocBuf {
        Builder::new().with("lsid", self.session.to_doc()).with("txnNumber", self.number).finish()
    }
}

pub struct Sessions {
    limits: Limits,
    latest: Mutex<HashMap<SessionId, LatestTransaction>>,
}

struct LatestTransaction {
    number: i64,
    /// When its last command ended. Unset while one is running.
    idle_since: Option<Instant>,
    losses: Losses,
    state: TransactionState,
}

enum TransactionState {
    Running(Transaction),
    /// The outcome is kept, because a driver that misses the reply sends the commit again.
    Committing(SharedCommit),
    Aborted,
}

/// It gives the commit's time in the change log, if it has one.
pub type SharedCommit = Shared<BoxFuture<'static, Result<Option<u64>>>>;

pub const UUID_SUBTYPE: u8 = 4;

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
        let earlier = sessions.get(&id.session).map(|latest| latest.losses.clone()).unwrap_or_default();
        let transaction =
            store.begin_after(&earlier).identified(id.session.key(id.number), id.event_fields());
        let (losses, state) = (transaction.losses(), TransactionState::Running(transaction.clone()));
        sessions.insert(
            id.session.clone(),
            LatestTransaction { number: id.number, idle_since: None, losses, state },
        );
        Ok(transaction)
    }

    pub fn join(&self, id: &TransactionId) -> Result<Transaction> {
        let transaction = self.with_state(id, |state| state.running(id))??;
        self.note_idle(id, None);
        Ok(transaction)
    }

    /// For the end of each command that has begun or joined the transaction.
    pub fn leave(&self, id: &TransactionId) {
        self.note_idle(id, Some(Instant::now()));
    }

    fn note_idle(&self, id: &TransactionId, since: Option<Instant>) {
        if let Some(latest) = self.lock().get_mut(&id.session).filter(|latest| latest.number == id.number) {
            latest.idle_since = since;
        }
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
            let work =
                Box::pin(async move { transaction.commit().await.map(|()| transaction.commit_time()) });
            let task = tokio::spawn(activity.carry_out(yielding(work)));
            let failed = |cause| Err(Error::new(Code::InternalError, format!("the commit failed: {cause}")));
            let commit = task.map(move |joined| joined.unwrap_or_else(failed)).boxed().shared();
            *state = TransactionState::Committing(commit.clone());
            Ok(commit)
        })?
    }

    /// False of a transaction that ran on another gateway, or before a restart.
    pub fn knows(&self, id: &TransactionId) -> bool {
        self.lock().get(&id.session).is_some_and(|latest| latest.number >= id.number)
    }

    /// A user's open transactions that are between commands, as `$currentOp` gives them.
    pub fn describe_idle(&self, owner: &Owner, host: &str) -> Vec<DocBuf> {
        let describe = |(session, latest): (&SessionId, &mut LatestTransaction)| {
            latest.expire(self.limits.transaction_lifetime);
            let is_shown = session.owner == *owner && matches!(latest.state, TransactionState::Running(_));
            let idle = latest.idle_since.filter(|_| is_shown)?.elapsed();
            let parameters = Builder::new().with("txnNumber", latest.number).with("autocommit", false);
            let transaction = Builder::new()
                .with("parameters", parameters.finish())
                .with("timeInactiveMicros", idle.as_micros() as i64);
            let described = (Builder::new().with("type", "idleSession").with("host", host))
                .with("desc", "inactive transaction")
                .with("lsid", session.to_doc())
                .with("transaction", transaction.finish());
            Some(described.with("active", false).finish())
        };
        self.lock().iter_mut().filter_map(describe).collect()
    }

    pub fn end(&self, is_chosen: impl Fn(&SessionId) -> bool) {
        self.lock().retain(|session, _| !is_chosen(session));
    }

    pub fn sweep(&self) {
        self.lock().retain(|_, latest| {
            latest.expire(self.limits.transaction_lifetime);
            latest.idle_since.is_none_or(|since| since.elapsed() < self.limits.session_idle)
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
                    "this gateway does not know transaction {}: it began on another, or before a restart",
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
        if matches!(self.state, TransactionState::Running(_))
            && self.idle_since.is_some_and(|since| since.elapsed() >= lifetime)
        {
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
