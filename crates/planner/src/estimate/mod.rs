//! What one design would do under the workload: routes, capacity, heat and cost.

mod coverage;
mod facts;
mod sizes;
mod spread;
mod volume;

use dynaport_layout::partition::{PARTITION_BYTES, PARTITION_READ_UNITS, PARTITION_WRITE_UNITS};
use dynaport_layout::plan::Storage;
use dynaport_layout::{Index, Table};
use dynaport_mql::{Operation, Path, Verb};
use dynaport_query::capacity::{self, Charge, Sizes, Usage, Volume};
use dynaport_query::route::Via;
use dynaport_query::{AccessPlan, plan_shape};

pub(crate) use coverage::Coverage;
pub(crate) use facts::Facts;
pub(crate) use sizes::Measures;
pub(crate) use spread::{Partitioning, Spread};
pub(crate) use volume::Growth;

use crate::cost::{Prices, Units};
use crate::workload::Shape;

/// A transaction takes 100 items: the document's own, and its entries.
pub(crate) const MAX_ENTRIES: u64 = 99;

/// Read units a second for one table, unless AWS raises the quota.
pub(crate) const TABLE_READ_UNITS: f64 = 40_000.0;

#[derive(Clone, Debug)]
pub(crate) struct Estimate {
    pub table: Table,
    /// In the order of the shapes that were given.
    pub shapes: Vec<Routed>,
    /// The table first, with its LSIs; then each GSI and each index of entries.
    pub places: Vec<Place>,
    pub breaches: Vec<Breach>,
    /// What deleting expired documents takes. DynamoDB's own TTL is free.
    pub expiry: Units,
    pub per_second: Units,
    pub requests_per_second: f64,
    pub monthly_dollars: f64,
    /// The part of that which goes on scans.
    pub scan_dollars: f64,
}

#[derive(Clone, Debug)]
pub(crate) struct Routed {
    pub plan: AccessPlan,
    pub volume: Volume,
    pub usage: Usage,
    pub growth: Growth,
}

/// Something with partition keys of its own.
#[derive(Clone, Debug)]
pub(crate) struct Place {
    pub via: Via,
    pub partitioning: Partitioning,
    pub keys: f64,
    pub bytes: f64,
    pub per_second: Units,
    /// Units a second on its busiest key.
    pub peak: Units,
    /// Whether a burst of inserts, rather than the steady rate, sets the peak of writes.
    pub peaks_in_burst: bool,
    /// Write units for each document that is inserted.
    pub insert_units: f64,
}

/// A limit of DynamoDB's that the design would break.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Breach {
    ArrayInKey(Path),
    /// With the bytes under the heaviest partition key.
    LsiTooLarge(f64),
    TooManyEntries(u64),
    HotKey {
        via: Via,
        write_units: f64,
    },
    /// With the read units a second on the busiest key.
    HotReads(f64),
    /// With the read units a second of the shapes that grow with the data.
    Flood(f64),
}

impl Routed {
    pub fn new(table: &Table, facts: &Facts<'_>, measures: &Measures<'_>, shape: &Shape) -> Self {
        let plan = plan_shape(table, &shape.operation, shape.hint.as_ref());
        let (volume, growth) = volume::estimate(facts, table, shape, &plan);
        Self {
            usage: capacity::usage(table, &shape.operation, &plan, &volume, measures),
            plan,
            volume,
            growth,
        }
    }

    pub fn units_on(&self, place: &Via) -> Units {
        units_on(&self.usage, place)
    }

    pub fn units(&self) -> Units {
        Units { reads: self.usage.read_units(), writes: self.usage.write_units() }
    }

    pub fn scans(&self) -> bool {
        self.plan.route.scans()
    }
}

/// An LSI shares the table's partitions and capacity.
pub(crate) fn lies_in(via: &Via, place: &Via) -> bool {
    via == place || matches!((via, place), (Via::Lsi(_), Via::Table))
}

pub(crate) fn units_on(usage: &Usage, place: &Via) -> Units {
    units_of(usage.charges.iter().filter(|charge| lies_in(&charge.on, place)))
}

pub(crate) fn units_of<'c>(charges: impl Iterator<Item = &'c Charge>) -> Units {
    charges
        .map(|charge| {
            if charge.is_write {
                Units { writes: charge.units(), reads: 0.0 }
            } else {
                Units { reads: charge.units(), writes: 0.0 }
            }
        })
        .sum()
}

