//! Simulates traffic on DynamoDB's partitions in virtual time, without I/O.

mod outcome;
mod scenario;

pub use dynaport_layout::partition::Model;

pub use crate::outcome::{HotKey, Moment, Outcome, ResourceOutcome};
pub use crate::scenario::{Flow, HeavyKey, Keys, Resource, Scenario, Touch};

/// An hour of the scenario's flows, on tables that already hold their data.
pub fn rehearse_workload(_scenario: &Scenario, _model: Model) -> Outcome {
    unimplemented!("the workload rehearsal")
}

/// The bulk load into empty tables.
pub fn rehearse_load(
    _scenario: &Scenario,
    _model: Model,
    _write_units_per_second: f64,
    _shuffle_length: usize,
) -> Outcome {
    unimplemented!("the load rehearsal")
}
