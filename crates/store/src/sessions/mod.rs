//! Tells the first attempt at a retryable write from a retry, whichever gateway each reaches.
//!
//! The two look alike, so every write's number must be claimed where all gateways can see it. That would double the
//! requests. So a gateway *owns* a session: it records that once, and then keeps the numbers in memory. A second gateway
//! that meets the session asks the owner to write them down. A gateway that has been asked is evidently one of several
//! that share their clients, and for an hour it owns nothing and claims each number in DynamoDB.
//!
//! Invariant: [`WriteClaim::First`] is given at most once for a session and a number.

mod journal;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError, Weak};
use std::time::Duration;

use dynaport_catalog::log::SessionRecord;
use dynaport_mql::{Code, Error};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::{Instant, sleep, timeout};

use crate::error::from_target;
use crate::store::Shared;
use crate::write::WRITE_CONCURRENCY;
use crate::{Result, SessionKey, Store, TransactionKey};
use journal::Journal;

/// An owner's crash leaves the next write of each of its sessions in doubt, so it keeps only those that are in use.
const IDLE_LIMIT: Duration = Duration::from_secs(60);
/// Well within the life of the session's record.
const OWNERSHIP_LIMIT: Duration = Duration::from_secs(3600);
const SHARING_PERIOD: Duration = Duration::from_secs(3600);
const MAX_OWNED: usize = 100_000;
const POLL: Duration = Duration::from_millis(50);
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteClaim {
    /// No gateway has begun this write, and no other will.
    First,
    /// Another attempt may have been applied, or may yet be.
    Repeat,
}

#[derive(Default)]
pub(crate) struct OwnedSessions {
    state: Mutex<State>,
    journal: OnceLock<Option<Journal>>,
}

#[derive(Default)]
struct State {
    owned: BTreeMap<SessionKey, Owned>,
    /// Of the journal.
    free_slots: Vec<usize>,
    shares_until: Option<Instant>,
    /// When it last asked each other gateway for its sessions.
    asked: BTreeMap<String, Instant>,
}

struct Owned {
    number: i64,
    /// The lease under which it was taken. Unset once it is being released, and takes no more numbers.
    lease: Option<String>,
    slot: usize,
    taken_at: Instant,
    used_at: Instant,
}

impl Store {
    /// To be called before a retryable write is run for the first time here, and by one task at a time for a session.
    pub async fn claim_write(&self, write: TransactionKey) -> Result<WriteClaim> {
        let catalog_cache = &self.0.catalog_cache;
        // A store that may only read refuses the write itself.
        let Some(lease) = catalog_cache.lease_name().await? else { return Ok(WriteClaim::First) };
        match self.0.sessions.take_number(write, &lease) {
            Some(claim) => claim,
            None => Box::pin(self.claim_in_log(write, lease)).await,
        }
    }

    /// Lets another gateway run a claimed write that has changed nothing.
    pub async fn unclaim_write(&self, write: TransactionKey) -> Result<()> {
        self.release_if_owned(write.session).await?;
        self.0.catalog_cache.target.log.unclaim_write(write.session, write.number).await.map_err(from_target)
    }

    /// Whether a transaction that this store does not know has committed. If not, it never will.
    pub async fn settle_transaction(&self, transaction: TransactionKey) -> Result<bool> {
        let catalog_cache = &self.0.catalog_cache;
        catalog_cache.prepare_log().await?;
        catalog_cache.target.log.settle_transaction(transaction).await.map_err(from_target)
    }

    async fn claim_in_log(&self, write: TransactionKey, lease: String) -> Result<WriteClaim> {
        let (catalog_cache, sessions, TransactionKey { session, number }) =
            (&self.0.catalog_cache, &self.0.sessions, write);
        let (log, name) = (&catalog_cache.target.log, &catalog_cache.name);
        catalog_cache.prepare_log().await?;
        loop {
            self.release_if_owned(session).await?;
            let owner = sessions.may_own().then_some(&**name);
            if owner.is_some() {
                sessions.journal.get_or_init(|| Journal::create(self.host(), name));
            }
            match log.claim_write(session, number, owner).await.map_err(from_target)? {
                Ok(()) => {
                    owner.into_iter().for_each(|_| sessions.own(write, lease.clone()));
                    return Ok(WriteClaim::First);
                }
                Err(SessionRecord { owner: None, number: reached }) => return compare(write, reached),
                // An earlier claim of this store's was recorded, and its write never began.
                Err(SessionRecord { owner: Some(owner), number: reached }) if owner == *name => {
                    log.release_session(session, name, reached).await.map_err(from_target)?;
                }
                Err(SessionRecord { owner: Some(owner), number: reached }) => {
                    self.take_over(write, &owner, reached).await?
                }
            }
        }
    }

    /// Returns once the owner has no longer got the session.
    async fn take_over(&self, write: TransactionKey, owner: &str, recorded: i64) -> Result<()> {
        let (catalog, log) = (&self.0.catalog_cache.catalog, &self.0.catalog_cache.target.log);
        let last = loop {
            if let Some(last) = Journal::last_number(self.host(), owner, write.session) {
                break last;
            }
            if !catalog.leases().has_gateway(owner).await.map_err(from_target)? {
                // It may have begun this very write.
                break Journal::last_number(self.host(), owner, write.session).unwrap_or(write.number);
            }
            if self.0.sessions.should_ask(owner) {
                log.request_handover(owner).await.map_err(from_target)?;
                catalog.raise_version().await.map_err(from_target)?;
            }
            sleep(POLL).await;
            let record = log.session(write.session).await.map_err(from_target)?;
            if record.is_none_or(|record| record.owner.as_deref() != Some(owner)) {
                self.0.sessions.share();
                return Ok(());
            }
        };
        log.release_session(write.session, owner, last.max(recorded)).await.map(drop).map_err(from_target)
    }

