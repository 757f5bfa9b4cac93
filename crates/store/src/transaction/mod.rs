//! Transactions: writes are kept in memory, and reads see through them.
//!
//! They have snapshot isolation, though DynamoDB keeps no old versions. `read_set` remembers what was read,
//! `validate` proves that all of it held at one instant, and `statement` has that done before an answer
//! goes out. Where that keeps failing, a `snapshot` takes the old versions from the change log.
//!
//! Each write is `stage`d in the `write_set`. The commit's conditions refuse to overwrite what another has written
//! since. It is one TransactWriteItems, or else a `large` one.

mod large;
mod planned;
mod read_set;
mod snapshot;
mod stage;
mod statement;
mod validate;
mod write_set;

use std::collections::BTreeSet;
use std::sync::{Arc, MutexGuard, PoisonError};

use dynaport_mql::raw::{DocBuf, OwnedValue};
use dynaport_mql::{Code, Error, Namespace};
use tokio::sync::{Mutex, OnceCell};

pub use large::rename_staged_tables;
pub(crate) use large::{CommitGate, Lock, finish_interrupted, see_through_marks};

use crate::catalog_cache::Permit;
use crate::changes::{Event, document_event, transaction_header};
use crate::write::{CommitOutcome, CommitRequest, Edit};
use crate::{Result, Store, Trace, TransactionKey};
use read_set::ReadSet;
use snapshot::Snapshot;
use write_set::WriteSet;

/// Reads and writes that take effect together or not at all. Clones share it; dropping them all aborts it.
///
/// It takes no locks before its commit. All that it reads is one state of the database. If that state has changed under
/// it, a statement or the commit fails with [`Code::WriteConflict`], and the caller starts again: with
/// [`Store::begin_after`], so that a transaction which reads what others keep changing comes to an end.
#[derive(Clone)]
pub struct Transaction {
    store: Store,
    /// Unset once it has ended.
    writes: Arc<Mutex<Option<WriteSet>>>,
    reads: Arc<std::sync::Mutex<ReadSet>>,
    /// Once set, reads come from it, and need no validation.
    snapshot: Arc<OnceCell<Arc<Snapshot>>>,
    losses: Losses,
    /// Its session and number, and the fields that tell its change events so.
    identity: Option<Arc<(TransactionKey, DocBuf)>>,
    trace: Trace,
}

/// What the next attempt at a transaction needs to know of the earlier ones.
#[derive(Clone, Default)]
pub struct Losses(Arc<std::sync::Mutex<LossRecord>>);

#[derive(Default)]
struct LossRecord {
    /// How many attempts in a row, before this one, have failed because what they read had changed.
    count: u32,
    has_lost: bool,
    /// That they have read, this one included.
    namespaces: BTreeSet<Namespace>,
    /// The collections that a commit created before it failed. The next attempt may create them again.
    left_behind: BTreeSet<Namespace>,
}

impl Losses {
    fn lock(&self) -> MutexGuard<'_, LossRecord> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store {
    /// Sends nothing. Use it through [`Collection::within`](crate::Collection::within); dropping it aborts it.
    pub fn begin(&self) -> Transaction {
        self.begin_after(&Losses::default())
    }

    /// The same, for the transaction that follows the one with these [`losses`](Transaction::losses).
    pub fn begin_after(&self, earlier: &Losses) -> Transaction {
        let earlier = earlier.lock();
        let mut losses = LossRecord { left_behind: earlier.left_behind.clone(), ..LossRecord::default() };
        if earlier.has_lost {
            (losses.count, losses.namespaces) = (earlier.count + 1, earlier.namespaces.clone());
        }
        Transaction {
            store: self.clone(),
            writes: Arc::new(Mutex::new(Some(WriteSet::default()))),
            reads: Arc::default(),
            snapshot: Arc::default(),
            losses: Losses(Arc::new(losses.into())),
            identity: None,
            trace: Trace::default(),
        }
    }
}

impl Transaction {
    /// The same transaction, whose commit records its outcome for [`Store::settle_transaction`], and whose change
    /// events have these fields too.
    pub fn identified(self, key: TransactionKey, event_fields: DocBuf) -> Self {
        Self { identity: Some(Arc::new((key, event_fields))), ..self }
    }

    /// It outlives the transaction, and keeps none of its documents.
    pub fn losses(&self) -> Losses {
        self.losses.clone()
    }

