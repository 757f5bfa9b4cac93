//! Bursts that land on ordinary partitions, at random.
//!
//! A partition is remembered only once it has been hit. Where bursts are too many to draw, only a sample
//! of the partitions is kept, each hit as often as any of the others would be.

use std::collections::BTreeMap;

use dynaport_layout::partition::{Access, Capacity, Partition, Period, Units};

use crate::random::Random;

/// The sample's size is chosen so that about this many bursts are drawn each second.
const DRAWS_PER_SECOND: f64 = 8.0;
const SMALLEST_SAMPLE: f64 = 8.0;

pub(super) struct PartitionSample {
    size: f64,
    partitions: BTreeMap<usize, SampledPartition>,
    /// What each ordinary partition has served so far, bursts aside.
    background: Units,
}

#[derive(Clone, Copy, Default)]
struct SampledPartition {
    partition: Partition,
    at: f64,
    background: Units,
}

/// Bursts on one partition of the sample.
pub(super) struct BurstHit {
    pub slot: usize,
    pub bursts: f64,
    /// The share of all bursts that this hit represents.
    pub share: f64,
}

impl PartitionSample {
    pub fn new(partitions: f64, bursts_per_second: f64) -> PartitionSample {
        let size = (partitions * DRAWS_PER_SECOND / bursts_per_second).max(SMALLEST_SAMPLE).min(partitions);
        PartitionSample {
            size: size.max(1.0).floor(),
            partitions: BTreeMap::new(),
            background: Units::default(),
        }
    }

    /// Distributes bursts at random over `keys` keys, which lie on `partitions` partitions.
    pub fn scatter(&self, bursts: f64, keys: f64, partitions: f64, random: &mut Random) -> Vec<BurstHit> {
        let reached = keys.min(partitions).max(1.0);
        let slots = (self.size * reached / partitions.max(1.0)).ceil().min(self.size);
        // Condition on one burst landing in the sample, so that it is never empty. Each other burst lands there at
        // random.
        let drawn = 1.0 + random.binomial(bursts - 1.0, slots / reached);
        let hit = |slot, bursts| BurstHit { slot, bursts, share: bursts / drawn };
        if drawn <= slots {
            return (0..drawn as usize).map(|_| hit(random.below(slots as usize), 1.0)).collect();
        }
        let mut left = drawn;
        let deal = |slot| {
            let bursts = random.binomial(left, 1.0 / (slots - slot as f64));
            left -= bursts;
            hit(slot, bursts)
        };
        (0..slots as usize).map(deal).filter(|hit| hit.bursts > 0.0).collect()
    }

    /// Where a slot lies in the key space, from 0 to 1.
    pub fn position(&self, slot: usize) -> f64 {
        (slot as f64 + 0.5) / self.size
    }

    pub fn add_background(&mut self, units: Units) {
        self.background.reads += units.reads;
        self.background.writes += units.writes;
    }

    /// A slot's partition, charged with what it has served since it was last hit.
    pub fn recall(&self, slot: usize, capacity: &Capacity, now: f64) -> Partition {
        let SampledPartition { mut partition, at, background } =
            self.partitions.get(&slot).copied().unwrap_or_default();
        let since = Period { start: at, end: now };
        for access in Access::BOTH {
            let room = capacity.partition_room(&partition, access, since);
            let units = room.min(self.background[access] - background[access]);
            capacity.charge_partition(&mut partition, access, since, units);
        }
        partition
    }

    pub fn remember(&mut self, slot: usize, partition: Partition, now: f64) {
        self.partitions.insert(slot, SampledPartition { partition, at: now, background: self.background });
    }
}
