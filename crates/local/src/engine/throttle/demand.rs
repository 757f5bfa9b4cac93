//! What a request would cost, and on which partitions, found before it is run.
//!
//! These functions give `None` for what they cannot make sense of. That goes to the engine unmetered,
//! to be refused as invalid.

use std::collections::HashSet;

use dynaport_layout::partition::{Access, Units};
use dynoxide::storage::compute_hash_prefix;
use dynoxide::types::{
    ProvisionedThroughput, item_size, read_capacity_units_with_consistency, table_write_capacity_units,
};
use dynoxide::{AttributeValue, Item};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::ledger::Position;
use super::preview::Preview;
use crate::Operation;
use crate::engine::database::Database;
use crate::engine::item;
use crate::engine::request::{NAMES, Request, VALUES};
use crate::engine::rows::{Reader, entry_writes};
use crate::engine::table::{Index, RowKey, Table};

/// Units wanted of one partition.
pub(super) struct Demand {
    pub resource: Resource,
    pub access: Access,
    pub position: Position,
    pub units: f64,
}

/// A table or a GSI.
#[derive(Clone, PartialEq)]
pub(super) struct Resource {
    pub arn: String,
    /// Tells a table from an earlier one of the same name.
    pub table_id: Option<String>,
    pub is_index: bool,
    /// `None` if it is on demand.
    pub provisioned: Option<Units>,
}

/// The demands of one action or batch entry: first on its table, then on any indexes.
pub(super) type Entry = Vec<Demand>;

pub(super) fn entries(
    database: &Database,
    preview: &Preview,
    operation: Operation,
    request: &Request,
) -> Option<Vec<Entry>> {
    let alone = |kind| Some(vec![action(database, preview, kind, &Value::Object(request.0.clone()), false)?]);
    match operation {
        Operation::GetItem => alone("Get"),
        Operation::PutItem => alone("Put"),
        Operation::UpdateItem => alone("Update"),
        Operation::DeleteItem => alone("Delete"),
        Operation::BatchGetItem | Operation::BatchWriteItem => batch(database, request),
        Operation::TransactGetItems | Operation::TransactWriteItems => {
            let actions = request.get("TransactItems").as_array()?.iter().map(only_member);
            actions
                .map(|member| member.and_then(|(kind, it)| action(database, preview, kind, it, true)))
                .collect()
        }
        Operation::Query | Operation::Scan => Some(vec![vec![page(database, request)?]]),
        _ => None,
    }
}

fn batch(database: &Database, request: &Request) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    for (name, wanted) in request.get("RequestItems").as_object()? {
        let table = Table::load(database, name).ok()??;
        let mut seen = HashSet::new();
        let mut stored_once = |item: &Item| {
            let at = table.locate_item(item).filter(|at| seen.insert(at.clone()))?;
            Some((stored(database, &table, &at)?, at))
        };
        for key in wanted["Keys"].as_array().into_iter().flatten() {
            let (old, at) = stored_once(&typed(key)?)?;
            entries.push(read(&table, &at, old.as_ref(), wanted["ConsistentRead"] == true));
        }
        for change in wanted.as_array().into_iter().flatten() {
            let (kind, change) = only_member(change)?;
            let is_put = kind == "PutRequest";
            let item = typed(&change[if is_put { "Item" } else { "Key" }])?;
            let (old, at) = stored_once(&item)?;
            entries.push(write(&table, &at, old.as_ref(), is_put.then_some(&item)));
        }
    }
    Some(entries)
}

fn action(
    database: &Database,
    preview: &Preview,
    kind: &str,
    action: &Value,
    is_transactional: bool,
) -> Option<Entry> {
    let table = Table::load(database, action["TableName"].as_str()?).ok()??;
    let given: Item = typed(&action[if kind == "Put" { "Item" } else { "Key" }])?;
    let at = table.locate_item(&given)?;
    let old = stored(database, &table, &at)?;
    let mut entry = match kind {
        "Get" => read(&table, &at, old.as_ref(), is_transactional || action["ConsistentRead"] == true),
        "Put" => write(&table, &at, old.as_ref(), Some(&given)),
        "Delete" => write(&table, &at, old.as_ref(), None),
        "Update" => {
            let new = preview.updated(old.as_ref(), given, action);
            write(&table, &at, old.as_ref(), new.as_ref().or(old.as_ref()))
        }
        // A ConditionCheck is billed as a write of its item, though it reaches no index.
        _ => write(&table, &at, old.as_ref(), old.as_ref()),
    };
    if is_transactional {
        entry[0].units *= 2.0;
    }
    Some(entry)
}

fn read(table: &Table, at: &RowKey, item: Option<&Item>, is_consistent: bool) -> Entry {
    let units = read_capacity_units_with_consistency(item.map_or(0, item_size), is_consistent);
    vec![Demand::new(table, None, Access::Read, at, units)]
}

