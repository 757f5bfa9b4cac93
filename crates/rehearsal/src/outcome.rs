//! What a rehearsal found. Every figure is simulated.

use dynaport_layout::partition::Model;
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcome {
    pub model: Model,
    /// How much virtual time was rehearsed. For a bulk load, how long it took.
    pub seconds: f64,
    /// Of all units, the share that was refused at the first attempt.
    pub throttled_share: f64,
    /// Of the provisioned capacity, the most that this pattern of traffic can use.
    pub usable_share: f64,
    /// In the scenario's order.
    pub resources: Vec<ResourceOutcome>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ResourceOutcome {
    pub name: String,
    /// At the end.
    pub partitions: u64,
    pub splits_for_heat: u64,
    pub throttled_share: f64,
    pub usable_share: f64,
    /// Of the write units, the share that was held up by a GSI.
    pub back_pressure_share: f64,
    /// The hottest first.
    pub hottest_keys: Vec<HotKey>,
    pub timeline: Vec<Moment>,
    /// For each band of partitions and each moment, the peak demand on the band's busiest partition over
    /// what it can serve. Above 1 is throttled.
    pub heat: Vec<Vec<f64>>,
}

/// A partition key, and the most that was asked of it in one second.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HotKey {
    pub label: String,
    pub peak_write_units: f64,
    pub peak_read_units: f64,
    /// Whether that is more than one partition gives.
    pub is_hot: bool,
}

/// Units a second, averaged from `second` until the next moment.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Moment {
    pub second: f64,
    pub demanded_writes: f64,
    pub consumed_writes: f64,
    pub provisioned_writes: f64,
    pub demanded_reads: f64,
    pub consumed_reads: f64,
    pub provisioned_reads: f64,
}