    /// In microseconds since 1970, if it reads from a snapshot.
    pub fn snapshot_time(&self) -> Option<u64> {
        self.snapshot.get().map(|snapshot| snapshot.time())
    }

    /// The same for its commit, if that is in the change log.
    pub fn commit_time(&self) -> Option<u64> {
        self.trace.commit_time()
    }

    /// Applies all of its writes or none. After `WriteConflict`, `NoSuchTransaction` or `DuplicateKey` none was
    /// applied. After `NetworkTimeout`, `HostUnreachable` or `ExceededTimeLimit` the outcome is unknown.
    pub async fn commit(&self) -> Result<()> {
        self.apply().await.inspect(|()| self.losses.lock().left_behind.clear())
    }

    async fn apply(&self) -> Result<()> {
        let (mut edits, mut events, mut unlogged) =
            self.writes.lock().await.take().ok_or_else(ended)?.finish();
        // Its own snapshot has turned the log on since its first edits. They are logged by their net effect.
        if self.snapshot.initialized() && !unlogged.is_empty() {
            let is_unlogged = |namespace: &Namespace| unlogged.contains(namespace);
            events.retain(|event| !Event(event.as_doc()).namespace().as_ref().is_some_and(is_unlogged));
            let as_pipeline = OwnedValue::array([]);
            let lacking = edits.iter().filter(|edit| is_unlogged(&edit.meta.namespace));
            events.extend(lacking.map(|edit| document_event(edit, Some(as_pipeline.as_value()))));
            unlogged.clear();
        }
        Box::pin(self.validate_for_commit(&edits)).await?;
        Box::pin(self.create_planned()).await?;
        if edits.is_empty() {
            return Ok(());
        }
        // The rest of the read set can be as large as the writes, and is no longer needed.
        let planned = std::mem::take(&mut *self.reads()).planned;
        self.reads().planned = planned;
        if let Some((_, fields)) = self.identity.as_deref() {
            self.store.0.catalog_cache.prepare_log().await?;
            events.splice(..0, (!events.is_empty()).then(|| transaction_header(fields.clone())));
        }
        loop {
            let permits = self.permits_for(&mut edits).await?;
            // A stream has been opened since an edit was made, which has no event.
            if permits
                .iter()
                .map(Permit::meta)
                .any(|meta| meta.is_watched && unlogged.contains(&meta.namespace))
            {
                return Err(conflict());
            }
            let request = CommitRequest {
                edits: &edits,
                events: &events,
                is_transaction: true,
                transaction: self.identity.as_deref().map(|(key, _)| *key),
                capped_head: None,
                trace: Some(&self.trace),
            };
            match Box::pin(self.store.attempt(permits, request)).await? {
                Some(CommitOutcome::Applied) => return Ok(()),
                Some(_) => return Err(conflict()),
                None => {}
            }
        }
    }

    /// One for each collection. The edits get the definitions that those are for, since an index may have been added.
    async fn permits_for(&self, edits: &mut [Edit]) -> Result<Vec<Permit>> {
        let namespaces =
            BTreeSet::from_iter(edits.iter().map(|edit| &edit.meta.namespace)).into_iter().cloned().collect();
        let permits = self.store.0.catalog_cache.all_writable(&namespaces).await?.ok_or_else(conflict)?;
        for edit in edits {
            let meta = permits[&edit.meta.namespace].meta();
            let is_compatible = Arc::ptr_eq(&edit.meta, meta)
                || edit.meta.options == meta.options
                    && (self.is_planned(&edit.meta) || edit.meta.tables.main == meta.tables.main);
            if !is_compatible {
                return Err(conflict());
            }
            edit.meta = meta.clone();
        }
        Ok(permits.into_values().collect())
    }

    /// Passes on the outcome of a read or of its validation.
    fn noting_loss<T>(&self, outcome: Result<T>) -> Result<T> {
        if outcome.as_ref().is_err_and(|error| error.code == Code::WriteConflict) {
            self.losses.lock().has_lost = true;
        }
        outcome
    }

    fn reads(&self) -> MutexGuard<'_, ReadSet> {
        self.reads.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn conflict() -> Error {
    Error::new(
        Code::WriteConflict,
        "what the transaction read or wrote has changed; run the transaction again",
    )
}

fn ended() -> Error {
    Error::new(Code::NoSuchTransaction, "the transaction has ended")
}

pub(crate) fn aborted_elsewhere() -> Error {
    Error::new(
        Code::NoSuchTransaction,
        "another gateway was asked for the transaction's outcome, and has aborted it",
    )
}
