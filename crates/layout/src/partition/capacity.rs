//! What a table and its partitions can still serve, and what they have served.

use super::meter::{Allowance, TokenBucket};
use super::{Access, BURST_SECONDS, Model, Period, SPLIT_AFTER_SECONDS, Units};

/// A partition is hot while it has less than this share of its ceiling to spare.
const HOT_MARGIN: f64 = 0.1;
/// A longer lull starts the wait for a split afresh.
const COOL_AFTER_SECONDS: f64 = 10.0;

/// The capacity of a table or a GSI. The caller keeps its partitions, and knows which keys they hold.
///
/// A request needs room both in the table and in its partition, and is charged to both. A charge may
/// exceed the room, since a request's cost is not always known beforehand; later periods repay it.
#[derive(Clone, Debug)]
pub struct Capacity {
    model: Model,
    provisioned: Units,
    partitions: u64,
    burst_seconds: f64,
    meters: [TokenBucket; 2],
}

/// What one partition has served. The default has been idle, so it has its whole burst.
#[derive(Clone, Copy, Debug, Default)]
pub struct Partition {
    ceiling: [TokenBucket; 2],
    even_share: [TokenBucket; 2],
    hot: Option<Period>,
}

impl Capacity {
    /// A table that has been idle. As on AWS, it has at least one unit of each kind.
    pub fn new(model: Model, provisioned: Units, partitions: u64) -> Capacity {
        let provisioned = Units { reads: provisioned.reads.max(1.0), writes: provisioned.writes.max(1.0) };
        Capacity {
            model,
            provisioned,
            partitions: partitions.max(1),
            burst_seconds: BURST_SECONDS,
            meters: Default::default(),
        }
    }

    /// Unused capacity keeps for so long instead. AWS promises no burst.
    pub fn with_burst(self, burst_seconds: f64) -> Capacity {
        Capacity { burst_seconds, ..self }
    }

    pub fn provisioned(&self) -> Units {
        self.provisioned
    }

    /// The number of partitions, before any split for heat.
    pub fn partitions(&self) -> u64 {
        self.partitions
    }

    /// Partitions split as they fill, and never merge.
    pub fn grow_to(&mut self, partitions: u64) {
        self.partitions = self.partitions.max(partitions);
    }

    pub fn table_room(&self, access: Access, period: Period) -> f64 {
        self.meters[access as usize].room(self.whole(access), period)
    }

    pub fn partition_room(&self, partition: &Partition, access: Access, period: Period) -> f64 {
        let room = partition.ceiling[access as usize].room(ceiling(access), period);
        match self.even_share(access) {
            Some(share) => room.min(partition.even_share[access as usize].room(share, period)),
            None => room,
        }
    }

    pub fn charge_table(&mut self, access: Access, period: Period, units: f64) {
        let whole = self.whole(access);
        self.meters[access as usize].spend(whole, period, units);
    }

    pub fn charge_partition(&self, partition: &mut Partition, access: Access, period: Period, units: f64) {
        let (meter, ceiling) = (&mut partition.ceiling[access as usize], ceiling(access));
        meter.spend(ceiling, period, units);
        if meter.room(ceiling, period) < HOT_MARGIN * ceiling.rate * period.seconds() {
            let streak = partition.hot.filter(|hot| period.start - hot.end <= COOL_AFTER_SECONDS);
            partition.hot = Some(Period { start: streak.unwrap_or(period).start, end: period.end });
        }
        if let Some(share) = self.even_share(access) {
            partition.even_share[access as usize].spend(share, period, units);
        }
    }

    /// Whether the partition has by `now` been hot for long enough to split. If so, its wait begins again.
    pub fn take_split(&self, partition: &mut Partition, now: f64) -> bool {
        let is_due = |hot: &mut Period| hot.end.min(now) - hot.start >= SPLIT_AFTER_SECONDS;
        self.model == Model::Today && partition.hot.take_if(is_due).is_some()
    }

    /// The units a second that one partition can keep up.
    pub fn sustained(&self, access: Access) -> f64 {
        self.even_share(access).map_or(f64::INFINITY, |share| share.rate).min(access.ceiling())
    }

    /// The most that an idle partition serves in one second.
    pub fn peak(&self, access: Access) -> f64 {
        self.partition_room(&Partition::default(), access, Period::second_of(0.0))
    }

