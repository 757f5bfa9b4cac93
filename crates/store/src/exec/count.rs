//! The `Count` node.

use std::future::ready;

use dynaport_dynamo::Consistency;
use dynaport_query::route::Method;
use dynaport_query::{CountMethod, QueryPlan};
use futures::TryStreamExt;
use futures::future::try_join_all;
use futures::stream::BoxStream;

use super::executor::Executor;
use super::pages::{PageSizes, Pages};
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
            match method {
                CountMethod::Documents => collection.count_stream(selection.page().await?).await,
                CountMethod::Items => Ok(selection.count_items().await?.saturating_sub(read.skip)),
            }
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
    async fn count_items(&self) -> Result<u64> {
        let Some((meta, plan)) = self.meta.as_ref().zip(self.plan.access.as_ref()) else { return Ok(0) };
        let store = &self.collection.store;
        meta.require_whole()?;
        let began = store.host().clock.now();
        store.admit_scan(&meta.namespace, &self.plan.operation)?;
        let mut ranges = Vec::new();
        for access in &plan.route.accesses {
            let consistency = if access.is_consistent { Consistency::Strong } else { Consistency::Eventual };
            let open = |range| {
                let query = dynaport_dynamo::Query::new(&meta.tables.main, range);
                let query = dynaport_dynamo::Query { consistency, only_counts: true, ..query };
                Pages::new(&store.0.dynamo, query, PageSizes::new(PAGE_ITEMS, PAGE_ITEMS))
            };
            match &access.method {
                Method::Query(shards) => ranges.extend(shards.iter().cloned().map(Some).map(open)),
                Method::Scan => ranges.push(open(None)),
                Method::Get(_) => unreachable!("a read of every item names no keys"),
            }
        }
        let mut total = 0;
        loop {
            let pages = try_join_all(Vec::from_iter(ranges.iter_mut().map(Pages::next))).await?;
            if pages.iter().all(Option::is_none) {
                break;
            }
            total += pages.iter().flatten().map(|(_, count)| count).sum::<u64>();
            store.admit_unreturned(&meta.namespace, total)?;
        }
        // An item that moved between two pages was counted twice, or not at all.
        if ranges.iter().any(|pages| pages.count > 1) && store.may_have_moved(meta, began).await? {
            return self.rows().await?.try_fold(0, |count, _| ready(Ok(count + 1))).await;
        }
        Ok(total)
    }
}
