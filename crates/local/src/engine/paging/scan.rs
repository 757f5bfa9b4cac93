//! A Scan with a filter, a projection or an index.

use dynoxide::actions::scan::{ScanRequest, ScanResponse, execute};
use dynoxide::{Item, Result};
use futures::executor::block_on;

use super::index_scan::IndexScan;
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

    let of_index = source.index.map(|index| IndexScan::new(&source, index));
    let of_table = TableScan::new(source.table, segment, start.as_ref()).filter(|_| of_index.is_none());
    of_index.iter().try_for_each(IndexScan::prepare)?;
    of_table.iter().try_for_each(|scan| scan.prepare(database))?;
    database.read(|| {
        let mut budget = Budget::new(asked.limit);
        let request = if let Some(scan) = &of_index {
            scan.show_page(segment, start.as_ref(), &mut budget)?;
            request.without("Segment").without("TotalSegments")
        } else {
            of_table.into_iter().try_for_each(|scan| scan.fill(database, &mut budget, |_| {}))?;
            // dynoxide goes by hash only in a parallel Scan.
            request.with("Segment", segment.number).with("TotalSegments", segment.total)
        };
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

/// dynoxide's Scan. It is also what refuses a request that could not be measured.
fn run(database: &Database, request: Request, limit: usize) -> Result<Page> {
    let ScanResponse { items, count, scanned_count, last_evaluated_key, consumed_capacity } =
        block_on(execute(&database.storage, request.with("Limit", limit).typed()?))?;
    Ok(Page { items, count, scanned_count, last_evaluated_key, consumed_capacity })
}
