//! Running `$lookup`: a batch of documents at a time, with the documents of each key cached while memory lasts.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::IndexSet;

use super::equality::one_of;
use super::lookup::{JoinKey, Lookup};
use super::memory::footprint;
use super::{Documents, Execution, MemoryReservation, Stage};
use crate::expression::{Result, build};
use crate::raw::{DocBuf, OwnedValue};
use crate::{Code, Scope};

/// A plain join asks for this many documents' keys in one query, so that without an index on the foreign
/// field they share a scan. Pipelines cannot be merged so, and run a few at a time.
const KEYS_PER_BATCH: usize = 100;
const PIPELINE_CONCURRENCY: usize = 8;

struct Join {
    lookup: Arc<Lookup>,
    execution: Execution,
    matches: HashMap<JoinKey, OwnedValue>,
    held: MemoryReservation,
}

pub(super) fn run(lookup: Arc<Lookup>, wanted: usize, input: Documents, execution: Execution) -> Documents {
    let batch = if lookup.foreign.stages.is_empty() { KEYS_PER_BATCH } else { PIPELINE_CONCURRENCY };
    let join = Join { lookup, matches: HashMap::new(), held: execution.budget.hold("$lookup"), execution };
    let state = (join, input.take(wanted).ready_chunks(batch), Vec::new().into_iter());
    let next = stream::try_unfold(state, |(mut join, mut batches, mut waiting)| async move {
        loop {
            if let Some((doc, join_key)) = waiting.next() {
                return Ok(Some((join.joined(&doc, join_key).await?, (join, batches, waiting))));
            }
            let Some(batch) = batches.next().await else { return Ok(None) };
            waiting = join.prepare(batch).await?.into_iter();
        }
    });
    next.boxed()
}

impl Join {
    /// Fetches ahead what a batch will need.
    async fn prepare(&mut self, batch: Vec<Result<DocBuf>>) -> Result<Vec<(DocBuf, JoinKey)>> {
        let ask = |doc: Result<DocBuf>| doc.and_then(|doc| Ok((self.lookup.join_key(doc.as_doc())?, doc)));
        let batch = batch
            .into_iter()
            .map(ask)
            .map(|asked| asked.map(|(join_key, doc)| (doc, join_key)))
            .collect::<Result<Vec<_>>>()?;
        self.make_room();
        let new: IndexSet<_> = batch
            .iter()
            .map(|(_, join_key)| join_key)
            .filter(|join_key| !self.matches.contains_key(join_key))
            .collect();
        let new = Vec::from_iter(new);
        match self.fetch(&new).await {
            // One at a time, they may still fit.
            Err(error) if error.code == Code::QueryExceededMemoryLimitNoDiskUseAllowed => self.clear_cache(),
            fetched => fetched?,
        }
        Ok(batch)
    }

    async fn joined(&mut self, doc: &DocBuf, join_key: JoinKey) -> Result<DocBuf> {
        if !self.matches.contains_key(&join_key) {
            self.make_room();
            self.fetch(&[&join_key]).await?;
        }
        self.lookup.into.set(doc.as_doc(), self.matches.get(&join_key).map(OwnedValue::as_value))
    }

    fn make_room(&mut self) {
        if self.held.bytes() > self.execution.budget.spare() {
            self.clear_cache();
        }
    }

    fn clear_cache(&mut self) {
        self.matches.clear();
        self.held.shrink(usize::MAX);
    }

    async fn fetch(&mut self, join_keys: &[&JoinKey]) -> Result<()> {
        let matches = match &self.lookup.on {
            Some((_, field)) if self.lookup.foreign.stages.is_empty() && join_keys.len() > 1 => {
                self.fetch_batch(field, join_keys).await?
            }
            _ => try_join_all(join_keys.iter().map(|join_key| self.fetch_one(join_key))).await?,
        };
        for (&join_key, (documents, held)) in join_keys.iter().zip(matches) {
            let array: OwnedValue =
                build::array(documents.iter().map(|doc| doc.as_doc().into()))?.or_null().into();
            drop((documents, held));
            self.held.grow(join_key.size() + array.as_value().as_bytes().len())?;
            self.matches.insert(join_key.clone(), array);
        }
        Ok(())
    }

    fn read(&self, stages: Vec<Stage>, scope: Scope) -> Documents {
        self.execution.read(self.lookup.foreign.collection.as_deref(), stages, scope)
    }

    async fn fetch_one(&self, join_key: &JoinKey) -> Result<(Vec<DocBuf>, MemoryReservation)> {
        let (stages, scope) = self.lookup.pipeline(join_key, &self.execution.scope)?;
        let mut held = self.execution.budget.hold("$lookup");
        Ok((held.collect(self.read(stages, scope)).await?, held))
    }

    async fn fetch_batch(
        &self,
        field: &str,
        join_keys: &[&JoinKey],
    ) -> Result<Vec<(Vec<DocBuf>, MemoryReservation)>> {
        let (scope, mut filters, mut keys, mut matches) =
            (&self.execution.scope, Vec::new(), Vec::new(), Vec::new());
        for join_key in join_keys {
            filters.push(one_of(field, join_key.keys.as_doc().values(), scope)?);
            keys.extend(join_key.keys.as_doc().values());
            matches.push((Vec::new(), self.execution.budget.hold("$lookup")));
        }
        let mut found = self.read(vec![Stage::Match(one_of(field, keys.into_iter(), scope)?)], scope.clone());
        while let Some(doc) = found.try_next().await? {
            for (filter, (documents, held)) in filters.iter().zip(&mut matches) {
                if filter.matches(doc.as_doc())? {
                    held.grow(footprint(&doc))?;
                    documents.push(doc.clone());
                }
            }
        }
        Ok(matches)
    }
}
