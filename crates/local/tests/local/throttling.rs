//! The partition models, on a clock that the tests move.

use std::time::Duration;

use aws_sdk_dynamodb::error::SdkError;
use aws_sdk_dynamodb::types::{BillingMode, ProjectionType, ProvisionedThroughput, ReturnConsumedCapacity};
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use dynaport_local::{Conditions, ManualClock, Model};
use dynaport_rehearsal::{Flow, HeavyKey, Keys, Resource, ResourceAccess, Scenario, rehearse_workload};
use serde_json::Value;

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

fn partitioned(model: Model, conditions: Conditions) -> (Db, ManualClock) {
    let (db, time) = (Db::in_process(), ManualClock::default());
    db.local.set_conditions(Conditions { model: Some(model), clock: time.clock(), ..conditions }).unwrap();
    (db, time)
}

fn throughput(reads: i64, writes: i64) -> ProvisionedThroughput {
    ProvisionedThroughput::builder().read_capacity_units(reads).write_capacity_units(writes).build().unwrap()
}

async fn create_provisioned(db: &Db, name: &str, reads: i64, writes: i64) {
    let table = db.table(name).billing_mode(BillingMode::Provisioned);
    table.provisioned_throughput(throughput(reads, writes)).send().await.unwrap();
}

/// An item of partition "p" that takes so many units to write.
fn weighing(number: usize, units: usize) -> Item {
    item(number, [("text", text(units * 1024 - 100))])
}

fn under(partition: &str, mut item: Item) -> Item {
    item.insert("$pk".into(), s(partition));
    item
}

/// The exception, its first reason, and the end of that reason's resource.
#[track_caller]
fn throttled<T, E>(outcome: Result<T, SdkError<E, HttpResponse>>) -> String {
    let Err(error) = outcome else { panic!("the request was accepted") };
    let body: Value = serde_json::from_slice(error.raw_response().unwrap().body().bytes().unwrap()).unwrap();
    let code = body["__type"].as_str().unwrap().rsplit('#').next().unwrap();
    let first =
        &body[if code == "ThrottlingException" { "throttlingReasons" } else { "ThrottlingReasons" }][0];
    let (_, resource) = first["resource"].as_str().unwrap().split_once("table/").unwrap();
    format!("{code} {} {resource}", first["reason"].as_str().unwrap())
}

#[tokio::test]
async fn a_hot_key_gets_one_partitions_worth_and_leaves_the_rest_of_a_batch_alone() {
    let (db, time) = partitioned(Model::Today, Conditions { partitions: 1_000, ..Conditions::default() });
    db.create("Things").await;
    let mut items: Vec<_> = (0..12).map(|number| weighing(number, 100)).collect();
    items.push(under("cold", key(0)));

    let unprocessed = db.batch("Things", &items).send().await.unwrap().unprocessed_items.unwrap();
    assert_eq!(unprocessed["Things"], [put_request(items[10].clone()), put_request(items[11].clone())]);
    let hot = "ThrottlingException TableWriteKeyRangeThroughputExceeded Things";
    assert_eq!(throttled(db.batch("Things", &items[10..12]).send().await), hot);
    assert_eq!(throttled(db.put("Things", key(12)).send().await), hot);
    assert_eq!(db.get("Things", key(10)).await, None);
    assert_eq!((db.local.counters().items_written, db.local.counters().throttled), (11, 5));
    assert_invalid(&refusal(db.batch("Things", &keys(26)).send().await), "25");

    time.advance(SECOND);
    db.put("Things", key(12)).send().await.unwrap();
}

#[tokio::test]
async fn a_provisioned_table_has_its_own_throughput_and_pays_for_failed_conditions() {
    let (db, time) = partitioned(Model::Today, Conditions::default());
    create_provisioned(&db, "things", 1, 1).await;
    // The burst is 300 units, and this second adds one.
    db.put("things", weighing(0, 299)).send().await.unwrap();
    for _ in 0..2 {
        let failing = db.put("things", key(1)).condition_expression("attribute_exists(nothing)");
        assert!(refusal(failing.send().await).starts_with("ConditionalCheckFailed"));
    }
    let error = db.put("things", key(1)).send().await.unwrap_err().into_service_error();
    assert!(error.is_provisioned_throughput_exceeded_exception());

    // Updating one attribute costs the whole item, which leaves the table in debt.
    time.advance(SECOND);
    db.set("things", key(0), "seen", n(1)).send().await.unwrap();
    time.advance(SECOND * 298);
    assert_eq!(
        throttled(db.put("things", key(1)).send().await),
        "ProvisionedThroughputExceededException TableWriteProvisionedThroughputExceeded things"
    );

    db.client
        .update_table()
        .table_name("things")
        .provisioned_throughput(throughput(1, 5))
        .send()
        .await
        .unwrap();
    db.put("things", key(1)).send().await.unwrap();
}

