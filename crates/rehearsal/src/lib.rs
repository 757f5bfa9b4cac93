//! Simulates traffic on DynamoDB's partitions in virtual time, without I/O.
//!
//! The rules are those of [`dynaport_layout::partition`]. This crate decides where traffic falls, at a cost that
//! grows with neither the rate nor the number of partitions: steady traffic is a continuous rate, only bursts are
//! drawn at random, and partitions with the same traffic are simulated as one. The same scenario always has the
//! same outcome. `docs/internals/rehearsal.md` gives the assumptions.

mod chart;
mod groups;
mod keys;
mod load;
mod outcome;
mod random;
mod scenario;
mod workload;

pub use dynaport_layout::partition::Model;

pub use crate::load::rehearse_load;
pub use crate::outcome::{HotKey, Outcome, ResourceOutcome, TimelinePoint};
pub use crate::scenario::{Flow, HeavyKey, Keys, Resource, ResourceAccess, Scenario};
pub use crate::workload::rehearse_workload;
