//! What an operation costs in capacity units, by DynamoDB's rules.
//!
//! The planner and `explain` both ask here. They differ only in what they know of the data.

use dynaport_layout::capacity::{READ_UNIT_BYTES, WRITE_UNIT_BYTES};
use dynaport_mql::{Change, Condition, Operation, Path, Verb};

use crate::context::CollectionInfo;
use crate::in_place::{renewable_expiry, tests_beyond_key};
use crate::plan::AccessPlan;
use crate::route::{Access, ENTRIES_PER_UNIT, Method, Route, Via};
use dynaport_layout::index::Carried;
use dynaport_layout::key::Part;
use dynaport_layout::plan::Storage;
use dynaport_layout::{Counter, Index, Key, Table};

const PAGE_BYTES: f64 = 1024.0 * 1024.0;
/// About how large a counter's item is.
pub const COUNTER_BYTES: f64 = 100.0;
pub(crate) const BATCH_GET_KEYS: f64 = 100.0;

/// What is known or assumed of a collection's items.
pub trait Sizes {
    /// The mean size of an item.
    fn item_bytes(&self) -> f64;

    /// The mean of each item's size in units of so many bytes, rounded up.
    fn item_units(&self, unit_bytes: f64) -> f64 {
        (self.item_bytes() / unit_bytes).ceil().max(1.0)
    }

    /// The mean size of one entry in an index.
    fn entry_bytes(&self, index: &Index) -> f64;

    /// The mean number of entries that a document has in an index.
    fn entries(&self, index: &Index) -> f64;

    /// The mean number of a counter's counts that a document is in.
    fn counts(&self, counter: &Counter) -> f64;
}

/// Units that one step of an operation takes from the table or from one index.
#[derive(Clone, Debug, PartialEq)]
pub struct Charge {
    pub on: Via,
    pub is_write: bool,
    /// `units` is `count` × `each`.
    pub count: f64,
    pub each: f64,
    /// What is counted, such as "item" or "entry in a transaction".
    pub what: &'static str,
}

/// The requests and the capacity of one execution.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    pub requests: f64,
    pub charges: Vec<Charge>,
    pub write: Option<WriteMethod>,
}

/// How each document is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMethod {
    Put,
    /// One conditional request, with no read before it.
    UpdateInPlace,
    DeleteInPlace,
    /// Read, changed, and written back if the revision is the same.
    Rewrite,
    Delete,
    /// Together with its exact entries, the removal of the item under its old key, or the application's other writes.
    Transaction,
}

/// How much one execution reads and writes.
#[derive(Clone, Debug, Default)]
pub struct Volume {
    /// For each of the route's accesses, the items or entries that it reads.
    pub read: Vec<f64>,
    /// The share of those entries whose items are not fetched, because they are skipped or lie past the limit.
    pub unfetched_share: f64,
    /// For a `distinct` that reads counters or skips from value to value, how many it finds.
    pub values: f64,
    /// Documents that are changed or removed.
    pub changed: f64,
    pub inserted: f64,
}

impl Charge {
    pub fn units(&self) -> f64 {
        self.count * self.each
    }
}

impl Usage {
    pub fn read_units(&self) -> f64 {
        self.charges.iter().filter(|charge| !charge.is_write).fold(0.0, |sum, charge| sum + charge.units())
    }

    pub fn write_units(&self) -> f64 {
        self.charges.iter().filter(|charge| charge.is_write).fold(0.0, |sum, charge| sum + charge.units())
    }

    fn charge(&mut self, on: Via, is_write: bool, count: f64, each: f64, what: &'static str) {
        if count == 0.0 {
            return;
        }
        let is_alike = |other: &&mut Charge| {
            (&other.on, other.is_write, other.each, other.what) == (&on, is_write, each, what)
        };
        match self.charges.iter_mut().find(is_alike) {
            Some(alike) => alike.count += count,
            None => self.charges.push(Charge { on, is_write, count, each, what }),
        }
    }
}

