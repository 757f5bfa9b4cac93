//! One resource through the bulk load.
//!
//! The source is seen through a window: what the shuffle mixes, or what is sent within a second. A key
//! heavy enough to be in every window is a steady load on its partition. The rest of a window is runs
//! of neighbouring items, each on a partition chosen by chance.

use dynaport_layout::partition::Access::Write;
use dynaport_layout::partition::{Model, Period, Units, partitions_for};

use crate::chance::{self, Chance};
use crate::chart::{self, Chart};
use crate::keys::{self, Key, Spread};
use crate::outcome::share;
use crate::sites::{ORDINARY, Sites};
use crate::{HotKey, Resource, ResourceOutcome, Scenario};

pub(super) struct Target<'a> {
    resource: &'a Resource,
    full_pace: f64,
    /// The share of the load that one window holds, and the number of runs in it.
    window: f64,
    runs: f64,
    spread: Spread,
    tail: Key,
    sites: Sites,
    chance: Chance,
    bands: usize,
    steps: Vec<Step>,
    /// Shares of the load.
    refused: f64,
    held_back: f64,
    /// How long the load would take if nothing else slowed it.
    seconds_alone: f64,
}

/// What a resource allows for now.
pub(super) struct Limit {
    pub is_gsi: bool,
    pub pace: f64,
    /// The share of the units that it refuses when they are sent at full pace.
    pub refused: f64,
    heat: Vec<f64>,
}

struct Step {
    period: Period,
    units: f64,
    heat: Vec<f64>,
}

