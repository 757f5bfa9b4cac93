//! BatchWriteItem as one commit. Items are checked and encoded before the database is locked.

use std::collections::{BTreeMap, HashSet};

use dynoxide::actions::batch_write_item::BatchWriteItemResponse;
use dynoxide::types::{MAX_ITEM_SIZE, item_size};
use dynoxide::validation::{normalize_item_sets, validate_item_attribute_values};
use dynoxide::{Item, Result};
use serde::Deserialize;

use super::CapacityDetail;
use crate::engine::item::{self, Parsed};
use crate::engine::names::Names;
use crate::engine::rows::{Row, Writer};
use crate::engine::table::{RowKey, Table};
use crate::engine::{Engine, limits, to_json};

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Request {
    request_items: BTreeMap<String, Vec<Write>>,
    #[serde(default)]
    return_consumed_capacity: CapacityDetail,
    return_item_collection_metrics: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
enum Write {
    PutRequest { item: Valid },
    DeleteRequest { key: Parsed },
}

/// An item that any table could hold, its keys aside.
#[derive(Deserialize)]
#[serde(try_from = "Parsed")]
struct Valid(Row);

impl TryFrom<Parsed> for Valid {
    type Error = &'static str;

    fn try_from(Parsed(item): Parsed) -> std::result::Result<Valid, &'static str> {
        encode(item).map(Valid).ok_or("an invalid item")
    }
}

fn encode(mut item: Item) -> Option<Row> {
    validate_item_attribute_values(&item).ok()?;
    normalize_item_sets(&mut item);
    let size = item_size(&item);
    if size > MAX_ITEM_SIZE || item::any_name(&item, str::is_empty) {
        return None;
    }
    Some(Row { json: to_json(&item).ok()?, item, size })
}

pub(super) fn answer(engine: &Engine, request: Request, names: &mut Names) -> Result<Option<String>> {
    let total = request.request_items.values().map(Vec::len).sum();
    if !(1..=crate::Operation::BatchWriteItem.max_entries()).contains(&total) {
        return Ok(None);
    }
    let database = engine.lock()?;
    let mut tables = Vec::new();
    for (name, writes) in &request.request_items {
        let Some(table) = Table::load(&database, &names.stored(name))? else { return Ok(None) };
        let Some(changes) = locate(&table, writes) else { return Ok(None) };
        tables.push((table, changes));
    }

    let wants_metrics = request.return_item_collection_metrics.is_some_and(|metrics| metrics != "NONE");
    if wants_metrics || tables.iter().any(|(table, _)| !table.vector_indexes.is_empty()) {
        // dynoxide commits item by item, so a trigger's refusal would come too late for the first ones.
        for (table, changes) in &tables {
            let mut puts = changes.iter().filter_map(|(_, row)| *row);
            puts.try_for_each(|row| limits::check(&row.item, &table.key, &table.indexes))?;
        }
        return Ok(None);
    }

    let CapacityDetail(detail) = &request.return_consumed_capacity;
    let mut consumed = Vec::new();
    database.write(|| {
        for (table, changes) in &tables {
            let mut writer = Writer::new(&database, table)?;
            changes.iter().try_for_each(|(key, row)| writer.write(key, *row))?;
            consumed.extend(writer.consumed_capacity(detail));
        }
        Ok(())
    })?;
    engine.count_written(total);
    let consumed_capacity = detail.is_some().then_some(consumed);
    to_json(&BatchWriteItemResponse { consumed_capacity, ..Default::default() }).map(Some)
}

/// The row that each write replaces or deletes, if there are some and their keys are valid and distinct.
fn locate<'a>(table: &Table, writes: &'a [Write]) -> Option<Vec<(RowKey, Option<&'a Row>)>> {
    let change = |write: &'a Write| match write {
        Write::PutRequest { item: Valid(row) } => Some((table.locate_item(&row.item)?, Some(row))),
        Write::DeleteRequest { key: Parsed(key) } => Some((table.locate_key(key)?, None)),
    };
    let changes: Vec<_> = writes.iter().map(change).collect::<Option<_>>()?;
    let distinct = changes.iter().map(|(key, _)| key).collect::<HashSet<_>>().len();
    (distinct > 0 && distinct == changes.len()).then_some(changes)
}
