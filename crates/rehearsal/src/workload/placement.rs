//! One period's traffic to one resource, laid out on its partitions.
//!
//! Traffic is either background, which falls evenly on the key space, or a demand on particular partitions.

use dynaport_layout::partition::{Access, Capacity, Partition, Period, Units};

use super::bursts::{BurstHit, PartitionSample};
use crate::groups::{ORDINARY, PartitionGroups};

pub(super) struct Placement {
    pub period: Period,
    /// One for each group of partitions, in order, and then those that bursts hit.
    pub simulated_partitions: Vec<SimulatedPartition>,
    pub demands: Vec<PartitionDemand>,
    /// What falls on a partition of width 1.
    pub background: Units,
}

/// One partition, which represents all that get the same traffic in this period.
#[derive(Default)]
pub(super) struct SimulatedPartition {
    pub partition: Partition,
    pub width: f64,
    /// The total width of the partitions that it represents.
    pub cover: f64,
    /// Its position in the sample, unless it represents a group.
    pub slot: Option<usize>,
    pub demanded: Units,
    /// The part of `demanded` that is not from random bursts.
    pub steady: Units,
    /// The share of the demand that it has room for.
    pub accepted: Units,
    pub heat: f64,
}

pub(super) struct PartitionDemand {
    pub stream: usize,
    pub simulated: usize,
    /// The units on one partition.
    pub each: f64,
    /// The units on all the partitions that it represents.
    pub in_all: f64,
}

impl Placement {
    pub fn new(period: Period, groups: &PartitionGroups) -> Placement {
        let simulated_partitions = groups.all.iter().map(|group| SimulatedPartition {
            partition: group.partition,
            width: group.width,
            cover: group.width * group.count,
            ..SimulatedPartition::default()
        });
        Placement {
            period,
            simulated_partitions: simulated_partitions.collect(),
            demands: Vec::new(),
            background: Units::default(),
        }
    }

    pub fn demand(&mut self, access: Access, demand: PartitionDemand) {
        self.simulated_partitions[demand.simulated].demanded[access] += demand.each;
        self.demands.push(demand);
    }

    /// The simulated partition for a hit, which replaces `partitions` ordinary ones.
    pub fn partition_for(
        &mut self,
        hit: &BurstHit,
        partitions: f64,
        sample: &PartitionSample,
        capacity: &Capacity,
    ) -> usize {
        let slot = Some(hit.slot);
        self.simulated_partitions.iter().rposition(|simulated| simulated.slot == slot).unwrap_or_else(|| {
            let ordinary = &mut self.simulated_partitions[ORDINARY];
            let (width, cover) = (ordinary.width, ordinary.cover.min(partitions * ordinary.width));
            ordinary.cover -= cover;
            let partition = sample.recall(hit.slot, capacity, self.period.start);
            self.simulated_partitions.push(SimulatedPartition {
                partition,
                width,
                cover,
                slot,
                ..SimulatedPartition::default()
            });
            self.simulated_partitions.len() - 1
        })
    }

    /// Adds the background to every partition, finds what each accepts, and returns the share of the background
    /// that is accepted.
    pub fn find_accepted(&mut self, capacity: &Capacity) -> Units {
        let (mut accepted, mut cover) = (Units::default(), 0.0);
        for simulated in &mut self.simulated_partitions {
            cover += simulated.cover;
            for access in Access::BOTH {
                let background = self.background[access] * simulated.width;
                simulated.steady[access] += background;
                simulated.demanded[access] += background;
                let heat = match simulated.demanded[access] {
                    0.0 => 0.0,
                    units => units / capacity.partition_room(&simulated.partition, access, self.period),
                };
                simulated.heat = simulated.heat.max(heat);
                simulated.accepted[access] = 1.0 / heat.max(1.0);
                accepted[access] += simulated.cover / heat.max(1.0);
            }
        }
        Units { reads: accepted.reads / cover, writes: accepted.writes / cover }
    }
}
