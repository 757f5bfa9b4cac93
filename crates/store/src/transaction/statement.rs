//! Where a transaction meets reads and writes: it notes what they read, and validates before they answer.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;

use dynaport_catalog::WatchScope;
use dynaport_layout::Revision;
use dynaport_mql::raw::{DocBuf, MAX_DOCUMENT_BYTES};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::read_set::KeyLookup;
use super::snapshot::Snapshot;
use super::{Transaction, ended};
use crate::catalog_cache::CollectionMeta;
use crate::exec::{Row, Rows, Selection, Sorter};
use crate::write::Edit;
use crate::{Collection, Result};

/// More than a cursor's usual first batch. Each later chunk is twice the last, so that validating after
/// each costs a small multiple of the whole.
const FIRST_CHUNK: usize = 128;
/// A snapshot has the writes of others logged for a while, so validation gets two chances first.
const LOSSES_BEFORE_SNAPSHOT: u32 = 2;
const CHUNK_BYTES: usize = 4 * MAX_DOCUMENT_BYTES;

impl Transaction {
    /// The selection's matches as the transaction has edited them.
    ///
    /// A document that still matches and still sorts alike keeps its place, or pages would overlap.
    pub(crate) async fn rows(&self, selection: &Selection) -> Result<Rows> {
        let lookup = KeyLookup::of(selection).map(|lookup| lookup.addresses());
        let edits = match (&*self.writes.lock().await, &selection.meta) {
            (None, _) => return Err(ended()),
            (Some(writes), Some(meta)) => {
                writes.require_same_key(meta)?;
                writes.bearing_on(meta, lookup)
            }
            (Some(_), None) => Vec::new(),
        };
        let stored = self.read(selection, edits.len() as u64).await?;
        let Some(meta) = selection.meta.as_ref().filter(|_| !edits.is_empty()) else { return Ok(stored) };

        let order = selection.plan.visible_order(&meta.read);
        let (mut replaced, mut pending) = (HashMap::new(), Vec::new());
        for edit in edits {
            let (Edit { before, after, stamp, .. }, mut in_place) = (&*edit, None);
            if let Some((doc, key)) = after.as_ref().zip(edit.key_after()?) {
                replaced.entry(key.clone()).or_insert(None);
                let row = || Row {
                    key,
                    doc: doc.clone(),
                    revision: Revision::unwritten(*stamp),
                    pointer: None,
                    stem: None,
                };
                match before.as_ref().map(|old| old.doc.as_doc()) {
                    _ if !selection.plan.matches(doc.as_doc())? => {}
                    Some(old)
                        if selection.admits(old)?
                            && order.key(old, *stamp)? == order.key(doc.as_doc(), *stamp)? =>
                    {
                        in_place = Some(row())
                    }
                    _ => pending.push(Ok(row())),
                }
            }
            replaced.extend(before.as_ref().map(|old| (old.key.clone(), in_place)));
        }
        let edit = move |row: Row| ready(Ok(replaced.get(&row.key).cloned().unwrap_or(Some(row))));
        let sorter = Sorter { order, ..selection.sorter() };
        Ok(sorter
            .merge(stored.try_filter_map(edit).boxed(), sorter.sort(stream::iter(pending).boxed(), None)))
    }

    /// The selection's stored matches: from the snapshot, or else each noted as it passes.
    async fn read(&self, selection: &Selection, edits: u64) -> Result<Rows> {
        let stored = selection.meta.clone().filter(|meta| !self.is_planned(meta));
        // Each edit can hide two of the stored rows: at its old key, and at its new one.
        let mut outside = selection.rerouted(stored, |operation| {
            operation.limit = operation.limit.map(|limit| limit.saturating_add(2 * edits));
        });
        (outside.collection.transaction, outside.collection.batches) = (None, None);
        if let Some(snapshot) = Box::pin(self.snapshot_for(&outside)).await? {
            return self.noting_loss(Box::pin(snapshot.read(outside)).await);
        }

        let (number, open) = {
            let mut reads = self.reads();
            (reads.open_range(outside.clone())?, reads.open_streams.clone())
        };
        let transaction = self.clone();
        outside.on_rejected = Some(Arc::new(move |row: &Row| transaction.reads().note_rejected(number, row)));
        let transaction = self.clone();
        let note = move |row: Option<Row>| {
            let _open = &open;
            row.iter().for_each(|row| transaction.store.host().observe_micros(row.revision.version));
            let noted = transaction.reads().note_match(number, row.as_ref());
            ready(transaction.noting_loss(noted).map(|()| row))
        };
        let rows = outside.stored_rows().await?.map_ok(Some).chain(stream::iter([Ok(None)]));
        Ok(rows.try_filter_map(note).boxed())
    }

