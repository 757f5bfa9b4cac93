//! How much DynamoDB takes in one request.

/// The puts and deletes of a BatchWriteItem.
pub const MAX_BATCH_WRITE_ITEMS: usize = 25;

/// The keys of a BatchGetItem.
pub const MAX_BATCH_GET_KEYS: usize = 100;

/// The tables of an account in one Region, unless its quota has been raised.
pub const DEFAULT_TABLE_QUOTA: usize = 2500;
