//! The traffic of a rehearsal: a flow for each shape, and one for the data's own bursts.

use std::collections::BTreeSet;

use dynaport_mql::Verb;
use dynaport_query::route::{Method, Via};
use dynaport_rehearsal::{Flow, Touch};

use super::Staged;
use crate::cost::Units;
use crate::estimate::{Place, Routed, Spread, lies_in};
use crate::workload::Shape;

/// A long read or a write of many documents goes on for a while, about a page of 1 MB at a time.
const PAGE_UNITS: f64 = 256.0;

const ONCE_A_DAY: f64 = 1.0 / 86_400.0;

impl Staged<'_> {
    pub(super) fn add_shape(&mut self, shape: &Shape, routed: &Routed) {
        let (design, units) = (self.design, routed.units());
        let is_insert = shape.operation.verb == Verb::Insert;
        let pieces =
            if is_insert { 1.0 } else { ((units.reads + units.writes) / PAGE_UNITS).ceil().max(1.0) };
        let mut touches = Vec::new();
        for (at, place) in design.places.iter().enumerate() {
            let units = routed.units_on(&place.via).times(1.0 / pieces);
            if units == Units::default() {
                continue;
            }
            let fan_out = match is_insert {
                true => routed.volume.inserted / place.partitioning.burst(self.facts).1.max(1.0),
                false => partition_keys(routed, place, pieces),
            };
            let spread =
                place.partitioning.traffic(self.facts, shape, &routed.plan.route, place.via == Via::Table);
            touches.push(self.touch(at, units, &spread, fan_out));
        }
        let (per_second, per_second_at_end) = (shape.per_second_now * pieces, shape.per_second * pieces);
        self.scenario.flows.push(Flow { name: shape.to_string(), per_second, per_second_at_end, touches });
    }

    /// The data's own largest burst, if it is larger than any insert that the workload shows.
    pub(super) fn add_burst(&mut self) {
        let (design, facts) = (self.design, self.facts);
        let documents = facts.largest_burst();
        if design.shapes.iter().all(|routed| routed.volume.inserted < documents / 2.0)
            && documents * design.places[0].insert_units > PAGE_UNITS
        {
            let touch = |(at, place): (usize, &Place)| {
                let units = Units { writes: documents * place.insert_units, reads: 0.0 };
                self.touch(
                    at,
                    units,
                    &place.partitioning.stored(facts),
                    documents / place.partitioning.burst(facts).0.max(1.0),
                )
            };
            let touches = design.places.iter().enumerate().map(touch).collect();
            let name = "the data's largest burst of inserts".into();
            self.scenario.flows.push(Flow {
                name,
                per_second: ONCE_A_DAY,
                per_second_at_end: ONCE_A_DAY,
                touches,
            });
        }
    }

    fn touch(&mut self, place: usize, units: Units, spread: &Spread, fan_out: f64) -> Touch {
        let design = self.design;
        Touch {
            resource: self.homes[place],
            read_units: units.reads,
            write_units: units.writes,
            keys: self.keys(&design.places[place], spread),
            fan_out: fan_out.min(spread.distinct).floor().max(1.0),
        }
    }
}

/// How many of a place's partition keys one piece of an execution reaches.
fn partition_keys(routed: &Routed, place: &Place, pieces: f64) -> f64 {
    let mut keys = BTreeSet::new();
    for access in routed.plan.route.accesses.iter().filter(|access| lies_in(&access.via, &place.via)) {
        match &access.method {
            Method::Get(items) => keys.extend(items.iter().map(|item| &item.partition)),
            Method::Query(ranges) => keys.extend(ranges.iter().map(|range| &range.partition)),
            Method::Scan => return place.keys / pieces,
        }
    }
    let charges = routed.usage.charges.iter().filter(|charge| charge.on == place.via);
    if keys.is_empty() {
        charges.map(|charge| charge.count).fold(0.0, f64::max) / pieces
    } else {
        keys.len() as f64
    }
}
