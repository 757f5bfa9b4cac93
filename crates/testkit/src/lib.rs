//! What dynaport's tests share: a real MongoDB to compare with, public data and random BSON.

pub mod arbitrary;
mod awkward;
mod cluster;
mod connection;
mod data;
mod differences;
mod mock_server;
mod mongod;
mod replica_set;
mod tools;
mod valkey;
pub mod values;

pub use arbitrary::config;
pub use awkward::{Awkward, UpdateText};
pub use cluster::Cluster;
pub use connection::Connection;
pub use data::{CorpusCase, bson_corpus, shared_data};
pub use differences::{Differences, seeds, seeds_or};
pub use mock_server::mock_server;
pub use mongod::Mongod;
pub use replica_set::ReplicaSet;
pub use tools::{app, is_thorough, program, tool, whole_app};
pub use valkey::Valkey;
