//! Turns one access of a route into the ranges that it reads.

use std::sync::Arc;

use dynaport_dynamo::limits::MAX_BATCH_GET_KEYS;
use dynaport_dynamo::{Consistency, Query};
use dynaport_layout::{Index, KeyRange};
use dynaport_query::route::{Access, Method, Order, Via};

use super::batches::with_margin;
use super::pages::{PageSizes, Pages};
use super::range::{ItemFetch, ItemSource, RangeReader};
use super::row::Reader;

/// The most items in a page, shared among the ranges that are open at once.
const PAGE_ITEMS: u64 = 10_000;
/// The least that a page holds when a filter will discard some of it.
const FILTERED_ITEMS: u64 = 16;
/// The same for a scan, whose filter is likely to discard most.
const SCANNED_ITEMS: u64 = 1000;

/// How much of an access is likely to be consumed.
#[derive(Clone, Copy)]
pub(super) struct FetchHint {
    pub limit: Option<u64>,
    /// How many documents a cursor's first batch takes, the skipped ones included.
    pub batch: Option<u64>,
    pub open_ranges: usize,
}

/// One for each range that keeps an order of its own.
pub(super) fn open(reader: &Reader, access: &Access, fetch_hint: FetchHint) -> Vec<RangeReader> {
    let consistency = if access.is_consistent { Consistency::Strong } else { Consistency::Eventual };
    let reader = Reader { consistency, ..reader.clone() };
    let is_used = |index: &&Index| access.via.index() == Some(&index.name);
    let index = reader.meta.read.indexes().iter().find(is_used);
    let tables = &reader.meta.tables;
    let (table, lookup) = match (&access.via, index) {
        (Via::Entries(_), Some(index)) => (&tables.side, ItemFetch::Owner(Arc::new(index.clone()))),
        (Via::Gsi(_), _) if access.fetches => (&tables.main, ItemFetch::WholeItem),
        _ => (&tables.main, ItemFetch::Nothing),
    };
    let pages = |range: Option<&KeyRange>| {
        let query = Query {
            index: index.and_then(|index| index.native.clone()),
            is_backward: access.order == Order::Backward,
            consistency,
            fetches: access.fetches && matches!(access.via, Via::Lsi(_)),
            ..Query::new(table, range.cloned())
        };
        ItemSource::Pages(Box::new(Pages::new(&reader.dynamo, query, page_sizes(access, fetch_hint))))
    };
    let sources = match &access.method {
        Method::Get(keys) => {
            let sizes = PageSizes::new(MAX_BATCH_GET_KEYS as u64, MAX_BATCH_GET_KEYS as u64);
            vec![ItemSource::Keys { table: table.clone(), keys: keys.clone(), asked: 0, sizes }]
        }
        Method::Query(ranges) => ranges.iter().map(|range| pages(Some(range))).collect(),
        Method::Scan => vec![pages(None)],
    };
    sources.into_iter().map(|source| RangeReader::new(reader.clone(), source, lookup.clone())).collect()
}

fn page_sizes(access: &Access, FetchHint { limit, batch, open_ranges }: FetchHint) -> PageSizes {
    let max = (PAGE_ITEMS / open_ranges.clamp(1, 1000) as u64).max(FILTERED_ITEMS);
    let shards = if access.is_interleaved { access.fan_out().max(1) as u64 } else { 1 };
    // A hash spreads the documents of a batch evenly over the shards.
    let share = batch.map(|batch| if shards > 1 { with_margin(batch / shards) } else { batch });
    let wanted = limit.into_iter().chain(share).fold(max, u64::min);
    let first = match access.residual.is_empty() {
        true => wanted,
        false if access.is_scan => wanted.max(SCANNED_ITEMS / shards),
        false => (2 * wanted).max(FILTERED_ITEMS),
    };
    PageSizes::new(first, max)
}
