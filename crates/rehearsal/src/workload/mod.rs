//! An hour of an application's traffic.
//!
//! The hour is cut into periods: a second for each in which a burst arrives, and up to a minute between
//! them. In each period every resource is first offered its traffic, and says what share it would
//! accept. Only then is anything consumed, because a write that one resource refuses reaches no other.

mod arrivals;
mod bursts;
mod placement;
mod stage;
mod stream;
mod tally;

use dynaport_layout::partition::{Model, Period};

use self::arrivals::Arrivals;
use self::stage::{Stage, Verdict};
use crate::chance::Chance;
use crate::chart::MOMENTS;
use crate::outcome::share;
use crate::{Outcome, Scenario};

const SECONDS: usize = 3_600;

/// An hour of the scenario's flows, on tables that already hold their data.
pub fn rehearse_workload(scenario: &Scenario, model: Model) -> Outcome {
    let mut stages: Vec<_> =
        (0..scenario.resources.len()).map(|at| Stage::new(scenario, at, model)).collect();
    let arrivals = |(at, flow)| match stages.iter().any(|stage| stage.feels_each_event_of(at)) {
        true => Arrivals::drawn(flow, Chance::new(scenario.seed, at as u64)),
        false => Arrivals::Fluid(flow),
    };
    let arrivals: Vec<_> = scenario.flows.iter().enumerate().map(arrivals).collect();

    for period in periods(&arrivals) {
        let mut verdicts = vec![Verdict::default(); arrivals.len()];
        stages.iter_mut().for_each(|stage| stage.offer(period, &arrivals, &mut verdicts));
        stages.iter_mut().for_each(|stage| stage.consume(period, &verdicts));
    }

    let demanded: f64 = stages.iter().map(|stage| stage.tally.demanded()).sum();
    let consumed: f64 = stages.iter().map(|stage| stage.tally.consumed()).sum();
    let resources: Vec<_> = stages.into_iter().map(Stage::finish).collect();
    Outcome {
        model,
        seconds: SECONDS as f64,
        throttled_share: share(demanded - consumed, demanded),
        usable_share: resources.iter().map(|resource| resource.usable_share).fold(1.0, f64::min),
        resources,
    }
}

fn periods(arrivals: &[Arrivals]) -> Vec<Period> {
    let mut is_edge: Vec<bool> = (0..=SECONDS).map(|second| second % (SECONDS / MOMENTS) == 0).collect();
    for second in arrivals.iter().flat_map(Arrivals::seconds_with_bursts) {
        is_edge[second..=second + 1].fill(true);
    }
    let edges: Vec<f64> =
        (0..=SECONDS).filter(|&second| is_edge[second]).map(|second| second as f64).collect();
    edges.windows(2).map(|edges| Period { start: edges[0], end: edges[1] }).collect()
}
