//! Writes.
//!
//! `insert` and `modify` decide what each document is to become. `commit` turns that into conditional
//! writes of items and entries, and `send` applies them at most once. `in_place` is a short cut past both.
//! `late` mends a write that outlasted the store's lease.

mod commit;
mod duplicate;
mod in_place;
mod insert;
mod late;
mod modify;
mod recent;
mod rivals;
mod send;

use std::sync::Arc;

use dynaport_mql::Code;
use dynaport_mql::raw::DocBuf;

pub(crate) use commit::{Commit, Edit, Guard};
pub(crate) use duplicate::Duplicate;
pub(crate) use recent::Recent;
use recent::Seen;
pub(crate) use rivals::Rivals;
pub(crate) use send::{Caution, Sent};

use crate::directory::Layout;
use crate::read::Row;
use crate::{Collection, Result};

/// How many documents of one command are written side by side.
pub(crate) const WRITES_AT_ONCE: usize = 32;

impl Collection {
    /// Takes one document from one state to another, or has the transaction do so when it commits.
    pub(crate) async fn write(&self, before: Option<&Row>, after: Option<&DocBuf>) -> Result<Sent> {
        loop {
            if let Some(sent) = self.try_write(before, after).await? {
                return Ok(sent);
            }
        }
    }

    /// `None` if nothing was written, and the collection has been redefined.
    async fn try_write(&self, before: Option<&Row>, after: Option<&DocBuf>) -> Result<Option<Sent>> {
        let store = &self.store;
        if let Some((before, after)) = before.zip(after) {
            store.announce_move(&self.namespace, before, after.as_doc()).await?;
        }
        if let Some(transaction) = &self.transaction {
            let layout = Box::pin(transaction.layout_for_write(&self.namespace, before.is_none())).await?;
            return Box::pin(transaction.stage(self.edit(&layout, before, after)?)).await.map(Some);
        }
        let Some(permit) = store.0.directory.writable(&self.namespace, before.is_none()).await? else {
            return Ok(Some(Sent::Outdated(None)));
        };
        let edits = [self.edit(permit.layout(), before, after)?];
        let commit = match Commit::new(&edits) {
            Err(error) if error.code == Code::CannotIndexParallelArrays => {
                let duplicate = Box::pin(Duplicate::before_parallel_arrays(&store.0.dynamo, &edits)).await?;
                return duplicate.map(Sent::Duplicate).ok_or(error).map(Some);
            }
            commit => commit?,
        };
        let revision = commit.new_parts.is_empty().then(|| commit.revision_after(&edits[0]));
        let sent = store.commit(&[&permit], &edits, commit).await?;
        if let (Some(Sent::Applied), Some(revision), [Edit { layout, after: Some(doc), .. }]) =
            (&sent, revision, edits)
            && let Ok(key) = layout.write.key_of(doc.as_doc())
        {
            store.0.recent.note(&layout, Seen { key, doc, revision, is_exact: true });
        }
        Ok(sent)
    }

    fn edit(&self, layout: &Arc<Layout>, before: Option<&Row>, after: Option<&DocBuf>) -> Result<Edit> {
        if let Some(after) = after.filter(|_| self.validates) {
            layout.validate(before.map(|row| row.doc.as_doc()), after.as_doc())?;
        }
        if let Some(after) = after {
            layout.write.indexes().iter().try_for_each(|index| index.spec.check_positions(after.as_doc()))?;
        }
        Ok(Edit { layout: layout.clone(), before: before.cloned(), after: after.cloned() })
    }
}

pub(crate) fn new_id() -> [u8; 12] {
    bson::oid::ObjectId::new().bytes()
}
