//! Answers that are kept for a while, for reads that accept lag.
//!
//! Whole answers are kept, not items, so each is one that DynamoDB really gave. No write removes one:
//! other stores write too, so only its age can bound how stale it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dynaport_mql::raw::{Builder, DocBuf, OwnedValue};
use dynaport_mql::{Collation, Scope};
use futures::{StreamExt, TryStreamExt, stream};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
use tokio::time::Instant;

use super::Selection;
use crate::{Documents, Query, Store};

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
    answers: Cache<Vec<u8>, Arc<Answer>, BySize>,
    age: Duration,
    hits: AtomicU64,
    misses: AtomicU64,
}

struct Answer {
    documents: Vec<DocBuf>,
    bytes: usize,
    collation: Collation,
    asked_at: Instant,
}

#[derive(Clone)]
struct BySize;

impl Weighter<Vec<u8>, Arc<Answer>> for BySize {
    fn weight(&self, question: &Vec<u8>, answer: &Arc<Answer>) -> u64 {
        (ANSWER_OVERHEAD + question.len() + answer.bytes) as u64
    }
}

/// An answer on its way into the cache.
struct Draft {
    cache: Arc<ReadCache>,
    question: Vec<u8>,
    answer: Answer,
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
    /// The answer to `query` from the cache, or else what `read` gives, which is then kept.
    pub(super) async fn cached(
        &self,
        query: &Query,
        read: impl Future<Output = crate::Result<Documents>>,
    ) -> crate::Result<Documents> {
        let cache = self.collection.store.0.cache.as_ref().filter(|_| self.operation.accepts_lag);
        let Some(cache) = cache else { return read.await };
        self.collection.store.0.dynamo.admit_read().await.map_err(crate::error::from_target)?;
        let (question, collation) = (self.question(query), self.scope.collation.clone());
        let is_usable =
            |kept: &Arc<Answer>| kept.asked_at.elapsed() < cache.age && kept.collation == collation;
        if let Some(kept) = cache.answers.get(&question).filter(is_usable) {
            cache.hits.fetch_add(1, Relaxed);
            return Ok(stream::iter(0..kept.documents.len())
                .map(move |at| Ok(kept.documents[at].clone()))
                .boxed());
        }
        cache.misses.fetch_add(1, Relaxed);
        let answer = Answer { documents: Vec::new(), bytes: 0, collation, asked_at: Instant::now() };
        let draft =
            Draft { cache: cache.clone(), question, answer, limit: query.limit, scope: self.scope.clone() };
        let copy = async |(mut documents, draft): (Documents, Option<Draft>)| {
            let next = documents.try_next().await?;
            let draft = draft.and_then(|draft| draft.add(next.as_ref()));
            Ok(next.map(|document| (document, (documents, draft))))
        };
        Ok(stream::try_unfold((read.await?, Some(draft)), copy).boxed())
    }

    /// All that the answer depends on, but for the collation and the data. Any drop changes the catalog's version.
    fn question(&self, query: &Query) -> Vec<u8> {
        let version = self.collection.store.0.catalog_cache.snapshot().contents.version;
        let returns = self.operation.returns.iter().flatten().map(ToString::to_string);
        let (verb, Query { skip, limit, .. }) = (self.operation.verb, query);
        let plain = (version, &self.collection.namespace, verb, skip, limit, Vec::from_iter(returns));
        let question = Builder::new()
            .with("plain", &*format!("{plain:?}"))
            .with("filter", query.filter.clone())
            .with("sort", query.sort.clone())
            .with("projection", query.projection.clone())
            .with("hint", query.hint.clone().unwrap_or(OwnedValue::from(false)))
            .with("let", self.scope.to_let());
        question.finish().as_bytes().to_vec()
    }
}

impl Draft {
    /// `None` is the end of the answer. A reader that has reached its limit does not ask for that.
    fn add(mut self, document: Option<&DocBuf>) -> Option<Self> {
        if let Some(document) = document {
            self.answer.bytes += DOCUMENT_OVERHEAD + document.as_bytes().len();
            if self.answer.bytes > MAX_ANSWER {
                return None;
            }
            self.answer.documents.push(document.clone());
            if self.limit != Some(self.answer.documents.len() as u64) {
                return Some(self);
            }
        }
        // Whoever asks for chance wants another answer each time.
        if !self.scope.is_nondeterministic.load(Relaxed) {
            self.cache.answers.insert(self.question, self.answer.into());
        }
        None
    }
}