fn write(table: &Table, at: &RowKey, old: Option<&Item>, new: Option<&Item>) -> Entry {
    let units = table_write_capacity_units(old.map(item_size), new.map(item_size));
    let mut demands = vec![Demand::new(table, None, Access::Write, at, units)];
    for index in &table.indexes {
        let [old, new] = [old, new].map(|item| index.entry(&table.key, item?));
        let writes = entry_writes(old.as_ref(), new.as_ref());
        demands.extend(writes.map(|(at, units)| Demand::new(table, Some(index), Access::Write, at, units)));
    }
    demands
}

/// A page of a Query or a Scan is charged where it begins. Its units are known only afterwards.
fn page(database: &Database, request: &Request) -> Option<Demand> {
    let table = Table::load(database, request.get("TableName").as_str()?).ok()??;
    let index = match request.get("IndexName").as_str() {
        Some(name) => Some(table.index(name)?),
        None => None,
    };
    let key = index.map_or(&table.key, |index| &index.key);
    let start = typed::<Item>(request.get("ExclusiveStartKey")).unwrap_or_else(|| compared_values(request));
    let at = key.locate(&start).or_else(|| key.locate_first(&start));
    // The segments of a Scan begin on partitions of their own.
    let at =
        at.unwrap_or_else(|| RowKey { partition: request.get("Segment").to_string(), sort: String::new() });
    Some(Demand::new(&table, index, Access::Read, &at, 0.0))
}

/// Each attribute in a key condition, with the first value that it is compared to.
fn compared_values(request: &Request) -> Item {
    let condition = request.get("KeyConditionExpression").as_str().unwrap_or_default();
    let words: Vec<_> = condition.split(|c: char| !c.is_alphanumeric() && !"#:_".contains(c)).collect();
    let comparison = |words: &[&str]| {
        let is_name = |word: &&&str| !word.is_empty() && !word.starts_with(':') && **word != "begins_with";
        let (name, value) = (words.iter().find(is_name)?, words.iter().find(|word| word.starts_with(':'))?);
        let name = request.get(NAMES)[name].as_str().unwrap_or(name);
        Some((name.to_owned(), typed::<AttributeValue>(&request.get(VALUES)[value])?))
    };
    let legacy = request.get("KeyConditions").as_object().into_iter().flatten();
    let legacy = legacy.filter_map(|(name, it)| Some((name.clone(), typed(&it["AttributeValueList"][0])?)));
    words.split(|word| word.eq_ignore_ascii_case("and")).filter_map(comparison).chain(legacy).collect()
}

impl Demand {
    /// A local index lives on its table's partitions, and keeps each partition key on one of them.
    fn new(table: &Table, index: Option<&Index>, access: Access, at: &RowKey, units: f64) -> Demand {
        let global = index.filter(|index| !index.is_local);
        let is_divisible = global.is_some() || table.indexes.iter().all(|index| !index.is_local);
        let sort = if is_divisible { at.sort.clone() } else { String::new() };
        let position = Position { hash: hash(&at.partition), sort };
        Demand { resource: Resource::new(table, global), access, position, units }
    }
}

/// For a string, the hash that orders a Scan of a table, so that its segments line up with the partitions.
fn hash(partition_key: &str) -> u64 {
    let text = partition_key.strip_prefix("S:").unwrap_or(partition_key);
    let digits = compute_hash_prefix(&AttributeValue::S(text.into()));
    u64::from_str_radix(&format!("{digits:0<16}"), 16).expect("the hash is a few hex digits")
}

impl Resource {
    fn new(table: &Table, index: Option<&Index>) -> Resource {
        let metadata = &table.metadata;
        let of_table =
            metadata.provisioned_throughput.as_deref().and_then(|json| serde_json::from_str(json).ok());
        let of_table = of_table.filter(|_| metadata.billing_mode.as_deref() != Some("PAY_PER_REQUEST"));
        let units = |throughput: &ProvisionedThroughput| Units {
            reads: throughput.read_capacity_units.unwrap_or_default() as f64,
            writes: throughput.write_capacity_units.unwrap_or_default() as f64,
        };
        let of_index = index.and_then(|index| index.provisioned_throughput.as_ref());
        let arn = dynoxide::streams::table_arn(table.name());
        Resource {
            arn: index.map(|index| format!("{arn}/index/{}", index.name)).unwrap_or(arn),
            table_id: metadata.table_id.clone(),
            is_index: index.is_some(),
            provisioned: of_table.as_ref().map(|of_table| units(of_index.unwrap_or(of_table))),
        }
    }
}

/// The item at a key, if the table can be read.
fn stored(database: &Database, table: &Table, at: &RowKey) -> Option<Option<Item>> {
    let row = Reader::new(database, table).and_then(|mut reader| reader.get(at)).ok()?;
    row.map(|(json, _)| item::from_stored(&json)).transpose().ok()
}

fn only_member(object: &Value) -> Option<(&str, &Value)> {
    object.as_object()?.iter().next().map(|(name, value)| (name.as_str(), value))
}

fn typed<T: DeserializeOwned>(json: &Value) -> Option<T> {
    T::deserialize(json).ok()
}
