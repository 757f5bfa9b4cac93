//! A primary that steps down, and an oplog that rolls over.

use bson::doc;

use super::*;

#[test]
fn a_position_outlives_an_election_and_others_writes_but_a_lost_one_is_never_skipped() {
    let migration =
        Migration::on(Mongod::replica_set(&["--oplogSize", "1", "--syncdelay", "1"]).into()).followed();
    let follower = migration.spawn("follow", &[]);
    let has_arrived = |count| wait_until(|| migration.sandbox.dynamo.items("notes").len() == count);
    migration.mongo(&["{insert: 'notes', documents: [{_id: 4}]}"]);
    has_arrived(4);
    send(&migration.admin(), "{replSetStepDown: 1, force: true, secondaryCatchUpPeriodSecs: 0}").unwrap();
    wait_until(|| send(&migration.database, "{insert: 'notes', documents: [{_id: 5}]}").is_ok());
    has_arrived(5);

    // Nothing of this concerns the follower, which keeps up all the same.
    let applied = || {
        u64::from_str_radix(&migration.records("follow")[0]["applied"].as_str().unwrap()[2..18], 16).unwrap()
    };
    roll_oplog(&migration, |written| wait_until(|| applied() >> 32 >= written >> 32));
    assert_eq!(follower.terminate()["ended"], "stopped");
    migration.catch_up();

    migration.mongo(&["{delete: 'notes', deletes: [{q: {_id: 4}, limit: 1}]}"]);
    roll_oplog(&migration, |_| {});
    migration
        .run("follow", &["--once"])
        .warns("the oplog window is closing")
        .fails(4, &["oplog", "--resync"]);
    migration.cut_over().fails(4, &["oplog"]);
    migration.run("follow", &["--once", "--resync"]).json(0);
    migration.cut_over().json(0);
    migration.assert_equal();
}

#[test]
fn a_resync_does_not_empty_the_target_for_a_collection_that_was_made_anew() {
    let migration = Migration::on(Mongod::replica_set(&[]).into()).followed();
    migration.mongo(&["{drop: 'notes'}", "{create: 'notes'}"]);
    migration.run("follow", &["--once", "--resync"]).fails(2, &["notes", "--allow-drop"]);
    assert_eq!(migration.sandbox.dynamo.items("notes").len(), 3);
    migration.run("follow", &["--once", "--resync", "--allow-drop"]).json(0);
    migration.assert_equal();
}

/// Writes to another database until the oplog has lost all that it holds now.
fn roll_oplog(migration: &Migration, after_each: impl Fn(u64)) {
    let client = migration.database.client();
    let time = |order: i32| {
        let oplog = client.database("local").collection::<Document>("oplog.rs");
        let entry = block_on(oplog.find_one(doc! {}).sort(doc! { "$natural": order })).ok()??;
        entry.get_timestamp("ts").ok().map(|time| u64::from(time.time) << 32 | u64::from(time.increment))
    };
    let newest = time(-1).unwrap();
    wait_until(|| {
        block_on(
            client.database("other").collection("noise").insert_one(doc! { "text": "x".repeat(250_000) }),
        )
        .unwrap();
        after_each(time(-1).unwrap());
        std::thread::sleep(std::time::Duration::from_millis(200));
        time(1).is_some_and(|oldest| oldest > newest)
    });
}

#[test]
fn a_resync_does_not_make_a_plain_copy_equal_to_another_server() {
    let migration = Migration::new();
    migration.mongo(&["{insert: 'notes', documents: [{_id: 1}]}"]);
    migration.run("migrate", &["--plan", "plan.toml"]).json(0);
    let staging = Mongod::replica_set(&[]);
    let name = migration.database.name();
    send(&client(&staging).database(name), "{create: 'notes'}").unwrap();
    let uri = format!("{}/{name}", staging.uri());
    migration.sandbox.run(&["follow", &uri, "--once", "--resync"]).fails(2, &["notes", "Check the URI"]);
    assert_eq!(migration.sandbox.dynamo.items("notes").len(), 1);
}
