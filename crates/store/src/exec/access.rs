//! Turns one access of a route into the ranges that it reads.

use std::sync::Arc;

use dynaport_dynamo::limits::MAX_BATCH_GET_KEYS;
use dynaport_dynamo::{Consistency, Query, Segment};
use dynaport_layout::KeyRange;
use dynaport_mql::ID_INDEX;
use dynaport_query::route::{Access, KeyMerge, Method, Via};

use super::combine::RANGE_CONCURRENCY;
use super::entries::StaleEntries;
use super::merged::MergedRanges;
use super::pages::{PageSizes, Pages};
use super::range::{ItemFetch, RangeReader};
use super::row::Reader;
use super::source::ItemSource;
use crate::catalog_cache::{CatalogCache, CollectionMeta};

/// The most items in a page, shared among the ranges that are open at once.
const PAGE_ITEMS: u64 = 10_000;
/// The least that a page holds when a filter will discard some of it.
const FILTERED_ITEMS: u64 = 16;
/// The same for a scan, whose filter is likely to discard most.
const SCANNED_ITEMS: u64 = 1000;

/// A parallel Scan has a segment for so many bytes. Each costs a request, even if it is empty.
const SEGMENT_BYTES: u64 = 4 << 20;

/// How much of an access is likely to be consumed.
#[derive(Clone, Copy)]
pub(super) struct FetchHint {
    pub limit: Option<u64>,
    /// How many documents a cursor's first batch takes, the skipped ones included.
    pub batch: Option<u64>,
    pub open_ranges: usize,
    /// Whether everything is wanted, in any order.
    pub is_parallel: bool,
    /// An upsert that misses its document finds out when it inserts.
    pub upserts: bool,
}

/// The Query for one of an access's ranges, or with none its Scan.
pub(super) fn query(meta: &CollectionMeta, access: &Access, range: Option<&KeyRange>) -> Query {
    let table = if matches!(access.via, Via::Entries(_)) { &meta.tables.side } else { &meta.tables.main };
    Query {
        index: access.via.index().and_then(|name| meta.read.index(name)?.native.clone()),
        is_backward: access.is_backward,
        consistency: if access.is_consistent { Consistency::Strong } else { Consistency::Eventual },
        fetches: access.fetches && matches!(access.via, Via::Lsi(_)),
        ..Query::new(table, range.cloned())
    }
}

/// The segments of a parallel Scan, by the size that the collection was copied with. Otherwise the whole table is one.
pub(super) fn scan(meta: &CollectionMeta, access: &Access, is_parallel: bool) -> impl Iterator<Item = Query> {
    let bytes =
        meta.definition.lifecycle.copy().filter(|_| is_parallel).map_or(0, |copy| copy.tally.item_bytes);
    let total = (bytes / SEGMENT_BYTES).clamp(1, RANGE_CONCURRENCY as u64) as u16;
    (0..total).map(move |number| Query { segment: Segment::new(number, total), ..query(meta, access, None) })
}

/// One for each range that keeps an order of its own.
pub(super) fn open(
    catalog_cache: &CatalogCache,
    meta: &Arc<CollectionMeta>,
    access: &Access,
    fetch_hint: FetchHint,
) -> Vec<RangeReader> {
    let Query { table, consistency, .. } = query(meta, access, None);
    let reader = Reader { consistency, ..Reader::consistent(&catalog_cache.dynamo, meta) };
    let index = access.via.index().and_then(|name| meta.read.index(name));
    let lookup = match (&access.via, index) {
        (Via::Entries(_), Some(index)) if access.fetches => ItemFetch::Owner(Arc::new(index.clone())),
        (Via::Entries(_), Some(index)) => ItemFetch::Uncarried(Arc::new(index.clone())),
        (Via::Gsi(_), _) if access.fetches => ItemFetch::WholeItem,
        _ => ItemFetch::Nothing,
    };
    let (wanted, max) = (
        wanted(access, fetch_hint),
        (PAGE_ITEMS / fetch_hint.open_ranges.clamp(1, 1000) as u64).max(FILTERED_ITEMS),
    );
    let open = |query| Pages::new(&reader.dynamo, query, PageSizes::new(access.first_page(wanted), max));
    let pages = |range| open(query(meta, access, Some(range)));
    let sources = match &access.method {
        Method::Get(keys) => {
            let sizes = PageSizes::new(MAX_BATCH_GET_KEYS as u64, MAX_BATCH_GET_KEYS as u64);
            let confirms_misses =
                access.via.index() == Some(ID_INDEX) && access.is_consistent && !fetch_hint.upserts;
            vec![ItemSource::Keys { table, keys: keys.clone(), asked: 0, sizes, confirms_misses }]
        }
        Method::Query(ranges) if ranges.len() > 1 && access.merge != KeyMerge::None => {
            let ranges = ranges.iter().map(pages).collect();
            vec![ItemSource::Merged(
                MergedRanges::new(access, ranges, PageSizes::new(wanted, PAGE_ITEMS)).into(),
            )]
        }
        Method::Query(ranges) => ranges.iter().map(|range| ItemSource::Pages(pages(range).into())).collect(),
        Method::Scan => scan(meta, access, fetch_hint.is_parallel)
            .map(|segment| ItemSource::Pages(open(segment).into()))
            .collect(),
    };
    let open = |source| {
        let mut range = RangeReader::new(reader.clone(), source, lookup.clone());
        range.stale_entries =
            index.filter(|index| index.is_checked).and_then(|_| StaleEntries::new(catalog_cache, meta));
        range
    };
    sources.into_iter().map(open).collect()
}

/// How many items the first pages of an access should hold in all.
fn wanted(access: &Access, FetchHint { limit, batch, .. }: FetchHint) -> u64 {
    let wanted = limit.into_iter().chain(batch).fold(PAGE_ITEMS, u64::min);
    match access.residual.is_empty() {
        true => wanted,
        false if access.is_scan && !access.fetches => wanted.max(SCANNED_ITEMS),
        false => (2 * wanted).max(FILTERED_ITEMS),
    }
}
