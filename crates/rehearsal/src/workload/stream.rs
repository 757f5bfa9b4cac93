//! The reads, or the writes, that one flow sends to one resource.

use dynaport_layout::partition::{Access, BURST_SECONDS, Capacity};

use super::arrivals::mean_rate;
use crate::keys::{self, Key, Spread};
use crate::{Flow, Resource, Scenario, Touch};

/// What takes more than this share of a partition's second is a burst.
const BURST_SHARE: f64 = 0.1;

pub(super) struct Stream<'a> {
    pub flow: usize,
    pub name: &'a str,
    pub access: Access,
    pub units_per_event: f64,
    /// An event makes one visit to each of its keys.
    pub visits_per_event: f64,
    pub visits_per_second: f64,
    pub spread: Spread,
}

impl<'a> Stream<'a> {
    /// The streams that reach a resource, and the keys that must be followed for them.
    pub fn all_to(scenario: &'a Scenario, at: usize, partitions: u64) -> (Vec<Stream<'a>>, Vec<Key>) {
        let resource = &scenario.resources[at];
        let touches = || {
            let flows = scenario.flows.iter().enumerate().filter(|(_, flow)| mean_rate(flow) > 0.0);
            let touches =
                flows.flat_map(|(number, flow)| flow.touches.iter().map(move |it| (number, flow, it)));
            touches.filter(move |(_, _, touch)| touch.resource == at)
        };
        let weights = touches().map(|(_, flow, touch)| (&touch.keys, weight(flow, touch)));
        let mut followed = keys::heaviest(resource, weights, 0.0, scenario.seed);

        let mut streams = Vec::new();
        for (number, flow, touch) in touches() {
            let visits_per_event = touch.fan_out.max(1.0);
            for (access, units) in [(Access::Read, touch.read_units), (Access::Write, touch.write_units)] {
                if units > 0.0 {
                    let mut stream = Stream {
                        flow: number,
                        name: &flow.name,
                        access,
                        units_per_event: units,
                        visits_per_event,
                        visits_per_second: visits_per_event * mean_rate(flow),
                        spread: Spread::new(resource, &touch.keys, &followed),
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
        followed: &mut Vec<Key>,
        seed: u64,
    ) {
        let tail = Key::for_tail(resource, self.spread.tail_keys, seed);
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

    /// The units that, arriving at once, are too many to be treated as a fluid.
    pub fn burst_units(&self, capacity: &Capacity) -> f64 {
        BURST_SHARE * capacity.peak(self.access).min(capacity.provisioned()[self.access] * BURST_SECONDS)
    }
}

/// In partitions' worth a second. A rare event counts for the second in which it happens.
fn weight(flow: &Flow, touch: &Touch) -> f64 {
    let per_event = touch.read_units / Access::Read.ceiling() + touch.write_units / Access::Write.ceiling();
    per_event * mean_rate(flow).max(1.0)
}
