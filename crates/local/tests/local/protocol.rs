//! What travels on the wire.

use aws_sdk_dynamodb::error::SdkError;
use dynaport_local::{Fault, Faults, Local, Operation};
use tokio::net::TcpListener;

use crate::support::*;

on_both_transports!(requests_over_16_mb_are_refused, a_failed_condition_returns_the_item);

const LIST_TABLES: &str = "DynamoDB_20120810.ListTables";

async fn requests_over_16_mb_are_refused(db: &Db) {
    db.create("things").await;
    // Each of these characters takes six bytes in JSON.
    let items = Vec::from_iter((0..8).map(|number| item(number, [("v", s("\u{1}".repeat(400_000)))])));
    assert!(refusal(db.batch("things", &items).send().await).starts_with("RequestEntityTooLarge"));
    assert_eq!(db.all("things", None).await.len(), 0);
}

async fn a_failed_condition_returns_the_item(db: &Db) {
    db.create("Things").await;
    db.load("Things", &[key(1)]).await;
    let put = db.put("Things", key(1)).condition_expression("attribute_exists(v)");
    let failed = put.return_values_on_condition_check_failure("ALL_OLD".into()).send().await.unwrap_err();
    let aws_sdk_dynamodb::Error::ConditionalCheckFailedException(failed) = failed.into() else { panic!() };
    assert_eq!(failed.item, Some(key(1)));
}

#[tokio::test]
async fn replies_carry_a_checksum_and_a_request_id() {
    let server = serve(&Local::in_memory().unwrap()).await;
    for (target, request, status, part) in [
        (LIST_TABLES, "{}", 200, r#"{"TableNames":[]}"#),
        (LIST_TABLES, "{", 400, "#SerializationException"),
        (LIST_TABLES, r#"{"Limit":0}"#, 400, "#ValidationException"),
        ("DynamoDB_20120810.BatchWriteItem", "{}", 400, "#ValidationException"),
        ("DynamoDB_20120810.ImportTable", "{}", 400, "#UnknownOperationException"),
    ] {
        let response = post(server, target, request).await;
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with(&format!("HTTP/1.1 {status}")) && body.contains(part), "{response}");
        assert!(head.contains(&format!("x-amz-crc32: {}\r\n", crc32fast::hash(body.as_bytes()))));
        assert!(head.contains("x-amzn-requestid: ") && head.contains("application/x-amz-json-1.0"));
    }
}

#[tokio::test]
async fn a_lost_reply_is_a_broken_connection() {
    let local = Local::in_memory().unwrap();
    local.set_faults(Faults::default().starting_at(Operation::ListTables, 1, Fault::LoseReply));
    assert_eq!(post(serve(&local).await, LIST_TABLES, "{}").await, "");
    let lost = client_of(&local).list_tables().send().await;
    assert!(matches!(lost, Err(SdkError::DispatchFailure(failure)) if failure.is_io()));
}

#[tokio::test]
async fn a_server_stops_when_told_to() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let local = Local::in_memory().unwrap();
    let serving = local.serve(listener, async {});
    assert!(matches!(tokio::time::timeout(std::time::Duration::from_secs(60), serving).await, Ok(Ok(()))));
}
