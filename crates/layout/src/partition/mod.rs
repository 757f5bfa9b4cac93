//! How DynamoDB shares a table's capacity among its partitions.

use serde::{Deserialize, Serialize};

/// The most write units that one partition serves in a second.
pub const PARTITION_WRITE_UNITS: f64 = 1_000.0;
/// The most read units that one partition serves in a second.
pub const PARTITION_READ_UNITS: f64 = 3_000.0;
/// The size at which a partition splits.
pub const PARTITION_BYTES: f64 = 10.0 * 1024.0 * 1024.0 * 1024.0;

/// The rules by which partitions get their capacity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Model {
    /// Any partition may draw on all of the table's capacity, up to its own ceiling, and splits if it stays hot.
    Today,
    /// Each partition gets an even share of the table's capacity, and no more.
    Classic,
}
