//! Where a transaction meets reads and writes: it notes what they read, and validates before they answer.

use std::future::ready;
use std::sync::Arc;

use dynaport_mql::Namespace;
use dynaport_mql::raw::{DocBuf, MAX_DOCUMENT_BYTES};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Transaction, ended};
use crate::catalog_cache::CollectionMeta;
use crate::exec::{Row, Rows, Selection};
use crate::write::Edit;
use crate::{Collection, Result};

/// More than a cursor's usual first batch. Each later chunk is twice the last, so that validating after
/// each costs a small multiple of the whole.
const FIRST_CHUNK: usize = 128;
const CHUNK_BYTES: usize = 4 * MAX_DOCUMENT_BYTES;

impl Transaction {
    /// The selection's stored matches, each noted as it passes.
    pub(crate) async fn read(&self, selection: &Selection) -> Result<Rows> {
        let edits = self.edits.lock().await.as_ref().ok_or_else(ended)?.len() as u64;
        let stored = selection.meta.clone().filter(|meta| !self.is_planned(meta));
        // Each edit can hide two of the stored rows: at its old key, and at its new one.
        let mut outside = selection.rerouted(stored, |operation| {
            operation.limit = operation.limit.map(|limit| limit.saturating_add(2 * edits));
        });
        (outside.collection.transaction, outside.collection.batches) = (None, None);

        let number = self.reads().open_range(outside.clone())?;
        let transaction = self.clone();
        outside.on_rejected = Some(Arc::new(move |row: &Row| transaction.reads().note_rejected(number, row)));
        let transaction = self.clone();
        let note =
            move |row: Option<Row>| ready(transaction.reads().note_match(number, row.as_ref()).map(|()| row));
        let rows = outside.stored_rows().await?.map_ok(Some).chain(stream::iter([Ok(None)]));
        Ok(rows.try_filter_map(note).boxed())
    }

    /// A cursor's rows, each as the transaction has left it by the time that it is handed out. The cursor has
    /// read ahead, and the transaction may write between its batches.
    pub(crate) async fn up_to_date(&self, selection: &Selection, rows: Rows) -> Result<Rows> {
        let (transaction, namespace) = (self.clone(), selection.collection.namespace.clone());
        let (at_first, plan) = (Arc::new(self.edits_of(&namespace).await?), selection.plan.clone());
        let update = move |row: Row| {
            let (transaction, namespace) = (transaction.clone(), namespace.clone());
            let (at_first, plan) = (at_first.clone(), plan.clone());
            async move {
                let now = transaction.edits_of(&namespace).await?;
                match [&now, &*at_first].map(|edits| version_in(edits, &row)) {
                    [now, at_first] if now == at_first => Ok(Some(row)),
                    [Some(Some(doc)), _] if plan.matches(doc.as_doc())? => {
                        Ok(Some(Row { doc: doc.clone(), ..row }))
                    }
                    _ => Ok(None),
                }
            }
        };
        Ok(rows.try_filter_map(update).boxed())
    }

    pub(super) async fn edits_of(&self, namespace: &Namespace) -> Result<Vec<Edit>> {
        let edits = self.edits.lock().await;
        let all = edits.as_ref().ok_or_else(ended)?.iter();
        Ok(all.filter(|edit| edit.meta.namespace == *namespace).cloned().collect())
    }
}

/// What the edits have made of the row's document, if they concern it. `Some(None)` if they have deleted it.
fn version_in<'e>(edits: &'e [Edit], row: &Row) -> Option<Option<&'e DocBuf>> {
    let written = edits.iter().flat_map(|edit| &edit.after).find(|doc| doc.get("_id") == Some(row.id()));
    let is_touched =
        written.is_some() || edits.iter().flat_map(|edit| &edit.before).any(|old| old.id() == row.id());
    is_touched.then_some(written)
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
