//! Descriptions, time to live and streams.

use std::time::{Duration, SystemTime};

use aws_sdk_dynamodb::types::*;
use dynaport_local::{Conditions, ManualClock};
use serde_json::json;

use crate::support::*;

on_both_transports! {
    a_description_keeps_count_without_reading_rows,
    a_table_that_fails_halfway_does_not_exist,
    an_index_added_later_is_filled_and_has_limits,
}

async fn a_description_keeps_count_without_reading_rows(db: &Db) {
    db.create_indexed("things", ProjectionType::KeysOnly).await;
    db.load("things", &keys(10)).await;
    db.load("things", &[item(0, [("rank", s("a"))])]).await;
    db.set("things", key(1), "v", text(99)).send().await.unwrap();
    db.client.delete_item().table_name("things").set_key(Some(key(2))).send().await.unwrap();
    // Counting would see this.
    db.sql().execute("UPDATE things SET item_size = 0", []).unwrap();

    let table = db.client.describe_table().table_name("things").send().await.unwrap().table.unwrap();
    assert_eq!(table.table_status, Some(TableStatus::Active));
    assert_eq!((table.item_count, table.table_size_bytes), (Some(9), Some(9 * 12 + 5 + 100)));
    assert_eq!(table.local_secondary_indexes()[0].item_count, Some(0));
    assert_eq!(db.all("things", None).await.len(), 9);
}

async fn a_table_that_fails_halfway_does_not_exist(db: &Db) {
    db.sql().execute_batch("INSERT INTO _dynaport_totals VALUES ('things', 0, 0)").unwrap();
    assert!(refusal(db.table("things").send().await).starts_with("InternalServerError"));
    assert!(refusal(db.put("things", key(1)).send().await).starts_with("ResourceNotFoundException"));

    db.sql().execute_batch("DELETE FROM _dynaport_totals").unwrap();
    db.create("things").await;
}

async fn an_index_added_later_is_filled_and_has_limits(db: &Db) {
    db.create("things").await;
    db.load("things", &[item(1, [("a", s("x"))])]).await;
    let index = CreateGlobalSecondaryIndexAction::builder()
        .index_name("Late")
        .set_key_schema(Some(key_schema(&["a"], &[])))
        .projection(Projection::builder().projection_type(ProjectionType::All).build());
    let update = GlobalSecondaryIndexUpdate::builder().create(index.build().unwrap()).build();
    let add = db.client.update_table().table_name("things").attribute_definitions(text_attribute("a"));
    add.global_secondary_index_updates(update).send().await.unwrap();

    db.load("things", &[item(2, [("a", s("y"))])]).await;
    assert_eq!(db.all("things", Some("Late")).await.len(), 2);
    assert_invalid(&refusal(db.put("things", item(3, [("a", text(2049))])).send().await), "IndexName: Late");
}

fn from_now(seconds: i64) -> AttributeValue {
    n(SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs().saturating_add_signed(seconds))
}

async fn enable_ttl(db: &Db, table: &str) {
    let ttl = TimeToLiveSpecification::builder().attribute_name("$ttl").enabled(true).build().unwrap();
    db.client.update_time_to_live().table_name(table).time_to_live_specification(ttl).send().await.unwrap();
}

#[tokio::test]
async fn only_items_that_aws_would_expire_are_deleted() {
    let db = Db::in_process();
    let expired = |number| item(number, [("$ttl", from_now(-10)), ("rank", s("a"))]);
    let kept = [from_now(3600), from_now(-6 * 365 * 86_400), s("1"), n(0)];
    let kept =
        Vec::from_iter(kept.into_iter().enumerate().map(|(number, time)| item(number, [("$ttl", time)])));
    for table in ["first", "second", "without"] {
        db.create_indexed(table, ProjectionType::KeysOnly).await;
        db.load(table, &kept).await;
        db.load(table, &[expired(9)]).await;
    }
    db.load("first", &Vec::from_iter((10..1110).map(expired))).await;
    enable_ttl(&db, "first").await;
    enable_ttl(&db, "second").await;
    let described = db.client.describe_time_to_live().table_name("first").send().await.unwrap();
    assert_eq!(described.time_to_live_description.unwrap().attribute_name(), Some("$ttl"));

    assert_eq!(db.local.delete_expired().await.unwrap(), 1102);
    assert_eq!(db.all("first", None).await, kept);
    assert_eq!(db.all("first", Some("by-rank")).await, []);
    assert_eq!(db.all("without", None).await.len(), 5);
}

#[tokio::test]
async fn expired_items_can_stay_for_days() {
    const DAY: i64 = 86_400;
    let (db, time, day) = (Db::in_process(), ManualClock::default(), Duration::from_secs(DAY as u64));
    db.local
        .set_conditions(Conditions { ttl_delay: 2 * day, clock: time.clock(), ..Conditions::default() })
        .unwrap();
    db.create("things").await;
    enable_ttl(&db, "things").await;
    let times = [-30 * DAY, -10, DAY - 10].into_iter().enumerate();
    db.load("things", &Vec::from_iter(times.map(|(number, time)| item(number, [("$ttl", from_now(time))]))))
        .await;

    for left in [3, 3, 1, 0] {
        db.local.delete_expired().await.unwrap();
        assert_eq!(db.all("things", None).await.len(), left);
        time.advance(day);
    }
}

#[tokio::test]
async fn a_server_expires_items_and_its_stream_says_so() {
    let db = Db::in_process();
    let stream =
        StreamSpecification::builder().stream_enabled(true).stream_view_type(StreamViewType::KeysOnly);
    let create = db.table("Things").stream_specification(stream.build().unwrap());
    // The records of an earlier table of the same name must not show.
    create.clone().send().await.unwrap();
    db.load("Things", &keys(3)).await;
    db.client.delete_table().table_name("Things").send().await.unwrap();
    create.send().await.unwrap();
    enable_ttl(&db, "Things").await;
    db.load("Things", &[item(1, [("$ttl", from_now(-10))])]).await;

    let server = serve(&db.local).await;
    let expiry = async {
        while db.get("Things", key(1)).await.is_some() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), expiry).await.unwrap();

    let listed = &streams(server, "ListStreams", json!({})).await["Streams"][0];
    assert_eq!(listed["TableName"], "Things");
    let described = streams(server, "DescribeStream", json!({"StreamArn": listed["StreamArn"]})).await;
    let shard = &described["StreamDescription"]["Shards"][0]["ShardId"];
    let from =
        json!({"StreamArn": listed["StreamArn"], "ShardId": shard, "ShardIteratorType": "TRIM_HORIZON"});
    let records =
        &streams(server, "GetRecords", streams(server, "GetShardIterator", from).await).await["Records"];
    assert_eq!(
        Vec::from_iter(records.as_array().unwrap().iter().map(|record| &record["eventName"])),
        ["INSERT", "REMOVE"]
    );
    assert!(records[1]["userIdentity"].to_string().contains("dynamodb.amazonaws.com"));
}

#[test]
fn a_write_finds_the_end_of_its_stream_by_index() {
    let end = "EXPLAIN QUERY PLAN
               SELECT MAX(CAST(sequence_number AS INTEGER)) FROM _stream_records WHERE table_name = 't'";
    let plan: String = Db::in_process().sql().query_row(end, [], |row| row.get("detail")).unwrap();
    assert!(plan.contains("INDEX _dynaport_stream_order"), "{plan}");
}
