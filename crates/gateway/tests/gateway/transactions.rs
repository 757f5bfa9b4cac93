//! Transactions as drivers see them: their states, their labels, and a commit that is sent again.

use std::time::Duration;

use bson::Document;
use dynaport_gateway::testing::TestGateway;
use dynaport_gateway::{Config, Limits};
use dynaport_store::Settings;

use crate::socket::{Socket, batch, code, connected, connected_with, session};

const COMMIT: &str = "commitTransaction: 1, $db: 'admin'";
const ABORT: &str = "abortTransaction: 1, $db: 'admin'";
const INCREMENT: &str = "update: 'c', updates: [{q: {_id: 0}, u: {$inc: {n: 1}}}]";

fn within(number: i64, command: &str) -> String {
    format!("{command}, {}, txnNumber: NumberLong({number}), autocommit: false", session(1))
}

fn starting(number: i64, command: &str) -> String {
    format!("{}, startTransaction: true", within(number, command))
}

/// The code, and whether a driver would run the transaction again.
fn verdict(reply: Document) -> (i32, bool) {
    (
        code(&reply),
        reply.get_array("errorLabels").is_ok_and(|labels| *labels == ["TransientTransactionError".into()]),
    )
}

async fn counter_is(socket: &mut Socket, value: &str) -> bool {
    batch(&socket.ok(&format!("find: 'c', filter: {{_id: 0, n: {value}}}")).await).1 == 1
}

#[tokio::test]
async fn writes_show_at_the_commit_and_a_repeated_commit_applies_nothing() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(1).await;
    socket.ok(&starting(1, INCREMENT)).await;
    assert_eq!(batch(&socket.ok(&within(1, "find: 'c', filter: {n: 1}")).await).1, 1);
    assert!(counter_is(&mut socket, "null").await);
    socket.ok(&within(1, COMMIT)).await;
    socket.ok(&within(1, COMMIT)).await;
    assert!(counter_is(&mut socket, "1").await);
    assert_eq!(socket.code(&within(1, ABORT)).await, 256);
    assert_eq!(socket.code(&starting(0, INCREMENT)).await, 225);
}

#[tokio::test]
async fn an_abort_a_failure_or_a_newer_transaction_discards_the_writes() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(1).await;
    for (number, ending) in
        (1..).zip([ABORT, "insert: 'c', documents: [{_id: 0}]", "find: 'c', filter: {$no: 1}"])
    {
        socket.ok(&starting(number, INCREMENT)).await;
        socket.run(&within(number, ending)).await;
        assert_eq!(verdict(socket.run(&within(number, COMMIT)).await), (251, true), "{ending}");
    }
    socket.ok(&starting(4, INCREMENT)).await;
    socket.ok(&starting(5, "find: 'c'")).await;
    assert_eq!(socket.code(&within(4, COMMIT)).await, 225);
    assert!(counter_is(&mut socket, "null").await);
}

#[tokio::test]
async fn a_conflict_tells_the_driver_to_start_again() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(1).await;
    socket.ok(&starting(1, INCREMENT)).await;
    socket.ok(INCREMENT).await;
    assert_eq!(verdict(socket.run(&within(1, COMMIT)).await), (112, true));
    assert!(counter_is(&mut socket, "1").await);
}

#[tokio::test]
async fn a_commit_repeated_after_a_restart_gets_its_outcome() {
    let (gateway, mut socket) = connected().await;
    socket.fill(1).await;
    socket.ok(&starting(1, INCREMENT)).await;
    socket.ok(&within(1, COMMIT)).await;

    let successor = TestGateway::on(&gateway.local, Settings::default(), Config::default()).await;
    let mut socket = Socket::to(successor.address).await;
    assert_eq!(verdict(socket.run(&within(1, COMMIT)).await), (0, false));
    assert_eq!(verdict(socket.run(&within(2, INCREMENT)).await), (251, true));
}

#[tokio::test]
async fn a_transaction_has_a_lifetime() {
    let limits = Limits { transaction_lifetime: Duration::ZERO, ..Limits::default() };
    let (_gateway, mut socket) = connected_with(Settings::default(), limits).await;
    socket.ok(&starting(1, "find: 'c'")).await;
    assert_eq!(verdict(socket.run(&within(1, COMMIT)).await), (251, true));
}

#[tokio::test]
async fn commands_that_do_not_belong_are_refused() {
    let (_gateway, mut socket) = connected().await;
    let union = "aggregate: 'c', pipeline: [{$unionWith: 'd'}], cursor: {}";
    for (number, command) in (1..).zip(["count: 'c'", "hello: 1", union, "find: 'c', $db: 'local'"]) {
        assert_eq!(socket.code(&starting(number, command)).await, 263, "{command}");
    }
    socket.ok(&starting(9, "find: 'c'")).await;
    socket.ok(&within(9, "hello: 1")).await;
}

#[tokio::test]
async fn a_total_that_never_existed_is_not_shown() {
    let (_gateway, mut socket) = connected().await;
    socket.ok("insert: 'pending', documents: [{_id: 1, amount: 50}]").await;
    socket.ok("insert: 'settled', documents: [{_id: 0, amount: 50}]").await;
    socket.ok(&starting(1, "find: 'settled', readConcern: {level: 'snapshot'}")).await;
    socket.ok("insert: 'settled', documents: [{_id: 1, amount: 50}]").await;
    socket.ok("delete: 'pending', deletes: [{q: {}, limit: 0}]").await;
    assert_eq!(verdict(socket.run(&within(1, "find: 'pending'")).await), (112, true));
}

#[tokio::test]
async fn a_conflict_is_not_a_miss() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(1).await;
    socket.ok(&starting(1, "find: 'c', filter: {_id: 0}")).await;
    socket.ok(INCREMENT).await;
    let stale = "update: 'c', updates: [{q: {_id: 0, n: null}, u: {$inc: {n: 1}}}]";
    assert_eq!(verdict(socket.run(&within(1, stale)).await), (112, true));
}
