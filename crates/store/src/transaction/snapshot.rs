//! Reads as of a time in the past, for transactions that validation does not serve.
//!
//! DynamoDB keeps no old versions, but the change log does. So a read takes the documents as they are now, and then
//! puts back the version that each had before its first change since. Nobody waits for such a reader.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dynaport_catalog::WatchScope;
use dynaport_catalog::log::Position;
use dynaport_layout::{ItemKey, Revision, Stamp};
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Code, Error, Namespace};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::{Mutex, MutexGuard};

use super::read_set::KeyLookup;
use super::write_set::id_key;
use super::{Transaction, conflict};
use crate::catalog_cache::CollectionMeta;
use crate::changes::Event;
use crate::error::unstorable;
use crate::exec::{Reader, Row, Rows, Selection, Sorter};
use crate::{Result, Store};

/// After a snapshot's last read, its collections' writes go on being logged for once or twice this long.
const TRANSACTION_WINDOW: Duration = Duration::from_secs(60);
/// MongoDB's `minSnapshotHistoryWindowInSeconds`.
const SESSION_WINDOW: Duration = Duration::from_secs(300);
/// Of the old versions that one snapshot holds.
const MAX_BYTES: usize = 256 * 1024 * 1024;

pub(super) struct Snapshot {
    /// In microseconds since 1970.
    time: AtomicU64,
    /// Whether it serves a session's reads, outside any transaction.
    is_of_session: bool,
    changes: Mutex<Changes>,
}

/// What has changed after the snapshot, as far as the log has been read.
struct Changes {
    /// What is logged for it.
    scopes: BTreeSet<WatchScope>,
    read_to: Position,
    by_collection: BTreeMap<Namespace, OldVersions>,
    /// Dropped or renamed.
    replaced: BTreeSet<Namespace>,
    bytes: usize,
}

/// By [`id_key`]. `None` for a document that has been inserted since.
type OldVersions = HashMap<Vec<u8>, Option<(DocBuf, Stamp)>>;

impl Store {
    /// A transaction that reads a database as it is now, or as it was at the
    /// [time](Transaction::snapshot_time) of an earlier one. It must not write.
    pub async fn snapshot(&self, database: &str, at: Option<u64>) -> Result<Transaction> {
        let age = at.map_or(0, |at| self.host().clock.unix_seconds().saturating_sub(at / 1_000_000));
        if age > SESSION_WINDOW.as_secs() {
            return Err(Error::new(Code::SnapshotTooOld, "a snapshot can be read for 5 minutes"));
        } else if at.is_some_and(|at| at > self.host().next_micros() + SESSION_WINDOW.as_micros() as u64) {
            return Err(Error::new(
                Code::InvalidOptions,
                "readConcern atClusterTime must not be in the future",
            ));
        }
        let scopes = [WatchScope::Database(database.into())].into();
        let (transaction, snapshot) = (self.begin(), Box::pin(Snapshot::take(self, scopes, true, at)).await?);
        Ok(Transaction { snapshot: Arc::new(Arc::new(snapshot).into()), ..transaction })
    }
}

impl Snapshot {
    pub async fn take(
        store: &Store,
        scopes: BTreeSet<WatchScope>,
        is_of_session: bool,
        at: Option<u64>,
    ) -> Result<Self> {
        let changes = Changes {
            scopes,
            read_to: Position::default(),
            by_collection: BTreeMap::new(),
            replaced: BTreeSet::new(),
            bytes: 0,
        };
        let mut snapshot = Self { time: AtomicU64::default(), is_of_session, changes: changes.into() };
        snapshot.keep_logging(store).await?;
        let time = store.0.catalog_cache.change_log.resolve(at).await?;
        (snapshot.time, snapshot.changes.get_mut().read_to) = (time.into(), Position::through(time));
        Ok(snapshot)
    }

    pub fn time(&self) -> u64 {
        self.time.load(Relaxed)
    }

    async fn keep_logging(&self, store: &Store) -> Result<()> {
        let scopes = self.changes.lock().await.scopes.clone();
        for scope in &scopes {
            store
                .0
                .catalog_cache
                .watch(scope, if self.is_of_session { SESSION_WINDOW } else { TRANSACTION_WINDOW })
                .await?;
        }
        Ok(())
    }

