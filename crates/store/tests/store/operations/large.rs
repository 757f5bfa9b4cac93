//! Documents over DynamoDB's item limit.

use dynaport_store::Code;

use super::{only, update};
use crate::support::{Target, code, count, doc, insert, matching};

const SIDE_TABLE: &str = "shop.things--side";

fn sized(bytes: usize) -> String {
    format!(r#"{{"_id": 1, "n": 0, "text": "{}"}}"#, "x".repeat(bytes))
}

#[tokio::test]
async fn a_document_grows_past_the_item_limit_and_shrinks_again_leaving_no_parts() {
    let target = Target::planned(serde_json::json!({"partition_key": ["_id"]})).await;
    let (_store, things) = target.open().await;
    insert(&things, &sized(10)).await.unwrap();
    for (bytes, parts) in [(900_000, 3), (500_000, 2), (10, 0)] {
        let text = format!(r#"{{"$set": {{"text": "{}"}}}}"#, "x".repeat(bytes));
        update(&things, r#"{"_id": 1}"#, &text).await.unwrap();
        assert!(only(&things, r#"{"_id": 1}"#).await == doc(&sized(bytes)));
        assert_eq!(target.items(SIDE_TABLE).await.len(), parts);
    }
}

#[tokio::test]
async fn a_large_document_is_updated_refused_and_deleted_like_any_other() {
    let target = Target::planned(serde_json::json!({"partition_key": ["_id"]})).await;
    let (_store, things) = target.open().await;
    insert(&things, &sized(500_000)).await.unwrap();
    assert_eq!(code(insert(&things, &sized(600_000)).await), Some(Code::DuplicateKey));
    update(&things, r#"{"_id": 1}"#, r#"{"$inc": {"n": 1}}"#).await.unwrap();
    assert_eq!((count(&things, r#"{"n": 1}"#).await, target.items(SIDE_TABLE).await.len()), (1, 2));

    let deleted = things.find_and_delete(matching(r#"{"_id": 1}"#)).await.unwrap().unwrap();
    assert_eq!(deleted.get("text").unwrap().as_str().unwrap().len(), 500_000);
    assert!(target.items(SIDE_TABLE).await.is_empty());
}
