//! What a rehearsal found. Every figure is simulated.

use std::collections::HashSet;

use dynaport_layout::partition::{
    Access, Capacity, Model, PARTITION_READ_UNITS, PARTITION_WRITE_UNITS, Units,
};
use serde::Serialize;

const KEYS_SHOWN: usize = 8;
const ROUNDING: f64 = 1e-9;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outcome {
    pub model: Model,
    /// How much virtual time was rehearsed. For a bulk load, how long it took.
    pub seconds: f64,
    /// Of all units, the share that was refused at the first attempt.
    pub throttled_share: f64,
    /// Of the provisioned capacity, the most that this pattern of traffic can use: its throughput if it
    /// were sent, in order, exactly as fast as its busiest partition and the table allow.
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
    /// What its own limits refused, and what back-pressure did.
    pub throttled_share: f64,
    pub usable_share: f64,
    /// Of the write units, the share that was held up by a GSI.
    pub back_pressure_share: f64,
    /// The hottest first.
    pub hottest_keys: Vec<HotKey>,
    pub timeline: Vec<TimelinePoint>,
    /// For each band of partitions and each point of the timeline, the peak demand on the band's busiest partition
    /// over what it can serve. Above 1 is throttled.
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

/// Units a second, averaged from `second` until the next point.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct TimelinePoint {
    pub second: f64,
    pub demanded_writes: f64,
    pub consumed_writes: f64,
    pub provisioned_writes: f64,
    pub demanded_reads: f64,
    pub consumed_reads: f64,
    pub provisioned_reads: f64,
}

impl HotKey {
    /// A key is hot by its `peak` in one second, or by its `total` over the whole time.
    pub(crate) fn new(label: &str, peak: Units, total: Units, seconds: f64, capacity: &Capacity) -> HotKey {
        let outlasts = |units: Units, seconds: f64| {
            let takes = |access| capacity.seconds_for(access, units[access]);
            Access::BOTH.into_iter().any(|access| takes(access) > seconds * (1.0 + ROUNDING))
        };
        HotKey {
            label: label.to_owned(),
            peak_write_units: peak.writes,
            peak_read_units: peak.reads,
            is_hot: outlasts(peak, 1.0) || outlasts(total, seconds.max(1.0)),
        }
    }

    /// The hottest of the keys that had any traffic, one for each label.
    pub(crate) fn hottest(mut keys: Vec<HotKey>) -> Vec<HotKey> {
        let heat = |key: &HotKey| {
            (key.peak_write_units / PARTITION_WRITE_UNITS).max(key.peak_read_units / PARTITION_READ_UNITS)
        };
        keys.sort_by(|a, b| b.is_hot.cmp(&a.is_hot).then(heat(b).total_cmp(&heat(a))));
        let mut labels = HashSet::new();
        keys.retain(|key| heat(key) > 0.0 && labels.insert(key.label.clone()));
        keys.truncate(KEYS_SHOWN);
        keys
    }
}

/// `part` over `whole`, made exactly 0 or 1 where it differs from those only by rounding error.
pub(crate) fn share(part: f64, whole: f64) -> f64 {
    match part / whole {
        share if share > 1.0 - ROUNDING => 1.0,
        share if share > ROUNDING => share,
        _ => 0.0,
    }
}
