//! The bulk load.
//!
//! The copy keeps a fixed number of batches in flight, so it goes no faster than the slowest partition
//! of any resource. Each step finds that pace and keeps it for a while; the steps grow with the time
//! that has passed.

mod target;

use dynaport_layout::partition::{Model, Period};

use self::target::ResourceLoad;
use crate::chart::MOMENTS;
use crate::outcome::share;
use crate::{Outcome, Scenario};

/// The copy's shuffle ends a block at this size, even if it is short of its length.
const BLOCK_BYTES: f64 = dynaport_layout::partition::SHUFFLE_BYTES as f64;
/// Short enough to time the first splits for heat.
const FIRST_STEP_SECONDS: f64 = 60.0;
/// A later step lasts this share of the time so far.
const STEP_GROWTH: f64 = 0.03;

/// The bulk load into empty tables, which share `write_units_per_second` by the size of their loads.
pub fn rehearse_load(
    scenario: &Scenario,
    model: Model,
    write_units_per_second: f64,
    shuffle_length: usize,
) -> Outcome {
    let units: f64 = scenario.resources.iter().map(|resource| resource.load_units).sum();
    // A pace is the share of the whole load that is sent in a second.
    let full_pace = if units > 0.0 { write_units_per_second.max(1.0) / units } else { 0.0 };
    let block = block_share(scenario, shuffle_length);
    let mut targets: Vec<_> = (0..scenario.resources.len())
        .map(|at| ResourceLoad::new(scenario, at, model, full_pace, block))
        .collect();

    let (mut now, mut loaded, mut throttled) = (0.0, 0.0, 0.0);
    while units > 0.0 && loaded < 1.0 {
        let limits: Vec<_> = targets.iter_mut().map(|target| target.limit(loaded)).collect();
        let pace = limits.iter().map(|limit| limit.pace).fold(full_pace, f64::min);
        let refused = limits.iter().map(|limit| limit.refused).fold(0.0, f64::max);
        let by_gsis =
            limits.iter().filter(|limit| limit.is_gsi).map(|limit| limit.refused).fold(0.0, f64::max);

        let longest = FIRST_STEP_SECONDS.max(now * STEP_GROWTH);
        let progress = (pace * longest).min(0.5 / MOMENTS as f64).min(1.0 - loaded);
        let period = Period { start: now, end: now + progress / pace };
        for (target, limit) in targets.iter_mut().zip(limits) {
            target.advance(period, progress, limit, by_gsis);
        }
        throttled += progress * refused;
        (now, loaded) = (period.end, loaded + progress);
    }

    Outcome {
        model,
        seconds: now,
        throttled_share: share(throttled, 1.0),
        usable_share: if units > 0.0 { share(1.0, now * full_pace) } else { 1.0 },
        resources: targets.into_iter().map(|target| target.finish(now)).collect(),
    }
}

/// The share of the source that is shuffled together.
fn block_share(scenario: &Scenario, shuffle_length: usize) -> f64 {
    let documents = scenario.resources.first().map_or(0.0, |table| table.items);
    let written = scenario.resources.iter().filter(|resource| !resource.is_gsi);
    let bytes: f64 = written.map(|resource| resource.bytes).sum();
    (shuffle_length.max(1) as f64 / documents).min(BLOCK_BYTES / bytes).min(1.0)
}
