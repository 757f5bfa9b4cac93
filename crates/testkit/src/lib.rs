//! What dynaport's tests share: a real MongoDB to compare with, public data and random BSON.

pub mod arbitrary;
mod data;
mod mongod;
mod tools;

pub use arbitrary::config;
pub use data::{CorpusCase, bson_corpus, shared_data};
pub use mongod::Mongod;
pub use tools::{app, tool};
