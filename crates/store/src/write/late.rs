//! Writes that may have landed after the store's lease was revoked, and their collection redefined.
//!
//! Such a write kept only the indexes that the store knew. Before its client hears of it, it is given its entries
//! in the current ones. If one of those cannot hold it, it is undone.

use std::sync::Arc;

use dynaport_dynamo::{Action, Consistency};
use dynaport_layout::plan::Storage;
use dynaport_layout::{ItemKey, Revision, WriteId};
use dynaport_mql::Error;
use futures::FutureExt;

use super::commit::{Commit, Edit};
use super::duplicate::Duplicate;
use super::send::Sent;
use crate::catalog_cache::{CollectionMeta, Covered, Permit};
use crate::error::{from_target, in_doubt, unstorable};
use crate::maintain::build::Stop;
use crate::maintain::scrub::{Purpose, Scrubber};
use crate::read::{Reader, Row};
use crate::{Result, Store};

impl Store {
    /// Sends a commit under a permit for each of the edits' layouts.
    ///
    /// `None` if a layout was replaced while the store had no lease, and nothing was written.
    pub(crate) async fn commit(
        &self,
        permits: &[&Permit],
        edits: &[Edit],
        commit: Commit,
    ) -> Result<Option<Sent>> {
        let id = commit.id.clone();
        match Permit::cover(permits, self.send(edits, commit).boxed()).await? {
            Covered::InTime(sent) | Covered::Late(sent @ Ok(Sent::Outdated(_) | Sent::Duplicate(_))) => {
                sent.map(Some)
            }
            Covered::Withheld => Ok(None),
            Covered::Late(sent) => match self.mend_or_undo(edits, &id).boxed().await? {
                Some(error) => Ok(Some(Sent::Duplicate(Duplicate::without_holder(error)))),
                None => sent.map(Some),
            },
        }
    }

    /// Gives the reason if the edits were undone.
    async fn mend_or_undo(&self, edits: &[Edit], id: &WriteId) -> Result<Option<Error>> {
        let mend = async {
            for edit in edits {
                let key = key_after(edit)?;
                if let Some(unfit) = self.mend(&edit.meta, key.as_ref(), edit.before.as_ref(), id).await? {
                    return self.undo(edits, id).await.map(|()| Some(unfit));
                }
            }
            Ok(None)
        };
        mend.await.map_err(|cause: Error| unmended(&cause))
    }

    /// Brings the item at `key` in line with the current indexes, and removes the entries that `before` had in
    /// them. Gives the reason if an index cannot hold the item.
    pub(super) async fn mend(
        &self,
        old: &CollectionMeta,
        key: Option<&ItemKey>,
        before: Option<&Row>,
        id: &WriteId,
    ) -> Result<Option<Error>> {
        loop {
            let Some(meta) = self.successor_of(old).await? else {
                return self.remove_own(old, key, id).await.map(|()| None);
            };
            let scrubber = Scrubber::new(&self.0.catalog_cache, &meta, Purpose::Mend);
            let scrub = async {
                if let Some(key) = key {
                    scrubber.scrub_item(key).await?;
                }
                scrubber.scrub_entries(before.map(|row| entries_of(&meta, row)).unwrap_or_default()).await
            };
            match scrub.await {
                Ok(()) => return Ok(None),
                Err(Stop::Superseded) => {}
                Err(Stop::Impossible(unfit)) => return Ok(Some(unfit)),
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
    }

    /// The collection that has these tables now, under whatever name. `None` if it was dropped.
    async fn successor_of(&self, old: &CollectionMeta) -> Result<Option<Arc<CollectionMeta>>> {
        let snapshot = self.0.catalog_cache.trusted_snapshot().await?;
        let has_tables =
            |meta: &&Arc<CollectionMeta>| meta.tables.main == old.tables.main && meta.definition.exists();
        Ok(snapshot.metas().find(has_tables).cloned())
    }

    /// The write came before the drop, as far as its client can tell, so it must not outlive it.
    async fn remove_own(&self, old: &CollectionMeta, key: Option<&ItemKey>, id: &WriteId) -> Result<()> {
        let (dynamo, Some(key)) = (&self.0.dynamo, key) else { return Ok(()) };
        let item = dynamo.get(&old.tables.main, key, Consistency::Strong).await.map_err(from_target)?;
        if let Some(revision) = item.as_ref().map(Revision::of).filter(|revision| revision.ends_with(id)) {
            let removal = Action::delete(&old.tables.main, key.clone(), revision.unchanged());
            dynamo.transact(&[removal]).await.map_err(from_target)?;
        }
        Ok(())
    }

    /// Puts back what the edits replaced, unless somebody has built on them.
    async fn undo(&self, edits: &[Edit], id: &WriteId) -> Result<()> {
        let changed = || in_doubt("the document has changed again");
        let (mut permits, mut reversed) = (Vec::new(), Vec::new());
        for edit in edits {
            let meta = self.successor_of(&edit.meta).await?.ok_or_else(changed)?;
            permits.push(self.0.catalog_cache.permit_for(&meta).await?.ok_or_else(changed)?);
            let mut written = None;
            if let Some(key) = key_after(edit)? {
                let row = Reader::consistent(&self.0.dynamo, &meta).get(&key).await?;
                written = Some(row.filter(|row| row.revision.ends_with(id)).ok_or_else(changed)?);
            }
            reversed.push(Edit {
                meta,
                before: written,
                after: edit.before.as_ref().map(|row| row.doc.clone()),
            });
        }
        let commit = Commit { needs_token: true, ..Commit::new(&reversed)? };
        match Permit::cover(&Vec::from_iter(&permits), self.send(&reversed, commit)).await? {
            Covered::InTime(Ok(Sent::Applied)) => Ok(()),
            _ => Err(changed()),
        }
    }
}

/// The cause's message may quote a value, and this one is logged.
pub(super) fn unmended(cause: &Error) -> Error {
    in_doubt(&format!("it outlasted the lease, and could not be mended ({})", cause.code.name()))
}

fn key_after(edit: &Edit) -> Result<Option<ItemKey>> {
    edit.after.as_ref().map(|doc| edit.meta.write.key_of(doc.as_doc())).transpose().map_err(unstorable)
}

/// Each with its owner.
fn entries_of(meta: &CollectionMeta, row: &Row) -> Vec<(ItemKey, ItemKey)> {
    let indexes = meta.write.indexes().iter().filter(|index| index.storage == Storage::Entries);
    let entries = indexes.flat_map(|index| index.entries(row.doc.as_doc()).unwrap_or_default());
    entries.map(|entry| (entry, row.key.clone())).collect()
}
