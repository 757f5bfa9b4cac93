//! The one way to DynamoDB: client, retries, deadlines, bulk writes, streams and Regions.
//!
//! The SDK supplies credentials, endpoints and connections. Its own retries are off; every request goes
//! through one function here, which knows which failures are worth another try.

#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

mod action;
mod backups;
mod body;
mod bulk;
mod capabilities;
mod client;
mod collection;
mod connection;
mod deadline;
mod direct;
mod endpoint;
mod error;
mod host;
mod hot_keys;
pub mod limits;
mod metadata;
mod meter;
mod observer;
mod probe;
mod query;
mod read;
mod regions;
mod remedy;
mod request;
mod retry;
mod segments;
mod settings;
mod stream;
mod tables;
mod target;
mod throttling;
mod transact_get;
mod warm;
mod write;

pub use action::{Action, Outcome, Refusal};
pub use bulk::{BulkOptions, BulkWriter, Settled, ThrottleReason};
pub use capabilities::Capabilities;
pub use client::Dynamo;
pub use collection::CollectionTables;
pub use deadline::{Admission, Deadline};
pub use endpoint::Endpoint;
pub use error::Error;
pub use host::{Backoff, Clock, Host, Random, Watched};
pub use hot_keys::ThrottledKey;
pub use meter::{Consumed, Meter};
pub use observer::{Event, RequestObserver};
pub use probe::{Permission, Quotas};
pub use query::{ExclusiveStartKey, Page, Query};
pub use read::{Consistency, Pages, Segment};
pub use regions::{Epoch, EpochTable, RepairState, Routing, StaleReads, Switch};
pub use remedy::Remedy;
pub use retry::{RetryCounts, RetryPolicy};
pub use segments::ScanPosition;
pub use settings::TableSettings;
pub use stream::{StreamPosition, StreamReader, StreamRecord};
pub use tables::{Presence, TableSize, Tables};
pub use target::{InvalidTarget, Target};
pub use write::{Change, Write};
