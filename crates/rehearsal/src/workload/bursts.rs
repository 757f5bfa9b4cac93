//! Bursts that land on ordinary partitions, at random.
//!
//! A partition is remembered only once it has been hit. Where bursts are too many to draw, only a sample
//! of the partitions is kept, each hit as often as any of the others would be.

use std::collections::BTreeMap;

use dynaport_layout::partition::{Access, Capacity, Partition, Period, Units};

use crate::chance::Chance;

/// The sample is as large as lets about so many bursts be drawn each second.
const DRAWS_PER_SECOND: f64 = 8.0;
const SMALLEST_SAMPLE: f64 = 8.0;

pub(super) struct Sample {
    size: f64,
    partitions: BTreeMap<usize, Remembered>,
    /// What each ordinary partition has served so far, bursts aside.
    background: Units,
}

#[derive(Clone, Copy, Default)]
struct Remembered {
    partition: Partition,
    at: f64,
    background: Units,
}

/// Bursts on one partition of the sample.
pub(super) struct Hit {
    pub slot: usize,
    pub bursts: f64,
    /// The share of all the bursts that fare like these.
    pub share: f64,
}

impl Sample {
    pub fn new(partitions: f64, bursts_per_second: f64) -> Sample {
        let size = (partitions * DRAWS_PER_SECOND / bursts_per_second).max(SMALLEST_SAMPLE).min(partitions);
        Sample { size: size.max(1.0).floor(), partitions: BTreeMap::new(), background: Units::default() }
    }

    /// Throws bursts at `keys` keys, which lie on `partitions` partitions.
    pub fn scatter(&self, bursts: f64, keys: f64, partitions: f64, chance: &mut Chance) -> Vec<Hit> {
        let reached = keys.min(partitions).max(1.0);
        let slots = (self.size * reached / partitions.max(1.0)).ceil().min(self.size);
        // The sample is seen as a burst sees it: that burst is in it, and each other one may be.
        let drawn = 1.0 + chance.binomial(bursts - 1.0, slots / reached);
        let hit = |slot, bursts| Hit { slot, bursts, share: bursts / drawn };
        if drawn <= slots {
            return (0..drawn as usize).map(|_| hit(chance.below(slots as usize), 1.0)).collect();
        }
        let mut left = drawn;
        let deal = |slot| {
            let bursts = chance.binomial(left, 1.0 / (slots - slot as f64));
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
        let Remembered { mut partition, at, background } =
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
        self.partitions.insert(slot, Remembered { partition, at: now, background: self.background });
    }
}
