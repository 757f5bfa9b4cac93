//! The partitions of one table or GSI, and what they have served.

use std::collections::{BTreeMap, VecDeque};

use dynaport_layout::partition::{Access, Capacity, Partition, Period};

/// How many of a partition's latest requests decide where it splits.
const REMEMBERED_REQUESTS: usize = 64;

/// Less room than this is none: it is what rounding leaves.
const SLIVER: f64 = 1e-3;

/// A place in the key space: by the hash of the partition key, and then by sort key.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    pub hash: u64,
    pub sort: String,
}

/// What had no room for a request.
#[derive(Clone, Copy)]
pub(super) enum Shortage {
    Table,
    Partition,
}

pub(super) struct Ledger {
    capacity: Capacity,
    /// By where they begin. One of the first partitions appears here when a request reaches it.
    ranges: BTreeMap<Position, Range>,
}

#[derive(Default)]
struct Range {
    partition: Partition,
    latest: VecDeque<Position>,
}

impl Ledger {
    pub fn new(capacity: Capacity) -> Ledger {
        Ledger { capacity, ranges: BTreeMap::new() }
    }

    /// Any room at all lets a request in, and it may overdraw.
    pub fn shortage(&mut self, access: Access, position: &Position, now: f64) -> Option<Shortage> {
        self.split_if_due(position, now);
        let (period, partition) = (Period::second_of(now), self.range(position).partition);
        if self.capacity.table_room(access, period) < SLIVER {
            return Some(Shortage::Table);
        }
        (self.capacity.partition_room(&partition, access, period) < SLIVER).then_some(Shortage::Partition)
    }

    pub fn charge(&mut self, access: Access, position: &Position, now: f64, units: f64) {
        let (period, mut partition) = (Period::second_of(now), self.range(position).partition);
        self.capacity.charge_table(access, period, units);
        self.capacity.charge_partition(&mut partition, access, period, units);
        let range = self.range(position);
        range.partition = partition;
        range.latest.truncate(REMEMBERED_REQUESTS - 1);
        range.latest.push_front(position.clone());
    }

    /// Cuts a hot partition through the middle of its latest requests. Those for one item cannot be cut,
    /// and those that follow a rising sort key all go on to the upper half.
    fn split_if_due(&mut self, position: &Position, now: f64) {
        let mut partition = self.range(position).partition;
        if !self.capacity.take_split(&mut partition, now) {
            return;
        }
        let range = self.range(position);
        let mut latest = Vec::from(std::mem::replace(range, Range { partition, ..Range::default() }).latest);
        latest.sort();
        if let Some(cut) = latest[latest.len() / 2..].iter().find(|&cut| *cut > latest[0]) {
            self.ranges.insert(cut.clone(), Range { partition, ..Range::default() });
        }
    }

    fn range(&mut self, position: &Position) -> &mut Range {
        let width = (u64::MAX / self.capacity.partitions()).saturating_add(1);
        let first = Position { hash: position.hash.min(u64::MAX - 1) / width * width, sort: String::new() };
        self.ranges.entry(first).or_default();
        let (_, range) = self.ranges.range_mut(..=position).next_back().expect("one begins at or before it");
        range
    }
}

#[cfg(test)]
mod tests {
    use dynaport_layout::partition::{Model, Units};

    use super::*;

    /// The units served in the twelfth minute, of 3,000 a second sent to one partition key.
    fn served_at_last(mut sort_key: impl FnMut(u32) -> u32) -> f64 {
        let mut ledger = Ledger::new(Capacity::new(Model::Today, Units { reads: 1.0, writes: 9_000.0 }, 9));
        let mut served = 0.0;
        for request in 0..720 * 30 {
            let now = f64::from(request) / 30.0;
            let position = Position { hash: 7, sort: format!("{:010}", sort_key(request)) };
            if ledger.shortage(Access::Write, &position, now).is_none() {
                ledger.charge(Access::Write, &position, now, 100.0);
                served += if now >= 660.0 { 100.0 / 60.0 } else { 0.0 };
            }
        }
        f64::round(served)
    }

    #[test]
    fn splits_help_scattered_sort_keys_but_not_one_item_or_a_rising_key() {
        let mut rng = fastrand::Rng::with_seed(1);
        assert!(served_at_last(|_| rng.u32(..)) > 2_700.0);
        assert_eq!(served_at_last(|_| 5), 1_000.0);
        assert_eq!(served_at_last(|request| request), 1_000.0);
    }
}
