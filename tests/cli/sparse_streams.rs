//! A stream as AWS may serve it, and no emulator does: with long runs of empty pages between its records.

use std::path::Path;

use axum::http::HeaderMap;
use dynaport_dynamo::{Dynamo, Target};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::support::block_on;

/// Each shard, and the one page of it that has a record. The first ends with that page.
const SHARDS: [(&str, u32); 2] = [("closed", 600), ("open", 200)];

async fn answer(headers: HeaderMap, body: String) -> String {
    let request: Value = serde_json::from_str(&body).unwrap();
    let reply = match headers["x-amz-target"].to_str().unwrap().rsplit('.').next().unwrap() {
        "DescribeTable" => json!({"Table": {"TableStatus": "ACTIVE", "LatestStreamArn": "arn",
            "StreamSpecification": {"StreamEnabled": true, "StreamViewType": "NEW_AND_OLD_IMAGES"}}}),
        "DescribeStream" => json!({"StreamDescription": {"Shards": [
            {"ShardId": "closed", "SequenceNumberRange": {"EndingSequenceNumber": "1"}},
            {"ShardId": "open", "ParentShardId": "closed"},
        ]}}),
        "GetShardIterator" => json!({"ShardIterator": format!("{} 0", request["ShardId"].as_str().unwrap())}),
        _ => {
            let (shard, page) = request["ShardIterator"].as_str().unwrap().split_once(' ').unwrap();
            let page: u32 = page.parse().unwrap();
            let record = json!({"dynamodb": {"Keys": {"$pk": {"S": shard}}, "SequenceNumber": "1"}});
            json!({
                "Records": Vec::from_iter(SHARDS.contains(&(shard, page)).then_some(record)),
                "NextShardIterator": ((shard, page) != SHARDS[0]).then(|| format!("{shard} {}", page + 1)),
            })
        }
    };
    reply.to_string()
}

#[test]
fn empty_pages_are_not_taken_for_the_end() {
    block_on(async {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let target = Target::parse(&format!("http://{}", listener.local_addr().unwrap()), Path::new(""));
        let server = tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer)).into_future());
        let dynamo = Dynamo::connect(&target.unwrap()).await.unwrap();

        let mut reader = dynamo.read_stream("things", dynamo.stream_start("things").await.unwrap().unwrap());
        for expected in [&["closed"][..], &["open"], &[]] {
            let records = reader.next().await.unwrap();
            assert_eq!(Vec::from_iter(records.iter().map(|record| &record.key.partition)), expected);
        }
        server.abort();
    });
}
