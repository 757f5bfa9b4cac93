//! The reads, or the writes, that one flow sends to one resource.

use dynaport_layout::partition::{Access, BURST_SECONDS, Capacity};

use super::arrivals::mean_rate;
use crate::keys::{self, FollowedKey, KeyShares};
use crate::{Flow, Resource, ResourceAccess, Scenario};

/// A visit that takes more than this share of a partition's capacity for a second is a burst.
const BURST_SHARE: f64 = 0.1;

pub(super) struct TrafficStream<'a> {
    pub flow: usize,
    pub name: &'a str,
    pub access: Access,
    pub units_per_event: f64,
    /// An event makes one visit to each of its keys.
    pub visits_per_event: f64,
    pub visits_per_second: f64,
    pub spread: KeyShares,
}

impl<'a> TrafficStream<'a> {
    /// The streams that reach a resource, and the keys that must be followed for them.
    pub fn all_to(
        scenario: &'a Scenario,
        at: usize,
        partitions: u64,
    ) -> (Vec<TrafficStream<'a>>, Vec<FollowedKey>) {
        let resource = &scenario.resources[at];
        let accesses = || {
            let flows = scenario.flows.iter().enumerate().filter(|(_, flow)| mean_rate(flow) > 0.0);
            let accesses =
                flows.flat_map(|(number, flow)| flow.accesses.iter().map(move |it| (number, flow, it)));
            accesses.filter(move |(_, _, touch)| touch.resource == at)
        };
        let weights = accesses().map(|(_, flow, touch)| (&touch.keys, weight(flow, touch)));
        let mut followed = keys::heaviest(resource, weights, 0.0, scenario.seed);

        let mut streams = Vec::new();
        for (number, flow, touch) in accesses() {
            let visits_per_event = touch.fan_out.max(1.0);
            for (access, units) in [(Access::Read, touch.read_units), (Access::Write, touch.write_units)] {
                if units > 0.0 {
                    let mut stream = TrafficStream {
                        flow: number,
                        name: &flow.name,
                        access,
                        units_per_event: units,
                        visits_per_event,
                        visits_per_second: visits_per_event * mean_rate(flow),
                        spread: KeyShares::new(resource, &touch.keys, &followed),
                    };
                    stream.follow_narrow_tail(resource, partitions, &mut followed, scenario.seed);
                    streams.push(stream);
                }
            }
        }
        (streams, followed)
    }

    /// A steady tail with fewer keys than there are partitions cannot use them all.
    fn follow_narrow_tail(
        &mut self,
        resource: &Resource,
        partitions: u64,
        followed: &mut Vec<FollowedKey>,
        seed: u64,
    ) {
        let tail = FollowedKey::for_tail(resource, self.spread.tail_keys, seed);
        let is_steady = self.visits_per_second * self.spread.tail_share >= tail.copies;
        if is_steady && tail.span(resource.bytes) < partitions as f64 {
            let at = followed.iter().position(|key| key.id == tail.id).unwrap_or_else(|| {
                followed.push(tail);
                followed.len() - 1
            });
            self.spread.shares.push((at, std::mem::take(&mut self.spread.tail_share)));
        }
    }

    pub fn units_per_visit(&self) -> f64 {
        self.units_per_event / self.visits_per_event
    }

    /// Above this many units at once, an event is simulated as a burst and not as part of a continuous rate.
    pub fn burst_units(&self, capacity: &Capacity) -> f64 {
        BURST_SHARE * capacity.peak(self.access).min(capacity.provisioned()[self.access] * BURST_SECONDS)
    }
}

/// The flow's load, as a multiple of one partition's capacity. A rare event counts in full, as in its own second.
fn weight(flow: &Flow, touch: &ResourceAccess) -> f64 {
    let per_event = touch.read_units / Access::Read.ceiling() + touch.write_units / Access::Write.ceiling();
    per_event * mean_rate(flow).max(1.0)
}