    /// Takes in a collection that a transaction turns to later. Nothing is known of its past, so the snapshot moves up to
    /// the present. That is the same snapshot only if nothing in it has changed.
    async fn extend_to(&self, store: &Store, namespace: &Namespace) -> Result<()> {
        if self.is_of_session || self.changes.lock().await.includes(namespace) {
            return Ok(());
        }
        let (catalog_cache, scope) = (&store.0.catalog_cache, WatchScope::Collection(namespace.clone()));
        catalog_cache.watch(&scope, TRANSACTION_WINDOW).await?;
        let now = catalog_cache.change_log.barrier().await?;
        let mut changes = self.read_log(store, now).await?;
        if !changes.by_collection.is_empty() || !changes.replaced.is_empty() {
            return Err(conflict());
        }
        changes.scopes.insert(scope);
        changes.read_to = Position::through(now);
        self.time.store(now, Relaxed);
        Ok(())
    }

    /// The documents that have changed since, as they were.
    pub async fn old_versions(&self, store: &Store) -> Result<Vec<(Namespace, DocBuf, Stamp)>> {
        let changes = self.read_log(store, store.0.catalog_cache.change_log.latest().await?).await?;
        let all = changes.by_collection.iter().flat_map(|(namespace, changed)| {
            changed.values().flatten().map(move |(doc, stamp)| (namespace.clone(), doc.clone(), *stamp))
        });
        Ok(all.collect())
    }

    /// As far as the log has been read.
    pub async fn has_changed(&self, namespace: &Namespace, id: &[u8]) -> bool {
        self.changes.lock().await.by_collection.get(namespace).is_some_and(|changed| changed.contains_key(id))
    }

    /// Fails if the document at this key has been written after the snapshot.
    pub async fn require_unchanged(
        &self,
        store: &Store,
        meta: &Arc<CollectionMeta>,
        key: Option<&ItemKey>,
    ) -> Result<()> {
        let Some(key) = key else { return Ok(()) };
        let row = Reader::consistent(&store.0.dynamo, meta).get(key).await?;
        if row.is_some_and(|row| row.revision.version > self.time()) { Err(conflict()) } else { Ok(()) }
    }

    /// The selection's matches at the snapshot's time. It must be outside the transaction.
    pub async fn read(self: &Arc<Self>, selection: Selection) -> Result<Rows> {
        let (store, namespace) = (selection.collection.store.clone(), selection.collection.namespace.clone());
        self.keep_logging(&store).await?;
        self.extend_to(&store, &namespace).await?;
        let Some(meta) = selection.meta.clone() else {
            return self.catch_up(&store, &namespace).await.map(|()| stream::empty().boxed());
        };
        // A transaction's time can be later than its statement's plan. A table that was left in between lacks writes.
        if !self.is_of_session {
            store.0.catalog_cache.catch_up().await?;
            if store.0.catalog_cache.after_rekey(&meta).is_some() {
                return Err(conflict());
            }
        }
        let sorter = Sorter { order: selection.plan.visible_order(&meta.read), ..selection.sorter() };
        let unchanged = match (selection.plan.operation.limit, KeyLookup::of(&selection)) {
            (_, Some(lookup)) => self.look_up(&selection, lookup.addresses().len(), lookup.is_by_id).await?,
            (Some(limit), _) => self.read_first(&selection, limit).await?,
            (None, _) => {
                // The sort has read everything, with room on disk, by the time that it gives its first row.
                let mut rows = sorter.sort(selection.stored_rows().await?, None);
                let first = rows.try_next().await?;
                self.catch_up(&store, &namespace).await?;
                stream::iter(first.map(Ok)).chain(rows).boxed()
            }
        };
        let (mut changed, mut restored) = (BTreeSet::new(), Vec::new());
        for (id, old) in self.changes.lock().await.by_collection.get(&namespace).into_iter().flatten() {
            changed.insert(id.clone());
            if let Some((doc, stamp)) = old
                && selection.admits(doc.as_doc())?
            {
                let key = meta.write.key_of(doc.as_doc()).map_err(unstorable)?;
                restored.push(Row {
                    key,
                    doc: doc.clone(),
                    revision: Revision::unwritten(*stamp),
                    pointer: None,
                    stem: None,
                });
            }
        }
        restored.sort_by(|a, b| a.key.cmp(&b.key));
        let unchanged = unchanged.try_filter(move |row| ready(!changed.contains(&id_key(row.id()))));
        Ok(sorter.merge(unchanged.boxed(), sorter.sort(stream::iter(restored).map(Ok).boxed(), None)))
    }

