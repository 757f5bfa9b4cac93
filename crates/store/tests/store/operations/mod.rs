//! Reads, writes and transactions: what they cost, and what becomes of them under faults and contention.
//!
//! Whether their answers are MongoDB's is tested through the gateway, against a real server.

mod cache;
mod changes;
mod contention;
mod cursors;
mod entries;
mod isolation;
mod large;
mod large_commits;
mod lost_replies;
mod order;
mod out;
mod reads;
mod sample;
mod transactions;

use dynaport_store::{Collection, DocBuf, Modification, Query, Result, Store, Updated};
use futures::TryStreamExt;
use serde_json::json;

use crate::support::{Target, doc, matching};

/// Auth0's design for CRON jobs: a natural key, and the earliest due job of a deployment in an LSI.
async fn jobs() -> Target {
    let identity = r#"{"key": {"site": 1, "owner": 1, "name": 1}, "name": "identity", "unique": true}"#;
    let due = r#"{"key": {"site": 1, "due": 1}, "name": "due"}"#;
    Target::planned(
        json!({"partition_key": ["site"], "sort_key": ["owner", "name"], "index_id": false, "index": [
            {"name": "identity", "definition": identity, "storage": "key"},
            {"name": "due", "definition": due, "storage": "lsi", "sort_key": ["due"]},
        ]}),
    )
    .await
}

/// A key that changes with the fields, and an id map.
async fn posts() -> Target {
    Target::planned(json!({"partition_key": ["user"], "sort_key": ["at"]})).await
}

/// Opens a store, and inserts posts by five users. Each one's `at` is its `_id`.
async fn with_posts(target: &Target, count: i32) -> (Store, Collection) {
    let (store, posts) = target.open().await;
    let post = |n| doc(&format!("{{_id: {n}, user: {}, at: {n}}}", n % 5));
    let inserted = posts.insert_many((0..count).map(post).collect(), false).await.unwrap();
    assert_eq!(inserted.failures, []);
    (store, posts)
}

fn ids(documents: &[DocBuf]) -> Vec<i32> {
    documents.iter().map(|document| number(document, "_id")).collect()
}

fn change(update: &str) -> Modification {
    Modification::new(doc(update))
}

async fn update(collection: &Collection, filter: &str, update: &str) -> Result<Updated> {
    collection.update_one(matching(filter), change(update)).await
}

async fn all(collection: &Collection, query: Query) -> Vec<DocBuf> {
    collection.find(query).await.unwrap().try_collect().await.unwrap()
}

async fn only(collection: &Collection, filter: &str) -> DocBuf {
    let [found] = all(collection, matching(filter)).await.try_into().expect("one document matches");
    found
}

fn number(document: &DocBuf, field: &str) -> i32 {
    bson::RawDocument::from_bytes(document.as_bytes()).unwrap().get_i32(field).unwrap()
}
