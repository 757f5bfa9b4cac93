//! Reads: the router's choice, carried out.
//!
//! `selection` parses and routes a query, and `traversal` gives its matches. That makes a `pass` over the
//! `range`s of the route, and applies the whole filter to every row, whatever the keys promised.

mod access;
mod batches;
mod cache;
mod entries;
mod hint;
mod merge;
mod moves;
mod order;
mod out;
mod pages;
mod pass;
mod pipeline;
mod range;
mod row;
mod scans;
mod seen;
mod selection;
mod statistics;
mod traversal;
mod view;

use std::future::ready;
use std::sync::Arc;
use std::time::SystemTime;

use dynaport_dynamo::Consistency;
use dynaport_mql::raw::{Builder, DocBuf, OwnedValue, View};
use dynaport_mql::{Distinct, Operation, Path, Verb};
use dynaport_query::route::{Method, Route};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};

pub use batches::Batches;
pub(crate) use cache::ReadCache;
pub use cache::{CacheLimits, CacheUse};
use hint::Hinted;
pub(crate) use moves::MoveNotes;
use pages::{PageSizes, Pages};
pub(crate) use row::{Reader, Row, Rows};
pub(crate) use scans::ScanLog;
pub(crate) use selection::{Selection, plain_scope, scope_of};

use crate::catalog_cache::{CollectionMeta, Entry};
use crate::{Collection, Documents, Query, Result};

impl Collection {
    /// The documents that match. A query with no sort gets them in no promised order.
    pub async fn find(&self, query: Query) -> Result<Documents> {
        self.documents(query, |_| {}).await
    }

    pub async fn find_one(&self, query: Query) -> Result<Option<DocBuf>> {
        self.find(query.limited(1)).await?.try_next().await
    }

    pub async fn count(&self, query: Query) -> Result<u64> {
        let as_count =
            |operation: &mut Operation| (operation.verb, operation.returns) = (Verb::Count, Some(Vec::new()));
        if let Some(Entry::Collection(meta)) = self.entry().await?
            && let selection = Selection::new(self, Some(meta.clone()), &query, as_count)?
            && selection.is_everything()
            && query.limit.is_none()
        {
            return Ok(self.count_all(&meta, &selection).await?.saturating_sub(query.skip));
        }
        let counted =
            |count, _| ready(self.store.admit_unreturned(&self.namespace, count + 1).map(|()| count + 1));
        self.documents(query, as_count).await?.try_fold(0, counted).await
    }

    /// The values of a field among the documents that match, with arrays taken apart.
    pub async fn distinct(&self, key: &str, query: Query) -> Result<Vec<OwnedValue>> {
        let collation = self.collation_for(&query).await?;
        let mut values = Distinct::new(key, &collation)?;
        let as_distinct = |operation: &mut Operation| {
            (operation.verb, operation.returns) =
                (Verb::Distinct, Path::parse(key).ok().map(|path| vec![path]))
        };
        let (mut documents, mut read) = (self.documents(query, as_distinct).await?, 0);
        while let Some(doc) = documents.try_next().await? {
            read += 1;
            self.store.admit_unreturned(&self.namespace, read)?;
            values.add(doc.as_doc())?;
        }
        Ok(values.finish())
    }

    /// The DynamoDB requests that an operation would take. `None` unless this is a collection that exists.
    pub async fn route(&self, operation: &Operation) -> Result<Option<Route>> {
        self.hinted_route(operation, &Query::default()).await
    }

    /// The same, in the order that the query's hint or its `$natural` sort implies.
    pub async fn hinted_route(&self, operation: &Operation, query: &Query) -> Result<Option<Route>> {
        let Some(Entry::Collection(meta)) = self.entry().await? else { return Ok(None) };
        let collation = operation.collation.as_ref().unwrap_or(meta.read.collation());
        let implied = Hinted::new(&meta, query, operation, collation)?.order;
        let sort = implied.filter(|order| order.collation == *collation).map(|order| order.fields);
        let sort = sort.unwrap_or_else(|| operation.sort.clone());
        Ok(Some(Route::new(&meta.read, &Operation { sort, ..operation.clone() })))
    }

    pub(crate) async fn entry(&self) -> Result<Option<Entry>> {
        let entry = self.store.0.catalog_cache.entry(&self.namespace).await?;
        Ok(self.planned_layout().map(Entry::Collection).or(entry))
    }

