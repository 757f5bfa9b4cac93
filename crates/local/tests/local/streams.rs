//! Streams: which writes leave a record, and what a shard looks like.

use std::net::SocketAddr;

use aws_sdk_dynamodb::types::AttributeValue::Ss;
use aws_sdk_dynamodb::types::{StreamSpecification, StreamViewType};
use serde_json::{Value, json};

use crate::support::*;

/// Switches the stream on, and gives its ARN.
async fn start_stream(db: &Db, table: &str, view: StreamViewType) -> String {
    let stream = StreamSpecification::builder().stream_enabled(true).stream_view_type(view).build().unwrap();
    db.client.update_table().table_name(table).stream_specification(stream).send().await.unwrap();
    let described = db.client.describe_table().table_name(table).send().await.unwrap();
    described.table.unwrap().latest_stream_arn.unwrap()
}

/// The stream's one shard, and the name of each of its events.
async fn read(address: SocketAddr, arn: &str) -> (Value, Vec<Value>) {
    let described = streams(address, "DescribeStream", json!({"StreamArn": arn})).await;
    let shard = described["StreamDescription"]["Shards"][0].clone();
    let start = json!({"StreamArn": arn, "ShardId": shard["ShardId"], "ShardIteratorType": "TRIM_HORIZON"});
    let page = streams(address, "GetRecords", streams(address, "GetShardIterator", start).await).await;
    (shard, page["Records"].as_array().unwrap().iter().map(|record| record["eventName"].clone()).collect())
}

#[tokio::test]
async fn a_write_that_changes_nothing_leaves_no_record() {
    let db = Db::in_process();
    let address = serve(&db.local).await;
    let tagged =
        |tags: [&str; 2]| item(1, [("a", n(1)), ("b", n(2)), ("tags", Ss(tags.map(String::from).into()))]);
    for (table, view) in [("whole", StreamViewType::NewAndOldImages), ("keys", StreamViewType::KeysOnly)] {
        db.create(table).await;
        let arn = start_stream(&db, table, view).await;
        db.put(table, tagged(["x", "y"])).send().await.unwrap();
        db.put(table, tagged(["y", "x"])).send().await.unwrap();
        db.set(table, key(1), "a", n(1)).send().await.unwrap();
        db.load(table, &[tagged(["x", "y"]), key(2)]).await;
        let both = [tagged(["x", "y"]), item(2, [("a", n(1))])].map(|item| transact_put(table, item));
        db.client.transact_write_items().set_transact_items(Some(both.into())).send().await.unwrap();
        db.set(table, key(1), "a", n(2)).send().await.unwrap();
        assert_eq!(read(address, &arn).await.1, ["INSERT", "INSERT", "MODIFY", "MODIFY"], "{table}");
    }
}

#[tokio::test]
async fn a_shard_is_open_and_has_an_id_of_a_length_that_sdks_accept() {
    let db = Db::in_process();
    let address = serve(&db.local).await;
    for table in ["abc".into(), "Users".into(), "shop.orders".into(), "t".repeat(200)] {
        db.create(&table).await;
        let arn = start_stream(&db, &table, StreamViewType::NewImage).await;
        db.put(&table, key(1)).send().await.unwrap();
        let (shard, events) = read(address, &arn).await;
        assert!((28..=65).contains(&shard["ShardId"].as_str().unwrap().len()), "{shard}");
        assert!(shard["SequenceNumberRange"]["EndingSequenceNumber"].is_null(), "{shard}");
        assert_eq!(events, ["INSERT"]);
    }
}