impl Estimate {
    pub fn new(table: Table, facts: &Facts<'_>, shapes: &[Shape], prices: &Prices) -> Self {
        let measures = Measures::new(facts, &table);
        let routed: Vec<_> =
            shapes.iter().map(|shape| Routed::new(&table, facts, &measures, shape)).collect();
        let insert = Operation::new(Verb::Insert);
        let one_insert = capacity::usage(
            &table,
            &insert,
            &plan_shape(&table, &insert, None),
            &Volume { inserted: 1.0, ..Volume::default() },
            &measures,
        );
        // In the long run as many documents expire as are inserted, and a delete is billed like an insert.
        let inserted =
            shapes.iter().zip(&routed).map(|(shape, routed)| shape.per_second * routed.volume.inserted);
        let swept = if facts.is_swept(&table) { inserted.sum() } else { 0.0 };

        let place = |index: Option<&Index>| {
            let via = index.map_or(Via::Table, Via::of);
            let lsis =
                table.indexes().iter().filter(|other| index.is_none() && other.storage == Storage::Lsi);
            let bytes =
                measures.stored_bytes(index) + lsis.map(|lsi| measures.stored_bytes(Some(lsi))).sum::<f64>();
            let partitioning = Partitioning::of(facts, &table, index);
            let insert_units = units_on(&one_insert, &via).writes;
            let mut place =
                Place::new(facts, via, partitioning, bytes, insert_units, shapes.iter().zip(&routed));
            place.per_second.writes += swept * insert_units;
            place
        };
        let apart =
            table.indexes().iter().filter(|index| matches!(index.storage, Storage::Entries | Storage::Gsi));
        let places: Vec<_> = [None].into_iter().chain(apart.map(Some)).map(place).collect();

        let per_second = places.iter().map(|place| place.per_second).sum();
        let bytes = places.iter().map(|place| place.bytes).sum();
        let reads = |is_counted: fn(&Routed) -> bool| {
            let counted = shapes.iter().zip(&routed).filter(|(_, routed)| is_counted(routed));
            counted.map(|(shape, routed)| shape.per_second * routed.usage.read_units()).sum::<f64>()
        };
        Self {
            breaches: breaches(facts, &table, &places, reads(|routed| routed.growth == Growth::WithData)),
            scan_dollars: prices.monthly(Units { reads: reads(Routed::scans), writes: 0.0 }, 0.0),
            expiry: Units { writes: swept * one_insert.write_units(), reads: 0.0 },
            requests_per_second: shapes
                .iter()
                .zip(&routed)
                .map(|(shape, routed)| shape.per_second * routed.usage.requests)
                .sum(),
            monthly_dollars: prices.monthly(per_second, bytes),
            shapes: routed,
            table,
            places,
            per_second,
        }
    }

    pub fn count(&self, growth: Growth) -> usize {
        self.shapes.iter().filter(|shape| shape.growth == growth).count()
    }

    /// The bill without the scans, which no key changes and which would drown every difference.
    pub fn keyed_dollars(&self) -> f64 {
        (self.monthly_dollars - self.scan_dollars).max(0.0)
    }

    /// Write units a second on the busiest key anywhere.
    pub fn peak_key_writes(&self) -> f64 {
        self.places.iter().map(|place| place.peak.writes).fold(0.0, f64::max)
    }

    pub fn item_bytes(&self, facts: &Facts<'_>) -> f64 {
        Measures::new(facts, &self.table).item_bytes()
    }
}

impl Place {
    pub fn heaviest_key_bytes(&self, facts: &Facts<'_>) -> f64 {
        self.bytes * self.partitioning.stored(facts).top_share()
    }

    fn new<'s>(
        facts: &Facts<'_>,
        via: Via,
        partitioning: Partitioning,
        bytes: f64,
        insert_units: f64,
        shapes: impl Iterator<Item = (&'s Shape, &'s Routed)>,
    ) -> Self {
        let loads =
            shapes.map(|(shape, routed)| (shape, routed, routed.units_on(&via).times(shape.per_second)));
        let loads: Vec<_> = loads.filter(|(.., load)| *load != Units::default()).collect();
        // Each shape's heaviest key is taken to be the same one, which errs on the safe side.
        let on_heaviest = |&(shape, routed, load): &(&Shape, &Routed, Units)| {
            // Reads that grow with the data want an index, and say nothing against the key.
            let load = if routed.growth == Growth::WithData { Units { reads: 0.0, ..load } } else { load };
            load.times(partitioning.traffic(facts, shape, &routed.plan.route, via == Via::Table).top_share())
        };
        let steady: Units = loads.iter().map(on_heaviest).sum();
        let per_entry = insert_units
            / facts.group(&partitioning.group).map_or(1.0, |group| group.entries / facts.profile.documents);
        let burst = partitioning.burst(facts).0 * per_entry;
        Self {
            keys: partitioning.stored(facts).distinct,
            per_second: loads.iter().map(|(.., load)| *load).sum(),
            peak: Units { writes: steady.writes.max(burst), ..steady },
            peaks_in_burst: burst > steady.writes,
            via,
            partitioning,
            bytes,
            insert_units,
        }
    }
}

fn breaches(facts: &Facts<'_>, table: &Table, places: &[Place], growing_reads: f64) -> Vec<Breach> {
    let (native, entries): (Vec<&Index>, Vec<_>) = table
        .indexes()
        .iter()
        .filter(|index| Via::of(index) != Via::Table)
        .partition(|index| index.native.is_some());
    let single_valued = native
        .iter()
        .map(|index| &index.key)
        .chain([table.key()])
        .flat_map(|key| key.parts())
        .flat_map(|part| part.inputs());
    let mut breaches: Vec<_> =
        single_valued.filter(|path| facts.is_array(path)).cloned().map(Breach::ArrayInKey).collect();

    let heaviest_key_bytes = places[0].heaviest_key_bytes(facts);
    if native.iter().any(|index| index.storage == Storage::Lsi) && heaviest_key_bytes > PARTITION_BYTES {
        breaches.push(Breach::LsiTooLarge(heaviest_key_bytes));
    }
    let most_entries = |index: &&Index| {
        index
            .spec
            .fields
            .iter()
            .filter_map(|field| facts.field(&field.path))
            .map(|field| field.most_elements)
            .fold(1, u64::max)
    };
    let most_entries = entries.iter().map(most_entries).sum();
    if most_entries > MAX_ENTRIES {
        breaches.push(Breach::TooManyEntries(most_entries));
    }
    let hot = places.iter().filter(|place| place.peak.writes > PARTITION_WRITE_UNITS);
    breaches
        .extend(hot.map(|place| Breach::HotKey { via: place.via.clone(), write_units: place.peak.writes }));
    let hottest_reads = places.iter().map(|place| place.peak.reads).fold(0.0, f64::max);
    breaches.extend((hottest_reads > PARTITION_READ_UNITS).then_some(Breach::HotReads(hottest_reads)));
    breaches.extend((growing_reads > TABLE_READ_UNITS).then_some(Breach::Flood(growing_reads)));
    breaches
}
