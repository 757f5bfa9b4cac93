//! Limits, time, throttling, the price of a read, and stopping.

use std::sync::Arc;
use std::time::Duration;

use bson::{Document, doc};
use dynaport_dynamo::{Dynamo, Meter};
use dynaport_gateway::{Config, Limits, Server};
use dynaport_local::{Conditions, Fault, Faults, Local, Operation};
use dynaport_store::{Scans, Settings, Store};
use mongodb::Client;

use crate::socket::{Socket, batch, code, connected, connected_with, message};

#[tokio::test]
async fn a_connection_too_many_is_told_so() {
    let limits = Limits { connections: 1, ..Limits::default() };
    let (gateway, mut first) = connected_with(Settings::default(), limits).await;
    first.ok("ping: 1").await;
    let refusal = Socket::to(gateway.address).await.run("ping: 1").await;
    assert!(refusal.get_str("errmsg").unwrap().contains("--max-connections"));
    first.ok("ping: 1").await;
}

#[tokio::test]
async fn a_message_that_never_ends_loses_its_connection() {
    let limits = Limits { transfer: Duration::from_millis(10), ..Limits::default() };
    let (_gateway, mut socket) = connected_with(Settings::default(), limits).await;
    socket.send(&message("ping: 1")[..20]).await;
    assert_eq!(socket.reply().await, None);
}

#[tokio::test]
async fn a_throttled_write_is_refused_with_labels_only_if_it_has_written_nothing() {
    let limits = Limits { throttled: Duration::ZERO, ..Limits::default() };
    let (gateway, mut socket) = connected_with(Settings::default(), limits).await;
    socket.fill(1).await;
    let throttle = |call| {
        gateway
            .local
            .set_faults(Faults::default().on(Operation::PutItem, call, Fault::Throttle).in_table("test.c"))
    };
    let insert = "insert: 'c', documents: [{_id: 'a'}, {_id: 'b'}]";
    // By then its entry in the order of insertion has been written, which no reader can tell.
    throttle(1);
    let refusal = socket.run(insert).await;
    let labels =
        Vec::from_iter(refusal.get_array("errorLabels").unwrap().iter().map(|label| label.as_str().unwrap()));
    assert_eq!((code(&refusal), &labels[..2]), (462, &["SystemOverloadedError", "RetryableError"][..]));
    throttle(2);
    assert_eq!(socket.ok(insert).await.get_i32("n").unwrap(), 2);
}

#[tokio::test]
async fn sorts_and_scans_are_limited() {
    let (plain, by_field) = (Settings::default, "find: 'c', filter: {a: 1}");
    for (settings, command, expected) in [
        (Settings { sort_bytes: 100, ..plain() }, "find: 'c', sort: {a: 1}", 0),
        (Settings { sort_bytes: 100, ..plain() }, "find: 'c', sort: {a: 1}, allowDiskUse: false", 292),
        (Settings { scanned_items: 10, ..plain() }, by_field, 96),
        (Settings { scans: Scans::Deny, ..plain() }, by_field, 291),
    ] {
        let (_gateway, mut socket) = connected_with(settings, Limits::default()).await;
        socket.fill(20).await;
        assert_eq!(socket.code(command).await, expected, "{command}");
        socket.ok("find: 'c', filter: {_id: 1}").await;
    }
}

#[tokio::test]
async fn throttling_is_absorbed_until_the_time_runs_out() {
    let (gateway, mut socket) = connected().await;
    socket.ok("insert: 'c', documents: [{}]").await;
    let throttled = |faults: Faults, nth| faults.on(Operation::Query, nth, Fault::Throttle);
    gateway.local.set_faults([1, 2].into_iter().fold(Faults::default(), throttled).in_table("test.c"));
    assert_eq!(batch(&socket.ok("find: 'c'").await), (0, 1));
    assert_eq!(gateway.local.counters().faults_injected, 2);

    let forever = Faults::default().starting_at(Operation::Query, 1, Fault::Throttle).in_table("test.c");
    gateway.local.set_faults(forever.starting_at(Operation::PutItem, 1, Fault::Throttle));
    assert_eq!(socket.code("find: 'c', maxTimeMS: 20").await, 50);
    assert_eq!(socket.code("insert: 'c', documents: [{}], maxTimeMS: 20").await, 50);
    let (id, _) = batch(&socket.ok("find: 'c', maxTimeMS: 1000, batchSize: 0").await);
    assert_eq!(socket.code(&format!("getMore: NumberLong('{id}'), collection: 'c'")).await, 50);
}

#[tokio::test]
async fn a_read_that_accepts_lag_costs_half() {
    let meter = Arc::new(Meter::default());
    let dynamo = Dynamo::embedded(&Local::in_memory().unwrap()).metered(meter.clone());
    let store = Store::open(dynamo, Default::default(), Settings::default()).await.unwrap();
    let server = Server::bind(([127, 0, 0, 1], 0).into(), Config::default()).unwrap();
    let address = server.address().unwrap();
    tokio::spawn(server.serve(store, std::future::pending()));
    // Large enough that the store's looks at its catalog do not count.
    let large = "x".repeat(300 << 10);
    Socket::to(address).await.ok(&format!("insert: 'c', documents: [{{_id: 1, large: '{large}'}}]")).await;

    for (options, is_half) in [
        ("", false),
        ("readConcernLevel=available", true),
        ("loadBalanced=true&retryWrites=false", false),
        ("loadBalanced=true&retryWrites=false&readPreference=secondaryPreferred", true),
    ] {
        let client = Client::with_uri_str(format!("mongodb://{address}/?{options}")).await.unwrap();
        meter.take();
        client
            .database("test")
            .collection::<Document>("c")
            .find_one(doc! { "_id": 1 })
            .await
            .unwrap()
            .unwrap();
        assert_eq!(meter.take().read_units < 75.0, is_half, "{options}");
    }
}

#[tokio::test]
async fn stopping_lets_a_running_command_finish() {
    let (gateway, mut busy) = connected().await;
    busy.fill(1).await;
    let mut idle = Socket::to(gateway.address).await;
    idle.ok("ping: 1").await;
    let (local, puts) =
        (gateway.local.clone(), |local: &Local| local.counters().requests_of(Operation::PutItem));
    local.set_conditions(Conditions { latency: Duration::from_millis(50), ..Conditions::default() }).unwrap();
    let before = puts(&local);
    busy.send(&message("insert: 'c', documents: [{}, {}, {}, {}, {}, {}]")).await;
    while puts(&local) < before + 2 {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    gateway.stop().await;

    let reply = busy.reply().await.unwrap();
    assert_eq!((code(&reply), reply.get_i32("n").unwrap()), (0, 6));
    assert_eq!((busy.reply().await, idle.reply().await), (None, None));
}
