//! The order of reads that ask for none, or that leave ties.

use std::collections::BTreeSet;

use dynaport_dynamo::Write;
use dynaport_layout::{Stamp, Table};
use dynaport_local::Operation::{GetItem, Scan, UpdateItem};
use dynaport_store::{Code, Collection, OwnedValue, Query, Settings};
use futures::TryStreamExt;
use serde_json::json;

use super::{all, change, ids, posts, update, with_posts};
use crate::support::{Target, code, doc, insert, matching};

async fn assert_pages_tile(collection: &Collection, query: Query) {
    let whole = ids(&all(collection, query.clone()).await);
    assert!(whole.len() > 20 && BTreeSet::from_iter(&whole).len() == whole.len(), "{query:?}");
    let mut paged = Vec::new();
    for skip in (0..140).step_by(14) {
        paged.extend(all(collection, Query { skip, ..query.clone().limited(14) }).await);
    }
    paged.extend(all(collection, Query { skip: 140, ..query.clone() }).await);
    assert_eq!(ids(&paged), whole, "{query:?}");
}

#[tokio::test]
async fn pages_without_a_sort_or_with_ties_hold_each_document_once() {
    let by_time = json!({"partition_key": ["_id"], "index": [{"name": "at", "definition": "{key: {at: 1}}",
        "storage": "entries", "partition_key": [{"shards": 3}], "sort_key": ["at"], "scalar": ["at"]}]});
    for target in [Target::empty().await, posts().await, Target::planned(by_time).await] {
        let (_store, posts) = with_posts(&target, 150).await;
        posts.update_many(Query::default(), change("{$bit: {at: {and: 3}}}")).await.unwrap();
        for (filter, sort) in [("{}", "{}"), ("{user: {$in: [1, 2, 4]}}", "{}"), ("{}", "{at: -1}")] {
            assert_pages_tile(&posts, matching(filter).sorted(doc(sort))).await;
        }
    }
}

#[tokio::test]
async fn a_collection_with_no_plan_reads_in_id_order_and_never_by_a_scan() {
    let target = Target::empty().await;
    let (_store, posts) = with_posts(&target, 60).await;
    let before = target.local.counters();
    assert_eq!(ids(&all(&posts, Query::default()).await), Vec::from_iter(0..60));
    assert_eq!(ids(&all(&posts, matching("{_id: {$in: [41, 7, 23, 9]}}")).await), [7, 9, 23, 41]);
    let latest = matching("{_id: {$lt: 30}}").sorted(doc("{_id: -1}")).limited(3);
    assert_eq!(ids(&all(&posts, latest).await), [29, 28, 27]);
    assert_eq!(posts.count(Query::default()).await.unwrap(), 60);
    assert_eq!(target.local.counters().requests_of(Scan), before.requests_of(Scan));
    assert_eq!(target.audit().await, 0, "it needs no id map");
}

#[tokio::test]
async fn under_the_default_key_a_get_and_a_keyed_update_are_one_request_each() {
    let target = Target::empty().await;
    let (_store, posts, meter) = target.open_metered().await;
    insert(&posts, "{_id: 1, n: 1}").await.unwrap();
    let requests = |operation| target.local.counters().requests_of(operation);
    let before = [GetItem, UpdateItem].map(requests);
    meter.take();
    assert_eq!(all(&posts, matching("{_id: 1}")).await.len(), 1);
    assert_eq!(update(&posts, "{_id: 1}", "{$inc: {n: 1}}").await.unwrap().modified, 1);
    assert_eq!(meter.take().requests, 2);
    assert!(requests(GetItem) > before[0] && requests(UpdateItem) > before[1]);
}

#[tokio::test]
async fn the_order_of_id_is_given_even_if_it_does_not_fit_in_memory() {
    let target = Target::planned(json!({"partition_key": ["_id"]})).await;
    with_posts(&target, 60).await.0.close().await;
    let query = Query { hint: Some(OwnedValue::from("_id_")), ..Query::default() };
    let (_store, posts) = target.open_with(Settings { sort_bytes: 4096, ..Settings::default() }).await;
    assert_eq!(ids(&all(&posts, query.clone()).await), Vec::from_iter(0..60));
    let (_store, posts) = target.open_with(Settings { sort_bytes: 500, ..Settings::default() }).await;
    assert_eq!(ids(&all(&posts, query.clone()).await), Vec::from_iter(0..60));
    let outcome = posts.without_disk_use().find(query).await.unwrap().try_collect::<Vec<_>>().await;
    assert_eq!(code(outcome), Some(Code::QueryExceededMemoryLimitNoDiskUseAllowed));
}

#[tokio::test]
async fn a_capped_collection_is_read_in_the_order_of_insertion_if_its_items_tell_that() {
    let target = Target::planned(json!({"partition_key": ["_id"]})).await;
    with_posts(&target, 5).await.0.close().await;
    let mut definition = target.definition().await;
    definition.plan.options = Some("{capped: true, size: 9999}".into());
    target.define(Some(definition)).await;

    let (_store, posts) = target.open().await;
    assert_eq!(ids(&all(&posts, Query::default()).await), Vec::from_iter(0..5));
    let unstamped = Table::new(&target.definition().await.plan)
        .unwrap()
        .store(doc("{_id: 4}").as_bytes(), Stamp::default());
    target.dynamo.write_all([&Write::put(&"shop.things".into(), unstamped.unwrap().item)]).await.unwrap();
    assert_eq!(code(posts.find_one(Query::default()).await), Some(Code::NotImplemented));
    let sorted = Query { sort: doc("{_id: 1}"), ..Query::default() };
    assert_eq!(
        (ids(&all(&posts, sorted).await), posts.count(Query::default()).await),
        (Vec::from_iter(0..5), Ok(5))
    );
}
