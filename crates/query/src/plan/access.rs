//! How a table is read: the route, and what is done with the rows of its ranges.

use dynaport_layout::Table;
use dynaport_mql::{Operation, Path};

use super::RowOrder;
use crate::route::{Access, Method, Order, Route, Via};

/// The order of its rows depends on the route alone, never on the limit, so the pages of one query tile its answer.
#[derive(Clone, Debug, PartialEq)]
pub struct AccessPlan {
    pub route: Route,
    pub combine: Combine,
    pub sorting: Sorting,
    /// Whether a document can come up twice, so that the `_id`s given so far must be remembered.
    pub deduplicates: bool,
    /// Whether the ranges are read again if an item changed its key meanwhile. That gives such a document last,
    /// so it is not done where the keys give the order: there the document is missed, as in MongoDB's index.
    pub follows_moves: bool,
    /// Whether a cursor reads again, for each batch, what it had read ahead, and so sees the latest writes.
    pub refreshes_batches: bool,
}

/// How the rows of several keys or ranges become one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    /// One range after another.
    Concatenate,
    /// The shards of the table, into the order of its sort key.
    MergeShards,
    /// Into the order of the read, which each range has.
    MergeSorted,
}

/// Where the order of the read comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sorting {
    Unsorted,
    ByKeys,
    /// Every match is read first, and as many as the route's limit are kept.
    InMemory,
    /// By `_id`, with the ranges read once for each share that fits in memory. MongoDB needs no memory for the
    /// order of `_id_` or of insertion, and tools read whole collections in it.
    InPasses,
}

impl AccessPlan {
    pub(super) fn new(table: &Table, operation: &Operation, order: &RowOrder) -> Self {
        let route = Route::new(table, operation);
        let accesses = &route.accesses[..];
        let is_implied_by_id =
            || order.is_implied() && order.fields().iter().all(|field| field.path == Path::id());
        let sorting = if order.is_empty() {
            Sorting::Unsorted
        } else if !operation.sort.is_empty() && accesses.iter().all(keeps_order) {
            Sorting::ByKeys
        } else if route.limit.is_none() && is_implied_by_id() {
            Sorting::InPasses
        } else {
            Sorting::InMemory
        };
        let combine = match (sorting, accesses) {
            // A document that has moved within an index is out of place in it, and the merge puts it in its place.
            (Sorting::ByKeys, [only]) if only.fan_out() == 1 && !reads_pages_and_fetches(only) => {
                Combine::Concatenate
            }
            (Sorting::ByKeys, _) => Combine::MergeSorted,
            _ if route.interleaves() => Combine::MergeShards,
            _ => Combine::Concatenate,
        };
        Self {
            combine,
            sorting,
            deduplicates: accesses.len() > 1
                || accesses.iter().any(|access| access.via != Via::Table || access.can_move),
            follows_moves: sorting != Sorting::ByKeys && accesses.iter().any(|access| access.can_move),
            refreshes_batches: !sorting.reads_all_first()
                && accesses.iter().all(|access| access.is_consistent),
            route,
        }
    }

    /// After how many matches no range need be read further.
    pub fn stop_after(&self) -> Option<u64> {
        self.route.limit.filter(|_| !self.sorting.reads_all_first())
    }

    /// How many keys and ranges it asks for.
    pub fn fan_out(&self) -> usize {
        self.route.accesses.iter().map(Access::fan_out).sum()
    }
}

impl Sorting {
    pub fn reads_all_first(self) -> bool {
        matches!(self, Self::InMemory | Self::InPasses)
    }
}

/// BatchGetItem answers in any order.
fn keeps_order(access: &Access) -> bool {
    match &access.method {
        Method::Get(keys) => keys.len() <= 1,
        _ => access.order != Order::InMemory,
    }
}

fn reads_pages_and_fetches(access: &Access) -> bool {
    access.fetches && !matches!(access.method, Method::Get(_))
}