    async fn collation_for(&self, query: &Query) -> Result<dynaport_mql::Collation> {
        let (meta, collation) = match self.entry().await? {
            Some(Entry::Collection(meta)) => (Some(meta), query.collation.clone()),
            Some(Entry::View(view)) => (None, query.collation.clone().or(view.collation.clone())),
            None => (None, query.collation.clone()),
        };
        Ok(self.scope_for(&Query { collation, ..Query::default() }, meta.as_deref())?.collation)
    }

    async fn documents(&self, query: Query, adjust: impl FnOnce(&mut Operation)) -> Result<Documents> {
        let meta = match self.entry().await? {
            Some(Entry::View(_)) => return self.find_in_view(query).await,
            Some(Entry::Collection(meta)) => Some(meta),
            None => None,
        };
        let selection = Selection::new(self, meta, &query, adjust)?;
        selection.cached(&query, self.read(&selection, &query)).await
    }

    async fn read(&self, selection: &Selection, query: &Query) -> Result<Documents> {
        let (criteria, keeps_all) = (selection.criteria.clone(), query.projection.as_doc().is_empty());
        // The first document is the likeliest to be updated next. One from a projected index is not whole.
        let mut to_remember = selection
            .meta
            .clone()
            .filter(|_| selection.operation.returns.is_none() && self.transaction.is_none());
        let (store, mut to_skip) = (self.store.clone(), query.skip);

        let rows = selection.rows().await?.try_skip_while(move |_| {
            let is_skipped = to_skip > 0;
            to_skip = to_skip.saturating_sub(1);
            ready(Ok(is_skipped))
        });
        let limit = query.limit.map_or(usize::MAX, |limit| usize::try_from(limit).unwrap_or(usize::MAX));
        let project = move |row: Result<Row>| {
            let row = row?;
            to_remember.take().iter().for_each(|meta| store.0.shape_cache.remember(meta, &row));
            if keeps_all { Ok(row.doc) } else { criteria.project(row.doc.as_doc()) }
        };
        let mut rows = self.isolated(rows.take(limit).boxed(), |row| &row.doc);
        if let Some(transaction) =
            self.transaction.as_ref().filter(|_| self.batches.is_some() && self.scope.is_none())
        {
            rows = transaction.up_to_date(selection, rows).await?;
        }
        Ok(rows.map(project).boxed())
    }

    /// The cache holds documents, so the count passes through it as one.
    async fn count_all(&self, meta: &Arc<CollectionMeta>, selection: &Selection) -> Result<u64> {
        let counted = async {
            let total = self.count_items(meta, selection).await?;
            Ok(stream::iter([Ok(Builder::new().with("n", total.cast_signed()).finish())]).boxed())
        };
        // No filter can be this, so no other count is taken for it.
        let question = Query::matching(Builder::new().with("$count", "all").finish()).limited(1);
        let answer = selection.cached(&question, counted).await?.try_next().await?;
        match answer.as_ref().and_then(|answer| answer.get("n")).map(|total| total.view()) {
            Some(View::Int64(total)) => Ok(total.cast_unsigned()),
            _ => unreachable!("it was written just above"),
        }
    }

    async fn count_items(&self, meta: &Arc<CollectionMeta>, selection: &Selection) -> Result<u64> {
        const PAGE_ITEMS: u64 = 100_000;
        self.store.0.catalog_cache.require_whole(meta).await?;
        let (operation, began) = (&selection.operation, SystemTime::now());
        self.store.admit_scan(&self.namespace, operation)?;
        let consistency = if operation.accepts_lag { Consistency::Eventual } else { Consistency::Strong };
        let open = |range| {
            let query = dynaport_dynamo::Query::new(&meta.tables.main, range);
            let query = dynaport_dynamo::Query { consistency, only_counts: true, ..query };
            Pages::new(&self.store.0.dynamo, query, PageSizes::new(PAGE_ITEMS, PAGE_ITEMS))
        };
        let mut ranges = match Route::new(&meta.read, operation).accesses.pop().map(|access| access.method) {
            Some(Method::Query(shards)) => Vec::from_iter(shards.into_iter().map(Some).map(open)),
            _ => vec![open(None)],
        };
        let mut total = 0;
        loop {
            let pages = try_join_all(Vec::from_iter(ranges.iter_mut().map(Pages::next))).await?;
            if pages.iter().all(Option::is_none) {
                break;
            }
            total += pages.iter().flatten().map(|(_, count)| count).sum::<u64>();
            self.store.admit_unreturned(&self.namespace, total)?;
        }
        // An item that moved between two pages was counted twice, or not at all.
        if ranges.iter().any(|pages| pages.count > 1) && self.store.may_have_moved(meta, began).await? {
            return selection.rows().await?.try_fold(0, |count, _| ready(Ok(count + 1))).await;
        }
        Ok(total)
    }
}
