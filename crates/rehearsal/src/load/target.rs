//! The state of one table or GSI during the bulk load.
//!
//! At any time the copy writes from a window of the source: what the shuffle mixes, or what is sent within a
//! second. A key heavy enough to be in every window is a steady load on its partition. The rest of a window is runs
//! of neighbouring items, each on a random partition.

use dynaport_layout::partition::Access::Write;
use dynaport_layout::partition::{Model, Period, Units, partitions_for};

use crate::chart::{self, Chart};
use crate::groups::{ORDINARY, PartitionGroups};
use crate::keys::{self, FollowedKey, KeyShares};
use crate::outcome::share;
use crate::random::{self, Random};
use crate::{HotKey, Resource, ResourceOutcome, Scenario};

pub(super) struct ResourceLoad<'a> {
    resource: &'a Resource,
    full_pace: f64,
    /// The share of the load that one window holds, and the number of runs in it.
    window: f64,
    runs: f64,
    spread: KeyShares,
    tail: FollowedKey,
    groups: PartitionGroups,
    random: Random,
    bands: usize,
    steps: Vec<LoadStep>,
    /// Shares of the load.
    refused: f64,
    held_back: f64,
    /// How long the load would take if nothing else slowed it.
    seconds_alone: f64,
}

/// What a resource allows for now.
pub(super) struct PaceLimit {
    pub is_gsi: bool,
    pub pace: f64,
    /// The share of the units that it refuses when they are sent at full pace.
    pub refused: f64,
    heat: Vec<f64>,
}

struct LoadStep {
    period: Period,
    units: f64,
    heat: Vec<f64>,
}

