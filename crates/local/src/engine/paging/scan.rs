//! A Scan with a filter, a projection or an index.

use dynoxide::actions::scan::{ScanRequest, ScanResponse, execute};
use dynoxide::storage::ScanParams;
use dynoxide::storage_backend::sql_builders::{scan_gsi_items, scan_lsi_items};
use dynoxide::{Item, Result};
use futures::executor::block_on;

use super::{Budget, Page, Segment, Source, TableScan};
use crate::engine::database::Database;
use crate::engine::request::Request;
use crate::engine::table::Table;
use crate::engine::to_json;

pub(in crate::engine) fn scan(database: &Database, request: Request) -> Result<String> {
    let asked: ScanRequest = request.typed()?;
    let table = Table::load(database, &asked.table_name)?;
    let source = table.as_ref().and_then(|table| Source::new(database, table, &request));
    let start = serde_json::from_value::<Option<Item>>(request.get("ExclusiveStartKey").clone());
    let (Some(source), Some(segment), Ok(start)) =
        (source, Segment::new(asked.segment, asked.total_segments), start)
    else {
        return to_json(&run(database, request, 1)?);
    };

    let mut budget = Budget::new(asked.limit);
    let of_table = TableScan::new(source.table, segment, start.as_ref()).filter(|_| source.index.is_none());
    of_table.iter().try_for_each(|scan| scan.prepare(database))?;
    database.read(|| {
        match of_table {
            Some(scan) => scan.fill(database, &mut budget, |_| {})?,
            None => measure_index(&source, &asked, start.as_ref(), &mut budget)?,
        }
        let Some(fetch) = &source.fetch else { return to_json(&run(database, request, budget.as_limit())?) };
        let mut page = run(database, fetch.for_entries(request), budget.as_limit())?;
        let units = fetch.complete(&source, &mut page)?;
        if let Some(consumed) = &mut page.consumed_capacity {
            consumed.capacity_units += units;
            consumed.table.iter_mut().for_each(|table| table.capacity_units += units);
        }
        to_json(&page)
    })
}

fn measure_index(
    source: &Source,
    asked: &ScanRequest,
    start: Option<&Item>,
    budget: &mut Budget,
) -> Result<()> {
    let Some(index) = source.index else { return Ok(()) };
    let [entry, item] = [&index.key, &source.table.key].map(|key| key.locate(start?));
    let parameters = ScanParams {
        limit: None,
        segment: asked.segment,
        total_segments: asked.total_segments,
        exclusive_start_pk: entry.as_ref().map(|key| key.partition.as_str()),
        exclusive_start_sk: entry.as_ref().map(|key| key.sort.as_str()),
        exclusive_start_base_pk: item.as_ref().map(|key| key.partition.as_str()),
        exclusive_start_base_sk: item.as_ref().map(|key| key.sort.as_str()),
    };
    let statement = if index.is_local { scan_lsi_items } else { scan_gsi_items };
    source.measure(statement(source.table.name(), &index.name, &parameters), budget)
}

/// dynoxide's Scan. It is also what refuses a request that could not be measured.
fn run(database: &Database, request: Request, limit: usize) -> Result<Page> {
    let ScanResponse { items, count, scanned_count, last_evaluated_key, consumed_capacity } =
        block_on(execute(&database.storage, request.with("Limit", limit).typed()?))?;
    Ok(Page { items, count, scanned_count, last_evaluated_key, consumed_capacity })
}
