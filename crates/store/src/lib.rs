//! Runs MongoDB's reads, writes and transactions on DynamoDB.
//!
//! A [`Store`] serves the collections of one target, and gives MongoDB's answer or an [`Error`] with MongoDB's code.
//! It is what `dynaport serve` runs on, so a Rust program and gateways can share the same tables.
//!
//! ```
//! use dynaport_store::{Builder, Dynamo, Prefix, Query, Settings, Store};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! // On AWS: Dynamo::connect(&Target::Aws { region: None }).await?
//! let dynamo = Dynamo::embedded(&dynaport_local::Local::in_memory()?);
//! let store = Store::open(dynamo, Prefix::default(), Settings::default()).await?;
//!
//! let orders = store.collection("shop.orders".parse()?);
//! orders.insert_one(Builder::new().with("_id", 1).with("total", 25).finish()).await?;
//! let by_id = Query::matching(Builder::new().with("_id", 1).finish());
//! assert!(orders.find_one(by_id).await?.is_some());
//!
//! store.close().await;
//! # Ok(())
//! # }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Reach DynamoDB | [`Dynamo`], for a [`Target`] or an [`Endpoint`] |
//! | Read and write documents | [`Collection`], with a [`Query`], a [`Modification`] or an [`Aggregation`] |
//! | Change several documents atomically | [`Transaction`] |
//! | Follow changes | [`ChangeStream`], or for a capped collection [`Tail`] |
//! | Write a document only if nobody else has | [`Versioned`] |
//! | Choose a new collection's keys | [`Design`] |
//! | Change a collection's keys | [`rekey`] |
//! | Mend index entries | [`Repairer`] |
//!
//! The embedded DynamoDB is not linked by default. Depend on `dynaport-local` as above, or enable the cargo feature
//! `local`, with which [`Dynamo::connect`] opens a [`Target::Local`].

#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

mod activity;
mod catalog_cache;
mod changes;
mod collection;
mod ddl;
mod error;
mod exec;
mod maintain;
mod query;
pub mod rekey;
mod sessions;
mod store;
mod trace;
mod transaction;
mod versioned;
mod write;

pub use activity::Activity;
pub use changes::{ChangeStream, micros_of_timestamp, timestamp_of_micros};
pub use collection::Collection;
pub use ddl::{DataSize, Design, IndexesCreated, Statistics};
pub use dynaport_catalog::log::{SessionKey, TransactionKey};
pub use dynaport_dynamo::{
    Capabilities, Clock, Dynamo, Endpoint, Error as DynamoError, Host, InvalidTarget, Random, RetryPolicy,
    Routing, StaleReads, Target,
};
pub use dynaport_layout::names::Prefix;
pub use dynaport_layout::plan::{Bucket, IndexPlan, KeyPart, Storage};
pub use dynaport_mql::command::{Image, WatchOptions, WatchStart};
pub use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue};
pub use dynaport_mql::{Aggregation, Code, Error, Modification, Namespace, Query, Return};
pub use dynaport_query::QueryPlan;
pub use error::Result;
pub use exec::{Batches, CacheLimits, CacheUse, Tail};
pub use maintain::scrub::{Damage, RepairObserver, RepairOptions, Repaired, Repairer, ScrubTally};
pub use query::{Documents, Found, Inserted, Updated};
pub use sessions::WriteClaim;
pub use store::{Scans, Settings, Store};
pub use trace::Trace;
pub use transaction::{Losses, Transaction, rename_staged_tables};
pub use versioned::Versioned;
pub use write::WRITE_CONCURRENCY;
