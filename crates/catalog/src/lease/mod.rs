//! A named lease in the catalog: at most one holder at a time, and a dead one is soon replaced.
//!
//! The holder counts its time from before it sent a renewal, and others from after they saw it, so the holder
//! always stops first.

mod gateways;
mod held;
mod lock_file;
mod observe;
mod record;

pub use held::Lease;
pub(crate) use observe::ObservedLeases;
pub use observe::{Leases, Stalls};
pub use record::{Holder, LATEST_LANDING};