    /// How long an idle partition takes to serve so many units.
    pub fn seconds_for(&self, access: Access, units: f64) -> f64 {
        let at_even_share = self.even_share(access).map_or(0.0, |share| units / share.rate - share.burst);
        at_even_share.max(units / access.ceiling())
    }

    fn whole(&self, access: Access) -> Allowance {
        Allowance { rate: self.provisioned[access], burst: self.burst_seconds }
    }

    /// Adaptive capacity is the absence of this limit.
    fn even_share(&self, access: Access) -> Option<Allowance> {
        let rate = self.provisioned[access] / self.partitions as f64;
        matches!(self.model, Model::Classic).then_some(Allowance { rate, burst: self.burst_seconds })
    }
}

fn ceiling(access: Access) -> Allowance {
    Allowance { rate: access.ceiling(), burst: 0.0 }
}

#[cfg(test)]
mod tests {
    use super::Access::{Read, Write};
    use super::*;

    fn table(model: Model, writes: f64, partitions: u64) -> Capacity {
        Capacity::new(model, Units { reads: 0.0, writes }, partitions)
    }

    /// What one partition serves in each of so many seconds, when `wanted` units are asked in each.
    fn served(capacity: &mut Capacity, partition: &mut Partition, wanted: f64, seconds: u32) -> Vec<f64> {
        let serve = |second| {
            let period = Period::second_of(f64::from(second));
            let units = wanted
                .min(capacity.table_room(Write, period))
                .min(capacity.partition_room(partition, Write, period));
            capacity.charge_table(Write, period, units);
            capacity.charge_partition(partition, Write, period, units);
            units.round()
        };
        (0..seconds).map(serve).collect()
    }

    #[test]
    fn today_one_partition_may_take_the_tables_burst_but_only_at_its_ceiling() {
        // 300 s of 10 units are saved, and 10 more come each second.
        let served = served(&mut table(Model::Today, 10.0, 5), &mut Partition::default(), 5_000.0, 5);
        assert_eq!(served, [1_000.0, 1_000.0, 1_000.0, 40.0, 10.0]);
    }

    #[test]
    fn a_classic_partition_has_only_its_own_share_and_its_own_burst() {
        let mut capacity = table(Model::Classic, 10.0, 5);
        assert_eq!(served(&mut capacity, &mut Partition::default(), 5_000.0, 3), [602.0, 2.0, 2.0]);
        assert_eq!((capacity.sustained(Write), capacity.peak(Write)), (2.0, 602.0));
        assert_eq!(capacity.seconds_for(Write, 1_000.0), 200.0);

        capacity.grow_to(10);
        assert_eq!(capacity.sustained(Write), 1.0);
    }

    #[test]
    fn an_overdraft_is_repaid_and_leaves_the_other_kind_alone() {
        let (capacity, mut partition) = (table(Model::Today, 9_000.0, 9), Partition::default());
        capacity.charge_partition(&mut partition, Write, Period::second_of(0.5), 2_500.0);
        let room = |access, time| capacity.partition_room(&partition, access, Period::second_of(time));
        assert_eq!([1.0, 2.0, 3.0, 60.0].map(|time| room(Write, time)), [0.0, 500.0, 1_000.0, 1_000.0]);
        assert_eq!(room(Read, 0.5), 3_000.0);
    }

    #[test]
    fn only_todays_partitions_split_and_only_after_minutes_at_the_ceiling() {
        for (model, wanted, seconds, splits) in [
            (Model::Today, 2_000.0, 300, true),
            (Model::Today, 2_000.0, 299, false),
            (Model::Today, 800.0, 900, false),
            (Model::Classic, 2_000.0, 900, false),
        ] {
            let (mut capacity, mut partition) = (table(model, 4_000.0, 4), Partition::default());
            served(&mut capacity, &mut partition, wanted, seconds);
            assert_eq!(capacity.take_split(&mut partition, f64::from(seconds)), splits, "{model} {wanted}");
            assert!(!capacity.take_split(&mut partition, f64::from(seconds)));
        }
    }

    #[test]
    fn separate_spikes_do_not_add_up_to_a_split() {
        let (capacity, mut partition) = (table(Model::Today, 4_000.0, 4), Partition::default());
        for minute in 0..60 {
            capacity.charge_partition(&mut partition, Write, Period::second_of(f64::from(minute * 60)), 1e3);
        }
        assert!(!capacity.take_split(&mut partition, 3_600.0));
    }
}
