//! Documents that were read or written lately. An update in place takes the item's shape from one of them, and
//! checks it in its condition. They are never returned to a client.

use std::sync::Arc;

use dynaport_layout::{ItemKey, Revision};
use dynaport_mql::raw::DocBuf;
use quick_cache::Weighter;
use quick_cache::sync::Cache;

use crate::catalog_cache::CollectionMeta;
use crate::exec::Row;

const CACHE_BYTES: u64 = 32 * 1024 * 1024;
const USUAL_BYTES: u64 = 1024;
const MAX_DOCUMENT: usize = 384 * 1024;

/// A table, and a key in it. No key stands for the last document seen anywhere in the table.
type ShapeKey = (Arc<str>, Option<ItemKey>);

pub(crate) struct ShapeCache(Cache<ShapeKey, Arc<CachedShape>, BySize>);

pub(super) struct CachedShape {
    pub key: ItemKey,
    pub doc: DocBuf,
    pub revision: Revision,
    /// False if only the shape of `doc` is the item's, because the item was written without a look at it.
    pub is_exact: bool,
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
        Self(Cache::with_weighter((CACHE_BYTES / USUAL_BYTES) as usize, CACHE_BYTES, BySize))
    }
}

impl ShapeCache {
    pub fn remember(&self, meta: &CollectionMeta, row: &Row) {
        if row.pointer.is_none() {
            let (key, doc, revision) = (row.key.clone(), row.doc.clone(), row.revision.clone());
            self.note(meta, CachedShape { key, doc, revision, is_exact: true });
        }
    }

    pub(super) fn note(&self, meta: &CollectionMeta, seen: CachedShape) {
        if seen.doc.as_bytes().len() <= MAX_DOCUMENT {
            let (table, seen) = (&meta.tables.main, Arc::new(seen));
            self.0.insert((table.clone(), Some(seen.key.clone())), seen.clone());
            self.0.insert((table.clone(), None), seen);
        }
    }

    /// The document at this key as it was last read or written, which it may no longer be.
    pub(super) fn last_seen(&self, meta: &CollectionMeta, key: &ItemKey) -> Option<Row> {
        let seen = self.0.get(&(meta.tables.main.clone(), Some(key.clone()))).filter(|seen| seen.is_exact)?;
        Some(Row {
            key: key.clone(),
            doc: seen.doc.clone(),
            revision: seen.revision.clone(),
            pointer: None,
            stem: None,
        })
    }

    /// The document at this key if it is cached, or else the table's latest, which probably has the same shape.
    pub(super) fn like(&self, meta: &CollectionMeta, key: &ItemKey) -> Option<Arc<CachedShape>> {
        let table = &meta.tables.main;
        self.0.get(&(table.clone(), Some(key.clone()))).or_else(|| self.0.get(&(table.clone(), None)))
    }
}
