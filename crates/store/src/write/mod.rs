//! Writes.
//!
//! `insert` and `modify` decide what each document is to become. `commit` turns that into conditional
//! writes of items and entries, `attempt` adds their events, and `send` applies them at most once. `in_place` is a fast path that needs no read.
//! `late` mends a write that outlasted the store's lease.

mod attempt;
mod capped;
mod checked;
mod commit;
mod contention;
mod duplicate;
mod in_place;
mod insert;
mod late;
mod modify;
mod overlap;
mod queue;
mod retry;
mod send;
mod shape_cache;

use std::sync::Arc;

use dynaport_layout::Stamp;
use dynaport_mql::Code;
use dynaport_mql::raw::{DocBuf, Value};

pub(crate) use attempt::CommitRequest;
pub(crate) use checked::remove_entries;
pub(crate) use commit::{Address, Commit, Edit, Terms, UniqueClaim};
pub(crate) use contention::ContentionLocks;
pub(crate) use duplicate::Duplicate;
pub(crate) use queue::WriteQueues;
pub(crate) use send::{Attempt, CommitOutcome, Committer, ForceTransactions, Obstacle};
pub(crate) use shape_cache::ShapeCache;

use crate::catalog_cache::{CollectionMeta, Permit};
use crate::changes::document_event;
use crate::exec::Row;
use crate::{Collection, Result, Store, ddl};

/// How many documents of one command are written side by side.
pub const WRITE_CONCURRENCY: usize = 32;

impl Store {
    pub(crate) fn committer(&self) -> Committer<'_> {
        let shared = &*self.0;
        Committer {
            dynamo: &shared.dynamo,
            catalog_cache: &shared.catalog_cache,
            force_transactions: &shared.force_transactions,
        }
    }
}

impl Collection {
    /// Inserts, replaces or deletes one document. In a transaction it only stages that.
    ///
    /// `before` comes with the [`Keying::since`](dynaport_catalog::Keying::since) that it was read under.
    /// `update` is what made `after`, as the client wrote it.
    pub(crate) async fn write(
        &self,
        before: Option<(u64, &Row)>,
        after: Option<&DocBuf>,
        update: Option<Value<'_>>,
    ) -> Result<CommitOutcome> {
        loop {
            if let Some(sent) = self.try_write(before, after, update).await? {
                return Ok(sent);
            }
        }
    }

    /// `None` if nothing was written, and it has to be tried again.
    async fn try_write(
        &self,
        before: Option<(u64, &Row)>,
        after: Option<&DocBuf>,
        update: Option<Value<'_>>,
    ) -> Result<Option<CommitOutcome>> {
        let (store, (read_under, before)) = (&self.store, before.unzip());
        // After a re-key, the row's key means nothing.
        let has_moved =
            |meta: &CollectionMeta| read_under.is_some_and(|then| then != meta.definition.keying.since);
        if let Some((before, after)) = before.zip(after) {
            store.announce_move(&self.namespace, before, after.as_doc()).await?;
        }
        if let Some(transaction) = &self.transaction {
            let meta = Box::pin(transaction.layout_for_write(&self.namespace, before.is_none())).await?;
            transaction.check_collections()?;
            return Box::pin(transaction.stage(self.edit(&meta, before, after)?, update)).await.map(Some);
        }
        let permit = store.0.catalog_cache.writable(&self.namespace, before.is_none()).await?;
        let Some(permit) = permit.filter(|permit| !has_moved(permit.meta())) else {
            return Ok(Some(CommitOutcome::Outdated(None)));
        };
        let edits = [self.edit(permit.meta(), before, after)?];
        let outcome = match permit.meta().cap {
            Some(cap) => Box::pin(self.write_capped(permit, cap, &edits[0], update)).await,
            None => self.attempt(permit, &edits, update, None).await,
        };
        match outcome {
            Err(error) if error.code == Code::CannotIndexParallelArrays => {
                let duplicate = Box::pin(Duplicate::before_parallel_arrays(&store.0.dynamo, &edits)).await?;
                duplicate.map(CommitOutcome::Duplicate).ok_or(error).map(Some)
            }
            outcome => outcome,
        }
    }

    /// Commits edits of this collection, outside any transaction.
    async fn attempt(
        &self,
        permit: Permit,
        edits: &[Edit],
        update: Option<Value<'_>>,
        capped_head: Option<&capped::Head>,
    ) -> Result<Option<CommitOutcome>> {
        let watched = edits.iter().filter(|edit| edit.meta.is_watched);
        let events = &Vec::from_iter(watched.map(|edit| document_event(edit, update)));
        let request = CommitRequest {
            edits,
            events,
            capped_head,
            trace: self.trace.as_ref(),
            ..CommitRequest::default()
        };
        self.store.attempt(vec![permit], request).await
    }

    fn edit(&self, meta: &Arc<CollectionMeta>, before: Option<&Row>, after: Option<&DocBuf>) -> Result<Edit> {
        let measurement =
            after.filter(|_| before.is_none()).and_then(|doc| ddl::with_sorted_source(&meta.options, doc));
        let after = measurement.as_ref().or(after);
        if let Some(after) = after.filter(|_| self.validates) {
            meta.validate(before.map(|row| row.doc.as_doc()), after.as_doc(), self.store.host())?;
        }
        if let Some(after) = after {
            meta.write.indexes().iter().try_for_each(|index| index.validate(after.as_doc()))?;
        }
        let stamp = before.map(|row| row.revision.stamp).or(self.reserved_place.map(|(stamp, _)| stamp));
        let stamp = stamp.unwrap_or_else(|| Stamp(self.store.host().next_micros()));
        Ok(Edit {
            meta: meta.clone(),
            before: before.cloned(),
            after: after.cloned(),
            stamp,
            id: self.write_id(),
        })
    }
}