    async fn release_sessions(&self, is_chosen: impl Fn(&Owned) -> bool) -> Result<()> {
        let chosen = {
            let mut state = self.0.sessions.lock();
            let chosen = state.owned.iter_mut().filter(|(_, owned)| is_chosen(owned));
            Vec::from_iter(chosen.map(|(session, owned)| (*session, owned.stop())))
        };
        let release = |(session, number)| self.release_session(session, number);
        stream::iter(chosen).map(Ok).try_for_each_concurrent(WRITE_CONCURRENCY, release).await
    }

    async fn release_if_owned(&self, session: SessionKey) -> Result<()> {
        let Some(number) = self.0.sessions.lock().owned.get_mut(&session).map(Owned::stop) else {
            return Ok(());
        };
        self.release_session(session, number).await
    }

    async fn release_session(&self, session: SessionKey, number: i64) -> Result<()> {
        let catalog_cache = &self.0.catalog_cache;
        catalog_cache
            .target
            .log
            .release_session(session, &catalog_cache.name, number)
            .await
            .map_err(from_target)?;
        let State { owned, free_slots, .. } = &mut *self.0.sessions.lock();
        if owned.get(&session).is_some_and(|owned| owned.lease.is_none() && owned.number <= number) {
            free_slots.extend(owned.remove(&session).map(|owned| owned.slot));
        }
        Ok(())
    }

    pub(crate) async fn close_sessions(&self) {
        self.0.sessions.share();
        let released = timeout(self.0.dynamo.lease_length() / 2, self.release_sessions(|_| true)).await;
        if let (Ok(Ok(())), Some(Some(journal))) = (released, self.0.sessions.journal.get()) {
            journal.remove();
        }
    }

    async fn release_unneeded(&self, may_be_asked: bool) -> Result<()> {
        let (catalog_cache, sessions) = (&self.0.catalog_cache, &self.0.sessions);
        if sessions.journal.get().is_none() || !self.0.dynamo.is_writable() {
            return Ok(());
        }
        let log = &catalog_cache.target.log;
        if may_be_asked && log.take_handover_request(&catalog_cache.name).await.map_err(from_target)? {
            sessions.share();
        }
        let is_sharing = sessions.is_sharing();
        self.release_sessions(|owned| {
            is_sharing
                || owned.lease.is_none()
                || owned.used_at.elapsed() >= IDLE_LIMIT
                || owned.taken_at.elapsed() >= OWNERSHIP_LIMIT
        })
        .await
    }
}

/// Releases the sessions that are idle, and all of them on request.
pub(crate) async fn hand_over(shared: Weak<Shared>) {
    let mut version = 0;
    while let Some(next) = shared.upgrade().map(|store| store.catalog_cache.version_after(version)) {
        let raised = timeout(IDLE_LIMIT / 4, next).await.ok();
        let Some(store) = shared.upgrade().map(Store) else { return };
        version = raised.unwrap_or(version);
        if let Err(error) = store.release_unneeded(raised.is_some()).await {
            tracing::warn!("sessions could not be handed over: {error}");
        }
    }
}

fn compare(write: TransactionKey, reached: i64) -> Result<WriteClaim> {
    if write.number == reached {
        return Ok(WriteClaim::Repeat);
    }
    let message =
        format!("txnNumber {} is less than last txnNumber {reached} seen in this session", write.number);
    Err(Error::new(Code::TransactionTooOld, message))
}

impl Owned {
    /// Gives its last number.
    fn stop(&mut self) -> i64 {
        self.lease = None;
        self.number
    }
}

impl OwnedSessions {
    /// `None` unless the session is owned under this lease.
    fn take_number(&self, write: TransactionKey, lease: &str) -> Option<Result<WriteClaim>> {
        let mut state = self.lock();
        let owned =
            state.owned.get_mut(&write.session).filter(|owned| owned.lease.as_deref() == Some(lease))?;
        if write.number <= owned.number {
            return Some(compare(write, owned.number));
        }
        (owned.number, owned.used_at) = (write.number, Instant::now());
        self.note(owned.slot, write.session, write.number);
        Some(Ok(WriteClaim::First))
    }

    fn own(&self, write: TransactionKey, lease: String) {
        let (mut state, now) = (self.lock(), Instant::now());
        let slot = state.free_slots.pop().unwrap_or(state.owned.len());
        state.owned.insert(
            write.session,
            Owned { number: write.number, lease: Some(lease), slot, taken_at: now, used_at: now },
        );
    }

    fn note(&self, slot: usize, session: SessionKey, number: i64) {
        self.journal.get().into_iter().flatten().for_each(|journal| journal.note(slot, session, number));
    }

    fn may_own(&self) -> bool {
        !self.is_sharing() && self.lock().owned.len() < MAX_OWNED
    }

    fn is_sharing(&self) -> bool {
        self.lock().shares_until.is_some_and(|until| Instant::now() < until)
    }

    fn share(&self) {
        self.lock().shares_until = Some(Instant::now() + SHARING_PERIOD);
    }

    fn should_ask(&self, owner: &str) -> bool {
        let asked = &mut self.lock().asked;
        asked.retain(|_, at| at.elapsed() < ASK_AGAIN_AFTER);
        !asked.contains_key(owner) && asked.insert(owner.into(), Instant::now()).is_none()
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
