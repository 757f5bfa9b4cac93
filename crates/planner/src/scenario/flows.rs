//! The traffic of a rehearsal: a flow for each shape, and one for the data's own bursts.

use std::collections::BTreeSet;

use dynaport_mql::Verb;
use dynaport_query::route::{Method, Via};
use dynaport_rehearsal::{Flow, ResourceAccess};

use super::DesignScenario;
use crate::cost::Units;
use crate::estimate::{KeyDistribution, KeySpace, ShapeEstimate, lies_in};
use crate::workload::Shape;

/// A long read or a write of many documents goes on for a while, about a page of 1 MB at a time.
const PAGE_UNITS: f64 = 256.0;

const ONCE_A_DAY: f64 = 1.0 / 86_400.0;

impl DesignScenario<'_> {
    pub(super) fn add_shape(&mut self, shape: &Shape, routed: &ShapeEstimate) {
        let (design, units) = (self.design, routed.units());
        let is_insert = shape.operation.verb == Verb::Insert;
        let pieces =
            if is_insert { 1.0 } else { ((units.reads + units.writes) / PAGE_UNITS).ceil().max(1.0) };
        let mut accesses = Vec::new();
        for (at, key_space) in design.key_spaces.iter().enumerate() {
            let units = routed.units_on(&key_space.via).times(1.0 / pieces);
            if units == Units::default() {
                continue;
            }
            let fan_out = match is_insert {
                true => routed.volume.inserted / key_space.partitioning.burst(self.stats).1.max(1.0),
                false => partition_keys(routed, key_space, pieces),
            };
            let spread = key_space.partitioning.traffic(
                self.stats,
                shape,
                &routed.plan.route,
                key_space.via == Via::Table,
            );
            accesses.push(self.touch(at, units, &spread, fan_out));
        }
        let (per_second, per_second_at_end) = (shape.per_second_now * pieces, shape.per_second * pieces);
        self.scenario.flows.push(Flow { name: shape.to_string(), per_second, per_second_at_end, accesses });
    }

    /// The data's own largest burst, if it is larger than any insert that the workload shows.
    pub(super) fn add_burst(&mut self) {
        let (design, stats) = (self.design, self.stats);
        let documents = stats.largest_burst();
        if design.shapes.iter().all(|routed| routed.volume.inserted < documents / 2.0)
            && documents * design.key_spaces[0].insert_units > PAGE_UNITS
        {
            let touch = |(at, key_space): (usize, &KeySpace)| {
                let units = Units { writes: documents * key_space.insert_units, reads: 0.0 };
                self.touch(
                    at,
                    units,
                    &key_space.partitioning.stored(stats),
                    documents / key_space.partitioning.burst(stats).0.max(1.0),
                )
            };
            let accesses = design.key_spaces.iter().enumerate().map(touch).collect();
            let name = "the data's largest burst of inserts".into();
            self.scenario.flows.push(Flow {
                name,
                per_second: ONCE_A_DAY,
                per_second_at_end: ONCE_A_DAY,
                accesses,
            });
        }
    }

    fn touch(
        &mut self,
        key_space: usize,
        units: Units,
        spread: &KeyDistribution,
        fan_out: f64,
    ) -> ResourceAccess {
        let design = self.design;
        ResourceAccess {
            resource: self.resource_of[key_space],
            read_units: units.reads,
            write_units: units.writes,
            keys: self.keys(&design.key_spaces[key_space], spread),
            fan_out: fan_out.min(spread.distinct).floor().max(1.0),
        }
    }
}

/// How many partition keys of the table or index one piece of an execution reaches.
fn partition_keys(routed: &ShapeEstimate, key_space: &KeySpace, pieces: f64) -> f64 {
    let mut keys = BTreeSet::new();
    for access in routed.plan.route.accesses.iter().filter(|access| lies_in(&access.via, &key_space.via)) {
        match &access.method {
            Method::Get(items) => keys.extend(items.iter().map(|item| &item.partition)),
            Method::Query(ranges) => keys.extend(ranges.iter().map(|range| &range.partition)),
            Method::Scan => return key_space.keys / pieces,
        }
    }
    let charges = routed.usage.charges.iter().filter(|charge| charge.on == key_space.via);
    if keys.is_empty() {
        charges.map(|charge| charge.count).fold(0.0, f64::max) / pieces
    } else {
        keys.len() as f64
    }
}
