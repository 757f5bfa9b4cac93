//! What one design would do under the workload: routes, capacity, heat and cost.

mod coverage;
mod observed;
mod order;
mod sizes;
mod spread;
mod statistics;
mod volume;

use dynaport_layout::partition::{PARTITION_BYTES, PARTITION_READ_UNITS, PARTITION_WRITE_UNITS};
use dynaport_layout::plan::Storage;
use dynaport_layout::{Index, Table};
use dynaport_mql::{Change, Operation, Path, Verb};
use dynaport_query::capacity::{self, COUNTER_BYTES, Charge, Sizes, Usage, Volume};
use dynaport_query::route::Via;
use dynaport_query::{AccessPlan, plan_shape};

pub(crate) use coverage::Coverage;
pub(crate) use sizes::ItemSizes;
pub(crate) use spread::{KeyDistribution, Partitioning};
pub(crate) use statistics::Statistics;
pub(crate) use volume::Growth;

use crate::cost::{Prices, Units};
use crate::profile::FieldGroup;
use crate::workload::Shape;

/// A transaction takes 100 items: the document's own, and its entries.
pub(crate) const MAX_ENTRIES: u64 = 99;

/// Read units a second for one table, unless AWS raises the quota.
pub(crate) const TABLE_READ_UNITS: f64 = 40_000.0;

#[derive(Clone, Debug)]
pub(crate) struct Estimate {
    pub table: Table,
    /// In the order of the shapes that were given.
    pub shapes: Vec<ShapeEstimate>,
    /// The table first, with its LSIs; then each GSI, each index of entries, and the counters.
    pub key_spaces: Vec<KeySpace>,
    pub violations: Vec<LimitViolation>,
    /// What deleting expired documents, or the entries that DynamoDB's own TTL leaves, takes.
    pub expiry: Units,
    pub per_second: Units,
    pub requests_per_second: f64,
    pub monthly_dollars: f64,
    /// The part of that which goes on scans.
    pub scan_dollars: f64,
}

#[derive(Clone, Debug)]
pub(crate) struct ShapeEstimate {
    pub plan: AccessPlan,
    pub volume: Volume,
    pub usage: Usage,
    pub growth: Growth,
    /// Whether the application can see an order where it gives no sort, and that is a Scan's or the `_id`s'.
    pub loses_order: bool,
    /// Whether it takes a page without a sort, and a key's own order puts other documents on it than MongoDB would.
    pub changes_pages: bool,
}

/// The load on something with partition keys of its own: the table, a GSI, or one index's entries.
#[derive(Clone, Debug)]
pub(crate) struct KeySpace {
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
pub(crate) enum LimitViolation {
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
    ExcessiveScans(f64),
}

impl ShapeEstimate {
    pub fn new(table: &Table, stats: &Statistics<'_>, measures: &ItemSizes<'_>, shape: &Shape) -> Self {
        let plan = plan_shape(table, &shape.operation, shape.hint.as_ref());
        let (volume, growth) = volume::estimate(stats, table, shape, &plan);
        let accesses = || plan.route.accesses.iter();
        Self {
            loses_order: shape.shows_order()
                && accesses().any(|access| order::is_unordered_scan(table, access)),
            changes_pages: shape.pages_without_sort()
                && accesses().any(|access| order::has_own_order(table, shape, access)),
            usage: capacity::usage(table, &shape.operation, &plan, &volume, measures),
            plan,
            volume,
            growth,
        }
    }

    pub fn units_on(&self, key_space: &Via) -> Units {
        units_on(&self.usage, key_space)
    }

    pub fn units(&self) -> Units {
        Units { reads: self.usage.read_units(), writes: self.usage.write_units() }
    }

