//! Documents that were read or written lately. An update in place takes the item's shape from one of them, and
//! checks it in its condition. Any other write may start from one in place of a read. They are never returned to a client.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use dynaport_layout::{ItemKey, Revision};
use dynaport_mql::ID_INDEX;
use dynaport_mql::raw::DocBuf;
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use crate::catalog_cache::CollectionMeta;
use crate::exec::Row;

const CACHE_BYTES: u64 = 32 * 1024 * 1024;
const USUAL_BYTES: u64 = 1024;
const MAX_DOCUMENT: usize = 384 * 1024;
/// Applications often update what they have just read. An older document is too likely to have changed.
const FRESH_FOR: Duration = Duration::from_millis(100);
/// A write whose condition fails costs as much as 5 to 40 reads, so after one this many read first.
const READS_AFTER_MISS: u32 = 200;

/// A table, and the key of an item or of its entry in the id map. No key stands for the last document seen anywhere in the table.
type ShapeKey = (Arc<str>, Option<ItemKey>);

pub(crate) struct ShapeCache {
    documents: Cache<ShapeKey, Arc<CachedShape>, BySize>,
    reads_due: AtomicU32,
}

pub(super) struct CachedShape {
    pub key: ItemKey,
    pub doc: DocBuf,
    pub revision: Revision,
    /// False if only the shape of `doc` is the item's, because the item was written without a look at it.
    pub is_exact: bool,
    seen_at: Instant,
}

impl CachedShape {
    fn to_row(&self) -> Option<Row> {
        let (key, doc, revision) = (self.key.clone(), self.doc.clone(), self.revision.clone());
        self.is_exact.then_some(Row { key, doc, revision, pointer: None, stem: None })
    }
}

#[derive(Clone)]
struct BySize;

impl Weighter<ShapeKey, Arc<CachedShape>> for BySize {
    fn weight(&self, _: &ShapeKey, seen: &Arc<CachedShape>) -> u64 {
        USUAL_BYTES / 2 + seen.doc.as_bytes().len() as u64
    }
}

impl Default for ShapeCache {
    fn default() -> Self {
        Self {
            documents: Cache::with_weighter((CACHE_BYTES / USUAL_BYTES) as usize, CACHE_BYTES, BySize),
            reads_due: 0.into(),
        }
    }
}

impl ShapeCache {
    pub fn remember(&self, meta: &CollectionMeta, row: &Row) {
        if row.pointer.is_none() {
            let (key, doc, revision) = (row.key.clone(), row.doc.clone(), row.revision.clone());
            self.note(meta, key, doc, revision, true);
        }
    }

    pub(super) fn note(
        &self,
        meta: &CollectionMeta,
        key: ItemKey,
        doc: DocBuf,
        revision: Revision,
        is_exact: bool,
    ) {
        if doc.as_bytes().len() <= MAX_DOCUMENT {
            let seen = CachedShape { key, doc, revision, is_exact, seen_at: Instant::now() };
            let (table, seen) = (&meta.tables.main, Arc::new(seen));
            self.documents.insert((table.clone(), Some(seen.key.clone())), seen.clone());
            let id_map = meta.write.index(ID_INDEX).filter(|_| seen.is_exact);
            for entry in id_map
                .and_then(|index| index.entry_keys(seen.doc.as_doc(), seen.revision.stamp).ok())
                .unwrap_or_default()
            {
                self.documents.insert((meta.tables.side.clone(), Some(entry)), seen.clone());
            }
            self.documents.insert((table.clone(), None), seen);
        }
    }

    /// The document at this key as it was last read or written, which it may no longer be.
    pub(super) fn last_seen(&self, meta: &CollectionMeta, key: &ItemKey) -> Option<Row> {
        self.documents.get(&(meta.tables.main.clone(), Some(key.clone())))?.to_row()
    }

    /// The same for the key of an item or an entry in `table`, if the document is likely to be unchanged.
    pub(super) fn fresh(&self, table: &Arc<str>, key: &ItemKey) -> Option<Row> {
        let seen = self
            .documents
            .get(&(table.clone(), Some(key.clone())))
            .filter(|seen| seen.seen_at.elapsed() < FRESH_FOR)?;
        let must_read = self.reads_due.try_update(Relaxed, Relaxed, |due| due.checked_sub(1)).is_ok();
        seen.to_row().filter(|_| !must_read)
    }

    /// A write has found its document changed.
    pub(super) fn note_miss(&self) {
        self.reads_due.store(READS_AFTER_MISS, Relaxed);
    }

    /// The document at this key if it is cached, or else the table's latest, which probably has the same shape.
    pub(super) fn like(&self, meta: &CollectionMeta, key: &ItemKey) -> Option<Arc<CachedShape>> {
        let table = &meta.tables.main;
        self.documents
            .get(&(table.clone(), Some(key.clone())))
            .or_else(|| self.documents.get(&(table.clone(), None)))
    }
}
