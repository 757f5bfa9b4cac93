//! The router: which DynamoDB requests answer an operation.
//!
//! A [`Route`] is a value, so the planner can price it, `explain` can print it and an executor can run
//! it. It reads at least every document that matches; the whole filter is always applied again to what
//! it reads. The choice rests on the plan alone, never on statistics, so that all of them agree. Nor
//! does it rest on the limit, so that all the pages of one query come in the same order.

mod bound;
mod candidate;
mod computed;
mod counter;
mod display;
mod exact;
mod implication;
mod key_bounds;
mod order;
mod ranges;

use std::sync::Arc;

use dynaport_mql::{Condition, ID_INDEX, Operation, Path, Search};

use dynaport_layout::plan::Storage;
use dynaport_layout::{Index, ItemKey, KeyRange, SortRange, Table, names};

pub use counter::{CounterAccess, counted_fields};
pub use key_bounds::KeyBounds;

use crate::context::is_clustered;
use candidate::RatedAccess;

/// An `$or` is opened into at most this many branches.
const MAX_BRANCHES: usize = 1000;

/// No route has more keys or ranges than this, whether by `$in`, `$or`, buckets or shards.
pub(crate) const MAX_RANGES: usize = 10_000;

/// About so many entries that carry nothing fit in one read unit.
pub const ENTRIES_PER_UNIT: u64 = 20;

/// What a statement says of its own route.
#[derive(Clone, Debug, Default)]
pub struct Steering {
    /// The name of the hinted index.
    pub index: Option<String>,
    pub key_bounds: Option<Arc<KeyBounds>>,
    /// For `$natural`, whether it descends.
    pub natural: Option<bool>,
    /// What every match has, and a text or a geospatial index can look for.
    pub searches: Vec<Search>,
    /// Whether it is one of the [rings](crate::ReadPlan::rings) of a `$near`.
    pub is_ring: bool,
    pub uses_hidden_indexes: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Route {
    /// Their results are merged, each document once. An insert has none.
    pub accesses: Vec<Access>,
    pub limit: Option<u64>,
}

/// One way into the table, for the whole filter or for a branch of it.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub via: Via,
    pub method: Method,
    /// The fields that the keys narrow down, in the key's order.
    pub bound: Vec<Bound>,
    /// What is left to filter. After a Get that is all of it; a range may also hold a few other items, such
    /// as NaN or the value at an excluded end.
    pub residual: Vec<Condition>,
    pub order: Order,
    /// Whether each key that it names holds at most one document.
    pub is_unique: bool,
    /// Whether what it finds lacks fields, so that each item has to be read from the table as well.
    pub fetches: bool,
    /// Whether it sees every write that has been acknowledged.
    pub is_consistent: bool,
    /// Whether it reads every document: by a Scan, or by Queries that nothing narrows or stops.
    pub is_scan: bool,
    /// Whether it reads its ranges from their ends.
    pub is_backward: bool,
    pub merge: KeyMerge,
    /// For each range, how many bytes at the start of its sort keys are the same in all of them.
    pub prefixes: Vec<usize>,
    /// Into how many shards each range of values is divided.
    pub shards: u64,
    /// Whether every item or entry in its ranges is a match.
    pub is_exact: bool,
    /// Whether an array can put one document at several of its keys.
    pub has_duplicates: bool,
    /// Whether a write has ever taken a document from one of its keys to another, for all that is known.
    pub has_moves: bool,
    /// Whether the values that `distinct` asks for follow the prefixes, so that it can skip from one to the next.
    pub lists_values: bool,
    /// Whether a write can take a document that still matches from one key of the route to another.
    pub can_move: bool,
}

/// How the ranges of an access are merged by their sort keys, before any item is fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyMerge {
    /// They are read one by one.
    None,
    /// Into the order of the index, which is MongoDB's where there is no sort.
    WholeKey,
    /// By what follows each range's prefix, which is the order of the sort.
    AfterPrefix,
}

/// Indexes go by their names in the plan.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Via {
    Table,
    Lsi(String),
    Gsi(String),
    Entries(String),
    /// Only as what is charged. No [`Access`] goes through them.
    Counters,
    /// Likewise: the change log, and the order of a capped collection.
    Log,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Method {
    /// GetItem, or BatchGetItem for several keys.
    Get(Vec<ItemKey>),
    /// One Query for each range.
    Query(Vec<KeyRange>),
    Scan,
}

/// The tests on one field that a key takes care of.
#[derive(Clone, Debug, PartialEq)]
pub struct Bound {
    pub path: Path,
    pub tests: Vec<dynaport_mql::Test>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    /// The operation asks for none, or the route reads only one document.
    Any,
    /// Each range comes in the order asked for, but for keys that were cut.
    Forward,
    Backward,
    /// Every match has to be read and then sorted.
    InMemory,
}

impl Route {
    pub fn new(table: &Table, operation: &Operation) -> Self {
        Self::steered(table, operation, &Steering::default())
    }

