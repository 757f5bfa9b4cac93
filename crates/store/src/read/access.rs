//! Carries out one access of a route.

use std::sync::Arc;

use dynaport_dynamo::{Consistency, Query};
use dynaport_layout::route::{Access, KeyRange, Method, Order, Via};
use dynaport_layout::{Attribute, Index, Item, ItemKey, key, names};
use dynaport_mql::order;
use futures::{StreamExt, TryStreamExt, stream};

use super::entries::{self, BATCH, Entries};
use super::pages::{PageSizes, Pages};
use super::row::{Reader, Row, Rows};
use crate::Result;

/// The most items in a page, shared among the ranges that are open at once.
const PAGE_ITEMS: u32 = 10_000;
/// The least that a page holds when a filter will discard some of it.
const FILTERED_ITEMS: u32 = 16;
/// A Scan's page is put in `_id` order, so a collection that fits in one reads as it does in MongoDB.
const SCANNED_ITEMS: u32 = 1000;

/// How much of an access is likely to be consumed.
#[derive(Clone, Copy)]
pub(super) struct Appetite {
    pub limit: Option<u64>,
    pub open_ranges: usize,
}

/// One stream for each range that keeps an order of its own.
pub(super) fn open(reader: &Reader, access: &Access, appetite: Appetite) -> Vec<Rows> {
    let consistency = if access.is_consistent { Consistency::Strong } else { Consistency::Eventual };
    let reader = Reader { consistency, ..reader.clone() };
    let is_used = |index: &&Index| access.via.index() == Some(&index.name);
    let index = reader.layout.read.indexes().iter().find(is_used).cloned().map(Arc::new);
    let sizes = page_sizes(access, appetite);
    let query = |table, range: Option<&KeyRange>| Query {
        index: index.as_ref().and_then(|index| index.native.clone()),
        is_backward: access.order == Order::Backward,
        consistency,
        fetches: access.fetches && matches!(access.via, Via::Lsi(_)),
        ..Query::new(table, range.cloned())
    };
    let tables = &reader.layout.tables;
    let with_entries = index.as_ref().filter(|_| matches!(access.via, Via::Entries(_)));
    match (&access.method, with_entries) {
        (Method::Get(keys), Some(index)) => {
            vec![entries::walk(&reader, index, Entries::Keys(keys.clone(), 0))]
        }
        (Method::Get(keys), None) => vec![by_keys(&reader, keys.clone())],
        (Method::Query(ranges), Some(index)) => {
            let pages = |range| Pages::new(&reader.dynamo, query(&tables.side, Some(range)), sizes);
            ranges
                .iter()
                .map(|range| entries::walk(&reader, index, Entries::Range(pages(range).into())))
                .collect()
        }
        (Method::Query(ranges), None) => {
            let fetches = access.fetches && matches!(access.via, Via::Gsi(_));
            ranges
                .iter()
                .map(|range| in_range(&reader, query(&tables.main, Some(range)), sizes, fetches))
                .collect()
        }
        (Method::Scan, _) => vec![scan(&reader, query(&tables.main, None), sizes)],
    }
}

fn page_sizes(access: &Access, Appetite { limit, open_ranges }: Appetite) -> PageSizes {
    let most = (PAGE_ITEMS / open_ranges.clamp(1, 1000) as u32).max(FILTERED_ITEMS);
    let limit = limit.map_or(most, |limit| limit.min(most.into()) as u32);
    let first = match &access.method {
        Method::Scan if access.residual.is_empty() => limit.max(SCANNED_ITEMS / 10),
        Method::Scan => limit.max(SCANNED_ITEMS),
        _ if access.residual.is_empty() => limit,
        _ => (2 * limit).max(FILTERED_ITEMS),
    };
    PageSizes { first, most }
}

fn by_keys(reader: &Reader, keys: Vec<ItemKey>) -> Rows {
    let fetcher = reader.clone();
    let batches = stream::iter(keys).chunks(BATCH).then(move |keys| fetch(fetcher.clone(), keys));
    completed(reader, batches)
}

async fn fetch(reader: Reader, keys: Vec<ItemKey>) -> Result<Vec<Row>> {
    let mut found = reader.items(&reader.layout.tables.main, keys.iter().collect()).await?;
    keys.iter().filter_map(|key| found.remove(key)).map(|item| reader.preview(item)).collect()
}

/// `fetches` if the index is a GSI that lacks attributes, or may be behind.
fn in_range(reader: &Reader, query: Query, sizes: PageSizes, fetches: bool) -> Rows {
    let sort_attribute = query.index.as_ref().and_then(|index| index.sort_attribute.clone());
    let stem_of = move |item: &Item| {
        let sort_key = item.get(sort_attribute.as_deref().unwrap_or(names::SORT_KEY));
        sort_key.and_then(Attribute::as_text).and_then(key::stem).map(String::from)
    };
    let decoder = reader.clone();
    let batches = items(reader, query, sizes).and_then(move |items| {
        let (reader, stem_of) = (decoder.clone(), stem_of.clone());
        async move {
            let keys: Vec<_> = items.iter().filter(|_| fetches).filter_map(ItemKey::of).collect();
            let mut whole = reader.items(&reader.layout.tables.main, keys.iter().collect()).await?;
            let items = items.into_iter().filter_map(|item| match fetches {
                true => whole.remove(&ItemKey::of(&item)?),
                false => Some(item),
            });
            items.map(|item| Ok(Row { stem: stem_of(&item), ..reader.preview(item)? })).collect()
        }
    });
    completed(reader, batches)
}

fn scan(reader: &Reader, query: Query, sizes: PageSizes) -> Rows {
    let decoder = reader.clone();
    let batches = items(reader, query, sizes).map(move |items| {
        let mut rows = items?.into_iter().map(|item| decoder.preview(item)).collect::<Result<Vec<_>>>()?;
        rows.sort_by(|a, b| order::compare(a.id(), b.id(), decoder.layout.read.collation()));
        Ok(rows)
    });
    completed(reader, batches)
}

fn items(
    reader: &Reader,
    query: Query,
    sizes: PageSizes,
) -> impl futures::Stream<Item = Result<Vec<Item>>> + use<> {
    let pages = Pages::new(&reader.dynamo, query, sizes);
    stream::try_unfold(pages, async |mut pages| Ok(pages.next().await?.map(|(items, _)| (items, pages))))
}

/// Large documents are fetched one at a time, as they are reached.
fn completed(
    reader: &Reader,
    batches: impl futures::Stream<Item = Result<Vec<Row>>> + Send + 'static,
) -> Rows {
    let reader = Arc::new(reader.clone());
    let previews = batches.map_ok(|rows| stream::iter(rows.into_iter().map(Ok))).try_flatten();
    let complete = move |row| {
        let reader = reader.clone();
        async move { reader.complete(row).await }
    };
    previews.try_filter_map(complete).boxed()
}
