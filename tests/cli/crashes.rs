//! `kill -9` and a misbehaving DynamoDB: the same command finishes the job, and does not start over.

use std::collections::BTreeSet;
use std::fs;

use dynaport_local::Operation::{BatchGetItem, BatchWriteItem, CreateTable, DeleteTable, PutItem};
use dynaport_local::{Fault, Faults};
use dynaport_testkit::Mongod;

use crate::support::*;

/// 15% of writes in all.
const FAULTS: &str = "throttle=0.04,unprocessed=0.04,error=0.04,lost=0.03";

const INDEX: &str = r#"{"name": "name", "key": {"name": 1}, "unique": true}"#;

/// How many documents the catalog says are behind the checkpoints.
fn checkpointed(sandbox: &Sandbox) -> u64 {
    sandbox.run(&["status"]).json(0)["collections"][0]["documents"].as_u64().unwrap_or(0)
}

/// Kills `migrate` at random numbers of written items. Gives the report of the run that got through.
///
/// Every document may make `items_each` items. The last run may write only what lay past the
/// checkpoint that it found, and a batch again for each lost reply.
fn migrate_through_kills(sandbox: &Sandbox, source: &str, documents: u64, items_each: u64, seed: u64) -> Run {
    let local = &sandbox.dynamo.local;
    let mut chance = fastrand::Rng::with_seed(seed);
    let migrate = || sandbox.command(&["migrate", source, "--concurrency", "4"]);
    local.set_faults(format!("{FAULTS},seed={seed}").parse().unwrap());

    let (items, mut kills, mut done) = (documents * items_each, 0, 0);
    while done < documents / 2 {
        let moment = local.counters().items_written + chance.u64(1..items / 3);
        assert!(migrate().kill_when(|| local.counters().items_written >= moment), "seed={seed}");
        kills += 1;
        done = if sandbox.dynamo.tables().is_empty() { 0 } else { checkpointed(sandbox) };
    }

    let before = local.counters();
    let last = migrate().finish();
    let after = local.counters();
    // The last process to be killed may have left four batches in flight.
    let resent = 25 * (4 + after.faults_injected - before.faults_injected);
    let checkpoints = after.requests_of(PutItem) - before.requests_of(PutItem);
    let written = after.items_written - before.items_written;
    assert!(
        written <= (documents - done) * items_each + resent + checkpoints,
        "seed={seed}: {written} items"
    );
    assert!(written < items * 2 / 3 && after.faults_injected > 0, "seed={seed}: {written} items");
    println!(
        "seed={seed}: {kills} kills, {} faults, {} items written for {items}",
        after.faults_injected, after.items_written
    );
    last
}

#[test]
fn a_dump_is_copied_exactly_and_its_rejects_are_listed_once() {
    for seed in [1, 2] {
        let good = numbered(4000);
        let clash = |id: usize| bson(&format!("{{_id: 'clash {id}', name: 'n{id}'}}"));
        let all = good.chunks(100).enumerate().flat_map(|(at, chunk)| [chunk, &[clash(100 * at)]].concat());
        let sandbox = Sandbox::with("shop.users", &Vec::from_iter(all), &[INDEX]);

        let report = migrate_through_kills(&sandbox, "dump", 4000, 3, seed).json(3);
        let row = &report["collections"][0];
        assert_eq!(
            [&row["verified"], &row["entries"], &row["rejected"], &row["differences"]],
            [4000, 8000, 40, 0]
        );
        assert_same(&sandbox.exported()["shop.users"], &good);

        let rejects = sandbox.journal("rejects.jsonl");
        let ids = BTreeSet::from_iter(rejects.iter().map(|line| line["_id"].to_string()));
        assert_eq!((rejects.len(), ids.len(), &report["rejects"]["count"]), (40, 40, &40.into()));
    }
}

/// A resumed read that asks for `_id > last` would skip every later type.
#[test]
fn a_live_copy_resumes_across_the_types_of_id() {
    let ids = |n: usize| {
        [
            format!("{n}"),
            format!("{n}.5"),
            format!("'s{n}'"),
            format!("{{a: {n}}}"),
            format!("ObjectId('{n:024x}')"),
            format!("new Date({n})"),
        ]
    };
    let documents = Vec::from_iter((0..1000).flat_map(ids).map(|id| bson(&format!("{{_id: {id}}}"))));
    let (sandbox, server) = (Sandbox::with("shop.mixed", &documents, &[]), Mongod::start());
    mongorestore(&server, &sandbox.path("dump"), &[]);

    migrate_through_kills(&sandbox, &server.uri(), 6000, 2, 3).json(0);
    assert_same(&sandbox.exported()["shop.mixed"], &documents);
}

