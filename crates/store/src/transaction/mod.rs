//! Transactions: writes are kept in memory, reads see through them, and one TransactWriteItems commits.
//!
//! They have snapshot isolation, though DynamoDB keeps no old versions. `read_set` remembers what was read,
//! `validate` proves that all of it held at one instant, and `statement` has that done before an answer
//! goes out. The commit's conditions then refuse to overwrite what another has written since.

mod read_set;
mod statement;
mod validate;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::future::ready;
use std::sync::{Arc, MutexGuard, PoisonError};

use dynaport_dynamo::Consistency;
use dynaport_layout::Revision;
use dynaport_mql::{Code, Error, Namespace};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

use crate::catalog_cache::{CollectionMeta, Permit};
use crate::error::{from_target, unstorable};
use crate::exec::{Row, Rows, Selection};
use crate::write::{Commit, CommitOutcome, Duplicate, Edit, Precondition};
use crate::{Result, Store};
use read_set::{ItemState, ReadSet};

/// The parts of large documents are outside DynamoDB's own limit, but in memory until the commit.
const MAX_BYTES: usize = 64 * 1024 * 1024;

/// Reads and writes that take effect together or not at all. Clones share it; dropping them all aborts it.
///
/// It takes no locks. All that it reads is one state of the database. If that state has changed under it, a
/// statement or the commit fails with [`Code::WriteConflict`], and the caller starts again.
#[derive(Clone)]
pub struct Transaction {
    store: Store,
    /// Unset once it has ended.
    edits: Arc<Mutex<Option<Vec<Edit>>>>,
    reads: Arc<std::sync::Mutex<ReadSet>>,
}

impl Store {
    /// Sends nothing. Use it through [`Collection::within`](crate::Collection::within); dropping it aborts it.
    pub fn begin(&self) -> Transaction {
        let edits = Arc::new(Mutex::new(Some(Vec::new())));
        Transaction { store: self.clone(), edits, reads: Arc::default() }
    }
}

impl Transaction {
    /// Applies all of its writes or none. After `WriteConflict` or `DuplicateKey` none was applied. After
    /// `NetworkTimeout`, `HostUnreachable` or `ExceededTimeLimit` the outcome is unknown.
    pub async fn commit(&self) -> Result<()> {
        let mut edits = self.edits.lock().await.take().ok_or_else(ended)?;
        Box::pin(self.validate_for_commit(&edits)).await?;
        Box::pin(self.create_collections(&edits)).await?;
        let (permits, commit) = loop {
            let permits = self.permits_for(&mut edits).await?;
            let commit = Commit { needs_token: true, ..Commit::new(&edits, &self.store.host().random)? };
            if commit.news.is_empty() {
                break (permits, commit);
            }
            drop(permits);
            Box::pin(self.store.record_news(&commit)).await?;
        };
        if permits.is_empty() {
            return Ok(());
        }
        match self.store.committer().commit(&Vec::from_iter(permits.values()), &edits, commit).await? {
            Some(CommitOutcome::Applied) => Ok(()),
            _ => Err(conflict()),
        }
    }

    /// One for each collection. The edits get the definitions that those are for, since an index may have been added.
    async fn permits_for(&self, edits: &mut [Edit]) -> Result<BTreeMap<Namespace, Permit>> {
        let namespaces = BTreeSet::from_iter(edits.iter().map(|edit| edit.meta.namespace.clone()));
        let permits = self.store.0.catalog_cache.all_writable(&namespaces).await?.ok_or_else(conflict)?;
        for edit in edits {
            let meta = permits[&edit.meta.namespace].meta();
            if !self.is_compatible(&edit.meta, meta) {
                return Err(conflict());
            }
            edit.meta = meta.clone();
        }
        Ok(permits)
    }

    /// A collection that does not exist is only planned here, and is created by the commit.
    pub(crate) async fn layout_for_write(
        &self,
        namespace: &Namespace,
        is_insert: bool,
    ) -> Result<Arc<CollectionMeta>> {
        let catalog_cache = &self.store.0.catalog_cache;
        match (catalog_cache.writable(namespace, false).await?, self.planned_collection(namespace)) {
            (Some(permit), None) => Ok(permit.meta().clone()),
            (None, Some(planned)) => Ok(planned),
            (None, None) if is_insert => {
                let meta = Arc::new(catalog_cache.meta_if_created(namespace)?);
                self.reads().planned.insert(namespace.clone(), meta.clone());
                Ok(meta)
            }
            // Another has created it, or dropped it, since the transaction used it.
            _ => Err(conflict()),
        }
    }

    fn planned_collection(&self, namespace: &Namespace) -> Option<Arc<CollectionMeta>> {
        self.reads().planned.get(namespace).cloned()
    }

    fn is_planned(&self, meta: &Arc<CollectionMeta>) -> bool {
        self.planned_collection(&meta.namespace).is_some_and(|planned| Arc::ptr_eq(&planned, meta))
    }

