//! dynaport's shared state in DynamoDB: records, each collection's lifecycle, and leases.
//!
//! Any process may be killed or frozen at any time, so all that it must remember is in one table, the [`Catalog`].
//!
//! - [`Kind`] lists every kind of record. No other crate can add one.
//! - A collection's [`Definition`] holds its plan and its [`Lifecycle`], which says where it stands.
//! - Every write is a compare-and-swap. A [`Record`] is compared with the value that was read. Definitions are
//!   compared by the catalog's version, which rises with each change, and which gateways watch.
//! - A [`Lease`] lets one process at a time do a job. A [`WriteFence`] makes DynamoDB refuse the late requests of a
//!   process that has lost its lease.
//!
//! What is written as often as documents are, and expires by itself, is in a second table: the [`log`].

#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

mod amend;
mod catalog;
mod collection;
mod contents;
mod error;
mod fence;
mod fleet;
mod format_1;
mod item;
mod lease;
pub mod log;
mod record;
pub mod share;
mod swap;
mod upgrade;
mod watch;

pub use amend::Amendment;
pub use catalog::Catalog;
pub use collection::{
    CopyInfo, CopyTally, Definition, Expiry, Keying, Lifecycle, Origin, Phase, RekeyStep, Service, Shadow,
    SourceRanges, Verification, WriteOwner,
};
pub use contents::Contents;
pub use error::Error;
pub use fence::WriteFence;
pub use lease::{Holder, LATEST_LANDING, Lease, Leases, Stalls};
pub use record::{
    Blockers, CarriedView, CopyProgress, DeclaredSchema, ExpiryStream, FollowState, HotKey, KeysMoved, Kind,
    LateBatches, LooseParts, PartProgress, PendingScrub, Place, Record, RegionSwitch, RekeyProgress,
    RekeyRound, RekeySuspects, Restoring, ScrubCheckpoint, ScrubPass, ScrubTally, StagedDocument,
    StagedParts, StreamWatch, UnstorableDocument, VerifyProgress, VerifyRound, VerifyTally, WayBack,
    WorkPart, Written,
};
pub use swap::CatalogItem;
pub use watch::{Watch, WatchScope};