#[tokio::test]
async fn a_hot_global_index_holds_back_the_writes_that_would_reach_it() {
    let (db, _time) = partitioned(Model::Today, Conditions { partitions: 1_000, ..Conditions::default() });
    db.create_indexed("things", ProjectionType::All).await;
    let named = |partition: usize, name: &str| {
        let attributes = [("$pk_by-name", s(name)), ("rank", s("r")), ("text", text(100 * 1024 - 100))];
        under(&partition.to_string(), item(0, attributes))
    };
    db.load("things", &(0..10).map(|partition| named(partition, "hot")).collect::<Vec<_>>()).await;

    let held = "ThrottlingException IndexWriteKeyRangeThroughputExceeded things/index/by-name";
    assert_eq!(throttled(db.put("things", named(10, "hot")).send().await), held);
    db.put("things", named(10, "cold")).send().await.unwrap();
    assert_eq!(throttled(db.set("things", under("10", key(0)), "$pk_by-name", s("hot")).send().await), held);
    assert_eq!(db.get("things", under("10", key(0))).await, Some(named(10, "cold")));

    let transaction = [key(1), named(11, "hot")].map(|item| transact_put("things", item));
    let outcome = db.client.transact_write_items().set_transact_items(Some(transaction.into())).send().await;
    assert!(refusal(outcome).ends_with("[None, ThrottlingError]"));
    assert_eq!(db.get("things", key(1)).await, None);
}

#[tokio::test]
async fn reads_are_charged_to_the_partition_that_they_read() {
    let (db, time) = partitioned(Model::Classic, Conditions { partitions: 100, ..Conditions::default() });
    create_provisioned(&db, "things", 100, 40_000).await;
    db.load("things", &[weighing(0, 400), weighing(1, 400), under("cold", key(0))]).await;

    // The partition has 301 units. A query takes 200, and the second overdraws by 99.
    let query = || db.query("things", "$pk").consistent_read(true);
    assert_eq!(query().send().await.unwrap().consumed_capacity, None);
    let page = query().return_consumed_capacity(ReturnConsumedCapacity::Total).send().await.unwrap();
    assert_eq!(page.consumed_capacity.unwrap().capacity_units, Some(200.0));
    time.advance(SECOND * 99);
    assert_eq!(
        throttled(query().send().await),
        "ProvisionedThroughputExceededException TableReadKeyRangeThroughputExceeded things"
    );
    let both = db.client.batch_get_item().request_items("things", wanted(&[key(0), under("cold", key(0))]));
    let reply = both.send().await.unwrap();
    assert_eq!(reply.responses.unwrap()["things"], [under("cold", key(0))]);
    assert_eq!(reply.unprocessed_keys.unwrap()["things"], wanted(&[key(0)]));

    time.advance(SECOND);
    assert_eq!(query().send().await.unwrap().count, 2);
}

#[tokio::test]
async fn the_rehearsal_predicts_what_is_throttled() {
    // One item of 20 units, written every 4 seconds, on a table with 4 units and two partitions.
    let keys = Keys {
        distinct: 1.0,
        heaviest: vec![HeavyKey { share: 1.0, is_one_item: true, ..Default::default() }],
    };
    let accesses =
        vec![ResourceAccess { write_units: 20.0, keys, fan_out: 1.0, ..ResourceAccess::default() }];
    let scenario = Scenario {
        resources: vec![Resource { bytes: 2e10, provisioned_writes: 4.0, ..Resource::default() }],
        flows: vec![Flow { name: "updates".into(), per_second: 0.25, per_second_at_end: 0.25, accesses }],
        seed: 1,
    };
    for (model, by_hand) in
        [(Model::Today, 1.0 - 4.0 * 3_900.0 / 18_000.0), (Model::Classic, 1.0 - 2.0 * 3_900.0 / 18_000.0)]
    {
        let (db, time) = partitioned(model, Conditions { partitions: 2, ..Conditions::default() });
        create_provisioned(&db, "things", 1, 4).await;
        db.put("things", weighing(0, 20)).send().await.unwrap();
        for write in 1..900 {
            time.advance(SECOND * 4);
            drop(db.set("things", key(0), "seen", n(write)).send().await);
        }
        let measured = db.local.counters().throttled as f64 / 900.0;
        let simulated = rehearse_workload(&scenario, model).throttled_share;
        assert!((simulated - by_hand).abs() < 1e-6, "{model}: {simulated}");
        assert!((measured - simulated).abs() < 0.005, "{model}: {measured} against {simulated}");
    }
}