pub fn usage(
    table: &Table,
    operation: &Operation,
    plan: &AccessPlan,
    volume: &Volume,
    sizes: &dyn Sizes,
) -> Usage {
    let (route, in_transaction) =
        (&plan.route, operation.in_transaction || is_always_transacted(table, operation));
    let mut meter = UsageMeter { table, sizes, in_transaction, usage: Usage::default() };
    let method =
        if in_transaction { Some(WriteMethod::Transaction) } else { write_method(table, operation, route) };
    let is_in_place = matches!(method, Some(WriteMethod::UpdateInPlace | WriteMethod::DeleteInPlace));
    for (access, &items) in route.accesses.iter().zip(&volume.read) {
        match is_in_place {
            true if access.via == Via::Table => {}
            // The entry tells the item's key.
            true => meter.read(access, items, 0.0),
            false if access.lists_values => meter.list_values(access, items, volume.values),
            false => meter.read(access, items, items * (1.0 - volume.unfetched_share)),
        }
    }
    if let Some(access) = &plan.counter {
        let (shards, price) =
            (f64::from(access.counter.shards), if access.is_consistent { 1.0 } else { 0.5 });
        let bytes = COUNTER_BYTES * if access.prefix.is_some() { 1.0 } else { volume.values.max(1.0) };
        meter.usage.charge(Via::Counters, false, shards, (bytes / READ_UNIT_BYTES).ceil() * price, "query");
        meter.usage.requests += shards * (bytes / PAGE_BYTES).ceil();
    }
    meter.counters(operation.change.as_ref(), volume);
    meter.whole_documents(volume.inserted, Index::adds_atomically);
    match &operation.change {
        Some(Change::Remove) => meter.whole_documents(volume.changed, Index::removes_atomically),
        Some(change) if touches_key(change, table.key()) => meter.moves(change, volume.changed),
        Some(change) => meter.updates(change, volume.changed),
        None => {}
    }
    let written = volume.inserted + volume.changed;
    let deleted = if operation.change == Some(Change::Remove) { volume.changed } else { 0.0 };
    let evicted = if is_capped(table) { meter.capped_order(volume.inserted, written) } else { 0.0 };
    if operation.is_logged {
        meter.change_events(written, volume.inserted + deleted + evicted);
    }
    if is_in_place && route.accesses[0].via == Via::Table {
        // A condition that fails is billed as if it had written.
        let each = sizes.item_units(WRITE_UNIT_BYTES);
        meter.usage.charge(Via::Table, true, (1.0 - written).max(0.0), each, "failed condition");
    }
    meter.usage.requests += match method {
        Some(WriteMethod::UpdateInPlace | WriteMethod::DeleteInPlace) => 1.0,
        _ => written,
    };
    Usage { write: method, ..meter.usage }
}

/// What a bulk load spends on one document: it needs no transactions.
pub fn load_usage(table: &Table, sizes: &dyn Sizes) -> Usage {
    let mut meter = UsageMeter { table, sizes, in_transaction: false, usage: Usage::default() };
    meter.write(1.0, false, |_| 1.0, |_| 0.0);
    meter.usage
}

/// The store takes the ways that need no read exactly when this names them.
pub fn write_method(table: &Table, operation: &Operation, route: &Route) -> Option<WriteMethod> {
    if is_always_transacted(table, operation) {
        return Some(WriteMethod::Transaction);
    }
    let Some(change) = &operation.change else {
        let method = if table.indexes().iter().any(Index::adds_atomically) || !table.counters().is_empty() {
            WriteMethod::Transaction
        } else {
            WriteMethod::Put
        };
        return (operation.verb == Verb::Insert).then_some(method);
    };
    let moves = *change != Change::Remove && touches_key(change, table.key());
    let touched = || {
        table.indexes().iter().filter(|index| touches_index(change, index) || touches_carried(change, index))
    };
    let names_item = |access: &Access| match access.via.index().and_then(|name| table.index(name)) {
        None => true,
        Some(index) => {
            index.spec.unique
                && index.spec.partial.is_none()
                && index.spec.fields.iter().all(|field| index.is_scalar(&field.path))
        }
    };
    let is_direct = matches!(&route.accesses[..], [access]
if access.is_unique && access.fan_out() == 1 && names_item(access) && tests_beyond_key(table, access).is_some());
    // A path above or below the field would not say by itself what the field becomes.
    let is_renewed = |index: &Index, paths: &[Path]| {
        renewable_expiry(table)
            .is_some_and(|only| only.name == index.name && paths.contains(&only.spec.fields[0].path))
    };
    let is_atomic =
        if *change == Change::Remove { Index::removes_atomically } else { Index::adds_atomically };
    Some(match change {
        _ if moves || touched().any(is_atomic) || touches_counters(change, table) => WriteMethod::Transaction,
        Change::Remove if is_direct => WriteMethod::DeleteInPlace,
        Change::Remove => WriteMethod::Delete,
        Change::Fields { is_plain: true, paths, .. }
            if is_direct && !operation.upserts && touched().all(|index| is_renewed(index, paths)) =>
        {
            WriteMethod::UpdateInPlace
        }
        _ => WriteMethod::Rewrite,
    })
}

