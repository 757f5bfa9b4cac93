//! No command holds up another, outlasts `maxTimeMS`, or goes on for a client that has gone.
//!
//! The slow commands here would take days, so a test that fails to end one does not end.

use std::time::Duration;

use dynaport_gateway::Limits;
use dynaport_local::{Conditions, Fault, Faults, Operation};
use dynaport_store::Settings;

use crate::socket::{OP_MSG, Socket, batch, bson, code, connected, connected_with, frame, message, session};

const MORE_TO_COME: u8 = 2;

fn endless() -> String {
    let repeat =
        |body: String| format!("{{$reduce: {{input: {{$range: [0, 10000]}}, initialValue: 0, in: {body}}}}}");
    repeat(repeat(repeat("1".into())))
}

fn endless_find() -> String {
    format!("find: 'c', filter: {{$expr: {}}}", endless())
}

async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

async fn until_connections(socket: &mut Socket, count: i64) {
    eventually(async || {
        let status = socket.ok("serverStatus: 1").await;
        let current = status.get_document("connections").unwrap().get("current").unwrap();
        current.as_i64().or(current.as_i32().map(i64::from)) == Some(count)
    })
    .await;
}

/// Gives the fields that put a command in that transaction.
async fn begin_with_an_insert(socket: &mut Socket) -> String {
    let transaction = format!("{}, txnNumber: NumberLong(1), autocommit: false", session(1));
    socket.ok(&format!("insert: 'c', documents: [{{_id: 1}}], {transaction}, startTransaction: true")).await;
    transaction
}

async fn expressions_end_with_their_time() {
    let (_gateway, mut socket) = connected().await;
    socket.fill(1).await;
    let endless = endless();
    socket.ok(&format!("create: 'checked', validator: {{$expr: {endless}}}, validationAction: 'warn'")).await;
    for command in [
        endless_find(),
        format!("find: 'c', let: {{slow: {endless}}}"),
        format!("aggregate: 'c', pipeline: [{{$group: {{_id: {endless}}}}}], cursor: {{}}"),
        format!("update: 'c', updates: [{{q: {{}}, u: [{{$set: {{a: {endless}}}}}]}}], ordered: false"),
        "insert: 'checked', documents: [{}]".into(),
    ] {
        let reply = socket.run(&format!("{command}, maxTimeMS: 100")).await;
        assert_eq!(reply.get_i32("code").ok(), Some(50), "{command:.60}: {reply}");
    }
    assert_eq!(batch(&socket.ok("find: 'checked'").await), (0, 0));
    let (id, _) = batch(&socket.ok(&format!("{}, batchSize: 0, maxTimeMS: 1000", endless_find())).await);
    assert_eq!(socket.code(&format!("getMore: NumberLong('{id}'), collection: 'c'")).await, 50);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn max_time_ends_an_expression() {
    expressions_end_with_their_time().await;
}

#[tokio::test]
async fn max_time_ends_an_expression_on_a_runtime_of_one_thread() {
    expressions_end_with_their_time().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn slow_expressions_hold_up_nobody_else_and_end_with_their_clients() {
    let (gateway, mut other) = connected().await;
    other.fill(1).await;
    let mut slow = Vec::new();
    for _ in 0..3 {
        let queries = || gateway.local.counters().requests_of(Operation::Query);
        let (mut socket, before) = (Socket::to(gateway.address).await, queries());
        socket.send(&message(&endless_find())).await;
        eventually(async || queries() > before).await;
        // The closing has to be seen behind this message.
        socket.send(&message("ping: 1")).await;
        slow.push(socket);
    }
    for _ in 0..20 {
        assert_eq!(batch(&other.ok("find: 'c', filter: {_id: 0}").await), (0, 1));
    }
    until_connections(&mut other, 4).await;
    drop(slow);
    until_connections(&mut other, 1).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn stopping_ends_an_expression() {
    let limits = Limits { drain: Duration::from_millis(20), ..Limits::default() };
    let (gateway, mut socket) = connected_with(Settings::default(), limits).await;
    socket.fill(1).await;
    let before = gateway.local.counters().requests_of(Operation::Query);
    socket.send(&message(&endless_find())).await;
    eventually(async || gateway.local.counters().requests_of(Operation::Query) > before).await;
    gateway.stop().await;
    assert!(socket.reply().await.is_none_or(|reply| code(&reply) == 11600));
}

#[tokio::test]
async fn a_write_is_not_retried_for_a_client_that_has_gone() {
    let (gateway, mut other) = connected().await;
    other.fill(1).await;
    let puts = || gateway.local.counters().requests_of(Operation::PutItem);
    let (mut impatient, before) = (Socket::to(gateway.address).await, puts());
    gateway.local.set_faults(Faults::default().starting_at(Operation::PutItem, 1, Fault::Throttle));
    impatient.send(&message("update: 'c', updates: [{q: {_id: 0}, u: {v: 'stale'}}]")).await;
    eventually(async || puts() > before).await;
    drop(impatient);
    tokio::time::sleep(Duration::from_millis(20)).await;
    gateway.local.set_faults(Faults::default());
    until_connections(&mut other, 1).await;
    assert_eq!(batch(&other.ok("find: 'c', filter: {v: 'stale'}").await), (0, 0));
}

#[tokio::test]
async fn unacknowledged_writes_commits_and_definitions_outlive_their_client() {
    let (gateway, mut other) = connected().await;
    other.fill(1).await;
    let transaction = begin_with_an_insert(&mut other).await;
    gateway
        .local
        .set_conditions(Conditions { latency: Duration::from_millis(5), ..Conditions::default() })
        .unwrap();

    let unacknowledged = |id| {
        let insert = format!("insert: 'c', documents: [{{_id: {id}}}], writeConcern: {{w: 0}}, $db: 'test'");
        frame(OP_MSG, &[&[MORE_TO_COME, 0, 0, 0, 0], &bson(&insert)])
    };
    let mut leaving = Socket::to(gateway.address).await;
    leaving.ok("ping: 1").await;
    let messages = [
        unacknowledged(2),
        message(&format!("commitTransaction: 1, {transaction}, $db: 'admin'")),
        message("createIndexes: 'c', indexes: [{key: {a: 1}, name: 'a'}]"),
        message("insert: 'c', documents: [{_id: 'abandoned'}]"),
        unacknowledged(3),
    ];
    leaving.send(&messages.concat()).await;
    drop(leaving);
    until_connections(&mut other, 1).await;
    assert_eq!(batch(&other.ok("find: 'c'").await), (0, 4));
    assert_eq!(batch(&other.ok("listIndexes: 'c'").await), (0, 2));
}

#[tokio::test]
async fn a_statement_that_is_cut_short_aborts_its_transaction() {
    let (gateway, mut other) = connected().await;
    other.fill(1).await;
    let transaction = begin_with_an_insert(&mut other).await;
    gateway
        .local
        .set_faults(Faults::default().starting_at(Operation::Query, 1, Fault::Throttle).in_table("test.c"));
    let mut leaving = Socket::to(gateway.address).await;
    leaving.ok("ping: 1").await;
    leaving.send(&message(&format!("delete: 'c', deletes: [{{q: {{}}, limit: 0}}], {transaction}"))).await;
    drop(leaving);
    until_connections(&mut other, 1).await;
    assert_eq!(other.code(&format!("commitTransaction: 1, {transaction}, $db: 'admin'")).await, 251);
}
