//! Runs MongoDB's reads, writes and transactions on DynamoDB.

mod activity;
mod aggregate;
mod catalog_cache;
mod collection;
mod define;
mod error;
mod maintain;
mod query;
mod read;
mod store;
mod transaction;
mod versioned;
mod write;

pub use activity::Activity;
pub use collection::Collection;
pub use define::{DataSize, Design, IndexesCreated, Statistics};
pub use dynaport_layout::plan::{Bucket, IndexPlan, KeyPart, Storage};
pub use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue};
pub use dynaport_mql::{Aggregation, Code, Error, Modification, Namespace, Query, Return};
pub use error::Result;
pub use maintain::scrub::{Damage, RepairObserver, RepairOptions, Repaired, Repairer, ScrubTally};
pub use query::{Documents, Found, Inserted, Updated};
pub use read::{Batches, CacheLimits, CacheUse};
pub use store::{Scans, Settings, Store};
pub use transaction::Transaction;
pub use versioned::Versioned;
