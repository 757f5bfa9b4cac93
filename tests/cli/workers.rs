//! Several workers on one copy: each does a share, and the rest finish for one that dies or stalls.

use std::process::{Child, Command, Stdio};
use std::thread::{scope, sleep};
use std::time::Duration;

use dynaport_local::Operation::{BatchGetItem, BatchWriteItem};
use dynaport_local::{Conditions, Fault, Faults, Hold};
use dynaport_testkit::Mongod;
use serde_json::Value;

use crate::support::*;

const USERS: &str = "shop.users";

/// As on a machine of its own: it shares no folder with the others, so only its lease speaks for it.
fn worker(sandbox: &Sandbox, name: &str, source: &str, lease: &str) -> Command {
    sandbox.write(&format!("{name}/tmp/.keep"), "");
    let mut command =
        sandbox.command(&["copy", source, "--out", name, "--lease", lease, "--concurrency", "2"]);
    command.env("TMPDIR", sandbox.path(format!("{name}/tmp")));
    command
}

/// How many workers have claimed a range.
fn claimants(sandbox: &Sandbox) -> usize {
    if sandbox.dynamo.tables().is_empty() {
        return 0;
    }
    let ranges =
        sandbox.dynamo.items("dynaport-catalog").into_iter().filter(|item| item["$pk"] == text("copying"));
    let worker = |item: Item| {
        serde_json::from_str::<Value>(item["value"].as_s().unwrap()).unwrap()["worker"].to_string()
    };
    std::collections::HashSet::<_>::from_iter(ranges.map(worker)).len()
}

/// Holds back every write until both workers have a range, however long either takes to start.
fn start_together(sandbox: &Sandbox, source: &str, lease: &str) -> [Child; 2] {
    let local = &sandbox.dynamo.local;
    local.set_faults(Faults::default().starting_at(BatchWriteItem, 1, Fault::Error));
    let start =
        |name| worker(sandbox, name, source, lease).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let workers = ["a", "b"].map(|name| start(name).unwrap());
    wait_until(|| claimants(sandbox) >= 2);
    local.set_faults(Faults::default());
    workers
}

