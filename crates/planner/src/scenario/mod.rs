//! Turns an estimate into a scenario to rehearse: its tables, and the traffic of each shape.

mod flows;

use std::collections::HashMap;

use dynaport_layout::key::Part;
use dynaport_layout::plan::{Capacity, Sizing, Storage};
use dynaport_mql::Path;
use dynaport_query::capacity::{Sizes, load_usage};
use dynaport_query::route::Via;
use dynaport_rehearsal::{
    Flow, HeavyKey, Keys, Model, Outcome, Resource, Scenario, rehearse_load, rehearse_workload,
};
use xxhash_rust::xxh3::xxh3_64;

use crate::Settings;
use crate::cost::{Consumption, Units};
use crate::estimate::{Estimate, ItemSizes, KeyDistribution, KeySpace, Statistics, units_on};

/// A load is given the capacity to finish in an hour, between a new table's and the default quota.
const LOAD_SECONDS: f64 = 3600.0;
const LOAD_UNITS: [f64; 2] = [4_000.0, 40_000.0];
const SHUFFLED_ITEMS: usize = 32_000;

/// Capacity is this many times the largest burst, since two may coincide.
const BURST_ROOM: f64 = 2.0;

/// How many of a heavy key's shards are simulated one by one. The others count as ordinary keys.
const FOLLOWED_SHARDS: f64 = 8.0;

/// Auto scaling may go to twice the expected peak, within these bounds.
const MIN_CEILING: f64 = 100.0;
const MAX_UNITS: f64 = 1e9;

const MODELS: [Model; 2] = [Model::Today, Model::Classic];

pub(crate) struct DesignScenario<'a> {
    design: &'a Estimate,
    stats: &'a Statistics<'a>,
    settings: &'a Settings,
    /// For each of the design's key spaces, its position among the resources. All entries share the side table.
    resource_of: Vec<usize>,
    /// What masked keys are called, by id.
    numbers: HashMap<u64, usize>,
    scenario: Scenario,
}

impl<'a> DesignScenario<'a> {
    pub fn new(design: &'a Estimate, stats: &'a Statistics<'a>, settings: &'a Settings) -> Self {
        let scenario = Scenario { seed: settings.seed, ..Scenario::default() };
        let mut simulation =
            Self { design, stats, settings, resource_of: Vec::new(), numbers: HashMap::new(), scenario };
        design.key_spaces.iter().for_each(|key_space| simulation.add_key_space(key_space));
        for (shape, routed) in stats.demand.shapes.iter().zip(&design.shapes) {
            simulation.add_shape(shape, routed);
        }
        simulation.add_burst();
        simulation.provision();
        simulation
    }

    pub fn workload(&self) -> [Outcome; 2] {
        MODELS.map(|model| rehearse_workload(&self.scenario, model))
    }

    pub fn load(&self) -> [Outcome; 2] {
        let capacity = (self.load_units() / LOAD_SECONDS).clamp(LOAD_UNITS[0], LOAD_UNITS[1]);
        MODELS.map(|model| rehearse_load(&self.scenario, model, capacity, SHUFFLED_ITEMS))
    }

    pub fn consumption(&self) -> Consumption {
        let resources = &self.scenario.resources;
        let bytes = resources.iter().map(|resource| resource.bytes).sum::<f64>();
        let item_units = ItemSizes::new(self.stats, &self.design.table).item_units(4096.0);
        // Verification gets each item and entry, and then scans for any others.
        let gets =
            resources.iter().filter(|resource| !resource.is_gsi).map(|resource| resource.items).sum::<f64>()
                + resources[0].items * (item_units - 1.0);
        Consumption {
            per_second: self.design.per_second,
            provisioned: (0..resources.len()).map(|at| self.mean(at).provisioned()).sum(),
            bytes,
            load: Units {
                writes: self.load_units() + self.design.counting_units(self.stats),
                reads: gets + bytes / 4096.0,
            },
        }
    }

    pub fn sizing(&self) -> Sizing {
        let mut sizing = Sizing {
            item_bytes: self.design.item_bytes(self.stats).round() as u64,
            observed: self.design.table.observed().clone(),
            ..Sizing::default()
        };
        for (key_space, &at) in self.design.key_spaces.iter().zip(&self.resource_of) {
            let (least, resource) = (self.mean(at).provisioned(), &self.scenario.resources[at]);
            let bounds = |least: f64, peak: f64| {
                [least, (2.0 * peak).max(MIN_CEILING)].map(|units| units.min(MAX_UNITS).ceil() as u64)
            };
            let capacity = Capacity {
                reads: bounds(least.reads, resource.provisioned_reads),
                writes: bounds(least.writes, resource.provisioned_writes),
            };
            match &key_space.via {
                Via::Gsi(name) => _ = sizing.gsi.insert(name.clone(), capacity),
                Via::Entries(_) | Via::Counters | Via::Log => sizing.side_table = capacity,
                Via::Table | Via::Lsi(_) => sizing.table = capacity,
            }
        }
        sizing
    }

    fn load_units(&self) -> f64 {
        self.scenario.resources.iter().map(|resource| resource.load_units).sum()
    }

