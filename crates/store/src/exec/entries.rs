//! From an index entry to its document.
//!
//! An entry and its item are read one after the other, so a write can come between them. Each entry is
//! therefore worked out again from the item, and one that the item no longer has is out of date.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use dynaport_layout::index::checked::may_be_pending;
use dynaport_layout::{Index, Item, ItemKey, Revision, side};

use super::row::{Reader, Row};
use crate::Result;
use crate::catalog_cache::{CatalogCache, CollectionMeta};
use crate::maintain::scrub::{ScrubMode, Scrubber};

/// How many stale entries one read has removed at most.
const MAX_STALE_ENTRIES: usize = 1000;

pub(super) fn has_entry(index: &Index, row: &Row, entry: &ItemKey) -> bool {
    index.entry_keys(row.doc.as_doc(), row.revision.stamp).is_ok_and(|keys| keys.binary_search(entry).is_ok())
}

/// Checked entries that a read has met, and that an interrupted write must have left behind. They are removed in the
/// background when it ends, or every later read would pay for them.
pub(super) struct StaleEntries {
    catalog_cache: CatalogCache,
    meta: Arc<CollectionMeta>,
    /// Each with its owner.
    entries: Vec<(ItemKey, ItemKey)>,
}

impl StaleEntries {
    /// `None` if this store may not write to the collection.
    pub fn new(catalog_cache: &CatalogCache, meta: &Arc<CollectionMeta>) -> Option<Self> {
        let may_write = catalog_cache.has_lease
            && matches!(meta.definition.lifecycle, dynaport_catalog::Lifecycle::Serving(_));
        may_write.then(|| Self {
            catalog_cache: catalog_cache.clone(),
            meta: meta.clone(),
            entries: Vec::new(),
        })
    }

    pub fn note(&mut self, entry: &Item) {
        let now = Duration::from_secs(self.meta.host.clock.unix_seconds());
        if self.entries.len() < MAX_STALE_ENTRIES && !may_be_pending(&Revision::of(entry), None, now) {
            self.entries.extend(ItemKey::of(entry).zip(side::owner(entry)));
        }
    }
}

impl Drop for StaleEntries {
    fn drop(&mut self) {
        if self.entries.is_empty()
            || tokio::runtime::Handle::try_current().is_err()
            || self.catalog_cache.is_removing_stale.swap(true, Relaxed)
        {
            return;
        }
        let (catalog_cache, meta, entries) =
            (self.catalog_cache.clone(), self.meta.clone(), std::mem::take(&mut self.entries));
        self.catalog_cache.spawn(async move {
            // If this fails, the next read that meets them tries again.
            Scrubber::new(&catalog_cache, &meta, ScrubMode::Mend).scrub_entries(entries).await.ok();
            catalog_cache.is_removing_stale.store(false, Relaxed);
        });
    }
}

impl Reader {
    /// The document of an item that is marked as moving, as it is now. Without an id map, only if it has stayed.
    pub(super) async fn successor(&self, old: &Row) -> Result<Option<Row>> {
        if let Some(id_map) = self.meta.read.index(dynaport_mql::ID_INDEX)
            && let Ok([entry]) = id_map.entry_keys(old.doc.as_doc(), old.revision.stamp).as_deref()
        {
            return self.new_owner(id_map, entry, old.key.clone()).await;
        }
        self.row(self.settled(&[(&*self.meta.tables.main, &old.key)]).await?.pop().flatten()).await
    }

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
            let mut both =
                self.settled(&[(&*tables.side, entry), (&*tables.main, &owner)]).await?.into_iter();
            match both.next().flatten().as_ref().and_then(side::owner) {
                Some(current) if current == owner => return self.row(both.next().flatten()).await,
                Some(current) => owner = current,
                None => return Ok(None),
            }
        }
    }
}
