//! A resource's partitions, grouped so that ten thousand cost no more to simulate than ten.

use dynaport_layout::partition::{Capacity, Model, Partition, Units, partitions_for};

use crate::keys::Key;

/// The site of the partitions that hold no followed key.
pub(crate) const ORDINARY: usize = 0;

/// Partitions that get the same traffic, so that one can stand for all.
#[derive(Clone, Debug, Default)]
pub(crate) struct Site {
    pub partition: Partition,
    pub count: f64,
    /// How much of the key space each holds, in partitions that never split for heat.
    pub width: f64,
    pub position: f64,
    /// The followed keys that it holds, heaviest first.
    pub keys: Vec<usize>,
}

pub(crate) struct Sites {
    pub capacity: Capacity,
    pub all: Vec<Site>,
    pub keys: Vec<Key>,
    /// The site of each key.
    pub homes: Vec<usize>,
    pub splits_for_heat: f64,
}

impl Sites {
    pub fn new(model: Model, provisioned: Units, bytes: f64, keys: Vec<Key>) -> Sites {
        let capacity = Capacity::new(model, provisioned, partitions_for(provisioned, bytes));
        let mut all = vec![Site::default()];
        if !keys.is_empty() {
            all.push(Site { count: 1.0, width: 1.0, keys: (0..keys.len()).collect(), ..Site::default() });
        }
        let mut sites = Sites { capacity, all, homes: vec![1; keys.len()], keys, splits_for_heat: 0.0 };
        sites.fill_to(bytes);
        sites
    }

    pub fn partitions(&self) -> u64 {
        self.all.iter().map(|site| site.count).sum::<f64>().round() as u64
    }

    /// Splits for size: keys that shared a partition part, and a key that outgrows one spans several.
    pub fn fill_to(&mut self, bytes: f64) {
        self.capacity.grow_to(partitions_for(Units::default(), bytes));
        let partitions = self.capacity.partitions() as f64;
        let slot = |key: &Key| (key.span(bytes) == 1.0).then(|| (key.position * partitions).floor());

        let mut at = ORDINARY + 1;
        while let Some(site) = self.all.get_mut(at) {
            if let Some(&first) = site.keys.first() {
                let (leader, home) = (&self.keys[first], slot(&self.keys[first]));
                (site.position, site.count) = (leader.position, site.count.max(leader.span(bytes)));
                let leaves =
                    |key: &mut usize| *key != first && (home.is_none() || slot(&self.keys[*key]) != home);
                let keys: Vec<_> = site.keys.extract_if(.., leaves).collect();
                if !keys.is_empty() {
                    let parted = Site { keys, count: 1.0, ..site.clone() };
                    self.add(parted);
                }
            }
            at += 1;
        }

        let taken: f64 = self.all[ORDINARY + 1..].iter().map(|site| site.count * site.width).sum();
        let (ordinary, left) = (&mut self.all[ORDINARY], (partitions - taken).max(0.0));
        ordinary.count = ordinary.count.max(left.ceil());
        ordinary.width = if left > 0.0 { left / ordinary.count } else { 1.0 };
    }

    /// Splits the partitions that have stayed hot, wherever that would take traffic off them.
    pub fn split_for_heat(&mut self, now: f64, has_tail: bool) {
        for at in 0..self.all.len() {
            let site = &mut self.all[at];
            if !self.capacity.take_split(&mut site.partition, now) {
                continue;
            }
            let splits = site.count;
            match site.keys[..] {
                [only] if !self.keys[only].is_divisible() => {
                    if !has_tail || site.width == 0.0 {
                        continue;
                    }
                    let neighbours = Site { keys: Vec::new(), ..site.clone() };
                    site.width = 0.0;
                    self.add(neighbours);
                }
                [] | [_] => (site.count, site.width) = (site.count * 2.0, site.width / 2.0),
                _ => {
                    site.width /= 2.0;
                    let keys = site.keys.iter().copied().skip(1).step_by(2).collect();
                    site.keys = site.keys.iter().copied().step_by(2).collect();
                    let half = Site { keys, ..site.clone() };
                    self.add(half);
                }
            }
            self.splits_for_heat += splits;
        }
    }

    fn add(&mut self, site: Site) {
        site.keys.iter().for_each(|&key| self.homes[key] = self.all.len());
        self.all.push(site);
    }
}
