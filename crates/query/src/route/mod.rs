//! The router: which DynamoDB requests answer an operation.
//!
//! A [`Route`] is a value, so the planner can price it, `explain` can print it and an executor can run
//! it. It reads at least every document that matches; the whole filter is always applied again to what
//! it reads. The choice rests on the plan alone, never on statistics, so that all of them agree. Nor
//! does it rest on the limit, so that all the pages of one query come in the same order.

mod bound;
mod candidate;
mod display;
mod implication;
mod order;
mod ranges;

use dynaport_mql::{Condition, Operation, Path};

use dynaport_layout::plan::Storage;
use dynaport_layout::{Index, ItemKey, KeyRange, Table};

/// An `$or` is opened into at most this many branches.
const MAX_BRANCHES: usize = 1000;

/// No route has more keys or ranges than this, whether by `$in`, `$or`, buckets or shards.
pub(crate) const MAX_RANGES: usize = 10_000;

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
    /// Whether its keys or ranges lie in the shards of a table that has no other partition key. Unless
    /// another order is asked for, they are merged into that of the sort key.
    pub is_interleaved: bool,
    /// Whether a write can take a document that still matches from one key of the route to another.
    pub can_move: bool,
}

/// Indexes go by their names in the plan.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Via {
    Table,
    Lsi(String),
    Gsi(String),
    Entries(String),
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
        let mut route = Route { accesses: Vec::new(), limit: operation.limit };
        if operation.verb == dynaport_mql::Verb::Insert {
            return route;
        }
        let whole = candidate::best(table, operation, &operation.filter.conjuncts());
        route.accesses =
            Self::by_branch(table, operation, whole.selectivity).unwrap_or_else(|| vec![whole.access]);
        route
    }

    /// Opening an `$or` costs requests, so every branch has to be narrower than the whole.
    fn by_branch(table: &Table, operation: &Operation, selectivity: u32) -> Option<Vec<Access>> {
        let branches = Some(operation.filter.branches(MAX_BRANCHES)).filter(|branches| branches.len() > 1)?;
        let mut room = MAX_RANGES;
        let access = |branch: &Vec<&Condition>| {
            let choice = candidate::best(table, operation, branch);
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

    /// Whether several requests are merged into the order of the table's sort key, when no other is asked for.
    pub fn interleaves(&self) -> bool {
        let streams = |access: &Access| match &access.method {
            Method::Query(ranges) => ranges.len(),
            _ => 1,
        };
        self.accesses.iter().all(|access| access.is_interleaved)
            && self.accesses.iter().map(streams).sum::<usize>() > 1
    }
}

impl Access {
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

    pub fn index(&self) -> Option<&str> {
        match self {
            Self::Table => None,
            Self::Lsi(name) | Self::Gsi(name) | Self::Entries(name) => Some(name),
        }
    }
}