fn result(worker: Child) -> Value {
    serde_json::from_slice(&worker.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
fn two_workers_share_one_file_and_write_nothing_twice() {
    let users = with_object_ids(12_000);
    let sandbox = Sandbox::with(USERS, &users, &[]);
    let results = start_together(&sandbox, "dump", "60s").map(result);
    let written = results.each_ref().map(|result| result["collections"][0]["written"].as_u64().unwrap());
    assert!(written.iter().all(|&share| share >= 1500) && written[0] + written[1] == 12_000, "{results:?}");
    assert!(
        results.iter().all(|result| result["ok"] == true && result["collections"][0]["documents"] == 12_000)
    );
    assert!(sandbox.dynamo.local.counters().items_written < 12_600);
    assert_same(&sandbox.exported()[USERS], &users);
}

#[test]
fn a_killed_workers_ranges_of_a_live_server_are_taken_over() {
    let users = with_object_ids(50_000);
    let (sandbox, server) = (Sandbox::with(USERS, &users, &[]), Mongod::start());
    mongorestore(&server, &sandbox.path("dump"), &[]);
    let written = || sandbox.dynamo.local.counters().items_written;
    let [mut victim, survivor] = start_together(&sandbox, &server.uri(), "4s");
    wait_until(|| written() > 12_000);
    victim.kill().unwrap();
    victim.wait().unwrap();

    let row = &result(survivor)["collections"][0];
    assert!(row["documents"] == 50_000 && row["written"].as_u64().unwrap() < 50_000, "{row}");
    assert!(written() < 55_000, "{} writes", written());
    assert_same(&sandbox.exported()[USERS], &users);
}

#[test]
fn a_worker_that_stalled_begins_no_batch_when_it_wakes() {
    let sandbox = Sandbox::with(USERS, &numbered(300), &[]);
    let (local, delay) = (&sandbox.dynamo.local, Duration::from_secs(5));
    // It stalls while it awaits two replies, which is all its concurrency: no batch is half sent.
    local.set_faults(Faults::default().starting_at(BatchWriteItem, 1, Fault::Delay(delay)));
    let sleeper =
        worker(&sandbox, "a", "dump", "1s").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    wait_until(|| local.counters().requests_of(BatchWriteItem) >= 2);
    signal(&sleeper, "STOP");
    local.set_faults(Faults::default());
    sleep(delay);
    let successor = worker(&sandbox, "b", "dump", "60s").finish();

    let batches = local.counters().requests_of(BatchWriteItem);
    signal(&sleeper, "CONT");
    let error = result(sleeper)["error"].to_string();
    assert_eq!(successor.json(0)["collections"][0]["documents"], 300);
    assert!(error.contains("another has taken over"), "{error}");
    assert_eq!(local.counters().requests_of(BatchWriteItem), batches);
}

#[test]
fn a_stalled_workers_collection_takes_no_writes_unless_told_to_and_then_its_late_batch_is_noticed() {
    let sandbox = Sandbox::with(USERS, &numbered(3), &[]);
    let (local, hold) = (&sandbox.dynamo.local, Hold::default());
    local.set_faults(Faults::default().on(BatchWriteItem, 1, Fault::Hold(hold.clone())).in_table(USERS));
    // Its successor is on another machine, and cannot tell this from a stall.
    assert!(worker(&sandbox, "a", "dump", "1s").kill_when(|| hold.arrived() > 0));
    worker(&sandbox, "b", "dump", "60s").finish().warns("could land until").json(0);
    assert!(local.counters().requests_of(BatchGetItem) > 0);

    let gateway = sandbox.serve(&[]);
    let users = gateway.client().database("shop").collection::<bson::Document>("users");
    let update = || {
        block_on(
            users.update_one(bson::doc! { "name": "n0" }, bson::doc! { "$set": { "by": "application" } }),
        )
    };
    assert!(update().unwrap_err().to_string().contains("stalled worker"));
    assert_eq!(block_on(users.count_documents(bson::doc! {})).unwrap(), 3);
    sandbox.run(&["copy", "dump"]).warns("gateways refuse writes").json(0);
    sandbox.run(&["copy", "dump", "--start-over"]).fails(3, &["stalled", "--accept-late-batches"]);
    assert!(sandbox.run(&["status"]).json(0)["collections"][0]["read_only_until"].is_string());

    sandbox.run(&["copy", "dump", "--accept-late-batches"]).warns("Start the application after that").json(0);
    update().unwrap();
    block_on(users.delete_one(bson::doc! { "name": "n1" })).unwrap();
    block_on(hold.release());
    sandbox.run(&["verify", "dump"]).json(3);
    let kinds = sandbox.journal("differences.jsonl").into_iter().map(|line| line["kind"].clone());
    assert_eq!(Vec::from_iter(kinds), ["overwritten"; 2]);
}

#[test]
fn a_rerun_on_the_same_machine_does_not_wait_for_the_lease() {
    let sandbox = Sandbox::with(USERS, &numbered(30), &[]);
    let local = &sandbox.dynamo.local;
    local.set_faults(Faults::default().starting_at(BatchWriteItem, 1, Fault::Throttle));
    assert!(
        worker(&sandbox, "a", "dump", "1h").kill_when(|| local.counters().requests_of(BatchWriteItem) > 0)
    );
    local.set_faults(Faults::default());
    let mut polls = 0..60_000;
    assert!(!worker(&sandbox, "a", "dump", "1h").kill_when(|| polls.next().is_none()));
    assert_eq!(sandbox.dynamo.items(USERS).len(), 30);
    assert_eq!(
        local.counters().requests_of(BatchGetItem),
        0,
        "its death is proven, so no range is verified again"
    );
    assert_eq!(sandbox.run(&["status"]).json(0)["collections"][0]["custody"]["target"]["cut_over"], false);
}

#[test]
fn nobody_starts_over_beneath_a_running_worker() {
    let sandbox = Sandbox::with(USERS, &numbered(30), &[]);
    let local = &sandbox.dynamo.local;
    local.set_faults(Faults::default().starting_at(BatchWriteItem, 1, Fault::Throttle));
    scope(|threads| {
        let running = threads.spawn(|| worker(&sandbox, "a", "dump", "60s").finish());
        wait_until(|| local.counters().requests_of(BatchWriteItem) > 0);
        let refusal = worker(&sandbox, "b", "dump", "1s").arg("--start-over").finish();
        local.set_faults(Faults::default());
        refusal.fails(2, &["other workers are copying"]);
        running.join().unwrap().json(0);
    });
}

#[test]
fn workers_that_share_a_folder_list_every_reject_once() {
    let users = Vec::from_iter(numbered(4000).chunks(100).flat_map(|chunk| [chunk, &chunk[..1]].concat()));
    let sandbox = Sandbox::with(USERS, &users, &[]);
    let latency = Duration::from_millis(5);
    sandbox.dynamo.local.set_conditions(Conditions { latency, ..Conditions::default() }).unwrap();
    scope(|threads| {
        let copy = || threads.spawn(|| sandbox.run(&["copy", "dump", "--concurrency", "2"]));
        for run in [copy(), copy(), copy()] {
            assert_eq!(run.join().unwrap().json(3)["rejects"]["count"], 40);
        }
    });
    assert_eq!(sandbox.journal("rejects.jsonl").len(), 40);
}
