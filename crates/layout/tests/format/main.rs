//! The stored format: what comes back, and what DynamoDB allows. `crates/oracle` compares keys with mongod's.

mod damage;
mod dynamodb;
mod edits;
mod entries;
mod keys;
mod page;
mod round_trip;
mod support;
