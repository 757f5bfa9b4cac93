//! Order across cut keys, and the limits on what one read may take.

use dynaport_local::{Fault, Faults, Hold, Operation};
use dynaport_store::{Aggregation, Code, Query, Scans, Settings};
use futures::TryStreamExt;
use serde_json::json;

use super::{all, jobs, number};
use crate::support::{Target, code, count, doc, drop_index, index, insert, matching, things};

#[tokio::test]
async fn values_too_long_for_a_key_still_come_in_order() {
    let target = jobs().await;
    let (_store, jobs) = target.open().await;
    let long = "x".repeat(1500);
    for n in [3, 0, 4, 1, 2] {
        insert(&jobs, &format!(r#"{{"site": "a", "owner": "{long}{n}", "name": "", "n": {n}}}"#))
            .await
            .unwrap();
    }
    let later = matching(&format!(r#"{{"site": "a", "owner": {{"$gt": "{long}0"}}}}"#));
    let found = all(&jobs, later.sorted(doc(r#"{"owner": -1}"#)).limited(3)).await;
    assert_eq!(Vec::from_iter(found.iter().map(|job| number(job, "n"))), [4, 3, 2]);
}

#[tokio::test]
async fn scans_are_counted_by_shape_or_denied() {
    let target = Target::empty().await;
    let (store, things) = target.open().await;
    insert(&things, r#"{"_id": 1, "n": 1}"#).await.unwrap();
    for filter in [r#"{"n": 1}"#, r#"{"n": "a secret"}"#, r#"{"_id": 1}"#] {
        count(&things, filter).await;
    }
    assert_eq!(Vec::from_iter(store.scans()), [("count on shop.things by {n}".into(), 2)]);

    let (_store, things) = target.open_with(Settings { scans: Scans::Deny, ..Settings::default() }).await;
    assert_eq!(code(things.count(matching(r#"{"n": 1}"#)).await), Some(Code::NoQueryExecutionPlans));
    assert_eq!(count(&things, r#"{"_id": 1}"#).await, 1);
}

#[tokio::test]
async fn a_hidden_index_serves_no_query() {
    let (_store, things) =
        Target::empty().await.open_with(Settings { scans: Scans::Deny, ..Settings::default() }).await;
    index(&things, r#"{"key": {"shown": 1}}"#).await.unwrap();
    index(&things, r#"{"key": {"n": 1}, "hidden": true, "expireAfterSeconds": 9}"#).await.unwrap();
    insert(&things, r#"{"n": 1, "shown": 1}"#).await.unwrap();
    assert_eq!(count(&things, r#"{"shown": 1}"#).await, 1);
    assert_eq!(code(things.count(matching(r#"{"n": 1}"#)).await), Some(Code::NoQueryExecutionPlans));
}

#[tokio::test]
async fn a_sort_and_a_fruitless_scan_stop_at_their_limits() {
    let target = Target::empty().await;
    let (_store, things) =
        target.open_with(Settings { sort_bytes: 4096, scanned_items: 50, ..Settings::default() }).await;
    things.insert_many((0..60).map(|n| doc(&format!(r#"{{"n": {n}}}"#))).collect(), false).await.unwrap();
    let failure = async |query| {
        code(things.clone().without_disk_use().find(query).await.unwrap().try_collect::<Vec<_>>().await)
    };

    let sorted = Query::default().sorted(doc(r#"{"n": -1}"#));
    assert_eq!(failure(sorted.clone()).await, Some(Code::QueryExceededMemoryLimitNoDiskUseAllowed));
    assert_eq!(number(&all(&things, sorted.limited(3)).await[2], "n"), 57);
    assert_eq!(failure(matching(r#"{"n": -1}"#)).await, Some(Code::OperationFailed));
    assert_eq!(failure(Query::default()).await, None);
}

#[tokio::test]
async fn a_cursor_fails_rather_than_ends_early_once_its_index_or_collection_is_dropped() {
    let target = Target::empty().await;
    let (store, collection) = target.open().await;
    index(&collection, r#"{"key": {"n": 1}, "name": "n"}"#).await.unwrap();
    insert(&collection, r#"{"_id": 1, "n": 1}"#).await.unwrap();

    let by_index = collection.find(matching(r#"{"n": 1}"#)).await.unwrap();
    let by_key = collection.find(matching(r#"{"_id": 1}"#)).await.unwrap();
    drop_index(&collection, "n").await;
    assert_eq!(code(by_index.try_collect::<Vec<_>>().await), Some(Code::QueryPlanKilled));
    assert_eq!(by_key.try_collect::<Vec<_>>().await.unwrap().len(), 1);

    let everything = collection.find(Query::default()).await.unwrap();
    store.drop(&things()).await.unwrap();
    assert_eq!(code(everything.try_collect::<Vec<_>>().await), Some(Code::QueryPlanKilled));
}

#[tokio::test]
async fn a_computed_id_is_read_from_the_whole_document_and_not_from_an_index_that_lacks_its_input() {
    let definition = r#"{"key": {"site": 1, "due": 1}, "name": "due"}"#;
    let target = Target::planned(serde_json::json!({"partition_key": ["site"], "index": [
        {"name": "due", "definition": definition, "storage": "lsi", "sort_key": ["due"], "projection": ["site", "due"]},
    ]}))
    .await;
    let (_store, jobs) = target.open().await;
    insert(&jobs, "{site: 'a', due: 1, name: 'first'}").await.unwrap();
    let query = matching("{site: 'a', due: 1}").projected(doc("{_id: '$name', due: 1}"));
    assert_eq!(all(&jobs, query).await[0].get("_id").and_then(|id| id.as_str()), Some("first"));
}

#[tokio::test]
async fn more_sort_key_values_than_ranges_are_filtered_within_their_partition() {
    let target = jobs().await;
    let (_store, jobs) = target.open_with(Settings { scans: Scans::Deny, ..Settings::default() }).await;
    for owner in [5, -5] {
        insert(&jobs, &format!("{{site: 'a', owner: {owner}, name: ''}}")).await.unwrap();
    }
    let owners = Vec::from_iter(0..=10_000);
    assert_eq!(count(&jobs, &format!("{{site: 'a', owner: {{$in: {owners:?}}}}}")).await, 1);
}

#[tokio::test]
async fn the_constants_of_one_command_are_bounded_together() {
    let (_store, things) = Target::empty().await.open().await;
    let large = |fields| {
        let projection =
            String::from_iter((0..fields).map(|number| format!("f{number}: {{$concat: ['$$text']}}, ")));
        let variables = doc(&format!("{{text: '{}'}}", "x".repeat(8 << 20)));
        things.find(Query { variables, ..matching("{}").projected(doc(&format!("{{{projection} a: 1}}"))) })
    };
    assert_eq!((code(large(4).await), code(large(40).await)), (None, Some(Code::ExceededMemoryLimit)));
}

#[tokio::test]
async fn a_large_table_is_scanned_in_segments_side_by_side_unless_the_order_shows() {
    let target = Target::planned(json!({"partition_key": ["_id"]})).await;
    target.transition(|lifecycle| lifecycle.copy_mut().unwrap().tally.item_bytes = 13 << 20).await;
    let (_store, things, meter) = target.open_metered().await;
    let documents = (0..400).map(|id| doc(&format!("{{_id: {id}, pad: '{}'}}", "x".repeat(10_000))));
    things.insert_many(documents.collect(), false).await.unwrap();

    // Each of the three segments has two pages. The second ones are held until all have been asked for.
    let hold = Hold::default();
    target.local.set_faults(Faults::default().starting_at(Operation::Scan, 4, Fault::Hold(hold.clone())));
    let sum = async {
        let group = Aggregation::new([doc("{$group: {_id: null, sum: {$sum: '$_id'}}}")]);
        things.aggregate(group).await.unwrap().try_collect::<Vec<_>>().await.unwrap()
    };
    let release = async {
        hold.wait_for(3).await;
        target.local.set_faults(Faults::default());
        hold.release().await;
    };
    assert_eq!(number(&tokio::join!(sum, release).0[0], "sum"), (0..400).sum::<i32>());
    assert_eq!(count(&things, "{}").await, 400);

    meter.take();
    assert_eq!((all(&things, Query::default().limited(5)).await.len(), meter.take().requests), (5, 1));
}