    pub fn scans(&self) -> bool {
        self.plan.scans()
    }
}

/// An LSI shares the table's partitions and capacity.
pub(crate) fn lies_in(via: &Via, key_space: &Via) -> bool {
    via == key_space || matches!((via, key_space), (Via::Lsi(_), Via::Table))
}

pub(crate) fn units_on(usage: &Usage, key_space: &Via) -> Units {
    units_of(usage.charges.iter().filter(|charge| lies_in(&charge.on, key_space)))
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
    pub fn new(table: Table, stats: &Statistics<'_>, shapes: &[Shape], prices: &Prices) -> Self {
        let table = stats.observing(table);
        let measures = ItemSizes::new(stats, &table);
        let routed: Vec<_> =
            shapes.iter().map(|shape| ShapeEstimate::new(&table, stats, &measures, shape)).collect();
        let one = |operation: Operation, volume| {
            capacity::usage(&table, &operation, &plan_shape(&table, &operation, None), &volume, &measures)
        };
        let one_insert = one(Operation::new(Verb::Insert), Volume { inserted: 1.0, ..Volume::default() });
        let delete = Operation { change: Some(Change::Remove), ..Operation::new(Verb::Delete) };
        let one_delete = one(delete, Volume { changed: 1.0, ..Volume::default() });
        // In the long run every document expires that the application does not delete.
        let added = shapes.iter().zip(&routed).map(|(shape, ShapeEstimate { volume, .. })| {
            let removed = if shape.operation.change == Some(Change::Remove) { volume.changed } else { 0.0 };
            shape.per_second * (volume.inserted - removed)
        });
        let expired = if table.expires() { added.sum::<f64>().max(0.0) } else { 0.0 };
        // DynamoDB's own TTL deletes an item free of charge. A gateway checks that it is gone, and deletes its entries.
        let is_native = table.suits_native_ttl();
        let expiry_on = |via: &Via| match via {
            Via::Table if is_native => {
                Units { reads: if table.has_entries() { expired } else { 0.0 }, writes: 0.0 }
            }
            Via::Gsi(_) if is_native => Units::default(),
            _ => Units { reads: 0.0, writes: expired * units_on(&one_delete, via).writes },
        };

        let key_space = |index: Option<&Index>| {
            let via = index.map_or(Via::Table, Via::of);
            let lsis =
                table.indexes().iter().filter(|other| index.is_none() && other.storage == Storage::Lsi);
            let bytes =
                measures.stored_bytes(index) + lsis.map(|lsi| measures.stored_bytes(Some(lsi))).sum::<f64>();
            let partitioning = Partitioning::of(stats, &table, index);
            let insert_units = units_on(&one_insert, &via).writes;
            let mut key_space =
                KeySpace::new(stats, via, partitioning, bytes, insert_units, shapes.iter().zip(&routed));
            key_space.per_second = [key_space.per_second, expiry_on(&key_space.via)].into_iter().sum();
            key_space
        };
        let apart =
            table.indexes().iter().filter(|index| matches!(index.storage, Storage::Entries | Storage::Gsi));
        let mut key_spaces: Vec<_> = [None].into_iter().chain(apart.map(Some)).map(key_space).collect();
        if !table.counters().is_empty() {
            let counts = table.counters().iter().map(|counter| {
                stats.distinct(&FieldGroup::of_fields(&counter.fields)) * f64::from(counter.shards)
            });
            let (bytes, insert_units) =
                (COUNTER_BYTES * counts.sum::<f64>(), units_on(&one_insert, &Via::Counters).writes);
            let partitioning = Partitioning::of_counters(&table);
            key_spaces.push(KeySpace::new(
                stats,
                Via::Counters,
                partitioning,
                bytes,
                insert_units,
                shapes.iter().zip(&routed),
            ));
        }

        // The log is no key space of the design, and its table is always on demand.
        let on_log = shapes
            .iter()
            .zip(&routed)
            .map(|(shape, routed)| units_on(&routed.usage, &Via::Log).times(shape.per_second));
        let per_second = key_spaces.iter().map(|key_space| key_space.per_second).chain(on_log).sum();
        let bytes = key_spaces.iter().map(|key_space| key_space.bytes).sum();
        let reads = |is_counted: fn(&ShapeEstimate) -> bool| {
            let counted = shapes.iter().zip(&routed).filter(|(_, routed)| is_counted(routed));
            counted.map(|(shape, routed)| shape.per_second * routed.usage.read_units()).sum::<f64>()
        };
        Self {
            violations: violations(
                stats,
                &table,
                &key_spaces,
                reads(|routed| routed.growth == Growth::WithData),
            ),
            scan_dollars: prices.monthly(Units { reads: reads(ShapeEstimate::scans), writes: 0.0 }, 0.0),
            expiry: key_spaces.iter().map(|key_space| expiry_on(&key_space.via)).sum(),
            requests_per_second: shapes
                .iter()
                .zip(&routed)
                .map(|(shape, routed)| shape.per_second * routed.usage.requests)
                .sum(),
            monthly_dollars: prices.monthly(per_second, bytes),
            shapes: routed,
            table,
            key_spaces,
            per_second,
        }
    }

    pub fn count(&self, growth: Growth) -> usize {
        self.shapes.iter().filter(|shape| shape.growth == growth).count()
    }

    /// The bill without the scans. No key changes their cost, and it would hide the differences between designs.
    pub fn keyed_dollars(&self) -> f64 {
        (self.monthly_dollars - self.scan_dollars).max(0.0)
    }

    /// Write units a second on the busiest key anywhere.
    pub fn peak_key_writes(&self) -> f64 {
        self.key_spaces.iter().map(|key_space| key_space.peak.writes).fold(0.0, f64::max)
    }

    /// The write units that building the counters takes: each item is marked in a transaction.
    pub fn counting_units(&self, stats: &Statistics<'_>) -> f64 {
        let item_units =
            ItemSizes::new(stats, &self.table).item_units(dynaport_layout::capacity::WRITE_UNIT_BYTES);
        if self.table.counters().is_empty() { 0.0 } else { 2.0 * stats.documents * item_units }
    }

    pub fn item_bytes(&self, stats: &Statistics<'_>) -> f64 {
        ItemSizes::new(stats, &self.table).item_bytes()
    }
}

impl KeySpace {
    pub fn heaviest_key_bytes(&self, stats: &Statistics<'_>) -> f64 {
        self.bytes * self.partitioning.stored(stats).top_share()
    }

