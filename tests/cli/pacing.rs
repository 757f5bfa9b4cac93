//! The caps that protect production, warm throughput, and the status line.
//!
//! A cap is seen where the requests arrive: in how much each carries, and in how they are spread. A busy machine
//! can only spread them further, and does not make a copy without a cap send small ones.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Instant;

use axum::body::Bytes;
use axum::http::HeaderMap;
use bson::{Document, doc};
use dynaport_local::{Conditions, ManualClock, Model};
use dynaport_testkit::Mongod;
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::support::*;

const USERS: &str = "shop.users";

const PLAN_WITH_GSI: &str = "format = 1
    [[collection]]
    namespace = 'shop.users'
    table = 'shop.users'
    partition_key = ['_id']
    [[collection.index]]
    name = 'named'
    definition = '{key: {name: 1}}'
    storage = 'gsi'
    partition_key = ['name']";

#[test]
fn max_wcu_counts_the_writes_to_an_index() {
    let sandbox = Sandbox::with(USERS, &numbered(20), &[]);
    sandbox.write("plan.toml", PLAN_WITH_GSI);
    let (url, heard) = overhear(&sandbox.dynamo.url);
    sandbox
        .bare(&["copy", "dump", "--plan", "plan.toml", "--max-wcu", "10", "--target", &url])
        .finish()
        .exits(0);

    // An item and its index entry take two units, so five items take a second.
    let heard = Vec::from_iter(heard.try_iter());
    let began = heard.iter().rfind(|request| request.operation == "CreateTable").unwrap().arrived;
    let mut written = 0;
    for Heard { body, arrived, .. } in heard.iter().filter(|request| request.operation == "BatchWriteItem") {
        let items = body["RequestItems"][USERS].as_array().map_or(0, Vec::len);
        written += items;
        let seconds = arrived.saturating_duration_since(began).as_secs_f64();
        assert!(items <= 2, "one batch has {items} items");
        assert!(written as f64 <= 5.0 * seconds + 2.0, "{written} items were written in {seconds} s");
    }
    assert_eq!(written, 20);
}

#[test]
fn max_reads_spares_the_server() {
    let (sandbox, server) = (Sandbox::with(USERS, &numbered(40), &[]), Mongod::start());
    mongorestore(&server, &sandbox.path("dump"), &[]);
    let shop = client(&server).database("shop");
    block_on(shop.run_command(doc! { "profile": 2 })).unwrap();
    sandbox.write("plan.toml", PLAN_WITH_GSI);
    sandbox.run(&["copy", &server.uri(), "--plan", "plan.toml", "--max-reads", "10"]).json(0);
    assert_eq!(sandbox.dynamo.items(USERS).len(), 40);

    // The server's own account: when it returned each document.
    let (profile, reads) =
        (shop.collection::<Document>("system.profile"), doc! { "ns": USERS, "docsExamined": { "$gt": 0 } });
    let replies: Vec<Document> = block_on(async { profile.find(reads).await?.try_collect().await }).unwrap();
    let mut times = Vec::from_iter(replies.iter().flat_map(|reply| {
        vec![
            reply.get_datetime("ts").unwrap().timestamp_millis();
            reply.get_i32("nreturned").unwrap() as usize
        ]
    }));
    times.sort();
    assert!(times.len() >= 40, "{times:?}");
    assert!(times.windows(15).all(|fifteen| fifteen[14] - fifteen[0] >= 1000), "{times:?}");
}

#[test]
fn the_status_line_names_the_table_that_is_out_of_capacity() {
    let sandbox = Sandbox::with(USERS, &numbered(600), &[]);
    // The clock stands still, so each table takes its burst of 301 writes and no more.
    let (model, clock) = (Some(Model::Today), ManualClock::default().clock());
    let conditions = Conditions { model, clock, write_capacity: 1, ..Conditions::default() };
    sandbox.dynamo.local.set_conditions(conditions).unwrap();
    let mut copy =
        sandbox.command(&["copy", "dump"]).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(copy.stderr.take().unwrap()).lines().map(Result::unwrap);
    let line = lines.find(|line| line.contains(" 0 WCU/s | throttled")).unwrap_or_default();
    sandbox.dynamo.local.set_conditions(Conditions::default()).unwrap();
    assert!(copy.wait().unwrap().success());
    // Either of the two tables may run out first.
    assert!(
        line.replace("--side", "").ends_with("throttled: shop.users is at its on-demand maximum"),
        "{line}"
    );
}

#[test]
fn warm_throughput_is_asked_for_the_table_and_its_index_only_on_request() {
    let sandbox = Sandbox::with(USERS, &numbered(3), &[]);
    sandbox.write("plan.toml", PLAN_WITH_GSI);
    let (url, heard) = overhear(&sandbox.dynamo.url);
    let migrate = ["migrate", "dump", "--plan", "plan.toml", "--target", &url];
    sandbox.bare(&migrate).args(["--prefix", "cold-"]).finish().exits(0);
    sandbox.bare(&migrate).args(["--warm-wcu", "9000"]).finish().exits(0);

    let warmth = json!({ "WriteUnitsPerSecond": 9000 });
    let index = json!([{ "Update": { "IndexName": "named", "WarmThroughput": warmth } }]);
    let expected =
        json!({ "TableName": USERS, "WarmThroughput": warmth, "GlobalSecondaryIndexUpdates": index });
    let updates = heard.try_iter().filter(|request| request.operation == "UpdateTable");
    assert_eq!(Vec::from_iter(updates.map(|request| request.body)), [expected]);
}

struct Heard {
    operation: String,
    body: Value,
    arrived: Instant,
}

/// An address that forwards to the endpoint, and the requests that pass through it.
fn overhear(endpoint: &str) -> (String, mpsc::Receiver<Heard>) {
    let (endpoint, (sender, requests)) = (endpoint.to_owned(), mpsc::channel());
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let forward = move |headers: HeaderMap, body: Bytes| async move {
        let operation = headers["x-amz-target"].to_str().unwrap().rsplit('.').next().unwrap().to_owned();
        sender
            .send(Heard { operation, body: serde_json::from_slice(&body).unwrap(), arrived: Instant::now() })
            .unwrap();
        let reply = client.post(endpoint).headers(headers).body(body).send().await.unwrap();
        (reply.status(), reply.headers().clone(), reply.bytes().await.unwrap())
    };
    let url = block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(forward)).into_future());
        url
    });
    (url, requests)
}