    /// Rows that fill all of a lookup's keys need no wait for the log, if each is older or known to have changed.
    async fn look_up(&self, selection: &Selection, keys: usize, is_by_id: bool) -> Result<Rows> {
        let (store, namespace) = (&selection.collection.store, &selection.collection.namespace);
        let rows: Vec<Row> = selection.stored_rows().await?.try_collect().await?;
        let mut is_known = rows.len() == keys;
        for row in &rows {
            // Any key but `_id` may have been another document's, which has given it up in a change that is not read yet.
            is_known &= row.revision.version <= self.time()
                || is_by_id && self.has_changed(namespace, &id_key(row.id())).await;
        }
        match is_known {
            true => self.require_history(store, namespace).await?,
            false => self.catch_up(store, namespace).await?,
        }
        Ok(stream::iter(rows).map(Ok).boxed())
    }

    /// At least so many rows that have not changed, unless those are all.
    async fn read_first(&self, selection: &Selection, limit: u64) -> Result<Rows> {
        let (store, namespace) = (&selection.collection.store, &selection.collection.namespace);
        let mut wanted = limit;
        loop {
            let more = selection.rerouted(selection.meta.clone(), |operation| operation.limit = Some(wanted));
            let rows: Vec<Row> =
                more.stored_rows().await?.take(wanted.try_into().unwrap_or(usize::MAX)).try_collect().await?;
            self.catch_up(store, namespace).await?;
            let mut unchanged = 0;
            for row in &rows {
                unchanged += u64::from(!self.has_changed(namespace, &id_key(row.id())).await);
            }
            if unchanged >= limit || (rows.len() as u64) < wanted {
                return Ok(stream::iter(rows).map(Ok).boxed());
            }
            wanted = wanted.saturating_mul(4);
        }
    }

    /// Reads the log past every commit that has landed.
    async fn catch_up(&self, store: &Store, namespace: &Namespace) -> Result<()> {
        let latest = store.0.catalog_cache.change_log.latest().await?;
        drop(self.read_log(store, latest).await?);
        self.require_history(store, namespace).await
    }

    async fn read_log(&self, store: &Store, through: u64) -> Result<MutexGuard<'_, Changes>> {
        let (change_log, latest) = (&store.0.catalog_cache.change_log, Position::through(through));
        let mut changes = self.changes.lock().await;
        while changes.read_to < latest {
            let (entries, reached) = change_log.read(changes.read_to).await?;
            for event in entries.iter().flat_map(|entry| &entry.events).map(|event| Event(event.as_doc())) {
                if changes.scopes.iter().any(|scope| event.concerns(scope)) {
                    changes.note(event);
                }
            }
            changes.read_to = reached;
            if changes.bytes > MAX_BYTES {
                return Err(self.lost(Code::SnapshotTooOld, "too much has changed since"));
            }
        }
        Ok(changes)
    }

    async fn require_history(&self, store: &Store, namespace: &Namespace) -> Result<()> {
        let since = store.0.catalog_cache.logged_since(&WatchScope::Collection(namespace.clone())).await?;
        let changes = self.changes.lock().await;
        if since.is_none_or(|since| since > self.time()) || !changes.includes(namespace) {
            Err(self.lost(
                Code::SnapshotUnavailable,
                &format!("the changes of {namespace} were not being logged then"),
            ))
        } else if changes.replaced.contains(namespace) {
            Err(self
                .lost(Code::SnapshotUnavailable, &format!("{namespace} has been dropped or renamed since")))
        } else {
            Ok(())
        }
    }

    fn lost(&self, code: Code, reason: &str) -> Error {
        let code = if self.is_of_session { code } else { Code::WriteConflict };
        Error::new(code, format!("the snapshot cannot be read, because {reason}; start again"))
    }
}

impl Changes {
    fn includes(&self, namespace: &Namespace) -> bool {
        self.scopes.iter().any(|scope| scope.includes(namespace))
    }

    fn note(&mut self, event: Event<'_>) {
        let Some(namespace) = event.namespace() else { return };
        match event.id() {
            Some(id) => {
                self.by_collection.entry(namespace).or_default().entry(id_key(id)).or_insert_with(|| {
                    self.bytes += 128 + event.before().map_or(0, |doc| doc.as_bytes().len());
                    event.before().map(|doc| (doc.into(), event.stamp()))
                });
            }
            None if matches!(event.kind(), "drop" | "rename") => {
                self.replaced.extend([namespace].into_iter().chain(event.renamed_to()))
            }
            None => {}
        }
    }
}
