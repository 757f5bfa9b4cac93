//! What one command has read and committed, as far as that bears on its reply.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dynaport_layout::Mark;

use crate::catalog_cache::CollectionMeta;
use crate::{Result, Store};

/// Clones share it. Use it through [`Collection::traced`](crate::Collection::traced).
#[derive(Clone, Default)]
pub struct Trace(Arc<Mutex<Traced>>);

#[derive(Default)]
struct Traced {
    /// The collections that it has read ranges of, each with the last large transaction before that.
    ranges: Vec<(Arc<CollectionMeta>, Option<Mark>)>,
    commit_time: Option<u64>,
    keys_examined: u64,
    documents_examined: u64,
}

impl Trace {
    /// The time of its last commit in the change log, in microseconds since 1970.
    pub fn commit_time(&self) -> Option<u64> {
        self.lock().commit_time
    }

    /// How many documents it has read by a key or an index, and how many in all.
    pub fn examined(&self) -> [u64; 2] {
        let traced = self.lock();
        [traced.keys_examined, traced.documents_examined]
    }

    /// Whether a large transaction has committed during the reads since the last call, which may then have seen a
    /// part of it.
    pub async fn may_be_torn(&self, store: &Store) -> Result<bool> {
        let ranges = std::mem::take(&mut self.lock().ranges);
        for (meta, last) in ranges {
            if store.0.catalog_cache.has_committed_since(&meta, last.as_ref()).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(crate) fn note_range(&self, meta: &Arc<CollectionMeta>, last: Option<Mark>) {
        let ranges = &mut self.lock().ranges;
        if ranges.iter().all(|(read, _)| read.tables.main != meta.tables.main) {
            ranges.push((meta.clone(), last));
        }
    }

    pub(crate) fn note_examined(&self, is_keyed: bool) {
        let mut traced = self.lock();
        traced.keys_examined += u64::from(is_keyed);
        traced.documents_examined += 1;
    }

    pub fn note_commit(&self, time: u64) {
        let mut traced = self.lock();
        traced.commit_time = traced.commit_time.max(Some(time));
    }

    fn lock(&self) -> MutexGuard<'_, Traced> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
