//! The matches along a route, each once.
//!
//! Their order depends on the route alone. Skip, limit and batches decide only how much is asked for at a
//! time, so the pages of one query tile its answer.

use std::sync::Arc;
use std::time::SystemTime;

use dynaport_query::route::KeyMerge;
use dynaport_query::{AccessPlan, Combine, Sorting};
use futures::{StreamExt, stream};

use super::access::{self, FetchHint};
use super::batches::{Batches, CursorBatch};
use super::combine::{Combiner, RANGE_CONCURRENCY};
use super::row::{Row, Rows};
use super::seen::SeenIds;
use super::selection::Selection;
use super::sort::Sorter;
use crate::Result;
use crate::catalog_cache::CollectionMeta;

pub(super) struct Traversal {
    selection: Selection,
    meta: Arc<CollectionMeta>,
    plan: Arc<AccessPlan>,
    /// Unset if it need not be brought up to date between batches.
    batches: Option<Batches>,
    batch_number: u64,
    began: SystemTime,
    /// Unset if no document can come up twice.
    seen: Option<SeenIds>,
    /// How many matches are still to be passed over. The plan's skip is its own only if it can skip entries.
    to_skip: u64,
    discarded: u64,
    passes: u32,
    /// Whether the client has had a turn during this pass.
    was_interrupted: bool,
}

impl Traversal {
    pub fn rows(selection: &Selection, meta: &Arc<CollectionMeta>, plan: &Arc<AccessPlan>) -> Rows {
        let collection = &selection.collection;
        // A transaction must not see later writes.
        let batches =
            collection.batches.clone().filter(|_| plan.refreshes_batches && collection.transaction.is_none());
        let traversal = Self {
            selection: selection.clone(),
            meta: meta.clone(),
            plan: plan.clone(),
            batches,
            batch_number: 0,
            began: collection.store.host().clock.now(),
            seen: plan.deduplicates.then(|| SeenIds::new(collection.store.settings().sort_bytes)),
            to_skip: plan.skipped_entries,
            discarded: 0,
            passes: 0,
            was_interrupted: false,
        };
        // Boxed, because the stream moves its state for every row.
        let rows = stream::try_unfold(Box::new((traversal, None)), async |mut state| {
            let (traversal, pass) = &mut *state;
            let row = traversal.next(pass).await?;
            Ok(row.map(|row| (row, state)))
        });
        rows.boxed()
    }

    async fn next(&mut self, current: &mut Option<Combiner>) -> Result<Option<Row>> {
        let batch = self.batches.as_ref().map(Batches::current);
        if let Some(batch) = batch
            && std::mem::replace(&mut self.batch_number, batch.number) != batch.number
            && let Some(pass) = current
        {
            Box::pin(self.selection.await_commits(&self.meta)).await?;
            pass.begin(batch);
            self.was_interrupted = true;
        }
        loop {
            // A page that is at hand never waits, and so would keep the thread from other commands.
            tokio::task::coop::consume_budget().await;
            let pass = match current {
                Some(pass) => pass,
                None => current.insert(self.open(batch).await?),
            };
            match pass.next().await? {
                Some(row) if self.selection.admits_row(&row)? && self.is_new(&row).await? => {
                    match self.to_skip.checked_sub(1) {
                        Some(fewer) => self.to_skip = fewer,
                        None => return Ok(Some(row)),
                    }
                }
                Some(_) => self.discard()?,
                None if self.needs_another(pass.is_paged()).await? => *current = None,
                None => return Ok(None),
            }
        }
    }

    async fn open(&mut self, batch: Option<CursorBatch>) -> Result<Combiner> {
        (self.passes, self.was_interrupted) = (self.passes + 1, false);
        let plan = &*self.plan;
        // A later pass discards nearly all that it reads.
        let stops_early = self.passes == 1 && !plan.sorting.reads_all_first();
        let is_parallel = self.selection.plan.operation.ignores_order
            && plan.route.limit.is_none()
            && self.selection.plan.skip == 0;
        let fetch_hint = FetchHint {
            is_parallel,
            upserts: self.selection.plan.operation.upserts,
            limit: plan.stop_after().filter(|_| stops_early),
            batch: batch
                .filter(|_| stops_early)
                .map(|batch| batch.size.saturating_add(self.selection.plan.skip)),
            open_ranges: match plan.combine {
                Combine::Concatenate
                    if plan.route.accesses.iter().all(|access| access.merge == KeyMerge::None) =>
                {
                    plan.fan_out().min(RANGE_CONCURRENCY)
                }
                _ => plan.fan_out(),
            },
        };
        let (catalog_cache, accesses) =
            (&self.selection.collection.store.0.catalog_cache, &plan.route.accesses);
        let mut ranges = Vec::new();
        for access in accesses {
            let order = self.selection.plan.order_of_cut_keys(&self.meta.read, access);
            let sorter = order.map(|order| Sorter { order, ..self.selection.sorter() });
            for mut range in access::open(catalog_cache, &self.meta, access, fetch_hint) {
                range.sorter.clone_from(&sorter);
                // A transaction watches what it rejects, and reads every item again in any case.
                range.follows_marks = access.is_consistent && self.selection.on_rejected.is_none();
                ranges.push(range);
            }
        }
        let sorter = (plan.sorting == Sorting::ByKeys).then(|| self.selection.sorter());

        if let ([only], 1..) = (&mut ranges[..], self.to_skip) {
            self.to_skip -= Box::pin(only.skip(self.to_skip)).await?;
        }
        Ok(match plan.combine {
            Combine::Concatenate => Combiner::concatenate(ranges, is_parallel),
            Combine::MergeStored | Combine::MergeSorted => {
                Combiner::merge(ranges, sorter, accesses.iter().all(|access| access.is_backward))
            }
        })
    }

    async fn is_new(&mut self, row: &Row) -> Result<bool> {
        let Some(seen) = &mut self.seen else { return Ok(true) };
        // Where `_id` is waived, two documents can share one. Unless items have moved, another key is the other.
        let may_be_another =
            self.passes == 1 && !self.meta.read.plan().index_id && seen.insert_key(&row.key)?;
        Ok(seen.insert(row.id())? || may_be_another && !self.may_have_moved().await?)
    }

    fn discard(&mut self) -> Result<()> {
        let collection = &self.selection.collection;
        self.discarded += u64::from(collection.limits_scans && self.passes == 1);
        collection.store.admit_unreturned(&collection.namespace, self.discarded)
    }

    /// Whether a document may have moved to a place that the pass had left behind, so that it takes another.
    ///
    /// A later pass is repeated only if it was itself spread over batches, so steady writes cannot keep a
    /// read going round.
    async fn needs_another(&self, is_paged: bool) -> Result<bool> {
        let is_long = self.was_interrupted || (is_paged && self.passes == 1);
        Ok(is_long && self.plan.follows_moves && self.may_have_moved().await?)
    }

    async fn may_have_moved(&self) -> Result<bool> {
        self.selection.collection.store.may_have_moved(&self.meta, self.began).await
    }
}