    pub fn steered(table: &Table, operation: &Operation, steering: &Steering) -> Self {
        let mut route = Route { accesses: Vec::new(), limit: operation.limit };
        if operation.verb == dynaport_mql::Verb::Insert {
            return route;
        }
        let whole = candidate::best(table, operation, steering, &operation.filter.conjuncts());
        route.accesses = Self::by_branch(table, operation, steering, whole.selectivity)
            .or_else(|| Self::in_insertion_order(table, operation, steering, &whole))
            .unwrap_or_else(|| vec![whole.access]);
        route
    }

    /// In place of a read of the whole table, which is in the order of insertion only for ObjectIds.
    fn in_insertion_order(
        table: &Table,
        operation: &Operation,
        steering: &Steering,
        whole: &RatedAccess,
    ) -> Option<Vec<Access>> {
        let has_object_ids = table.observed().has_object_ids;
        let is_wanted = match steering.natural {
            Some(_) => !has_object_ids,
            None => {
                operation.sort.is_empty()
                    && !operation.ignores_order
                    && steering.index.as_deref() != Some(ID_INDEX)
                    && !candidate::bounds_field(&operation.filter.conjuncts(), &Path::id())
                    && !is_clustered(table)
            }
        };
        let is_whole_table = whole.selectivity == 0 && whole.access.via == Via::Table;
        if !(is_wanted && is_whole_table && table.indexes().last().is_some_and(Index::is_insertion_order)) {
            return None;
        }
        let by_stamp = Steering { index: Some(names::NATURAL.into()), ..Steering::default() };
        let by_stamp = candidate::best(table, operation, &by_stamp, &operation.filter.conjuncts()).access;
        let by_stamp = Access { is_backward: steering.natural == Some(true), can_move: false, ..by_stamp };
        let mut by_object_id = whole.access.clone();
        if let Method::Query(shards) = &mut by_object_id.method {
            let (least, past) = ranges::OBJECT_IDS;
            shards.iter_mut().for_each(|shard| shard.sort = SortRange::Between(least.into(), past.into()));
        }
        Some([by_stamp].into_iter().chain(has_object_ids.then_some(by_object_id)).collect())
    }

    /// Opening an `$or` costs requests, so every branch has to be narrower than the whole.
    fn by_branch(
        table: &Table,
        operation: &Operation,
        steering: &Steering,
        selectivity: u32,
    ) -> Option<Vec<Access>> {
        let branches = Some(operation.filter.branches(MAX_BRANCHES)).filter(|branches| branches.len() > 1)?;
        let mut room = MAX_RANGES;
        let access = |branch: &Vec<&Condition>| {
            let choice = candidate::best(table, operation, steering, branch);
            let mut access = (choice.selectivity > selectivity).then_some(choice.access)?;
            // The document may go to another branch.
            access.can_move |= choice.has_mutable_key;
            room = room.checked_sub(access.fan_out())?;
            // A single document needs no sorting, but it has its place among those of the other branches.
            if access.order == Order::Any && !operation.sort.is_empty() {
                access.order = Order::Forward;
            }
            Some(access)
        };
        branches.iter().map(access).collect()
    }

    /// Whether it reads the whole collection.
    pub fn scans(&self) -> bool {
        self.accesses.iter().any(|access| access.is_scan)
    }

    /// Whether it has several accesses whose sort keys can be compared, and so be merged.
    pub fn interleaves(&self) -> bool {
        let [first, rest @ ..] = &self.accesses[..] else { return false };
        let is_alike = |other: &Access| {
            (other.via == first.via || first.via.is_insertion_order())
                && other.is_backward == first.is_backward
        };
        !rest.is_empty()
            && self.accesses.iter().all(|access| access.merge == KeyMerge::WholeKey && is_alike(access))
    }
}

impl Access {
    /// How many items to ask of each range at first, if `wanted` are expected to be taken of them all.
    pub fn first_page(&self, wanted: u64) -> u64 {
        // A hash spreads them evenly, and a random count seldom passes its mean by two standard deviations.
        let mean = wanted / self.shards;
        let share = if self.shards > 1 { mean.saturating_add(2 * mean.isqrt() + 1) } else { wanted };
        // Asking for less than a unit's worth would save nothing.
        let least = if self.fetches { ENTRIES_PER_UNIT } else { 1 };
        share.max(least).min(wanted)
    }

    /// How many keys or ranges it asks for.
    pub fn fan_out(&self) -> usize {
        match &self.method {
            Method::Get(keys) => keys.len(),
            Method::Query(ranges) => ranges.len(),
            Method::Scan => 1,
        }
    }
}

impl Via {
    pub fn of(index: &Index) -> Self {
        match index.storage {
            Storage::Entries => Self::Entries(index.name.to_string()),
            Storage::Lsi => Self::Lsi(index.name.to_string()),
            Storage::Gsi => Self::Gsi(index.name.to_string()),
            Storage::Key | Storage::None => Self::Table,
        }
    }

    pub fn is_insertion_order(&self) -> bool {
        self.index() == Some(names::NATURAL)
    }

    pub fn index(&self) -> Option<&str> {
        match self {
            Self::Table | Self::Counters | Self::Log => None,
            Self::Lsi(name) | Self::Gsi(name) | Self::Entries(name) => Some(name),
        }
    }
}