/// Whether it is a write that takes a change event along, or the order of a capped collection.
fn is_always_transacted(table: &Table, operation: &Operation) -> bool {
    (operation.change.is_some() || operation.verb == Verb::Insert)
        && (operation.is_logged || is_capped(table))
}

fn is_capped(table: &Table) -> bool {
    table.plan().options.as_ref().is_some_and(|options| options.contains("capped"))
        && CollectionInfo::designed(table).is_capped
}

/// Whether the change can give the document another key.
pub(crate) fn touches_key(change: &Change, key: &Key) -> bool {
    key.parts().flat_map(Part::inputs).any(|path| change.touches(path))
}

/// Whether the change can move the document in the index, or into or out of it.
pub(crate) fn touches_index(change: &Change, index: &Index) -> bool {
    let mut tested = index.spec.partial.iter().flat_map(|filter| filter.condition().leaves());
    let sources = index.spec.as_computed().map(|computed| computed.sources());
    touches_key(change, &index.key)
        || sources
            .is_some_and(|paths| paths.is_none_or(|paths| paths.iter().any(|path| change.touches(path))))
        || index.spec.fields.iter().any(|field| change.touches(&field.path))
        || tested.any(|leaf| matches!(leaf, Condition::Field(path, _) if change.touches(path)))
}

/// Whether the change can take the document out of a count, or put it into one.
pub fn touches_counter(change: &Change, counter: &Counter) -> bool {
    *change == Change::Remove || counter.fields.iter().any(|field| change.touches(field))
}

pub(crate) fn touches_counters(change: &Change, table: &Table) -> bool {
    table.counters().iter().any(|counter| touches_counter(change, counter))
}

/// Whether the change can alter a field of which the index's entries hold a copy.
pub(crate) fn touches_carried(change: &Change, index: &Index) -> bool {
    let is_touched = |carried: &Carried| match change {
        Change::Fields { paths, .. } => paths.iter().any(|path| carried.holds(path.names()[0].as_bytes())),
        Change::Whole | Change::Remove => true,
    };
    index.carried.as_ref().is_some_and(is_touched)
}

struct UsageMeter<'a> {
    table: &'a Table,
    sizes: &'a dyn Sizes,
    /// Whether the application's own transaction makes every write part of one.
    in_transaction: bool,
    usage: Usage,
}

