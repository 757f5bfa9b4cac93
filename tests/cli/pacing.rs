//! The caps that protect production, warm throughput, and the status line.
//!
//! A cap is seen as a least duration, which no load on the machine can break.

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Instant;

use axum::body::Bytes;
use axum::http::HeaderMap;
use dynaport_local::{Conditions, ManualClock, Model};
use dynaport_testkit::Mongod;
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

fn seconds_to_copy(sandbox: &Sandbox, arguments: &[&str]) -> f64 {
    let began = Instant::now();
    sandbox.run(&[&["copy"], arguments].concat()).json(0);
    began.elapsed().as_secs_f64()
}

#[test]
fn max_wcu_counts_the_writes_to_an_index() {
    let sandbox = Sandbox::with(USERS, &numbered(20), &[]);
    sandbox.write("plan.toml", PLAN_WITH_GSI);
    assert!(seconds_to_copy(&sandbox, &["dump", "--plan", "plan.toml", "--max-wcu", "10"]) > 3.5);
}

#[test]
fn max_reads_spares_the_server() {
    let (sandbox, server) = (Sandbox::with(USERS, &numbered(40), &[]), Mongod::start());
    mongorestore(&server, &sandbox.path("dump"), &[]);
    assert!(seconds_to_copy(&sandbox, &[&server.uri(), "--max-reads", "10"]) > 3.5);
    assert_eq!(sandbox.dynamo.items(USERS).len(), 40);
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
    assert!(line.ends_with("throttled: shop.users is at its on-demand maximum"), "{line}");
}

#[test]
fn warm_throughput_is_asked_for_the_table_and_its_index_only_on_request() {
    let sandbox = Sandbox::with(USERS, &numbered(3), &[]);
    sandbox.write("plan.toml", PLAN_WITH_GSI);
    let (url, updates) = overhear(&sandbox.dynamo.url, "UpdateTable");
    let migrate = ["migrate", "dump", "--plan", "plan.toml", "--target", &url];
    sandbox.bare(&migrate).args(["--prefix", "cold-"]).finish().exits(0);
    sandbox.bare(&migrate).args(["--warm-wcu", "9000"]).finish().exits(0);

    let warmth = json!({ "WriteUnitsPerSecond": 9000 });
    let index = json!([{ "Update": { "IndexName": "named", "WarmThroughput": warmth } }]);
    let expected =
        json!({ "TableName": USERS, "WarmThroughput": warmth, "GlobalSecondaryIndexUpdates": index });
    assert_eq!(Vec::from_iter(updates.try_iter()), [expected]);
}

/// An address that forwards to the endpoint, and the requests for one operation that pass through it.
fn overhear(endpoint: &str, operation: &'static str) -> (String, mpsc::Receiver<Value>) {
    let (endpoint, (sender, requests)) = (endpoint.to_owned(), mpsc::channel());
    let client = reqwest::Client::builder().no_proxy().build().unwrap();
    let forward = move |headers: HeaderMap, body: Bytes| async move {
        if headers["x-amz-target"].as_bytes().ends_with(operation.as_bytes()) {
            sender.send(serde_json::from_slice(&body).unwrap()).unwrap();
        }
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