    fn new<'s>(
        stats: &Statistics<'_>,
        via: Via,
        partitioning: Partitioning,
        bytes: f64,
        insert_units: f64,
        shapes: impl Iterator<Item = (&'s Shape, &'s ShapeEstimate)>,
    ) -> Self {
        let loads =
            shapes.map(|(shape, routed)| (shape, routed, routed.units_on(&via).times(shape.per_second)));
        let loads: Vec<_> = loads.filter(|(.., load)| *load != Units::default()).collect();
        // Each shape's heaviest key is taken to be the same one, which errs on the safe side.
        let on_heaviest = |&(shape, routed, load): &(&Shape, &ShapeEstimate, Units)| {
            // Reads that grow with the data call for an index, so they are not counted against the key.
            let load = if routed.growth == Growth::WithData { Units { reads: 0.0, ..load } } else { load };
            load.times(partitioning.traffic(stats, shape, &routed.plan.route, via == Via::Table).top_share())
        };
        let steady: Units = loads.iter().map(on_heaviest).sum();
        let per_entry = insert_units
            / stats.group(&partitioning.group).map_or(1.0, |group| group.entries / stats.profile.documents);
        let burst = partitioning.burst(stats).0 * per_entry;
        Self {
            keys: partitioning.stored(stats).distinct,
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

fn violations(
    stats: &Statistics<'_>,
    table: &Table,
    key_spaces: &[KeySpace],
    growing_reads: f64,
) -> Vec<LimitViolation> {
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
    let mut violations: Vec<_> =
        single_valued.filter(|path| stats.is_array(path)).cloned().map(LimitViolation::ArrayInKey).collect();

    let heaviest_key_bytes = key_spaces[0].heaviest_key_bytes(stats);
    if native.iter().any(|index| index.storage == Storage::Lsi) && heaviest_key_bytes > PARTITION_BYTES {
        violations.push(LimitViolation::LsiTooLarge(heaviest_key_bytes));
    }
    // Other entries become checked ones when they outgrow a transaction.
    let most_entries =
        entries.iter().filter(|index| index.spec.unique).map(|index| stats.most_entries(index)).sum();
    if most_entries > MAX_ENTRIES {
        violations.push(LimitViolation::TooManyEntries(most_entries));
    }
    let hot = key_spaces.iter().filter(|key_space| key_space.peak.writes > PARTITION_WRITE_UNITS);
    violations.extend(hot.map(|key_space| LimitViolation::HotKey {
        via: key_space.via.clone(),
        write_units: key_space.peak.writes,
    }));
    let hottest_reads = key_spaces.iter().map(|key_space| key_space.peak.reads).fold(0.0, f64::max);
    violations
        .extend((hottest_reads > PARTITION_READ_UNITS).then_some(LimitViolation::HotReads(hottest_reads)));
    violations
        .extend((growing_reads > TABLE_READ_UNITS).then_some(LimitViolation::ExcessiveScans(growing_reads)));
    violations
}
