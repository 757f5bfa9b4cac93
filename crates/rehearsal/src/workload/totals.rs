//! The totals of one resource, and what follows from them.

use dynaport_layout::partition::{Access, Capacity, Period, Units};

use super::SECONDS;
use super::stream::TrafficStream;
use crate::HotKey;
use crate::keys::FollowedKey;
use crate::outcome::share;

#[derive(Default)]
pub(super) struct ResourceTotals {
    demanded: Units,
    consumed: Units,
    /// Refused by the resource's own limits.
    pub refused: f64,
    /// Writes that it would have accepted, but a GSI did not.
    pub held_back: f64,
    /// How long the traffic would take, if each period lasted just as long as it needs to.
    paced_seconds: Units,
    keys: Vec<KeyTotals>,
    /// For each stream, any one key of its tail.
    tails: Vec<KeyTotals>,
}

#[derive(Clone, Default)]
struct KeyTotals {
    total: Units,
    peak: Units,
    period: Period,
    in_period: Units,
}

impl KeyTotals {
    fn add(&mut self, period: Period, stream: &TrafficStream, units: f64) {
        let access = stream.access;
        if self.period.end != period.end {
            (self.period, self.in_period) = (period, Units::default());
        }
        self.total[access] += units;
        self.in_period[access] += units;
        // A key's peak is at least one whole visit, however rare visits are.
        let in_a_second = (self.in_period[access] / period.seconds()).max(stream.units_per_visit());
        self.peak[access] = self.peak[access].max(in_a_second);
    }
}

impl ResourceTotals {
    pub fn new(keys: usize, streams: usize) -> ResourceTotals {
        let (keys, tails) = (vec![KeyTotals::default(); keys], vec![KeyTotals::default(); streams]);
        ResourceTotals { keys, tails, ..ResourceTotals::default() }
    }

    pub fn add_to_key(&mut self, key: usize, period: Period, stream: &TrafficStream, units: f64) {
        self.keys[key].add(period, stream, units);
    }

    pub fn add_to_tail(&mut self, at: usize, period: Period, stream: &TrafficStream, units: f64) {
        self.tails[at].add(period, stream, units / stream.spread.tail_keys);
    }

    /// `busiest` is the most that was asked of one partition.
    pub fn add_period(&mut self, capacity: &Capacity, demanded: Units, consumed: Units, busiest: Units) {
        for access in Access::BOTH {
            self.demanded[access] += demanded[access];
            self.consumed[access] += consumed[access];
            self.paced_seconds[access] += (demanded[access] / capacity.provisioned()[access])
                .max(busiest[access] / capacity.peak(access));
        }
    }

    pub fn demanded(&self) -> f64 {
        self.demanded.reads + self.demanded.writes
    }

    pub fn consumed(&self) -> f64 {
        self.consumed.reads + self.consumed.writes
    }

    pub fn throttled_share(&self) -> f64 {
        share(self.refused + self.held_back, self.demanded())
    }

    pub fn back_pressure_share(&self) -> f64 {
        share(self.held_back, self.demanded.writes)
    }

    /// Burst capacity can absorb a peak in one period, but not a load that lasts all hour. `steadiest` is the
    /// largest such load on one partition.
    pub fn usable_share(&self, capacity: &Capacity, steadiest: Units) -> f64 {
        let usable = |access| {
            let seconds = self.paced_seconds[access].max(steadiest[access] / capacity.sustained(access));
            share(self.demanded[access] / seconds, capacity.provisioned()[access])
        };
        Access::BOTH.into_iter().filter(|&access| self.demanded[access] > 0.0).map(usable).fold(1.0, f64::min)
    }

    pub fn hottest_keys(
        &self,
        capacity: &Capacity,
        keys: &[FollowedKey],
        streams: &[TrafficStream],
    ) -> Vec<HotKey> {
        let hot_key =
            |label: &str, key: &KeyTotals| HotKey::new(label, key.peak, key.total, SECONDS as f64, capacity);
        let followed = keys.iter().zip(&self.keys).map(|(key, totals)| hot_key(&key.label, totals));
        let tails = streams.iter().zip(&self.tails);
        let tails =
            tails.map(|(stream, totals)| hot_key(&format!("an ordinary key of {}", stream.name), totals));
        HotKey::hottest(followed.chain(tails).collect())
    }
}
