//! The loop from a gateway's traffic back to the design: record, compare, build an index, rebuild.

use bson::{Document, doc};
use futures::TryStreamExt;
use mongodb::Collection;
use serde_json::{Value, json};

use crate::support::{Finish, Gateway, Sandbox, block_on};

const ORDERS: i32 = 600;
const CUSTOMERS: i32 = 200;
const RECORD: [&str; 4] = ["--scans", "deny", "--record", "traffic.jsonl"];
const PLAN: [&str; 8] = ["plan", "dump", "--workload", "traffic.jsonl", "--scale", "1000", "--waive", "id"];

fn order(number: i32) -> Document {
    let id = bson::oid::ObjectId::parse_str(format!("{:08x}{number:016x}", 1_700_000_000 + 60 * number));
    doc! { "_id": id.unwrap(), "customer": format!("private-{}", number % CUSTOMERS), "note": "x".repeat(200) }
}

fn orders(gateway: &Gateway) -> Collection<Document> {
    gateway.client().database("shop").collection("orders")
}

fn of_customer(orders: &Collection<Document>, customer: i32) -> mongodb::error::Result<usize> {
    let filter = doc! { "customer": format!("private-{customer}") };
    block_on(async { Ok(orders.find(filter).await?.try_collect::<Vec<_>>().await?.len()) })
}

fn recorded(sandbox: &Sandbox) -> Vec<Value> {
    sandbox.read("traffic.jsonl").lines().skip(1).map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// A table keyed by `_id`, and a recording of two gateways in turn that refused to scan it.
fn in_use() -> Sandbox {
    let documents = Vec::from_iter((0..ORDERS).map(|number| order(number).to_vec().unwrap()));
    let sandbox = Sandbox::with("shop.orders", &documents, &[]);
    sandbox.run(&["migrate", "dump"]).exits(0);
    for run in 0..2 {
        let gateway = sandbox.serve(&RECORD);
        let orders = orders(&gateway);
        (0..10).for_each(|customer| assert!(of_customer(&orders, customer).is_err()));
        block_on(async { orders.insert_many([0, 1].map(|more| order(ORDERS + 2 * run + more))).await })
            .unwrap();
        assert_eq!(gateway.terminate(), Some(0));
    }
    sandbox
}

#[test]
fn recorded_traffic_leads_to_an_index_that_a_running_gateway_uses() {
    let sandbox = in_use();
    let counts = |row: &Value| json!([row["executions"], row["documents"], row["command"]["filter"]]);
    assert_eq!(
        Vec::from_iter(recorded(&sandbox).iter().map(counts)),
        [json!([20, 0, { "customer": "v1" }]), json!([2, 4, null])]
    );
    assert!(sandbox.bare(&[&PLAN[..], &["--json"]].concat()).finish().json(0).get("comparisons").is_none());

    let gateway = sandbox.serve(&["--scans", "deny"]);
    let orders = orders(&gateway);
    let found = sandbox.run(&PLAN).json(0)["comparisons"][0].take();
    assert_eq!(found["today"]["growing_shapes"], json!(["find {customer = ?}"]));
    assert_eq!(found["online"]["growing_shapes"], json!([]));
    let monthly = |name: &str| found[name]["design"]["monthly_dollars"].as_f64().unwrap();
    assert!(monthly("today") > 10.0 * monthly("online"), "{found}");
    assert!(of_customer(&orders, 0).is_err(), "a comparison changes nothing");

    let build = [&PLAN[..], &["--build-indexes", "--target", &sandbox.dynamo.url]].concat();
    let said = sandbox.bare(&build).finish().exits(0).stdout;
    assert!(said.contains("entries on customer") && said.contains("are built"), "{said}");
    assert_eq!([0, 9].map(|customer| of_customer(&orders, customer).unwrap()), [4, 3]);
    assert_eq!(sandbox.run(&PLAN).json(0)["comparisons"][0]["new_indexes"], json!([]));
}

/// The steps of `docs/guides/planner.md`.
#[test]
fn a_new_key_is_a_rebuild_under_another_prefix() {
    let sandbox = in_use();
    let found = sandbox.run(&PLAN).json(0)["comparisons"][0].take();
    assert_eq!(found["rebuilt"]["design"]["partition_key"], json!(["customer"]));

    let before = sandbox.exported();
    sandbox
        .run(&["migrate", "dynaport-out/dump", "--plan", "dynaport-out/plan.toml", "--prefix", "v2-"])
        .exits(0);
    let gateway = sandbox.serve(&["--scans", "deny", "--prefix", "v2-"]);
    assert_eq!(of_customer(&orders(&gateway), 0).unwrap(), 4);
    let found = sandbox.run(&[&PLAN[..], &["--prefix", "v2-"]].concat()).json(0)["comparisons"][0].take();
    assert!(found["online"].is_null() && found["rebuilt"].is_null(), "{found}");
    assert!(sandbox.exported() == before, "the old tables are the way back");
}

#[test]
fn a_file_that_is_no_recording_is_left_alone_and_a_build_needs_a_target() {
    let sandbox = Sandbox::with("shop.orders", &[], &[]);
    sandbox.write("traffic.jsonl", "my notes\n");
    sandbox
        .run(&[&["serve", "--listen", "127.0.0.1:0"], &RECORD[..]].concat())
        .fails(2, &["traffic.jsonl", "line 1"]);
    assert_eq!(sandbox.read("traffic.jsonl"), "my notes\n");
    sandbox.run(&[&PLAN[..], &["--build-indexes"]].concat()).fails(2, &["--target"]);
}
