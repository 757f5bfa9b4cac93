//! The `Count` node.

use std::future::ready;

use dynaport_layout::{ItemKey, side};
use dynaport_query::route::{Method, Via};
use dynaport_query::{CountMethod, QueryPlan};
use futures::TryStreamExt;
use futures::future::try_join_all;
use futures::stream::BoxStream;

use super::access;
use super::combine::RANGE_CONCURRENCY;
use super::executor::Executor;
use super::pages::{PageSizes, Pages};
use super::seen::SeenIds;
use super::selection::Selection;
use crate::{Collection, Result};

const PAGE_ITEMS: u64 = 100_000;

impl Executor {
    pub(super) async fn count(&self, method: CountMethod, input: &QueryPlan) -> Result<u64> {
        let collection = &self.resolved.collection;
        let QueryPlan::Read(read) = input else {
            return collection.count_stream(self.within_limits(input).await?).await;
        };
        let selection = self.selection(read);
        let counted = async {
            let count = match method {
                CountMethod::Documents => None,
                CountMethod::Items | CountMethod::Keys => selection.count_items(method).await?,
                CountMethod::Counter => selection.counted().await?,
            };
            if let Some(count) = count {
                return Ok(count.saturating_sub(read.skip).min(read.limit.unwrap_or(u64::MAX)));
            }
            let current = selection.better_informed()?.or(selection.meta.clone());
            let by_documents = (method != CountMethod::Documents)
                .then(|| selection.rerouted(current, |operation| operation.only_counts = false));
            collection.count_stream(by_documents.as_ref().unwrap_or(&selection).page().await?).await
        };
        selection.cached_count(counted).await
    }
}

impl Collection {
    async fn count_stream<T>(&self, items: BoxStream<'static, Result<T>>) -> Result<u64> {
        let add =
            |count, _| ready(self.store.admit_unreturned(&self.namespace, count + 1).map(|()| count + 1));
        items.try_fold(0, add).await
    }
}

impl Selection {
    /// It stops once it is past the limit. `None` if documents may have been counted twice, or not at all.
    async fn count_items(&self, method: CountMethod) -> Result<Option<u64>> {
        let Some((meta, route)) = self.meta.as_ref().zip(self.route()) else { return Ok(Some(0)) };
        let store = &self.collection.store;
        self.await_commits(meta).await?;
        let (began, enough) = (store.host().clock.now(), route.limit.unwrap_or(u64::MAX));
        if route.scans() {
            store.admit_scan(&meta.namespace, &self.plan.operation)?;
        }
        let mut ranges = Vec::new();
        for access in &route.accesses {
            let open = |query| {
                let query = dynaport_dynamo::Query {
                    only_counts: method == CountMethod::Items,
                    filters_placeholders: meta.definition.observed.has_large_commits,
                    ..query
                };
                Pages::new(&store.0.dynamo, query, PageSizes::new(access.first_page(enough), PAGE_ITEMS))
            };
            match &access.method {
                Method::Query(listed) => {
                    ranges.extend(listed.iter().map(|range| open(access::query(meta, access, Some(range)))))
                }
                Method::Scan => ranges.extend(access::scan(meta, access, route.limit.is_none()).map(open)),
                Method::Get(_) => unreachable!("only ranges are counted"),
            }
        }
        let (mut total, mut owners) = (0, SeenIds::new(store.settings().sort_bytes));
        for ranges in ranges.chunks_mut(RANGE_CONCURRENCY) {
            while total < enough && !ranges.iter().all(Pages::has_ended) {
                for (items, count) in try_join_all(Vec::from_iter(ranges.iter_mut().map(Pages::next)))
                    .await?
                    .into_iter()
                    .flatten()
                {
                    total += if method == CountMethod::Items { count } else { 0 };
                    for owner in
                        items.iter().filter_map(|item| side::owner(item).or_else(|| ItemKey::of(item)))
                    {
                        total += u64::from(owners.insert_digest(owner.digest())?);
                    }
                }
                store.admit_unreturned(&meta.namespace, total)?;
            }
        }
        self.require_undropped().await?;
        let is_paged_table = route.accesses.iter().any(|access| access.via == Via::Table)
            && ranges.iter().any(Pages::is_paged);
        let is_doubtful =
            self.better_informed()?.is_some() || is_paged_table && store.may_have_moved(meta, began).await?;
        Ok((!is_doubtful).then_some(total))
    }
}
