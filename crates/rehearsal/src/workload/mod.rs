//! An hour of an application's traffic.
//!
//! The hour is cut into periods: a second for each in which a burst arrives, and up to a minute between
//! them. In each period every resource is first offered its traffic, and says what share it would
//! accept. Only then is anything consumed, because a write that one resource refuses reaches no other.

mod arrivals;
mod bursts;
mod placement;
mod simulation;
mod stream;
mod totals;

use dynaport_layout::partition::{Model, Period};

use self::arrivals::Arrivals;
use self::simulation::{RefusedShares, ResourceSimulation};
use crate::chart::MOMENTS;
use crate::outcome::share;
use crate::random::Random;
use crate::{Outcome, Scenario};

const SECONDS: usize = 3_600;

/// An hour of the scenario's flows, on tables that already hold their data.
pub fn rehearse_workload(scenario: &Scenario, model: Model) -> Outcome {
    let mut simulations: Vec<_> =
        (0..scenario.resources.len()).map(|at| ResourceSimulation::new(scenario, at, model)).collect();
    let arrivals = |(at, flow)| match simulations.iter().any(|simulation| simulation.has_bursts_from(at)) {
        true => Arrivals::drawn(flow, Random::new(scenario.seed, at as u64)),
        false => Arrivals::Continuous(flow),
    };
    let arrivals: Vec<_> = scenario.flows.iter().enumerate().map(arrivals).collect();

    for period in periods(&arrivals) {
        let mut refusals = vec![RefusedShares::default(); arrivals.len()];
        simulations.iter_mut().for_each(|simulation| simulation.offer(period, &arrivals, &mut refusals));
        simulations.iter_mut().for_each(|simulation| simulation.consume(period, &refusals));
    }

    let demanded: f64 = simulations.iter().map(|simulation| simulation.totals.demanded()).sum();
    let consumed: f64 = simulations.iter().map(|simulation| simulation.totals.consumed()).sum();
    let resources: Vec<_> = simulations.into_iter().map(ResourceSimulation::finish).collect();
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
