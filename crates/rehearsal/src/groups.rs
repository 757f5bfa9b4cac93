//! A resource's partitions, grouped so that ten thousand cost no more to simulate than ten.

use dynaport_layout::partition::{Capacity, Model, Partition, Units, partitions_for};

use crate::keys::FollowedKey;

/// The group of the partitions that hold no followed key.
pub(crate) const ORDINARY: usize = 0;

/// Partitions that get the same traffic, so that one can stand for all.
#[derive(Clone, Debug, Default)]
pub(crate) struct PartitionGroup {
    pub partition: Partition,
    pub count: f64,
    /// Each partition's share of the key space, where 1 is that of a partition that has never split for heat.
    pub width: f64,
    pub position: f64,
    /// The followed keys that it holds, heaviest first.
    pub keys: Vec<usize>,
}

pub(crate) struct PartitionGroups {
    pub capacity: Capacity,
    pub all: Vec<PartitionGroup>,
    pub keys: Vec<FollowedKey>,
    /// The group of each key.
    pub group_of_key: Vec<usize>,
    pub splits_for_heat: f64,
}

impl PartitionGroups {
    pub fn new(model: Model, provisioned: Units, bytes: f64, keys: Vec<FollowedKey>) -> PartitionGroups {
        let capacity = Capacity::new(model, provisioned, partitions_for(provisioned, bytes));
        let mut all = vec![PartitionGroup::default()];
        if !keys.is_empty() {
            all.push(PartitionGroup {
                count: 1.0,
                width: 1.0,
                keys: (0..keys.len()).collect(),
                ..PartitionGroup::default()
            });
        }
        let mut groups =
            PartitionGroups { capacity, all, group_of_key: vec![1; keys.len()], keys, splits_for_heat: 0.0 };
        groups.fill_to(bytes);
        groups
    }

    pub fn partitions(&self) -> u64 {
        self.all.iter().map(|group| group.count).sum::<f64>().round() as u64
    }

    /// Splits for size: keys that shared a partition may be separated, and a key that outgrows one spans several.
    pub fn fill_to(&mut self, bytes: f64) {
        self.capacity.grow_to(partitions_for(Units::default(), bytes));
        let partitions = self.capacity.partitions() as f64;
        let slot = |key: &FollowedKey| (key.span(bytes) == 1.0).then(|| (key.position * partitions).floor());

        let mut at = ORDINARY + 1;
        while let Some(group) = self.all.get_mut(at) {
            if let Some(&first) = group.keys.first() {
                let (leader, home) = (&self.keys[first], slot(&self.keys[first]));
                (group.position, group.count) = (leader.position, group.count.max(leader.span(bytes)));
                let leaves =
                    |key: &mut usize| *key != first && (home.is_none() || slot(&self.keys[*key]) != home);
                let keys: Vec<_> = group.keys.extract_if(.., leaves).collect();
                if !keys.is_empty() {
                    let parted = PartitionGroup { keys, count: 1.0, ..group.clone() };
                    self.add(parted);
                }
            }
            at += 1;
        }

        let taken: f64 = self.all[ORDINARY + 1..].iter().map(|group| group.count * group.width).sum();
        let (ordinary, left) = (&mut self.all[ORDINARY], (partitions - taken).max(0.0));
        ordinary.count = ordinary.count.max(left.ceil());
        ordinary.width = if left > 0.0 { left / ordinary.count } else { 1.0 };
    }

    /// Splits the partitions that have stayed hot, wherever that would take traffic off them.
    pub fn split_for_heat(&mut self, now: f64, has_tail: bool) {
        for at in 0..self.all.len() {
            let group = &mut self.all[at];
            if !self.capacity.take_split(&mut group.partition, now) {
                continue;
            }
            let splits = group.count;
            match group.keys[..] {
                [only] if !self.keys[only].is_divisible() => {
                    if !has_tail || group.width == 0.0 {
                        continue;
                    }
                    let neighbours = PartitionGroup { keys: Vec::new(), ..group.clone() };
                    group.width = 0.0;
                    self.add(neighbours);
                }
                [] | [_] => (group.count, group.width) = (group.count * 2.0, group.width / 2.0),
                _ => {
                    group.width /= 2.0;
                    let keys = group.keys.iter().copied().skip(1).step_by(2).collect();
                    group.keys = group.keys.iter().copied().step_by(2).collect();
                    let half = PartitionGroup { keys, ..group.clone() };
                    self.add(half);
                }
            }
            self.splits_for_heat += splits;
        }
    }

    fn add(&mut self, group: PartitionGroup) {
        group.keys.iter().for_each(|&key| self.group_of_key[key] = self.all.len());
        self.all.push(group);
    }
}
