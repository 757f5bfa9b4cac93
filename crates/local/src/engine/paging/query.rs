//! Query. dynoxide keeps its parser of key conditions to itself, so the range that a condition selects
//! is learnt by asking for one item from each end.

use dynoxide::actions::query::{QueryRequest, execute};
use dynoxide::storage::QueryParams;
use dynoxide::storage_backend::sql_builders::{query_gsi_items, query_items, query_lsi_items};
use dynoxide::{Item, Result};
use futures::executor::block_on;
use serde_json::json;

use super::{Budget, Page, Source};
use crate::engine::database::Database;
use crate::engine::request::{NAMES, Request, VALUES, placeholders};
use crate::engine::table::{Key, RowKey, Table};
use crate::engine::{internal, to_json};

const START: &str = "ExclusiveStartKey";
const CONDITION: &str = "KeyConditionExpression";

/// So few items can be loaded without measuring them. Most queries want no more.
const FEW: usize = 16;

pub(in crate::engine) fn query(database: &Database, request: Request) -> Result<String> {
    let asked: QueryRequest = request.typed()?;
    database.read(|| {
        let table = Table::load(database, &asked.table_name)?;
        let Some(source) = table.as_ref().and_then(|table| Source::new(database, table, &request)) else {
            return to_json(&run(database, &request, 1)?);
        };
        let Some(fetch) = &source.fetch else { return to_json(&page(&source, &asked, request)?) };
        // Asked for whole items, dynoxide fetches them itself, filters on them and charges for them.
        let mut page = page(&source, &asked, fetch.for_entries(request).with("Select", "ALL_ATTRIBUTES"))?;
        if fetch.has_projection() {
            fetch.complete(&source, &mut page)?;
        }
        to_json(&page)
    })
}

fn page(source: &Source, asked: &QueryRequest, request: Request) -> Result<Page> {
    let database = source.database;
    let start: Option<Item> = serde_json::from_value(request.get(START).clone()).unwrap_or_default();
    if start.is_none() {
        let page = run(database, &request, asked.limit.map_or(FEW, |limit| limit.min(FEW)))?;
        if page.last_evaluated_key.is_none() || Some(page.count) == asked.limit {
            return Ok(page);
        }
    }

    let forward = asked.scan_index_forward;
    let end = |forward: bool| {
        let from_end = request.clone().without(START).with("ScanIndexForward", forward);
        run(database, &from_end, 1).map(|page| page.last_evaluated_key)
    };
    let (Some(mut low), Some(mut high)) = (end(true)?, end(false)?) else {
        return run(database, &request, 1);
    };

    let mut request = request.clone();
    let key = source.key();
    if let Some(start) = &start
        && (key.locate(&low)..=key.locate(&high)).contains(&key.locate(start))
    {
        (if forward { &mut low } else { &mut high }).clone_from(start);
        request = narrowed(request, key, &low, &high);
    }

    let mut budget = Budget::new(asked.limit);
    let locate = |item| key.locate(item).ok_or_else(|| internal("a row lacks its key"));
    measure(source, [locate(&low)?, locate(&high)?], start.as_ref(), forward, &mut budget)?;
    run(database, &request, budget.as_limit())
}

/// Restates a range condition so that it begins at the start key. Given both, SQLite seeks to the
/// condition's bound and steps from there, so each page would take longer than the one before.
fn narrowed(request: Request, key: &Key, low: &Item, high: &Item) -> Request {
    let ([partition], [sort]) = (key.partition.as_slice(), key.sort.as_slice()) else { return request };
    let condition = request.get(CONDITION).as_str().unwrap_or_default();
    if placeholders(condition).filter(|placeholder| placeholder.starts_with(':')).count() < 2 {
        return request;
    }
    request
        .without_expression(CONDITION)
        .with(CONDITION, "#_page_pk = :_page_pk AND #_page_sk BETWEEN :_page_low AND :_page_high")
        .defining(NAMES, "#_page_pk", partition.as_str())
        .defining(NAMES, "#_page_sk", sort.as_str())
        .defining(VALUES, ":_page_pk", json!(low[partition]))
        .defining(VALUES, ":_page_low", json!(low[sort]))
        .defining(VALUES, ":_page_high", json!(high[sort]))
}

fn measure(
    source: &Source,
    [low, high]: [RowKey; 2],
    start: Option<&Item>,
    forward: bool,
    budget: &mut Budget,
) -> Result<()> {
    let [entry, item] = [source.key(), &source.table.key].map(|key| key.locate(start?));
    let parameters = QueryParams {
        sk_condition: Some("AND sk BETWEEN ?2 AND ?3"),
        sk_params: &[&low.sort, &high.sort],
        forward,
        limit: None,
        exclusive_start_sk: entry.as_ref().map(|key| key.sort.as_str()),
        exclusive_start_base_pk: item.as_ref().map(|key| key.partition.as_str()),
        exclusive_start_base_sk: item.as_ref().map(|key| key.sort.as_str()),
    };
    let table = source.table.name();
    let statement = match source.index {
        None => query_items(table, &low.partition, &parameters),
        Some(index) if index.is_local => query_lsi_items(table, &index.name, &low.partition, &parameters),
        Some(index) => query_gsi_items(table, &index.name, &low.partition, &parameters),
    };
    source.measure(statement, budget, drop)
}

fn run(database: &Database, request: &Request, limit: usize) -> Result<Page> {
    block_on(execute(&database.storage, QueryRequest { limit: Some(limit), ..request.typed()? }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_restated_from_the_start_key() {
        let request = json!({
            CONDITION: "#p = :p AND begins_with(#s, :prefix)",
            "FilterExpression": "kind = :prefix",
            NAMES: {"#p": "p", "#s": "s"},
            VALUES: {":p": {"S": "x"}, ":prefix": {"S": "a"}},
        });
        let request = Request::parse(request.to_string().as_bytes()).unwrap();
        let key = Key { partition: vec!["p".into()], sort: vec!["s".into()] };
        let item = |sort: &str| Item::from([("p".into(), "x".into()), ("s".into(), sort.into())]);

        assert_eq!(
            json!(narrowed(request, &key, &item("a5"), &item("a9")).0),
            json!({
                CONDITION: "#_page_pk = :_page_pk AND #_page_sk BETWEEN :_page_low AND :_page_high",
                "FilterExpression": "kind = :prefix",
                NAMES: {"#_page_pk": "p", "#_page_sk": "s"},
                VALUES: {
                    ":prefix": {"S": "a"},
                    ":_page_pk": {"S": "x"},
                    ":_page_low": {"S": "a5"},
                    ":_page_high": {"S": "a9"},
                },
            })
        );
    }
}
