//! Where a transaction meets reads and writes: it notes what they read, and validates before they answer.

use std::future::ready;
use std::sync::Arc;

use dynaport_mql::raw::MAX_DOCUMENT_BYTES;
use futures::{StreamExt, TryStreamExt, stream};

use super::{Transaction, ended};
use crate::directory::Layout;
use crate::read::{Row, Rows, Selection};
use crate::{Collection, Documents, Result};

/// More than a cursor's usual first batch. Each later chunk is twice the last, so that validating after
/// each costs a small multiple of the whole.
const FIRST_CHUNK: usize = 128;
const CHUNK_BYTES: usize = 4 * MAX_DOCUMENT_BYTES;

impl Transaction {
    /// The selection's stored matches, each noted as it passes.
    pub(crate) async fn read(&self, selection: &Selection) -> Result<Rows> {
        let edits = self.edits.lock().await.as_ref().ok_or_else(ended)?.len() as u64;
        let mut outside = selection.clone();
        (outside.collection.transaction, outside.collection.batches) = (None, None);
        outside.layout = outside.layout.filter(|layout| !self.is_planned(layout));
        // Each edit can hide two of the stored rows: at its old key, and at its new one.
        outside.operation.limit = outside.operation.limit.map(|limit| limit.saturating_add(2 * edits));

        let number = self.reads().open_range(outside.clone())?;
        let transaction = self.clone();
        outside.on_rejected = Some(Arc::new(move |row: &Row| transaction.reads().note_rejected(number, row)));
        let transaction = self.clone();
        let note =
            move |row: Option<Row>| ready(transaction.reads().note_match(number, row.as_ref()).map(|()| row));
        let rows = outside.stored_rows().await?.map_ok(Some).chain(stream::iter([Ok(None)]));
        Ok(rows.try_filter_map(note).boxed())
    }
}

impl Collection {
    /// The same documents. In a transaction, each comes only once all that was read for it is validated.
    pub(crate) fn isolated(&self, documents: Documents) -> Documents {
        // A pipeline's own reads are validated together, with its answer.
        let Some(transaction) = self.transaction.clone().filter(|_| self.scope.is_none()) else {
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
                        Some(Ok(document)) => bytes += document.as_bytes().len(),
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

    /// The layout of a collection that exists only in its transaction so far.
    pub(crate) fn planned_layout(&self) -> Option<Arc<Layout>> {
        self.transaction.as_ref()?.planned_collection(&self.namespace)
    }
}
