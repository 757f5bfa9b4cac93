//! Answers that are kept for a while, for reads that accept lag.
//!
//! Whole answers are kept, not items, so each is one that DynamoDB really gave. No write removes one:
//! other stores write too, so only its age can bound how stale it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Collation, Scope};
use dynaport_query::ReadKey;
use futures::{StreamExt, TryStreamExt, stream};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::selection::Selection;
use crate::{Documents, Result, Store};

/// Every open cursor may be collecting an answer, so none may be large.
const MAX_ANSWER: usize = 1024 * 1024;
/// What the allocations of an answer, and of each of its documents, add to their bytes.
const ANSWER_OVERHEAD: usize = 256;
const DOCUMENT_OVERHEAD: usize = 48;
const USUAL_ANSWER: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheLimits {
    pub bytes: u64,
    /// How long after a read began its answer may be given again.
    pub age: Duration,
}

/// Only reads that accept lag are counted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CacheUse {
    pub hits: u64,
    pub misses: u64,
    pub bytes: u64,
}

pub(crate) struct ReadCache {
    answers: Cache<CacheKey, Arc<CachedAnswer>, BySize>,
    age: Duration,
    hits: AtomicU64,
    misses: AtomicU64,
}

/// All that an answer depends on, but for the collation and the data.
#[derive(PartialEq, Eq, Hash)]
struct CacheKey {
    /// Any drop changes it.
    catalog_version: u64,
    read: ReadKey,
    variables: DocBuf,
    is_count: bool,
}

struct CachedAnswer {
    /// Empty for a count.
    documents: Vec<DocBuf>,
    count: u64,
    bytes: usize,
    collation: Collation,
    asked_at: Instant,
}

#[derive(Clone)]
struct BySize;

impl Weighter<CacheKey, Arc<CachedAnswer>> for BySize {
    fn weight(&self, key: &CacheKey, answer: &Arc<CachedAnswer>) -> u64 {
        (ANSWER_OVERHEAD + key.read.size() + key.variables.as_bytes().len() + answer.bytes) as u64
    }
}

enum CacheLookup {
    /// There is no cache, or the read does not accept lag.
    Bypassed,
    Hit(Arc<CachedAnswer>),
    Miss(Box<PendingAnswer>),
}

/// An answer on its way into the cache.
struct PendingAnswer {
    cache: Arc<ReadCache>,
    key: CacheKey,
    answer: CachedAnswer,
    limit: Option<u64>,
    scope: Scope,
}

impl Store {
    /// `None` if there is no read cache.
    pub fn cache_use(&self) -> Option<CacheUse> {
        let cache = self.0.cache.as_ref()?;
        Some(CacheUse {
            hits: cache.hits.load(Relaxed),
            misses: cache.misses.load(Relaxed),
            bytes: cache.answers.weight(),
        })
    }
}

impl ReadCache {
    pub fn new(CacheLimits { bytes, age }: CacheLimits) -> Self {
        let answers = Cache::with_weighter((bytes / USUAL_ANSWER) as usize, bytes, BySize);
        Self { answers, age, hits: AtomicU64::default(), misses: AtomicU64::default() }
    }
}

impl Selection {
    /// The documents from the cache, or else those that `read` gives, which are then kept.
    pub(super) async fn cached_documents(
        &self,
        read: impl Future<Output = Result<Documents>>,
    ) -> Result<Documents> {
        let pending = match self.look_up(false).await? {
            CacheLookup::Bypassed => None,
            CacheLookup::Hit(kept) => {
                return Ok(stream::iter(0..kept.documents.len())
                    .map(move |at| Ok(kept.documents[at].clone()))
                    .boxed());
            }
            CacheLookup::Miss(pending) => Some(pending),
        };
        let documents = read.await?;
        if pending.is_none() {
            return Ok(documents);
        }
        let copy = async |(mut documents, pending): (Documents, Option<Box<PendingAnswer>>)| {
            let next = documents.try_next().await?;
            let pending = pending.and_then(|pending| pending.add(next.as_ref()));
            Ok(next.map(|document| (document, (documents, pending))))
        };
        Ok(stream::try_unfold((documents, pending), copy).boxed())
    }

    /// The same for the number of documents.
    pub(super) async fn cached_count(&self, count: impl Future<Output = Result<u64>>) -> Result<u64> {
        let lookup = self.look_up(true).await?;
        if let CacheLookup::Hit(kept) = lookup {
            return Ok(kept.count);
        }
        let count = count.await?;
        if let CacheLookup::Miss(mut pending) = lookup {
            pending.answer.count = count;
            pending.keep();
        }
        Ok(count)
    }

    async fn look_up(&self, is_count: bool) -> Result<CacheLookup> {
        let store = &self.collection.store.0;
        let Some(cache) = store
            .cache
            .as_ref()
            .filter(|_| self.plan.operation.accepts_lag && self.plan.operation.sampled.is_none())
        else {
            return Ok(CacheLookup::Bypassed);
        };
        store.dynamo.admit_read().await.map_err(crate::error::from_target)?;
        let catalog_version = store.catalog_cache.snapshot().contents.version;
        let key =
            CacheKey { catalog_version, read: self.plan.key(), variables: self.scope.to_let(), is_count };
        let collation = self.scope.collation.clone();
        let is_usable =
            |kept: &Arc<CachedAnswer>| kept.asked_at.elapsed() < cache.age && kept.collation == collation;
        if let Some(kept) = cache.answers.get(&key).filter(is_usable) {
            cache.hits.fetch_add(1, Relaxed);
            return Ok(CacheLookup::Hit(kept));
        }
        cache.misses.fetch_add(1, Relaxed);
        let answer =
            CachedAnswer { documents: Vec::new(), count: 0, bytes: 0, collation, asked_at: Instant::now() };
        let (cache, limit, scope) = (cache.clone(), self.plan.limit, self.scope.clone());
        Ok(CacheLookup::Miss(Box::new(PendingAnswer { cache, key, answer, limit, scope })))
    }
}

impl PendingAnswer {
    /// `None` is the end of the answer. A reader that has reached its limit does not ask for that.
    fn add(mut self: Box<Self>, document: Option<&DocBuf>) -> Option<Box<Self>> {
        if let Some(document) = document {
            self.answer.bytes += DOCUMENT_OVERHEAD + document.as_bytes().len();
            if self.answer.bytes > MAX_ANSWER {
                return None;
            }
            self.answer.documents.push(document.clone());
            self.answer.count += 1;
            if self.limit != Some(self.answer.count) {
                return Some(self);
            }
        }
        self.keep();
        None
    }

    fn keep(self) {
        // An answer that depends on `$rand` is not cached.
        if !self.scope.is_nondeterministic.load(Relaxed) {
            self.cache.answers.insert(self.key, self.answer.into());
        }
    }
}
