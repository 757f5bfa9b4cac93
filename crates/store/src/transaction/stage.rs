//! Adds a statement's writes to its transaction, unless they break a unique index.

use std::collections::BTreeMap;
use std::sync::Arc;

use dynaport_dynamo::Consistency;
use dynaport_dynamo::limits::MAX_BATCH_GET_KEYS;
use dynaport_layout::Stamp;
use dynaport_mql::raw::{Doc, Value};
use dynaport_mql::{Code, Error};
use futures::{StreamExt, TryStreamExt, stream};

use super::read_set::ItemState;
use super::write_set::{id_key, unique_addresses};
use super::{Transaction, conflict, ended};
use crate::Result;
use crate::catalog_cache::CollectionMeta;
use crate::changes::document_event;
use crate::error::from_target;
use crate::exec::Reader;
use crate::write::{Commit, CommitOutcome, Duplicate, Edit, WRITE_CONCURRENCY};

impl Transaction {
    /// `update` is what made the edit, as the client wrote it.
    pub(crate) async fn stage(&self, edit: Edit, update: Option<Value<'_>>) -> Result<CommitOutcome> {
        // A statement over rows that are at hand never waits, and so would keep the thread from other commands.
        tokio::task::coop::consume_budget().await;
        let meta = edit.meta.clone();
        if meta.cap.is_some() {
            let message = format!(
                "Cannot operate on a capped collection in a multi-document transaction: {}",
                meta.namespace
            );
            return Err(Error::new(Code::OperationNotSupportedInTransaction, message));
        }
        let doc = edit.before.as_ref().map(|row| &row.doc).or(edit.after.as_ref());
        let id = id_key(doc.and_then(|doc| doc.get("_id")).unwrap_or(Value::NULL));
        if let Some(snapshot) = self.snapshot.get()
            && snapshot.has_changed(&meta.namespace, &id).await
        {
            return Err(conflict());
        }
        let event = meta.is_watched.then(|| document_event(&edit, update));
        let mut writes = self.writes.lock().await;
        let writes = writes.as_mut().ok_or_else(ended)?;
        let Some(merged) = writes.merge(edit)? else { return Ok(CommitOutcome::Outdated(None)) };
        let edits = std::slice::from_ref(&merged.edit);
        // It fails for a document that cannot be stored.
        Commit::new(edits, &meta.host.random)?;

        let mut taken = Vec::from_iter(merged.clashes.iter().map(|claim| (claim, None)));
        for claim in merged.claims.iter().filter(|_| !self.is_planned(&meta)) {
            let address = (claim.table(edits).clone(), claim.key.clone());
            if self.reads().items.get(&address) == Some(&ItemState::Absent) {
                continue;
            }
            let found = loop {
                let reader = Reader::consistent(&self.store.0.dynamo, &meta);
                let found = reader.items(&address.0, [&claim.key].into()).await?.remove(&claim.key);
                if !self.store.committer().reclaim(edits, &[(claim, found.as_ref())]).await? {
                    break found;
                }
            };
            self.reads().note_item(address, ItemState::of(found.as_ref(), claim.index.is_some()))?;
            taken.extend(found.map(|item| (claim, Some(item))));
        }
        if let Some(duplicate) =
            Duplicate::among(edits, taken.iter().map(|(claim, found)| (*claim, found.as_ref())))
        {
            // A value that was taken after the snapshot is a conflict, which is retried, and not a duplicate.
            Box::pin(self.validate()).await?;
            if let Some(snapshot) = self.snapshot.get() {
                Box::pin(snapshot.require_unchanged(&self.store, &meta, duplicate.holder.as_ref())).await?;
            }
            return Ok(CommitOutcome::Duplicate(duplicate));
        }
        writes.add(merged, id, event).map(|()| CommitOutcome::Applied)
    }

    /// Finds out in batches which keys and unique values of these new documents are free, so that
    /// [`stage`](Self::stage) need not ask for each.
    pub(crate) async fn read_claims(&self, meta: &Arc<CollectionMeta>, docs: &[Doc<'_>]) -> Result<()> {
        let mut by_table = BTreeMap::<_, Vec<_>>::new();
        for &doc in docs {
            tokio::task::coop::consume_budget().await;
            let Ok(key) = meta.write.key_of(doc) else { continue };
            for ((table, key), _) in unique_addresses(meta, doc, &key, Stamp::default()) {
                by_table.entry(table).or_default().push(key);
            }
        }
        let dynamo = self.store.0.dynamo.clone().showing_placeholders();
        let batches = Vec::from_iter(
            by_table
                .iter()
                .flat_map(|(table, keys)| keys.chunks(MAX_BATCH_GET_KEYS).map(move |keys| (table, keys))),
        );
        let read = async |number: usize| {
            let (table, keys) = batches[number];
            let found = dynamo
                .get_batch(table, keys.iter().collect(), Consistency::Strong)
                .await
                .map_err(from_target)?;
            let mut reads = self.reads();
            keys.iter()
                .filter(|key| !found.contains_key(key))
                .try_for_each(|key| reads.note_item((table.clone(), key.clone()), ItemState::Absent))
        };
        stream::iter(0..batches.len()).map(&read).buffer_unordered(WRITE_CONCURRENCY).try_collect().await
    }
}