impl UsageMeter<'_> {
    /// One short Query finds each value, unless it has come with the one before, and another the end of each range.
    fn list_values(&mut self, access: &Access, entries: f64, values: f64) {
        let requests = values.min(entries / ENTRIES_PER_UNIT as f64) + access.fan_out() as f64;
        self.usage.charge(
            access.via.clone(),
            false,
            requests,
            if access.is_consistent { 1.0 } else { 0.5 },
            "query",
        );
        self.usage.requests += requests;
    }

    fn read(&mut self, access: &Access, items: f64, fetched: f64) {
        let index = access.via.index().and_then(|name| self.table.index(name));
        let price = if access.is_consistent { 1.0 } else { 0.5 };
        let (fan_out, item_units) = (access.fan_out() as f64, self.sizes.item_units(READ_UNIT_BYTES));
        if let Method::Get(_) = access.method {
            let each = if index.is_some() { 1.0 } else { item_units };
            self.usage.charge(access.via.clone(), false, fan_out, each * price, "key");
            self.usage.requests += (fan_out / BATCH_GET_KEYS).ceil();
        } else if fan_out > 0.0 {
            // A Query or a Scan is rounded as a whole, not item by item.
            let bytes = items / fan_out
                * index.map_or_else(|| self.sizes.item_bytes(), |index| self.sizes.entry_bytes(index));
            let what = if access.method == Method::Scan { "scan" } else { "query" };
            self.usage.charge(
                access.via.clone(),
                false,
                fan_out,
                (bytes / READ_UNIT_BYTES).ceil().max(1.0) * price,
                what,
            );
            self.usage.requests += fan_out * (bytes / PAGE_BYTES).ceil().max(1.0);
        }
        if access.fetches {
            self.usage.charge(Via::Table, false, fetched, item_units * price, "fetched item");
            // An LSI fetches by itself, within the Query.
            let batches = if fetched < 1.0 { fetched } else { (fetched / BATCH_GET_KEYS).ceil() };
            self.usage.requests += if matches!(access.via, Via::Lsi(_)) { 0.0 } else { batches };
        }
    }

    /// An event is taken to be as large as its item: it has both versions of the document, compressed.
    fn change_events(&mut self, written: f64, inserted_or_deleted: f64) {
        let event_units = 2.0 * self.sizes.item_units(WRITE_UNIT_BYTES);
        self.usage.charge(Via::Log, true, written, event_units, "change event in a transaction");
        self.usage.charge(Via::Log, true, written, 2.0, "fence check in a transaction");
        let unique = self
            .table
            .entry_indexes()
            .filter(|index| index.spec.unique)
            .map(|index| self.sizes.entries(index));
        let keys = inserted_or_deleted * (1.0 + unique.sum::<f64>());
        self.usage.charge(Via::Log, true, keys, 2.0, "time of a freed key in a transaction");
    }

    /// Gives how many documents are pushed out. The collection is taken to be full, so that is one for each insert.
    fn capped_order(&mut self, inserted: f64, written: f64) -> f64 {
        self.usage.charge(
            Via::Log,
            false,
            written + inserted,
            1.0,
            "head or oldest link of a capped collection",
        );
        self.usage.charge(Via::Log, true, 2.0 * written + inserted, 2.0, "head or link in a transaction");
        self.usage.charge(
            Via::Table,
            false,
            inserted,
            self.sizes.item_units(READ_UNIT_BYTES),
            "fetched item",
        );
        self.usage.requests += written + 2.0 * inserted;
        self.whole_documents(inserted, Index::removes_atomically);
        inserted
    }

    fn counters(&mut self, change: Option<&Change>, volume: &Volume) {
        for counter in self.table.counters() {
            let counts = self.sizes.counts(counter);
            let (added, removed) = match change.filter(|change| touches_counter(change, counter)) {
                Some(Change::Remove) => (0.0, 1.0),
                Some(change) => changed_shares(change, &counter.fields, counts),
                None => (0.0, 0.0),
            };
            let updates = counts * (volume.inserted + volume.changed * (added + removed));
            self.usage.charge(Via::Counters, true, updates, 2.0, "counter in a transaction");
        }
    }

    /// Inserts or deletes: the item, and every entry that it has. One that has no entry which `is_atomic` needs no
    /// transaction.
    fn whole_documents(&mut self, documents: f64, is_atomic: fn(&Index) -> bool) {
        let indexes = self.table.indexes().iter().filter(|index| is_atomic(index));
        let counts = self.table.counters().iter().map(|counter| self.sizes.counts(counter));
        let share = indexes.map(|index| self.sizes.entries(index)).chain(counts).sum::<f64>().min(1.0);
        let apart = |index: &Index| f64::from(u8::from(!is_atomic(index)));
        if share > 0.0 {
            self.write(
                documents * share,
                true,
                |index| if is_atomic(index) { 1.0 / share } else { 0.0 },
                apart,
            );
        }
        self.write(documents * (1.0 - share), false, |_| 0.0, apart);
    }

    /// The item goes from one key to another, and all that points to it follows.
    fn moves(&mut self, change: &Change, documents: f64) {
        let is_rewritten = |index: &Index| index.storage == Storage::Entries && !touches_index(change, index);
        let share = |index: &Index, is_atomic: bool| {
            f64::from(u8::from(is_atomic)) / if is_rewritten(index) { 2.0 } else { 1.0 }
        };
        let is_atomic = |index: &Index| is_rewritten(index) || index.removes_atomically();
        let item_units = self.sizes.item_units(WRITE_UNIT_BYTES);
        self.usage.charge(Via::Table, true, documents, item_units, "mark on the old item");
        self.usage.charge(Via::Log, true, documents, 2.0 * item_units, "redo record in a transaction");
        self.usage.requests += documents;
        let holds_mark =
            |index: &&Index| index.native.as_ref().is_some_and(|native| native.projection.is_none());
        for index in self.table.indexes().iter().filter(holds_mark) {
            self.usage.charge(
                Via::of(index),
                true,
                documents * self.sizes.entries(index),
                item_units,
                "index write",
            );
        }
        self.write(
            2.0 * documents,
            true,
            |index| share(index, is_atomic(index)),
            |index| share(index, !is_atomic(index)),
        );
    }

    fn updates(&mut self, change: &Change, documents: f64) {
        // How often each of the document's entries is added, removed and rewritten.
        let writes = |index: &Index| match &index.native {
            _ if touches_index(change, index) => {
                let (added, removed) = changed_shares(
                    change,
                    &Vec::from_iter(index.spec.fields.iter().map(|field| field.path.clone())),
                    self.sizes.entries(index),
                );
                [added, removed, 0.0]
            }
            None => [0.0, 0.0, f64::from(u8::from(touches_carried(change, index)))],
            Some(native) => {
                let carried = |name: &String| Path::parse(name).is_ok_and(|path| change.touches(&path));
                [
                    0.0,
                    0.0,
                    f64::from(u8::from(
                        native.projection.as_ref().is_none_or(|names| names.iter().any(carried)),
                    )),
                ]
            }
        };
        let writes = Vec::from_iter(self.table.indexes().iter().map(|index| {
            let is_atomic = [index.adds_atomically(), index.removes_atomically(), index.removes_atomically()];
            let sum = |wanted| {
                writes(index)
                    .into_iter()
                    .zip(is_atomic)
                    .filter(|(_, is)| *is == wanted)
                    .fold(0.0, |sum, (count, _)| sum + count)
            };
            (&index.name, [sum(true), sum(false)])
        }));
        let of = |index: &Index| {
            writes.iter().find(|(name, _)| **name == index.name).map_or([0.0; 2], |(_, sums)| *sums)
        };
        let is_transaction =
            writes.iter().any(|(_, [atomic, _])| *atomic > 0.0) || touches_counters(change, self.table);
        self.write(documents, is_transaction, |index| of(index)[0], |index| of(index)[1]);
    }

    /// How often each of a document's entries in an index is written is `with_item`, and `apart` from the item.
    fn write(
        &mut self,
        documents: f64,
        is_transaction: bool,
        with_item: impl Fn(&Index) -> f64,
        apart: impl Fn(&Index) -> f64,
    ) {
        let (factor, item, entry) = if is_transaction || self.in_transaction {
            (2.0, "item in a transaction", "entry in a transaction")
        } else {
            (1.0, "item", "entry")
        };
        let item_units = self.sizes.item_units(WRITE_UNIT_BYTES);
        self.usage.charge(Via::Table, true, documents, item_units * factor, item);
        for index in self.table.indexes().iter().filter(|index| Via::of(index) != Via::Table) {
            let [with_item, apart] =
                [with_item(index), apart(index)].map(|writes| documents * self.sizes.entries(index) * writes);
            let units = (self.sizes.entry_bytes(index) / WRITE_UNIT_BYTES).ceil().max(1.0);
            match &index.native {
                // DynamoDB keeps its own indexes outside the transaction, at the plain price.
                Some(native) => {
                    let units = if native.projection.is_some() { units } else { item_units };
                    self.usage.charge(Via::of(index), true, with_item + apart, units, "index write");
                }
                None => {
                    self.usage.charge(Via::of(index), true, with_item, units * factor, entry);
                    self.usage.charge(Via::of(index), true, apart, units, "checked entry");
                    self.usage.requests += apart;
                }
            }
        }
    }
}

/// Of a document's entries or counts by fields that the change touches, the shares that are added and that are removed. Only
/// the entries that change are written, so a change of single elements leaves the others alone.
fn changed_shares(change: &Change, fields: &[Path], entries: f64) -> (f64, f64) {
    let Change::Fields { paths, added_to, removed_from, .. } = change else { return (1.0, 1.0) };
    let touching = |path: &&Path| fields.iter().any(|field| field.names()[0] == path.names()[0]);
    let (touched, one) = (Vec::from_iter(paths.iter().filter(touching)), 1.0 / entries.max(1.0));
    match touched[..] {
        [path] if added_to.contains(path) => (one, 0.0),
        [path] if removed_from.contains(path) => (0.0, one),
        _ => (1.0, 1.0),
    }
}
