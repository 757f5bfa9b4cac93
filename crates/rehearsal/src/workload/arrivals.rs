//! When a flow's events happen.

use dynaport_layout::partition::Period;

use super::SECONDS;
use crate::Flow;
use crate::random::Random;

pub(super) enum Arrivals<'a> {
    /// Events so small that they are simulated as a continuous rate.
    Continuous(&'a Flow),
    /// How many events there are in each second.
    Drawn(Vec<f64>),
}

impl Arrivals<'_> {
    /// Draws at least one event, so that the rehearsed hour includes even the rarest burst.
    pub fn drawn(flow: &Flow, mut random: Random) -> Arrivals<'_> {
        let mut counts: Vec<f64> =
            (0..SECONDS).map(|second| random.poisson(rate(flow, second as f64 + 0.5))).collect();
        if mean_rate(flow) > 0.0 && counts.iter().all(|&count| count == 0.0) {
            counts[random.below(SECONDS)] = 1.0;
        }
        Arrivals::Drawn(counts)
    }

    pub fn seconds_with_bursts(&self) -> impl Iterator<Item = usize> {
        let counts = match self {
            Arrivals::Continuous(_) => &[][..],
            Arrivals::Drawn(counts) => counts,
        };
        (0..counts.len()).filter(|&second| counts[second] > 0.0)
    }

    /// A second with a drawn event is always a period of its own.
    pub fn during(&self, period: Period) -> f64 {
        match self {
            Arrivals::Continuous(flow) => rate(flow, period.start.midpoint(period.end)) * period.seconds(),
            Arrivals::Drawn(counts) => counts[period.start as usize],
        }
    }
}

pub(super) fn mean_rate(flow: &Flow) -> f64 {
    rate(flow, SECONDS as f64 / 2.0)
}

fn rate(flow: &Flow, time: f64) -> f64 {
    (flow.per_second + (flow.per_second_at_end - flow.per_second) * time / SECONDS as f64).max(0.0)
}
