//! How a table is read: the route, and what is done with the rows of its ranges.

use dynaport_layout::Table;
use dynaport_mql::Operation;

use super::{CountMethod, ReadPlan, Sampling};
use crate::route::{Access, CounterAccess, KeyMerge, Method, Order, Route, Via};

/// The order of its rows depends on the route alone, never on the limit, so the pages of one query tile its answer.
#[derive(Clone, Debug, PartialEq)]
pub struct AccessPlan {
    /// It has no accesses if a counter answers.
    pub route: Route,
    pub counter: Option<CounterAccess>,
    /// Set if only a random part of the route is read.
    pub sampling: Option<Sampling>,
    pub combine: Combine,
    pub sorting: Sorting,
    /// Whether a sort in memory puts ties in the order of insertion, because the route does not give MongoDB's.
    pub breaks_ties: bool,
    /// How many entries can be passed over without a look at their items.
    pub skipped_entries: u64,
    pub count_method: CountMethod,
    /// Whether a document can come up twice, so that the `_id`s given so far must be remembered.
    pub deduplicates: bool,
    /// Whether the ranges are read again if an item changed its key meanwhile. That gives such a document last,
    /// so it is not done where the keys give the order: there the document is missed, as in MongoDB's index.
    pub follows_moves: bool,
    /// Whether a cursor reads again, for each batch, what it had read ahead, and so sees the latest writes.
    pub refreshes_batches: bool,
}

/// How the rows of several accesses, or of ranges that are not [merged by their keys](KeyMerge), become one stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Combine {
    /// One range after another.
    Concatenate,
    /// Into the order of their sort keys.
    MergeStored,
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
}

impl AccessPlan {
    /// `operation` is the read's, as the router is to see it.
    pub(super) fn new(table: &Table, read: &ReadPlan, operation: &Operation) -> Self {
        let counter = CounterAccess::choose(table, operation);
        let mut route = match counter {
            Some(_) => Route { accesses: Vec::new(), limit: None },
            None => Route::steered(table, operation, &read.steering),
        };
        let count_method = match counter {
            Some(_) if operation.only_counts => CountMethod::Counter,
            _ => count_method(table, operation, &route.accesses),
        };
        if count_method != CountMethod::Documents {
            route.accesses.iter_mut().for_each(|access| access.fetches = false);
        }
        let accesses = &route.accesses[..];
        let has_order = match read.steering.natural {
            Some(_) => accesses.iter().all(|access| access.via.is_insertion_order()),
            None => !operation.sort.is_empty() && accesses.iter().all(keeps_order),
        };
        let sorting = match has_order {
            _ if read.order.is_empty() => Sorting::Unsorted,
            true => Sorting::ByKeys,
            false => Sorting::InMemory,
        };
        let combine = match (sorting, accesses) {
            // A document that has moved within an index is out of place in it, and the merge puts it in its place.
            (Sorting::ByKeys, [only]) if is_one_stream(only) && !reads_pages_and_fetches(only) => {
                Combine::Concatenate
            }
            (Sorting::ByKeys, _) => Combine::MergeSorted,
            _ if route.interleaves() => Combine::MergeStored,
            _ => Combine::Concatenate,
        };
        let is_one_to_one = |only: &Access| only.fetches && only.is_exact && !only.has_duplicates;
        let each_entry_is_a_match = matches!(accesses, [only] if is_one_to_one(only) && is_one_stream(only));
        // A second pass would take the skipped documents for new ones.
        let is_one_pass =
            sorting == Sorting::ByKeys || sorting == Sorting::Unsorted && !table.key().can_move();
        let is_whole_table =
            accesses.iter().all(|access| access.via == Via::Table && access.bound.is_empty());
        Self {
            counter,
            sampling: Sampling::choose(table, operation).filter(|_| is_whole_table && accesses.len() == 1),
            combine,
            sorting,
            count_method,
            breaks_ties: sorting == Sorting::InMemory && (is_whole_table || read.order.is_implied()),
            skipped_entries: if each_entry_is_a_match && read.trusts_entries && is_one_pass {
                read.skip
            } else {
                0
            },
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

    /// Whether it sees every write that has been acknowledged.
    pub fn is_consistent(&self) -> bool {
        self.route.accesses.iter().all(|access| access.is_consistent)
            && self.counter.as_ref().is_none_or(|access| access.is_consistent)
    }

    /// Whether it reads the whole collection, or a share that grows with it.
    pub fn scans(&self) -> bool {
        self.route.scans() && !matches!(self.sampling, Some(Sampling::Window(_)))
    }

    /// How many keys and ranges it asks for.
    pub fn fan_out(&self) -> usize {
        self.route.accesses.iter().map(Access::fan_out).sum()
    }
}

impl Sorting {
    pub fn reads_all_first(self) -> bool {
        self == Self::InMemory
    }
}

fn count_method(table: &Table, operation: &Operation, accesses: &[Access]) -> CountMethod {
    match accesses {
        _ if !operation.only_counts || !accesses.iter().all(|access| access.is_exact) => {
            CountMethod::Documents
        }
        // The executor finds out whether items have moved meanwhile.
        [only] if !only.has_duplicates && (!only.has_moves || only.via == Via::Table) => CountMethod::Items,
        _ if table.key().can_move() => CountMethod::Documents,
        _ => CountMethod::Keys,
    }
}

fn is_one_stream(access: &Access) -> bool {
    access.fan_out() <= 1 || access.merge != KeyMerge::None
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
