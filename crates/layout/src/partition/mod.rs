//! How DynamoDB shares a table's capacity among its partitions.
//!
//! The rehearsal runs these rules in virtual time, and the embedded DynamoDB in real time, so time is
//! passed in, as seconds from any origin. `docs/internals/rehearsal.md` lists what the rules assume.

mod capacity;
mod meter;

use std::fmt;
use std::ops::{Index, IndexMut};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use self::capacity::{Capacity, Partition};

/// The most write units that one partition serves in a second.
pub const PARTITION_WRITE_UNITS: f64 = 1_000.0;
/// The most read units that one partition serves in a second.
pub const PARTITION_READ_UNITS: f64 = 3_000.0;
/// The size at which a partition splits.
pub const PARTITION_BYTES: f64 = 10.0 * 1024.0 * 1024.0 * 1024.0;
/// How long unused capacity keeps.
pub const BURST_SECONDS: f64 = 300.0;
/// How long a partition stays hot before it splits. AWS publishes no figure.
pub(crate) const SPLIT_AFTER_SECONDS: f64 = 300.0;
/// A bulk load spreads its writes over partitions by shuffling blocks of at most this size.
pub const SHUFFLE_BYTES: usize = 24 * 1024 * 1024;

/// The rules by which partitions get their capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Model {
    /// A partition may draw on all of the table's capacity, up to its own ceiling, and splits if it stays hot.
    Today,
    /// Each partition gets an even share of the table's capacity, and no more.
    Classic,
}

/// Reads and writes are provisioned and limited apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

/// Capacity units of both kinds.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Units {
    pub reads: f64,
    pub writes: f64,
}

/// A stretch of time within which the order of requests does not matter.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Period {
    pub start: f64,
    pub end: f64,
}

/// How many partitions a table needs for its capacity and its size.
pub fn partitions_for(provisioned: Units, bytes: f64) -> u64 {
    let for_capacity = provisioned.reads / PARTITION_READ_UNITS + provisioned.writes / PARTITION_WRITE_UNITS;
    for_capacity.max(bytes / PARTITION_BYTES).max(1.0).ceil() as u64
}

impl Access {
    pub const BOTH: [Access; 2] = [Access::Read, Access::Write];

    /// The most units of this kind that one partition serves in a second.
    pub fn ceiling(self) -> f64 {
        match self {
            Access::Read => PARTITION_READ_UNITS,
            Access::Write => PARTITION_WRITE_UNITS,
        }
    }
}

impl Period {
    /// The whole second that holds an instant.
    pub fn second_of(time: f64) -> Period {
        Period { start: time.floor(), end: time.floor() + 1.0 }
    }

    pub fn seconds(self) -> f64 {
        self.end - self.start
    }
}

impl Index<Access> for Units {
    type Output = f64;

    fn index(&self, access: Access) -> &f64 {
        match access {
            Access::Read => &self.reads,
            Access::Write => &self.writes,
        }
    }
}

impl IndexMut<Access> for Units {
    fn index_mut(&mut self, access: Access) -> &mut f64 {
        match access {
            Access::Read => &mut self.reads,
            Access::Write => &mut self.writes,
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Model::Today => "today",
            Model::Classic => "classic",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the partition models are `today` and `classic`")]
pub struct UnknownModel;

impl FromStr for Model {
    type Err = UnknownModel;

    fn from_str(name: &str) -> Result<Model, UnknownModel> {
        match name {
            "today" => Ok(Model::Today),
            "classic" => Ok(Model::Classic),
            _ => Err(UnknownModel),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_follow_capacity_or_size_whichever_needs_more() {
        let count =
            |reads, writes, full: f64| partitions_for(Units { reads, writes }, full * PARTITION_BYTES);
        assert_eq!(count(0.0, 0.0, 0.0), 1);
        assert_eq!(count(1_000.0, 500.0, 0.0), 1);
        assert_eq!(count(1_000.0, 1_000.0, 0.0), 2);
        assert_eq!(count(5_000.0, 2_000.0, 3.5), 4);
        assert_eq!(count(5_000.0, 2_000.0, 10_000.5), 10_001);
    }
}
