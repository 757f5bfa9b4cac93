//! Writes that may have landed after the store's lease was revoked, and their collection redefined.
//!
//! Such a write kept only the indexes that the store knew. Before its client hears of it, it is given its entries
//! in the current ones. If one of those cannot hold it, it is undone.

use std::sync::Arc;

use dynaport_catalog::Definition;
use dynaport_dynamo::{Action, Consistency};
use dynaport_layout::{ItemKey, Revision, WriteId};
use dynaport_mql::{Code, Error};
use futures::FutureExt;

use super::commit::{Commit, Edit};
use super::duplicate::Duplicate;
use super::send::{Attempt, CommitOutcome, Committer, Obstacle};
use crate::Result;
use crate::catalog_cache::{CollectionMeta, Covered, Permit};
use crate::error::{from_target, in_doubt};
use crate::exec::{Reader, Row};
use crate::maintain::build::MaintenanceError;
use crate::maintain::scrub::{ScrubMode, Scrubber};

impl Committer<'_> {
    /// Sends a commit under a permit for each collection that the edits write to.
    pub(crate) async fn commit(
        &self,
        permits: &[&Permit],
        edits: &[Edit],
        commit: Commit,
    ) -> Result<Attempt> {
        let (id, is_decided) = (commit.id.clone(), commit.mark.is_some());
        match Permit::cover(permits, self.send(edits, commit).boxed()).await? {
            Covered::Withheld => Ok(Attempt::Blocked(Obstacle::Overtaken)),
            // An index build waits for a large transaction, which cannot be undone.
            Covered::Late(sent @ (Ok(Attempt::Done(CommitOutcome::Applied)) | Err(_))) if !is_decided => {
                match self.reindex_or_undo(edits, &id).boxed().await? {
                    Some(error) => {
                        Ok(Attempt::Done(CommitOutcome::Duplicate(Duplicate::without_holder(error))))
                    }
                    None => sent,
                }
            }
            Covered::InTime(sent) | Covered::Late(sent) => sent,
        }
    }

    /// Gives the reason if the edits were undone.
    pub(super) async fn reindex_or_undo(&self, edits: &[Edit], id: &WriteId) -> Result<Option<Error>> {
        let reindex = async {
            for edit in edits {
                let key = edit.key_after()?;
                if let Some(unfit) =
                    self.reindex(&edit.meta, key.as_ref(), edit.before.as_ref(), edit.id_in(id)).await?
                {
                    return self.undo(edits, id).await.map(|()| Some(unfit));
                }
            }
            Ok(None)
        };
        reindex.await.map_err(|cause: Error| repair_failed(&cause))
    }

    /// Brings the item at `key` in line with the current indexes, and removes the entries that `before` had in
    /// them. Gives the reason if an index cannot hold the item.
    pub(super) async fn reindex(
        &self,
        old: &CollectionMeta,
        key: Option<&ItemKey>,
        before: Option<&Row>,
        id: &WriteId,
    ) -> Result<Option<Error>> {
        loop {
            self.require_carried_over(old).await?;
            let Some(meta) = self.successor_of(old).await? else {
                return self.remove_own(old, key, id).await.map(|()| None);
            };
            let scrubber = Scrubber::new(self.catalog_cache, &meta, ScrubMode::Mend);
            let scrub = async {
                if let Some(key) = key {
                    scrubber.scrub_item(key).await?;
                }
                let old_entries = before
                    .into_iter()
                    .flat_map(|row| meta.write.entries(row.doc.as_doc(), &row.key, row.revision.stamp));
                let old_entries = Vec::from_iter(old_entries.map(|entry| (entry.key, entry.owner)));
                scrubber.scrub_entries(old_entries).await
            };
            match scrub.await {
                Ok(()) => return Ok(None),
                Err(MaintenanceError::Superseded) => {}
                Err(MaintenanceError::Impossible(unfit)) => return Ok(Some(unfit)),
                Err(MaintenanceError::Failed(error)) => return Err(error),
            }
        }
    }

    /// Fails if a re-key may have missed a late write. Once that has begun to log, it can switch at any moment.
    async fn require_carried_over(&self, old: &CollectionMeta) -> Result<()> {
        let snapshot = self.catalog_cache.trusted_snapshot().await?;
        let is_in_question = |found: &&Arc<CollectionMeta>| {
            let Definition { keying, plan, .. } = &found.definition;
            plan.table == old.definition.plan.table
                && (found.definition.as_shadow().is_some()
                    || keying.since != old.definition.keying.since
                    || keying.step.is_some() && !old.is_watched)
        };
        match snapshot.metas().find(is_in_question).is_some() || self.catalog_cache.after_rekey(old).is_some()
        {
            true => Err(Error::new(Code::QueryPlanKilled, "the collection was re-keyed meanwhile")),
            false => Ok(()),
        }
    }

    /// The collection that has these tables now, under whatever name. `None` if it was dropped.
    async fn successor_of(&self, old: &CollectionMeta) -> Result<Option<Arc<CollectionMeta>>> {
        Ok(self.catalog_cache.trusted_snapshot().await?.with_table(&old.tables.main).cloned())
    }

    /// Deletes what a late write put into a collection that has been dropped. To its client, the write came first.
    async fn remove_own(&self, old: &CollectionMeta, key: Option<&ItemKey>, id: &WriteId) -> Result<()> {
        let (dynamo, Some(key)) = (self.dynamo, key) else { return Ok(()) };
        let item = dynamo.get(&old.tables.main, key, Consistency::Strong).await.map_err(from_target)?;
        if let Some(revision) = item.as_ref().map(Revision::of).filter(|revision| revision.ends_with(id)) {
            let removal = Action::delete(&old.tables.main, key.clone(), revision.unchanged());
            dynamo.transact(&[removal]).await.map_err(from_target)?;
        }
        Ok(())
    }

    /// Puts back what the edits replaced, unless a document has been written again since.
    async fn undo(&self, edits: &[Edit], id: &WriteId) -> Result<()> {
        let changed = || in_doubt("the document has changed again");
        let (mut permits, mut reversed) = (Vec::new(), Vec::new());
        for edit in edits {
            let meta = self.successor_of(&edit.meta).await?.ok_or_else(changed)?;
            self.catalog_cache.settle(meta.definition.observed_at).await?;
            permits.push(self.catalog_cache.permit_for(&meta).await?.ok_or_else(changed)?);
            let mut written = None;
            if let Some(key) = edit.key_after()? {
                let row = Reader::consistent(self.dynamo, &meta).get(&key).await?;
                written = Some(row.filter(|row| row.revision.ends_with(edit.id_in(id))).ok_or_else(changed)?);
            }
            reversed.push(Edit {
                meta,
                before: written,
                after: edit.before.as_ref().map(|row| row.doc.clone()),
                stamp: edit.stamp,
                id: None,
            });
        }
        let commit = Commit { needs_token: true, ..Commit::new(&reversed, self.dynamo.random())? };
        match Permit::cover(&Vec::from_iter(&permits), self.send(&reversed, commit)).await? {
            Covered::InTime(Ok(Attempt::Done(CommitOutcome::Applied))) => Ok(()),
            _ => Err(changed()),
        }
    }
}

/// The cause's message may quote a value, and this one is logged.
pub(super) fn repair_failed(cause: &Error) -> Error {
    in_doubt(&format!("it outlasted the lease, and could not be mended ({})", cause.code.name()))
}