    /// Takes a snapshot if the session's transactions keep losing, or validation has become costly or cannot be trusted.
    async fn snapshot_for(&self, selection: &Selection) -> Result<Option<&Arc<Snapshot>>> {
        // A document that keeps moving can escape a read of a range and the second read too.
        let is_elusive = !self.snapshot.initialized()
            && KeyLookup::of(selection).is_none()
            && selection.reads_moving_keys().await?;
        let namespaces = {
            let (mut losses, reads) = (self.losses.lock(), self.reads());
            losses.namespaces.insert(selection.collection.namespace.clone());
            // A stream that is open would go on to read later versions.
            let is_due = Arc::strong_count(&reads.open_streams) == 1
                && (is_elusive
                    || losses.count >= LOSSES_BEFORE_SNAPSHOT && reads.ranges.is_empty()
                    || reads.is_costly());
            if self.snapshot.initialized() || !is_due || !self.store.0.catalog_cache.has_lease {
                return Ok(self.snapshot.get());
            }
            losses.namespaces.clone()
        };
        // A collection that is being followed logs nothing.
        let catalog = self.store.0.catalog_cache.snapshot();
        if namespaces
            .iter()
            .any(|namespace| self.store.0.catalog_cache.require_write_owner(&catalog, namespace).is_err())
        {
            return Ok(None);
        }
        let take = async || {
            let scopes = namespaces.iter().cloned().map(WatchScope::Collection).collect();
            let snapshot = Snapshot::take(&self.store, scopes, false, None).await?;
            // A revision that held before the snapshot and holds after it, held at it. An absence need not have.
            self.validate_all().await?;
            if !self.reads().ranges.is_empty() || !self.reads().items.is_empty() {
                self.noting_loss(self.confirm_absences(&snapshot).await)?;
            }
            Ok(Arc::new(snapshot))
        };
        self.snapshot.get_or_try_init(take).await.map(Some)
    }

    /// A cursor's rows, each as the transaction has left it by the time that it is handed out. The cursor has
    /// read ahead, and the transaction may write between its batches.
    pub(crate) async fn up_to_date(&self, selection: &Selection, rows: Rows) -> Result<Rows> {
        let opened_at = self.writes.lock().await.as_ref().ok_or_else(ended)?.sequence;
        let (writes, plan) = (self.writes.clone(), selection.plan.clone());
        let update = move |row: Row| {
            let (writes, plan) = (writes.clone(), plan.clone());
            async move {
                let writes = writes.lock().await;
                match writes.as_ref().ok_or_else(ended)?.edited_since(&plan.namespace, row.id(), opened_at) {
                    None => Ok(Some(row)),
                    Some(Edit { after: Some(doc), .. }) if plan.matches(doc.as_doc())? => {
                        Ok(Some(Row { doc: doc.clone(), ..row }))
                    }
                    Some(_) => Ok(None),
                }
            }
        };
        Ok(rows.try_filter_map(update).boxed())
    }
}

impl Collection {
    /// The same rows or documents. In a transaction, each comes only once all that was read for it is validated.
    pub(crate) fn isolated<T: Send + 'static>(
        &self,
        documents: BoxStream<'static, Result<T>>,
        doc_of: fn(&T) -> &DocBuf,
    ) -> BoxStream<'static, Result<T>> {
        let Some(transaction) = self.transaction.clone() else {
            return documents;
        };
        let chunks = stream::unfold((Some(documents), FIRST_CHUNK), move |(documents, size)| {
            let transaction = transaction.clone();
            async move {
                let (mut documents, mut chunk, mut bytes) = (documents?, Vec::new(), 0);
                let mut has_ended = false;
                while !has_ended && chunk.len() < size && bytes < CHUNK_BYTES {
                    let next = documents.next().await;
                    match &next {
                        Some(Ok(document)) => bytes += doc_of(document).as_bytes().len(),
                        _ => has_ended = true,
                    }
                    chunk.extend(next);
                }
                // An error is validated too: it may be the effect of a state that never existed.
                if let Err(error) = transaction.validate().await {
                    (chunk, has_ended) = (vec![Err(error)], true);
                }
                Some((stream::iter(chunk), ((!has_ended).then_some(documents), 2 * size)))
            }
        });
        chunks.flatten().boxed()
    }

    /// The outcome of a statement, once its transaction, if it has one, is validated.
    pub(crate) async fn validated<T>(&self, outcome: Result<T>) -> Result<T> {
        if let Some(transaction) = &self.transaction {
            Box::pin(transaction.validate()).await?;
        }
        outcome
    }

    /// The definition of a collection that exists only in its transaction so far.
    pub(crate) fn planned_layout(&self) -> Option<Arc<CollectionMeta>> {
        self.transaction.as_ref()?.planned_collection(&self.namespace)
    }
}
