//! From an index entry to its document.
//!
//! An entry and its item are read one after the other, so a write can come between them. Each entry is
//! therefore worked out again from the item, and one that the item no longer has is out of date.

use dynaport_dynamo::Error as TargetError;
use dynaport_layout::{Index, ItemKey, side};

use super::row::{Reader, Row};
use crate::Result;
use crate::error::from_target;

pub(super) fn has_entry(index: &Index, row: &Row, entry: &ItemKey) -> bool {
    index.entries(row.doc.as_doc()).is_ok_and(|keys| keys.contains(entry))
}

impl Reader {
    /// The document that an entry points to now, once `owner` has turned out not to have the entry.
    ///
    /// A unique value can pass to another document, and a document can move to another key. The entry and
    /// the item are read as one transaction, which cannot see half of the one that did that.
    pub(super) async fn new_owner(
        &self,
        index: &Index,
        entry: &ItemKey,
        mut owner: ItemKey,
    ) -> Result<Option<Row>> {
        if !index.spec.unique && !self.meta.read.key().can_move() {
            return Ok(None);
        }
        let tables = &self.meta.tables;
        loop {
            let both = self.dynamo.transact_get(&[(&*tables.side, entry), (&*tables.main, &owner)]).await;
            let mut both = match both {
                Err(TargetError::Conflict { .. }) => continue,
                both => both.map_err(from_target)?.into_iter(),
            };
            match both.next().flatten().as_ref().and_then(side::owner) {
                Some(current) if current == owner => return self.row(both.next().flatten()).await,
                Some(current) => owner = current,
                None => return Ok(None),
            }
        }
    }
}