#[test]
fn a_kill_at_each_request_before_the_copy_loses_no_table() {
    let sandbox = Sandbox::with("shop.users", &numbered(10), &[INDEX]);
    let local = &sandbox.dynamo.local;
    let requests = || local.counters().requests.values().sum::<u64>();
    let mut tables_at_kills = BTreeSet::new();
    for kill_after in 1.. {
        let (prefix, tables, moment) =
            (format!("k{kill_after}-"), sandbox.dynamo.tables().len(), requests() + kill_after);
        let arguments = ["migrate", "dump", "--prefix", &prefix];
        local.set_faults(Faults::default().on(CreateTable, 2, Fault::LoseReply));
        let batches = local.counters().requests_of(BatchWriteItem);
        sandbox.command(&arguments).kill_when(|| requests() >= moment);
        let has_begun_copying = local.counters().requests_of(BatchWriteItem) > batches;
        tables_at_kills.insert(sandbox.dynamo.tables().len() - tables);

        assert_eq!(
            sandbox.run(&arguments).json(0)["collections"][0]["verified"],
            10,
            "killed after {kill_after}"
        );
        if has_begun_copying {
            break;
        }
    }
    assert!(tables_at_kills.len() > 1, "{tables_at_kills:?}");
}

#[test]
fn a_kill_between_retries_drops_no_unprocessed_item() {
    let sandbox = Sandbox::with("shop.users", &with_object_ids(25), &[]);
    let local = &sandbox.dynamo.local;
    local.set_faults(Faults::default().on(BatchWriteItem, 1, Fault::Unprocessed(10)).starting_at(
        BatchWriteItem,
        2,
        Fault::Throttle,
    ));
    assert!(
        sandbox.command(&["copy", "dump"]).kill_when(|| local.counters().requests_of(BatchWriteItem) >= 8)
    );
    assert_eq!(sandbox.dynamo.items("shop.users").len(), 15);
    assert_eq!(sandbox.run(&["status"]).json(0)["collections"][0]["state"], "copying");
    sandbox.run(&["export", "--format", "dump"]).fails(2, &["shop.users", "not finished"]);

    local.set_faults(Faults::default());
    sandbox.run(&["copy", "dump"]).json(0);
    assert_same(&sandbox.exported()["shop.users"], &with_object_ids(25));
}

#[test]
fn a_kill_while_verifying_copies_nothing_again() {
    let sandbox = Sandbox::with("shop.users", &numbered(300), &[]);
    let local = &sandbox.dynamo.local;
    local.set_faults(Faults::default().starting_at(BatchGetItem, 2, Fault::Throttle));
    assert!(
        sandbox.command(&["migrate", "dump"]).kill_when(|| local.counters().requests_of(BatchGetItem) > 2)
    );

    local.set_faults("throttle=0.1,unprocessed=0.2,error=0.1,lost=0.1,reads=true,seed=1".parse().unwrap());
    let row = &sandbox.run(&["migrate", "dump"]).json(0)["collections"][0];
    assert_eq!([&row["written"], &row["verified"]], [0, 300]);
}

#[test]
fn a_kill_while_starting_over_is_not_mistaken_for_a_finished_copy() {
    let sandbox = Sandbox::with("shop.users", &numbered(10), &[INDEX]);
    let local = &sandbox.dynamo.local;
    sandbox.run(&["migrate", "dump"]).json(0);
    local.set_faults(Faults::default().starting_at(DeleteTable, 2, Fault::Error));
    let start_over = ["migrate", "dump", "--start-over"];
    assert!(sandbox.command(&start_over).kill_when(|| local.counters().requests_of(DeleteTable) >= 2));

    local.set_faults(Faults::default());
    sandbox.run(&["copy", "dump"]).fails(2, &["shop.users--side holds items", "--start-over"]);
    assert_eq!(sandbox.run(&start_over).json(0)["collections"][0]["verified"], 10);
}

#[test]
fn the_embedded_file_outlives_its_process() {
    let sandbox = Sandbox::with("shop.users", &numbered(4000), &[]);
    let stored_bytes = || {
        let files = fs::read_dir(sandbox.path("dynaport-out")).into_iter().flatten().flatten();
        files.filter_map(|file| Some(file.metadata().ok()?.len())).sum::<u64>()
    };
    for bytes in [1, 300_000] {
        assert!(sandbox.bare(&["migrate", "dump"]).kill_when(|| stored_bytes() >= bytes));
    }
    let report = sandbox.bare(&["migrate", "dump", "--json"]).finish().json(0);
    assert_eq!(report["collections"][0]["verified"], 4000);
}
