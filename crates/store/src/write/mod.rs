//! Writes.
//!
//! `insert` and `modify` decide what each document is to become. `commit` turns that into conditional
//! writes of items and entries, and `send` applies them at most once. `in_place` is a fast path that needs no read.
//! `late` mends a write that outlasted the store's lease.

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
mod send;
mod shape_cache;

use std::sync::Arc;

use dynaport_layout::Stamp;
use dynaport_mql::Code;
use dynaport_mql::raw::DocBuf;

pub(crate) use checked::remove_entries;
pub(crate) use commit::{Commit, Edit, Precondition};
pub(crate) use contention::ContentionLocks;
pub(crate) use duplicate::Duplicate;
pub(crate) use queue::WriteQueues;
pub(crate) use send::{CommitOutcome, Committer, ForceTransactions};
use shape_cache::CachedShape;
pub(crate) use shape_cache::ShapeCache;

use crate::catalog_cache::CollectionMeta;
use crate::exec::Row;
use crate::{Collection, Result, Store};

/// How many documents of one command are written side by side.
pub const WRITE_CONCURRENCY: usize = 32;

impl Store {
    pub(crate) async fn record_news(&self, commit: &Commit) -> Result<()> {
        for (namespace, news) in &commit.news {
            self.0.catalog_cache.observe(namespace, news).await?;
        }
        Ok(())
    }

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
    pub(crate) async fn write(&self, before: Option<&Row>, after: Option<&DocBuf>) -> Result<CommitOutcome> {
        loop {
            if let Some(sent) = self.try_write(before, after).await? {
                return Ok(sent);
            }
        }
    }

    /// `None` if nothing was written, and the collection has been redefined.
    async fn try_write(&self, before: Option<&Row>, after: Option<&DocBuf>) -> Result<Option<CommitOutcome>> {
        let store = &self.store;
        if let Some((before, after)) = before.zip(after) {
            store.announce_move(&self.namespace, before, after.as_doc()).await?;
        }
        if let Some(transaction) = &self.transaction {
            let meta = Box::pin(transaction.layout_for_write(&self.namespace, before.is_none())).await?;
            return Box::pin(transaction.stage(self.edit(&meta, before, after)?)).await.map(Some);
        }
        let Some(permit) = store.0.catalog_cache.writable(&self.namespace, before.is_none()).await? else {
            return Ok(Some(CommitOutcome::Outdated(None)));
        };
        let edits = [self.edit(permit.meta(), before, after)?];
        let commit = match Commit::new(&edits, &self.store.host().random) {
            Err(error) if error.code == Code::CannotIndexParallelArrays => {
                let duplicate = Box::pin(Duplicate::before_parallel_arrays(&store.0.dynamo, &edits)).await?;
                return duplicate.map(CommitOutcome::Duplicate).ok_or(error).map(Some);
            }
            commit => commit?,
        };
        if !commit.news.is_empty() {
            drop(permit);
            return Box::pin(store.record_news(&commit)).await.map(|()| None);
        }
        let revision = commit.new_parts.is_empty().then(|| commit.revision_after(0).clone());
        let sent = store.committer().commit(&[&permit], &edits, commit).await?;
        if let (Some(CommitOutcome::Applied), Some(revision), [Edit { meta, after: Some(doc), .. }]) =
            (&sent, revision, edits)
            && let Ok(key) = meta.write.key_of(doc.as_doc())
        {
            store.0.shape_cache.note(
                &meta,
                CachedShape { key, doc, revision, is_exact: true, seen_at: tokio::time::Instant::now() },
            );
        }
        Ok(sent)
    }

    fn edit(&self, meta: &Arc<CollectionMeta>, before: Option<&Row>, after: Option<&DocBuf>) -> Result<Edit> {
        if let Some(after) = after.filter(|_| self.validates) {
            meta.validate(before.map(|row| row.doc.as_doc()), after.as_doc(), self.store.host())?;
        }
        if let Some(after) = after {
            meta.write.indexes().iter().try_for_each(|index| index.validate(after.as_doc()))?;
        }
        let stamp =
            self.reserved_place.map_or_else(|| Stamp(self.store.host().next_micros()), |(stamp, _)| stamp);
        Ok(Edit { meta: meta.clone(), before: before.cloned(), after: after.cloned(), stamp })
    }
}
