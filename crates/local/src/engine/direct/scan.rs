//! A Scan of a table's whole items, whose stored JSON goes into the reply unparsed.

use std::num::NonZeroU32;

use dynoxide::Result;
use dynoxide::types::{consumed_capacity, read_capacity_units_with_consistency};
use serde::Deserialize;

use super::{CapacityDetail, push_element, push_member};
use crate::engine::Engine;
use crate::engine::item::{self, Parsed};
use crate::engine::names::Names;
use crate::engine::paging::{Budget, Segment, TableScan};
use crate::engine::table::Table;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase", deny_unknown_fields)]
pub(super) struct Request {
    table_name: String,
    limit: Option<NonZeroU32>,
    exclusive_start_key: Option<Parsed>,
    segment: Option<u32>,
    total_segments: Option<u32>,
    #[serde(default)]
    consistent_read: bool,
    #[serde(default)]
    return_consumed_capacity: CapacityDetail,
}

pub(super) fn answer(engine: &Engine, request: Request, names: &mut Names) -> Result<Option<String>> {
    let database = engine.lock()?;
    let Some(table) = Table::load(&database, &names.stored(&request.table_name))? else { return Ok(None) };
    let start = request.exclusive_start_key.map(|Parsed(key)| key);
    let Some(segment) = Segment::new(request.segment, request.total_segments) else { return Ok(None) };
    let Some(scan) = TableScan::new(&table, segment, start.as_ref()) else { return Ok(None) };
    scan.prepare(&database)?;

    let mut reply = String::from(r#"{"Items":["#);
    let mut last_item_length = 0;
    let mut page = Budget::new(request.limit.map(|limit| limit.get() as usize));
    database.read(|| {
        scan.fill(&database, &mut page, |json| {
            push_element(&mut reply, json);
            last_item_length = json.len();
        })
    })?;
    let last_item = page.is_full().then(|| item::from_stored(&reply[reply.len() - last_item_length..]));
    reply.push(']');

    let units = read_capacity_units_with_consistency(page.bytes(), request.consistent_read);
    let consumed = consumed_capacity(table.name(), units, &request.return_consumed_capacity.0);
    push_member(&mut reply, "Count", Some(page.items()))?;
    push_member(&mut reply, "ScannedCount", Some(page.items()))?;
    push_member(&mut reply, "LastEvaluatedKey", last_item.transpose()?.map(|item| table.key.of(&item)))?;
    push_member(&mut reply, "ConsumedCapacity", consumed)?;
    Ok(Some(reply + "}"))
}
