//! Counters: what a count costs, and that it stays right through builds, faults and damage.

use dynaport_layout::counter::MAX_COUNTS;
use dynaport_layout::plan::CounterPlan;
use dynaport_local::{Fault, Faults, Operation};
use dynaport_store::{Aggregation, Modification, Query, RepairOptions, Store};
use futures::future::join_all;
use serde_json::json;

use super::scrub::{put_item, repair};
use super::*;

fn counters() -> [CounterPlan; 2] {
    [CounterPlan { fields: vec![], shards: 3 }, CounterPlan { fields: vec!["tags".into()], shards: 1 }]
}

/// Keyed by a field that updates change. Half of the documents have the tag `even`, and all have `all`.
async fn tagged(documents: u32) -> (Target, Store, Collection) {
    let target = Target::planned(json!({"partition_key": ["user"], "sort_key": ["_id"]})).await;
    let (store, things) = target.open().await;
    let tag = |id: u32| ["even", "odd"][id as usize % 2];
    let document = |id| doc(&format!("{{_id: {id}, user: {}, tags: ['all', '{}', 'all']}}", id % 7, tag(id)));
    assert_eq!(things.insert_many((0..documents).map(document).collect(), false).await.unwrap().failures, []);
    (target, store, things)
}

async fn counted(documents: u32) -> (Target, Store, Collection) {
    let (target, store, things) = tagged(documents).await;
    things.build_counters(&counters()).await.unwrap();
    (target, store, things)
}

async fn update(things: &Collection, id: u32, update: &str) {
    things.update_one(matching(&format!("{{_id: {id}}}")), Modification::new(doc(update))).await.unwrap();
}

/// The counts of all documents and of `even` and `odd`. Each must be the same when the items are read instead.
async fn counts(things: &Collection) -> Vec<u64> {
    let mut counts = Vec::new();
    for filter in ["{}", "{tags: 'even'}", "{tags: 'odd'}"] {
        counts.push(count(things, filter).await);
        let read = count(things, &format!("{{$and: [{filter}, {{absent: null}}]}}")).await;
        assert_eq!(counts.last(), Some(&read), "{filter}");
    }
    counts
}

async fn is_ready(target: &Target) -> bool {
    target.definition().await.ready_generation().is_some()
}

#[tokio::test]
async fn a_count_costs_a_unit_for_each_shard_however_many_documents_there_are() {
    for documents in [10, 1000] {
        let (target, store, _) = counted(documents).await;
        store.close().await;
        let (_store, things, meter) = target.open_metered().await;
        meter.take();
        assert_eq!((count(&things, "{}").await, meter.take().read_units), (u64::from(documents), 3.0));
        assert_eq!(
            (count(&things, "{tags: 'odd'}").await, meter.take().read_units),
            (u64::from(documents) / 2, 1.0)
        );
        let tags = things.distinct("tags", Query::default()).await.unwrap();
        assert_eq!((tags, meter.take().read_units), (vec!["all".into(), "even".into(), "odd".into()], 1.0));
    }
}

