//! Simulates traffic on DynamoDB's partitions in virtual time, without I/O.
//!
//! The rules are those of [`dynaport_layout::partition`]. This crate decides where traffic falls, at a
//! cost that grows with neither the rate nor the number of partitions: even traffic is a fluid, only
//! bursts are drawn, and partitions that fare alike are simulated as one. The same scenario always has
//! the same outcome. `docs/internals/rehearsal.md` gives the assumptions.

mod chance;
mod chart;
mod keys;
mod load;
mod outcome;
mod scenario;
mod sites;
mod workload;

pub use dynaport_layout::partition::Model;

pub use crate::load::rehearse_load;
pub use crate::outcome::{HotKey, Moment, Outcome, ResourceOutcome};
pub use crate::scenario::{Flow, HeavyKey, Keys, Resource, Scenario, Touch};
pub use crate::workload::rehearse_workload;
