//! Counts and distinct values from counters.

use dynaport_dynamo::{Consistency, Dynamo, Query};
use dynaport_layout::KeyRange;
use dynaport_layout::counter::{CountedValue, StoredCount};
use dynaport_mql::Distinct;
use dynaport_mql::raw::Value;
use futures::future::try_join_all;

use super::combine::RANGE_CONCURRENCY;
use super::pages::{PageSizes, Pages};
use super::selection::Selection;
use crate::Result;
use crate::catalog_cache::CollectionMeta;

const PAGE_ITEMS: u64 = 10_000;

pub(crate) async fn read_counts(
    dynamo: &Dynamo,
    meta: &CollectionMeta,
    ranges: Vec<KeyRange>,
    consistency: Consistency,
    visit: &mut (dyn FnMut(StoredCount) -> Result<()> + Send),
) -> Result<()> {
    let open = |range| {
        let query = Query { consistency, ..Query::new(&meta.tables.side, Some(range)) };
        Pages::new(dynamo, query, PageSizes::new(PAGE_ITEMS, PAGE_ITEMS))
    };
    for shards in Vec::from_iter(ranges.into_iter().map(open)).chunks_mut(RANGE_CONCURRENCY) {
        while !shards.iter().all(Pages::has_ended) {
            for (items, _) in
                try_join_all(Vec::from_iter(shards.iter_mut().map(Pages::next))).await?.into_iter().flatten()
            {
                items.iter().filter_map(StoredCount::of).try_for_each(&mut *visit)?;
            }
        }
    }
    Ok(())
}

impl Selection {
    /// `None` if the counters have been given up meanwhile.
    pub(super) async fn counted(&self) -> Result<Option<u64>> {
        let mut total = 0;
        let mut add = |found: StoredCount| {
            total += found.count;
            Ok(())
        };
        let is_right = self.visit_counts(&mut add).await?;
        Ok(u64::try_from(total).ok().filter(|_| is_right))
    }

    /// Adds the values that some document has. `None` if the counters cannot tell them all.
    pub(super) async fn counted_values(
        &self,
        mut values: Distinct,
        has_nulls: bool,
    ) -> Result<Option<Distinct>> {
        let mut is_whole = true;
        let mut add = |found: StoredCount| match found.value() {
            _ if found.count == 0 => Ok(()),
            CountedValue::Known(value) => values.add_value(value),
            CountedValue::Missing if has_nulls => values.add_value(Value::NULL),
            CountedValue::Missing => Ok(()),
            CountedValue::TooLong => {
                is_whole = false;
                Ok(())
            }
        };
        let is_right = self.visit_counts(&mut add).await?;
        Ok((is_right && is_whole).then_some(values))
    }

    /// Says whether writers kept the counters up until they had been read.
    async fn visit_counts(&self, visit: &mut (dyn FnMut(StoredCount) -> Result<()> + Send)) -> Result<bool> {
        let access = self.plan.access.as_ref().and_then(|access| access.counter.as_ref());
        let Some((meta, access)) = self.meta.as_ref().zip(access) else { return Ok(false) };
        let Some(generation) = meta.definition.ready_generation() else { return Ok(false) };
        self.await_commits(meta).await?;
        let store = &self.collection.store.0;
        let consistency = if access.is_consistent { Consistency::Strong } else { Consistency::Eventual };
        read_counts(
            &store.dynamo,
            meta,
            access.counter.ranges(generation, access.prefix.as_deref()),
            consistency,
            visit,
        )
        .await?;
        self.require_undropped().await?;
        let snapshot = store.catalog_cache.snapshot();
        Ok(snapshot.definition(&meta.namespace).is_some_and(|now| now.generation == Some(generation)))
    }
}
