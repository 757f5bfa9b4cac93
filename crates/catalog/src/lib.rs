//! dynaport's shared state in DynamoDB: records, each collection's lifecycle, and leases.

mod catalog;
mod definition;
mod error;
mod fence;
mod lease;
mod pending_scrub;
mod slot;
mod upgrade;
mod version;
mod write_owner;

pub use catalog::{Catalog, Record};
pub use definition::{Amendment, Contents, Definition, Phase, State};
pub use error::Error;
pub use fence::WriteFence;
pub use lease::{Holder, Lease};
pub use pending_scrub::{LATEST_LANDING, PendingScrub};
pub use slot::Slot;
pub use write_owner::{Verified, WriteOwner, Written};
