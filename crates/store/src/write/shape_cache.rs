//! Documents seen lately. They are never served: they only tell a writer what shape to expect.

use std::sync::Arc;

use dynaport_layout::{ItemKey, Revision};
use dynaport_mql::raw::DocBuf;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::catalog_cache::CollectionMeta;
use crate::read::Row;

const CACHE_BYTES: u64 = 32 * 1024 * 1024;
const USUAL_BYTES: u64 = 1024;
const MAX_DOCUMENT: usize = 384 * 1024;

/// A table, and a key in it. No key stands for the last document seen anywhere in the table.
type Place = (Arc<str>, Option<ItemKey>);

pub(crate) struct ShapeCache(Cache<Place, Arc<Seen>, BySize>);

pub(super) struct Seen {
    pub key: ItemKey,
    pub doc: DocBuf,
    pub revision: Revision,
    /// False if only the shape of `doc` is the item's, because the item was written without a look at it.
    pub is_exact: bool,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Place, Arc<Seen>> for BySize {
    fn weight(&self, _: &Place, seen: &Arc<Seen>) -> u64 {
        USUAL_BYTES / 2 + seen.doc.as_bytes().len() as u64
    }
}

impl Default for ShapeCache {
    fn default() -> Self {
        Self(Cache::with_weighter((CACHE_BYTES / USUAL_BYTES) as usize, CACHE_BYTES, BySize))
    }
}

impl ShapeCache {
    pub fn remember(&self, meta: &CollectionMeta, row: &Row) {
        if row.pointer.is_none() {
            let (key, doc, revision) = (row.key.clone(), row.doc.clone(), row.revision.clone());
            self.note(meta, Seen { key, doc, revision, is_exact: true });
        }
    }

    pub(super) fn note(&self, meta: &CollectionMeta, seen: Seen) {
        if seen.doc.as_bytes().len() <= MAX_DOCUMENT {
            let (table, seen) = (&meta.tables.main, Arc::new(seen));
            self.0.insert((table.clone(), Some(seen.key.clone())), seen.clone());
            self.0.insert((table.clone(), None), seen);
        }
    }

    /// The document at this key if it was seen, or else a neighbour.
    pub(super) fn like(&self, meta: &CollectionMeta, key: &ItemKey) -> Option<Arc<Seen>> {
        let table = &meta.tables.main;
        self.0.get(&(table.clone(), Some(key.clone()))).or_else(|| self.0.get(&(table.clone(), None)))
    }
}