    async fn create_collections(&self, edits: &[Edit]) -> Result<()> {
        for edit in edits.iter().filter(|edit| self.is_planned(&edit.meta)) {
            self.store.0.catalog_cache.writable(&edit.meta.namespace, true).await?;
        }
        Ok(())
    }

    /// Whether an edit that was made and validated under one definition of its collection may be committed under
    /// the other.
    fn is_compatible(&self, then: &Arc<CollectionMeta>, now: &CollectionMeta) -> bool {
        then.options == now.options && (self.is_planned(then) || then.tables.main == now.tables.main)
    }

    /// Adds an edit, unless it breaks a unique index or one of DynamoDB's limits.
    pub(crate) async fn stage(&self, edit: Edit) -> Result<CommitOutcome> {
        let mut staged = self.edits.lock().await;
        let staged = staged.as_mut().ok_or_else(ended)?;
        let mut edits = staged.clone();
        let continues = |earlier: &Edit| {
            earlier.meta.namespace == edit.meta.namespace
                && edit.before.as_ref().is_some_and(|row| earlier.after.as_ref() == Some(&row.doc))
        };
        // The edit goes last, so that if it clashes with an earlier one, the duplicate key error describes this one.
        let edit = match edits.iter().position(continues) {
            Some(earlier) => {
                let Edit { before, stamp, .. } = edits.remove(earlier);
                Edit { before, stamp, ..edit }
            }
            None => edit,
        };
        edits.push(edit);

        let versions =
            edits.iter().flat_map(|edit| edit.before.iter().map(|row| &row.doc).chain(&edit.after));
        if versions.map(|doc| doc.as_bytes().len()).sum::<usize>() > MAX_BYTES {
            let message = format!("a transaction may hold {MAX_BYTES} bytes of old and new documents");
            return Err(Error::new(Code::TransactionTooLarge, message));
        }

        let (commit, last) = (Commit::new(&edits, &self.store.host().random)?, edits.len() - 1);
        let mut taken = Vec::from_iter(commit.clash.iter().map(|claim| (claim, None)));
        for precondition in &commit.preconditions {
            let Precondition::Free(claim) = precondition else { continue };
            let meta = &edits[last].meta;
            if claim.edit == last && claim.is_new && !self.is_planned(meta) {
                let table = if claim.index.is_some() { &meta.tables.side } else { &meta.tables.main };
                let found = loop {
                    let found = self.store.0.dynamo.get(table, &claim.key, Consistency::Strong).await;
                    let found = found.map_err(from_target)?;
                    if !self.store.committer().reclaim(&edits, &[(claim, found.as_ref())]).await? {
                        break found;
                    }
                };
                let state = ItemState::of(found.as_ref(), claim.index.is_some());
                self.reads().note_item((table.clone(), claim.key.clone()), state)?;
                taken.extend(found.map(|item| (claim, Some(item))));
            }
        }
        if let Some(duplicate) =
            Duplicate::among(&edits, taken.iter().map(|(claim, found)| (*claim, found.as_ref())))
        {
            // A value that was taken after the snapshot is a conflict, which is retried, and not a duplicate.
            Box::pin(self.validate()).await?;
            return Ok(CommitOutcome::Duplicate(duplicate));
        }
        edits.retain(|edit| edit.before.is_some() || edit.after.is_some());
        *staged = edits;
        Ok(CommitOutcome::Applied)
    }

    /// The selection's stored rows as the transaction has edited them, and the other edited documents that match.
    ///
    /// A document that still matches and still sorts alike keeps its place, or pages would overlap.
    pub(crate) async fn overlay(
        &self,
        selection: &Selection,
        meta: &CollectionMeta,
        stored: Rows,
    ) -> Result<(Rows, Rows)> {
        let (order, edits) =
            (selection.plan.visible_order(&meta.read), self.edits_of(&meta.namespace).await?);
        let (mut replaced, mut pending) = (HashMap::new(), Vec::new());
        for edit in edits {
            let (stamp, Edit { before, after, .. }) = (edit.stamp(), edit);
            let mut in_place = None;
            if let Some(doc) = after {
                let key = meta.write.key_of(doc.as_doc()).map_err(unstorable)?;
                replaced.entry(key.clone()).or_insert(None);
                let row = Row { key, doc, revision: Revision::unwritten(stamp), pointer: None, stem: None };
                match before.as_ref().map(|old| old.doc.as_doc()) {
                    _ if !selection.plan.matches(row.doc.as_doc())? => {}
                    Some(old)
                        if selection.admits(old)?
                            && order.key(old, stamp)? == order.key(row.doc.as_doc(), stamp)? =>
                    {
                        in_place = Some(row)
                    }
                    _ => pending.push(Ok(row)),
                }
            }
            replaced.extend(before.map(|old| (old.key, in_place)));
        }
        let edit = move |row: Row| ready(Ok(replaced.get(&row.key).cloned().unwrap_or(Some(row))));
        Ok((stored.try_filter_map(edit).boxed(), stream::iter(pending).boxed()))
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
