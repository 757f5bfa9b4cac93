//! The part of a table that a leading `$sample` draws from. Every document is about as likely to be in it.

use dynaport_layout::Table;
use dynaport_layout::key::Part;
use dynaport_mql::{Operation, Path};

/// The part holds at least so many documents for each that is drawn, and at least [`MIN_POOL`].
const POOL_FACTOR: u64 = 4;
/// With fewer, the uneven gaps between hashes would favour some documents.
const MIN_POOL: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    /// So many items in a row of a Scan, from a random place. Each has a partition key of its own, so that order is a hash's.
    Window(u64),
    /// Whole shards, in a random order, until they have given so many. A shard is in the order of `_id`, where no
    /// place can be picked evenly without reading it.
    Shards(u64),
}

impl Sampling {
    pub(super) fn choose(table: &Table, operation: &Operation) -> Option<Self> {
        let pool = operation.sampled?.saturating_mul(POOL_FACTOR).max(MIN_POOL);
        match (&table.key().partition[..], &table.key().sort[..]) {
            ([Part::Shard { count: 2.., of }], _) if *of == [Path::id()] => Some(Self::Shards(pool)),
            (_, []) => Some(Self::Window(pool)),
            _ => None,
        }
    }
}