    fn mean(&self, resource: usize) -> Units {
        self.design
            .key_spaces
            .iter()
            .zip(&self.resource_of)
            .filter(|(_, home)| **home == resource)
            .map(|(key_space, _)| key_space.per_second)
            .sum()
    }

    fn add_key_space(&mut self, key_space: &KeySpace) {
        let (stats, table) = (self.stats, &self.design.table);
        let index = table
            .indexes()
            .iter()
            .find(|index| key_space.via != Via::Table && Via::of(index) == key_space.via);
        let name = match &key_space.via {
            Via::Gsi(name) => format!("GSI {name}"),
            Via::Entries(_) | Via::Counters | Via::Log => "side table".into(),
            Via::Table | Via::Lsi(_) => "table".into(),
        };
        let is_rising = |part: &Part| match part {
            Part::Field { path, .. } if *path == Path::id() => stats.profile.has_only_object_ids(),
            Part::Insertion { .. } => true,
            Part::Field { path, .. } => stats.field(path).is_some_and(|field| field.is_rising()),
            _ => false,
        };
        let documents = if stats.is_nominal() { 0.0 } else { stats.documents };
        let run_length = stats.group(&key_space.partitioning.group).map_or(1.0, |group| group.run_length);
        let resource = Resource {
            is_gsi: matches!(key_space.via, Via::Gsi(_)),
            bytes: key_space.bytes * documents / stats.documents,
            has_lsi: key_space.via == Via::Table
                && table.indexes().iter().any(|index| index.storage == Storage::Lsi),
            has_rising_sort_key: key_space.via != Via::Counters
                && index.map_or(table.key(), |index| &index.key).sort.first().is_some_and(is_rising),
            keys: self.keys(key_space, &key_space.partitioning.stored(stats)),
            items: documents
                * index
                    .map_or(f64::from(u8::from(key_space.via == Via::Table)), |index| stats.entries(index)),
            load_units: documents
                * units_on(&load_usage(table, &ItemSizes::new(stats, table)), &key_space.via).writes,
            run_length: (run_length / key_space.partitioning.shards).max(1.0),
            name,
            ..Resource::default()
        };
        let resources = &mut self.scenario.resources;
        let home = resources.iter().position(|other| other.name == resource.name);
        self.resource_of.push(home.unwrap_or(resources.len()));
        match home {
            Some(home) => merge(&mut resources[home], resource),
            None => resources.push(resource),
        }
    }

    /// Provisions for the busiest minute and the largest burst, so that only a hot key can cause throttling.
    fn provision(&mut self) {
        for at in 0..self.scenario.resources.len() {
            let burst = |flow: &Flow| -> Units {
                let accesses = flow.accesses.iter().filter(|touch| touch.resource == at);
                accesses
                    .map(|touch| {
                        Units { reads: touch.read_units, writes: touch.write_units }.times(BURST_ROOM)
                    })
                    .sum()
            };
            let steady = self.mean(at).times(self.stats.demand.peak_factor).provisioned();
            let peak = self.scenario.flows.iter().map(burst).fold(steady, |peak, burst| Units {
                reads: peak.reads.max(burst.reads),
                writes: peak.writes.max(burst.writes),
            });
            let resource = &mut self.scenario.resources[at];
            (resource.provisioned_reads, resource.provisioned_writes) =
                (peak.reads.ceil(), peak.writes.ceil());
        }
    }

    fn keys(&mut self, key_space: &KeySpace, spread: &KeyDistribution) -> Keys {
        let within = key_space.via.index().map(|name| format!(" of {name}")).unwrap_or_default();
        let mut heaviest = Vec::new();
        for heavy in &spread.heaviest {
            let id = xxh3_64(format!("{}{within}", heavy.key).as_bytes());
            let next = self.numbers.len() + 1;
            let number = *self.numbers.entry(id).or_insert(next);
            let label = if self.settings.shows_values {
                format!("{}{within}", heavy.key)
            } else {
                format!("key {number}{within}")
            };
            let shards = if heavy.is_one_item {
                1.0
            } else {
                key_space.partitioning.shards_of_a_key().min(FOLLOWED_SHARDS)
            };
            let shard = |shard| HeavyKey {
                id: id.wrapping_add(shard),
                label: label.clone(),
                share: heavy.share,
                is_one_item: heavy.is_one_item,
            };
            heaviest.extend((0..shards as u64).map(shard));
        }
        Keys { distinct: spread.distinct, heaviest }
    }
}

/// Adds another index's entries to the side table.
fn merge(side: &mut Resource, mut more: Resource) {
    let items = side.items + more.items;
    let own = if items > 0.0 { side.items / items } else { 0.5 };
    side.keys.heaviest.iter_mut().for_each(|key| key.share *= own);
    more.keys.heaviest.iter_mut().for_each(|key| key.share *= 1.0 - own);
    side.keys.heaviest.extend(more.keys.heaviest);
    side.keys.distinct += more.keys.distinct;
    side.run_length = 1.0 / (own / side.run_length + (1.0 - own) / more.run_length);
    side.has_rising_sort_key |= more.has_rising_sort_key;
    side.items = items;
    side.bytes += more.bytes;
    side.load_units += more.load_units;
}
