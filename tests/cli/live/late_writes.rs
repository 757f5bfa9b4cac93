//! Requests that land after their sender has been replaced, and indexes whose entries are yet to come.

use dynaport_local::Operation::{BatchWriteItem, Scan, TransactWriteItems};
use dynaport_local::{Fault, Faults, Hold};

use super::*;

#[test]
fn a_followers_late_request_undoes_no_write_after_the_cut_over() {
    let migration = Migration::new().followed();
    let (local, hold) = (&migration.sandbox.dynamo.local, Hold::default());
    let held = |faults: Faults, operation| faults.starting_at(operation, 1, Fault::Hold(hold.clone()));
    local.set_faults(
        [BatchWriteItem, TransactWriteItems].into_iter().fold(Faults::default(), held).in_table("notes"),
    );
    migration.mongo(&["{update: 'notes', updates: [{q: {}, u: {$set: {by: 'mongodb'}}, multi: true}]}"]);
    let follower = migration.spawn("follow", &["--lease", "2s"]);
    wait_until(|| hold.arrived() > 0);
    signal(follower.0.as_ref().unwrap(), "STOP");
    local.set_faults(Faults::default());

    migration.cut_over().json(0);
    let gateway = migration.sandbox.serve(&[]);
    let database = migration.through(&gateway.client());
    send(&database, "{update: 'notes', updates: [{q: {}, u: {$set: {by: 'application'}}, multi: true}]}")
        .unwrap();
    send(&database, "{delete: 'notes', deletes: [{q: {_id: 1}, limit: 1}]}").unwrap();
    block_on(hold.release());
    signal(follower.0.as_ref().unwrap(), "CONT");
    follower.result();

    let items = migration.sandbox.dynamo.items("notes");
    assert_eq!(Vec::from_iter(items.iter().map(|item| &item["by"])), [&text("application"); 2]);
    assert!(migration.records("follow")[0]["cut_over_at"].is_string());
}

#[test]
fn a_late_batch_of_the_copy_is_mended_by_the_cut_over() {
    let migration = Migration::new();
    migration.mongo(&["{insert: 'notes', documents: [{_id: 1, name: 'copied'}]}"]);
    let dynamo = &migration.sandbox.dynamo;
    dynamo.local.set_faults(Faults::default().on(BatchWriteItem, 1, Fault::LoseRequest).in_table("notes"));
    migration.run("migrate", &["--follow", "--once", "--plan", "plan.toml"]).json(0);
    let copied = dynamo.item("notes", "name", "copied");
    migration.mongo(&["{update: 'notes', updates: [{q: {}, u: {name: 'newer'}}]}"]);
    migration.catch_up();
    migration.run("verify", &[]).json(0);

    // The batch that went unanswered lands after all, on a document that has been verified.
    dynamo.put("notes", &copied, []);
    migration.cut_over().warns("could land until").json(0);
    migration.assert_equal();
}

#[test]
fn no_cut_over_is_made_while_a_stalled_workers_batch_can_land() {
    let migration = Migration::new();
    migration.mongo(&["{insert: 'notes', documents: [{_id: 1}]}"]);
    let (local, hold) = (&migration.sandbox.dynamo.local, Hold::default());
    local.set_faults(Faults::default().on(BatchWriteItem, 1, Fault::Hold(hold.clone())).in_table("notes"));
    let stalled = migration.spawn("migrate", &["--follow", "--plan", "plan.toml", "--lease", "2s"]);
    wait_until(|| hold.arrived() > 0);
    signal(stalled.0.as_ref().unwrap(), "STOP");
    migration.run("migrate", &["--follow", "--once", "--plan", "plan.toml"]).json(3);

    migration.cut_over().fails(3, &["a worker stalled", "notes", "--accept-late-batches"]);
    migration
        .run("cutover", &["--quiet-for", "0s", "--accept-late-batches"])
        .warns("could land until")
        .json(0);
}

#[test]
fn a_new_index_serves_no_read_until_its_entries_are_there() {
    let migration = Migration::new().followed();
    migration.mongo(&["{createIndexes: 'notes', indexes: [{name: 'email', key: {email: 1}}]}"]);
    // It applies the change, and verifies nothing.
    migration.cut_over().fails(3, &["notes is not verified"]);
    let gateway = migration.sandbox.serve(&[]);
    let database = migration.through(&gateway.client());
    let scans_to_count = || {
        let scans = || migration.sandbox.dynamo.local.counters().requests_of(Scan);
        let (before, reply) = (scans(), send(&database, "{count: 'notes', query: {email: 'e1'}}").unwrap());
        assert_eq!(reply.get_i32("n").ok(), Some(1));
        scans() - before
    };
    assert!(scans_to_count() > 0);
    migration.catch_up();
    wait_until(|| scans_to_count() == 0);
}

#[test]
fn a_plain_copy_of_a_server_that_changes_says_so() {
    let migration = Migration::new();
    migration.mongo(&["{insert: 'notes', documents: [{_id: 1}]}"]);
    let (local, hold) = (&migration.sandbox.dynamo.local, Hold::default());
    local.set_faults(Faults::default().on(BatchWriteItem, 1, Fault::Hold(hold.clone())).in_table("notes"));
    let copy = migration.spawn("copy", &["--plan", "plan.toml"]);
    wait_until(|| hold.arrived() > 0);
    migration.mongo(&["{insert: 'notes', documents: [{_id: 0}]}"]);
    block_on(hold.release());
    let result = copy.result();
    assert_eq!(
        (&result["exit_code"], result["changed"].as_array().map(Vec::len)),
        (&3.into(), Some(1)),
        "{result}"
    );
    migration.run("copy", &["--start-over"]).json(0);
}