impl<'a> ResourceLoad<'a> {
    pub fn new(
        scenario: &'a Scenario,
        at: usize,
        model: Model,
        full_pace: f64,
        block: f64,
    ) -> ResourceLoad<'a> {
        let resource = &scenario.resources[at];
        let run = (resource.run_length.max(1.0) / resource.items).min(1.0);
        let window = block.max(full_pace).max(run).min(1.0);
        let followed = keys::heaviest(resource, [(&resource.keys, 1.0)], run / window, scenario.seed);
        let spread = KeyShares::new(resource, &resource.keys, &followed);
        let provisioned = writes(resource.load_units * full_pace);
        ResourceLoad {
            resource,
            full_pace,
            window,
            runs: window / run,
            tail: FollowedKey::for_tail(resource, spread.tail_keys, scenario.seed),
            spread,
            groups: PartitionGroups::new(model, provisioned, 0.0, followed),
            random: Random::new(scenario.seed, at as u64),
            bands: chart::bands(partitions_for(provisioned, resource.bytes)),
            steps: Vec::new(),
            refused: 0.0,
            held_back: 0.0,
            seconds_alone: 0.0,
        }
    }

    /// The limit once `loaded` of the load is in. It sets the pace by the hottest partition.
    pub fn limit(&mut self, loaded: f64) -> PaceLimit {
        let bytes = self.resource.bytes * loaded;
        self.groups.fill_to(bytes);
        let mut heat = vec![0.0; self.bands];
        let refused = self.load_followed_keys(&mut heat) + self.load_tail(bytes, &mut heat);
        let slowdown = heat.iter().copied().fold(1.0, f64::max);
        let refused = refused.min(1.0 - 1.0 / slowdown);
        PaceLimit { is_gsi: self.resource.is_gsi, pace: self.full_pace / slowdown, refused, heat }
    }

    /// Heats the partitions of the followed keys, and returns the share of the units that they refuse.
    fn load_followed_keys(&self, heat: &mut [f64]) -> f64 {
        let partitions = self.groups.capacity.partitions() as f64;
        let mut refused = 0.0;
        for (group, share) in self.groups.all.iter().zip(self.shares_by_group()).skip(ORDINARY + 1) {
            let site_heat = self.heat(share, 1.0);
            let extent = group.count * group.width / partitions;
            chart::warm(&mut heat[chart::bands_of(self.bands, group.position, extent)], site_heat);
            refused += group.count * share * (1.0 - 1.0 / site_heat.max(1.0));
        }
        refused
    }

    /// Draws the busiest partition of each band in one window, and returns the share that the tail loses.
    fn load_tail(&mut self, bytes: f64, heat: &mut [f64]) -> f64 {
        let (runs, tail_share) = (self.runs * self.spread.tail_share, self.spread.tail_share);
        let partitions = (self.groups.partitions() as f64).min(self.tail.span(bytes));
        let (mean, run) = (runs / partitions, self.window / self.runs);

        let band_count = self.bands.min(partitions as usize);
        let mut draw = |_| self.random.largest_poisson(mean, partitions / band_count as f64).min(runs);
        let mut busiest: Vec<f64> = (0..band_count).map(&mut draw).collect();
        // At least one partition gets a run, even if every draw was zero.
        let certain = &mut busiest[self.random.below(band_count)];
        *certain = certain.max(mean.max(1.0).min(runs));

        let steady = self.heat(tail_share / partitions, 1.0);
        for (band, heat) in heat.iter_mut().enumerate() {
            *heat =
                heat.max(steady).max(self.heat(busiest[band * band_count / self.bands] * run, self.window));
        }

        let seconds = (self.window / self.full_pace).max(1.0);
        let idle = &Default::default();
        let room = self.groups.capacity.partition_room(idle, Write, Period { start: 0.0, end: seconds });
        let by_chance =
            random::mean_excess(mean, room / (run * self.resource.load_units)) * partitions / self.runs;
        by_chance.max(tail_share * (1.0 - 1.0 / steady.max(1.0)))
    }

    /// The heat of a partition that gets `share` of the load while `during` of the load is sent at full pace.
    fn heat(&self, share: f64, during: f64) -> f64 {
        let needed = self.groups.capacity.seconds_for(Write, share * self.resource.load_units);
        let allowed = during / self.full_pace;
        // Limits are by the second, so what fits in one is never slowed.
        if needed <= 1.0 { needed / allowed.max(1.0) } else { needed / allowed }
    }

    /// The share of the load that comes, on average, to one partition of each group.
    fn shares_by_group(&self) -> Vec<f64> {
        let tail = self.spread.tail_share / self.groups.capacity.partitions() as f64;
        let mut shares: Vec<f64> = self.groups.all.iter().map(|group| tail * group.width).collect();
        for &(key, share) in &self.spread.shares {
            let home = self.groups.group_of_key[key];
            shares[home] += share / self.groups.all[home].count;
        }
        shares
    }

    /// Takes `progress` of the load. `by_gsis` is the share that the GSIs refuse meanwhile.
    pub fn advance(&mut self, period: Period, progress: f64, limit: PaceLimit, by_gsis: f64) {
        let units = progress * self.resource.load_units;
        for (at, share) in self.shares_by_group().into_iter().enumerate() {
            self.groups.capacity.charge_partition(
                &mut self.groups.all[at].partition,
                Write,
                period,
                units * share,
            );
        }
        self.groups.split_for_heat(period.end, self.spread.tail_share > 0.0);

        self.refused += progress * limit.refused;
        if !self.resource.is_gsi {
            self.held_back += progress * (by_gsis - limit.refused).max(0.0);
        }
        self.seconds_alone += progress / limit.pace;
        self.steps.push(LoadStep { period, units, heat: limit.heat });
    }

    pub fn finish(mut self, seconds: f64) -> ResourceOutcome {
        self.groups.fill_to(self.resource.bytes);
        let provisioned = self.resource.load_units * self.full_pace;
        let mut chart = Chart::new(seconds, self.bands, writes(provisioned));
        for LoadStep { period, units, heat } in self.steps.iter().filter(|step| step.period.seconds() > 0.0) {
            chart.record(*period, writes(provisioned * period.seconds()), writes(*units), heat);
        }
        ResourceOutcome {
            name: self.resource.name.clone(),
            partitions: self.groups.partitions(),
            splits_for_heat: self.groups.splits_for_heat as u64,
            throttled_share: share(self.refused + self.held_back, 1.0),
            usable_share: if provisioned > 0.0 {
                share(1.0, self.seconds_alone * self.full_pace)
            } else {
                1.0
            },
            back_pressure_share: share(self.held_back, 1.0),
            hottest_keys: self.hottest_keys(),
            timeline: chart.timeline,
            heat: chart.heat,
        }
    }

    /// What each key would be sent at full pace.
    fn hottest_keys(&self) -> Vec<HotKey> {
        let hot_key = |key: &FollowedKey, share_of_window: f64, share: f64| {
            let peak = writes(share_of_window * self.resource.load_units * self.full_pace.min(1.0));
            let total = writes(share * self.resource.load_units);
            HotKey::new(&key.label, peak, total, 1.0 / self.full_pace, &self.groups.capacity)
        };
        let mut keys: Vec<_> = self
            .spread
            .shares
            .iter()
            .map(|&(key, share)| hot_key(&self.groups.keys[key], share, share))
            .collect();
        let share = self.spread.tail_share / self.spread.tail_keys;
        keys.push(hot_key(&self.tail, share.max(1.0 / self.runs).min(self.spread.tail_share), share));
        HotKey::hottest(keys)
    }
}

fn writes(units: f64) -> Units {
    Units { reads: 0.0, writes: units }
}