#[tokio::test]
async fn every_kind_of_write_keeps_the_counts() {
    let (target, store, things) = counted(10).await;
    update(&things, 0, "{$set: {user: 'moved'}}").await;
    update(&things, 1, "{$set: {untouched: 1}}").await;
    update(&things, 1, "{$inc: {untouched: 1}}").await;
    assert_eq!(counts(&things).await, [10, 5, 5]);
    update(&things, 1, "{$push: {tags: 'even'}}").await;
    update(&things, 2, &format!("{{$set: {{tags: 'odd', large: '{}'}}}}", "x".repeat(500_000))).await;
    assert_eq!(counts(&things).await, [10, 5, 6]);
    assert_eq!(code(insert(&things, "{_id: 3, user: 1, tags: 'odd'}").await), Some(Code::DuplicateKey));

    let transaction = store.begin();
    let inside = things.clone().within(&transaction);
    insert(&inside, "{_id: 10, user: 1, tags: 'even'}").await.unwrap();
    assert_eq!((count(&inside, "{tags: 'even'}").await, count(&things, "{tags: 'even'}").await), (6, 5));
    transaction.commit().await.unwrap();

    assert_eq!(things.delete_many(matching("{tags: 'odd'}")).await, Ok(6));
    assert_eq!(counts(&things).await, [5, 5, 0]);
    assert_eq!(things.distinct("tags", Query::default()).await, Ok(vec!["all".into(), "even".into()]));
    assert!(is_ready(&target).await);
    target.audit().await;
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_counts_once() {
    let (target, _store, things) = counted(2).await;
    target.local.set_faults(
        Faults::default().on(Operation::TransactWriteItems, 1, Fault::LoseReply).in_table("shop.things"),
    );
    insert(&things, "{_id: 2, user: 1, tags: 'even'}").await.unwrap();
    assert_eq!(counts(&things).await, [3, 2, 1]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn counters_are_built_beside_another_gateways_writes() {
    let (target, _store, things) = tagged(300).await;
    let (_other, writer) = target.open().await;
    let build = tokio::spawn({
        let things = things.clone();
        async move { things.build_counters(&counters()).await }
    });
    let write = async |lane: u32| {
        for round in (0..).take_while(|_| !build.is_finished()) {
            let id = lane * 75 + round % 75;
            match round % 4 {
                0 => update(&writer, id, "{$set: {tags: 'odd'}}").await,
                1 => update(&writer, id, "{$inc: {user: 1}}").await,
                2 => drop(writer.delete_one(matching(&format!("{{_id: {id}}}"))).await.unwrap()),
                _ => insert(&writer, "{user: 1, tags: 'even'}").await.unwrap(),
            }
        }
    };
    join_all((0..4).map(write)).await;
    build.await.unwrap().unwrap();
    assert!(is_ready(&target).await);
    assert_eq!(counts(&things).await, counts(&writer).await);
}

#[tokio::test]
async fn a_document_with_too_many_counts_is_stored_and_counts_read_the_items() {
    let (target, _store, things) = counted(4).await;
    let tags = Vec::from_iter(0..=MAX_COUNTS);
    update(&things, 0, &format!("{{$push: {{tags: {{$each: {tags:?}}}}}}}")).await;
    assert_eq!((counts(&things).await, count(&things, "{tags: 7}").await), (vec![4, 2, 2], 1));
    assert!(!is_ready(&target).await);
}

#[tokio::test]
async fn a_repair_counts_again_after_a_write_behind_the_gateways_back() {
    let (target, _store, things) = counted(4).await;
    assert_eq!(repair(&target, &RepairOptions::default()).await.0.changes(), 0);
    put_item(&target, "{_id: 0, user: 0, tags: 'odd'}").await;
    assert!(repair(&target, &RepairOptions::default()).await.0.counts_corrected > 0);
    things.build_counters(&[]).await.unwrap();
    assert_eq!((counts(&things).await, is_ready(&target).await), (vec![4, 1, 3], true));
}

#[tokio::test]
async fn counts_do_not_outlive_a_drop_or_an_out() {
    let (_target, store, things) = counted(4).await;
    let stages = [doc("{$match: {tags: 'odd'}}"), doc("{$out: 'things'}")];
    drop(things.aggregate(Aggregation::new(stages)).await.unwrap());
    assert_eq!(counts(&things).await, [2, 0, 2]);
    things.build_counters(&counters()).await.unwrap();
    assert_eq!(counts(&things).await, [2, 0, 2]);

    store.drop(&crate::support::things()).await.unwrap();
    insert(&things, "{user: 1, tags: 'even'}").await.unwrap();
    assert_eq!(counts(&things).await, [1, 1, 0]);
    things.build_counters(&counters()).await.unwrap();
    assert_eq!(counts(&things).await, [1, 1, 0]);
}

#[tokio::test]
async fn a_ttl_index_ends_the_counters() {
    let (target, _store, things) = counted(4).await;
    index(&things, "{key: {at: 1}, expireAfterSeconds: 0, name: 'ttl'}").await.unwrap();
    assert!(!is_ready(&target).await);
    things.delete_one(matching("{_id: 0}")).await.unwrap();
    drop_index(&things, "ttl").await;
    things.build_counters(&[]).await.unwrap();
    assert_eq!((counts(&things).await, is_ready(&target).await), (vec![3, 1, 2], true));
}
