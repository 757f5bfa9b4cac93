//! The sizes by which DynamoDB bills an item.

pub const WRITE_UNIT_BYTES: f64 = 1024.0;
pub const READ_UNIT_BYTES: f64 = 4096.0;