impl<'a> Target<'a> {
    pub fn new(scenario: &'a Scenario, at: usize, model: Model, full_pace: f64, block: f64) -> Target<'a> {
        let resource = &scenario.resources[at];
        let run = (resource.run_length.max(1.0) / resource.items).min(1.0);
        let window = block.max(full_pace).max(run).min(1.0);
        let followed = keys::heaviest(resource, [(&resource.keys, 1.0)], run / window, scenario.seed);
        let spread = Spread::new(resource, &resource.keys, &followed);
        let provisioned = writes(resource.load_units * full_pace);
        Target {
            resource,
            full_pace,
            window,
            runs: window / run,
            tail: Key::for_tail(resource, spread.tail_keys, scenario.seed),
            spread,
            sites: Sites::new(model, provisioned, 0.0, followed),
            chance: Chance::new(scenario.seed, at as u64),
            bands: chart::bands(partitions_for(provisioned, resource.bytes)),
            steps: Vec::new(),
            refused: 0.0,
            held_back: 0.0,
            seconds_alone: 0.0,
        }
    }

    /// The limit once `loaded` of the load is in. It sets the pace by the hottest partition.
    pub fn limit(&mut self, loaded: f64) -> Limit {
        let bytes = self.resource.bytes * loaded;
        self.sites.fill_to(bytes);
        let mut heat = vec![0.0; self.bands];
        let refused = self.press_steadily(&mut heat) + self.press_with_runs(bytes, &mut heat);
        let slowdown = heat.iter().copied().fold(1.0, f64::max);
        let refused = refused.min(1.0 - 1.0 / slowdown);
        Limit { is_gsi: self.resource.is_gsi, pace: self.full_pace / slowdown, refused, heat }
    }

    /// Heats the partitions of the followed keys, and returns the share of the units that they refuse.
    fn press_steadily(&self, heat: &mut [f64]) -> f64 {
        let partitions = self.sites.capacity.partitions() as f64;
        let mut refused = 0.0;
        for (site, share) in self.sites.all.iter().zip(self.shares_by_site()).skip(ORDINARY + 1) {
            let site_heat = self.heat(share, 1.0);
            let extent = site.count * site.width / partitions;
            chart::warm(&mut heat[chart::bands_of(self.bands, site.position, extent)], site_heat);
            refused += site.count * share * (1.0 - 1.0 / site_heat.max(1.0));
        }
        refused
    }

    /// Draws the busiest partition of each band in one window, and returns the share that the tail loses.
    fn press_with_runs(&mut self, bytes: f64, heat: &mut [f64]) -> f64 {
        let (runs, tail_share) = (self.runs * self.spread.tail_share, self.spread.tail_share);
        let partitions = (self.sites.partitions() as f64).min(self.tail.span(bytes));
        let (mean, run) = (runs / partitions, self.window / self.runs);

        let groups = self.bands.min(partitions as usize);
        let mut draw = |_| self.chance.largest_poisson(mean, partitions / groups as f64).min(runs);
        let mut busiest: Vec<f64> = (0..groups).map(&mut draw).collect();
        // Whatever was drawn, the runs must land somewhere.
        let certain = &mut busiest[self.chance.below(groups)];
        *certain = certain.max(mean.max(1.0).min(runs));

        let steady = self.heat(tail_share / partitions, 1.0);
        for (band, heat) in heat.iter_mut().enumerate() {
            *heat = heat.max(steady).max(self.heat(busiest[band * groups / self.bands] * run, self.window));
        }

        let seconds = (self.window / self.full_pace).max(1.0);
        let idle = &Default::default();
        let room = self.sites.capacity.partition_room(idle, Write, Period { start: 0.0, end: seconds });
        let by_chance =
            chance::mean_excess(mean, room / (run * self.resource.load_units)) * partitions / self.runs;
        by_chance.max(tail_share * (1.0 - 1.0 / steady.max(1.0)))
    }

    /// The heat of a partition that gets `share` of the load while `during` of the load is sent at full pace.
    fn heat(&self, share: f64, during: f64) -> f64 {
        let needed = self.sites.capacity.seconds_for(Write, share * self.resource.load_units);
        let allowed = during / self.full_pace;
        // Limits are by the second, so what fits in one is never slowed.
        if needed <= 1.0 { needed / allowed.max(1.0) } else { needed / allowed }
    }

    /// The share of the load that comes, on average, to one partition of each site.
    fn shares_by_site(&self) -> Vec<f64> {
        let tail = self.spread.tail_share / self.sites.capacity.partitions() as f64;
        let mut shares: Vec<f64> = self.sites.all.iter().map(|site| tail * site.width).collect();
        for &(key, share) in &self.spread.shares {
            let home = self.sites.homes[key];
            shares[home] += share / self.sites.all[home].count;
        }
        shares
    }

    /// Takes `progress` of the load. `by_gsis` is the share that the GSIs refuse meanwhile.
    pub fn advance(&mut self, period: Period, progress: f64, limit: Limit, by_gsis: f64) {
        let units = progress * self.resource.load_units;
        for (at, share) in self.shares_by_site().into_iter().enumerate() {
            self.sites.capacity.charge_partition(
                &mut self.sites.all[at].partition,
                Write,
                period,
                units * share,
            );
        }
        self.sites.split_for_heat(period.end, self.spread.tail_share > 0.0);

        self.refused += progress * limit.refused;
        if !self.resource.is_gsi {
            self.held_back += progress * (by_gsis - limit.refused).max(0.0);
        }
        self.seconds_alone += progress / limit.pace;
        self.steps.push(Step { period, units, heat: limit.heat });
    }

    pub fn finish(mut self, seconds: f64) -> ResourceOutcome {
        self.sites.fill_to(self.resource.bytes);
        let provisioned = self.resource.load_units * self.full_pace;
        let mut chart = Chart::new(seconds, self.bands, writes(provisioned));
        for Step { period, units, heat } in self.steps.iter().filter(|step| step.period.seconds() > 0.0) {
            chart.record(*period, writes(provisioned * period.seconds()), writes(*units), heat);
        }
        ResourceOutcome {
            name: self.resource.name.clone(),
            partitions: self.sites.partitions(),
            splits_for_heat: self.sites.splits_for_heat as u64,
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
        let judge = |key: &Key, share_of_window: f64, share: f64| {
            let peak = writes(share_of_window * self.resource.load_units * self.full_pace.min(1.0));
            let total = writes(share * self.resource.load_units);
            HotKey::new(&key.label, peak, total, 1.0 / self.full_pace, &self.sites.capacity)
        };
        let mut keys: Vec<_> = self
            .spread
            .shares
            .iter()
            .map(|&(key, share)| judge(&self.sites.keys[key], share, share))
            .collect();
        let share = self.spread.tail_share / self.spread.tail_keys;
        keys.push(judge(&self.tail, share.max(1.0 / self.runs).min(self.spread.tail_share), share));
        HotKey::hottest(keys)
    }
}

fn writes(units: f64) -> Units {
    Units { reads: 0.0, writes: units }
}
