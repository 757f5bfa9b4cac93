//! A sharded cluster as the source. The cases of one test share a cluster.

use dynaport_local::Operation::BatchWriteItem;
use dynaport_local::{Fault, Faults, Hold};
use dynaport_mongo::{LiveSource, SourceVerdict, checkup};
use dynaport_testkit::{Cluster, tool};

use super::application::Application;
use super::*;

#[test]
fn a_sharded_cluster_loses_nothing() {
    let cluster = Cluster::start();
    one_id_on_two_shards_holds_up_the_cut_over(&cluster);
    a_copy_rejects_every_document_of_a_repeated_id_and_a_dump_all_but_the_first(&cluster);
    the_time_is_no_earlier_than_a_write_through_another_router(&cluster);
    orphans_are_not_copied(&cluster);
    the_cut_over_does_not_wait_for_an_idle_shard(&cluster);
    moving_a_database_is_no_drop_and_a_drop_no_move(&cluster);
    a_copy_goes_on_after_its_database_has_moved(&cluster);
    resharding_is_no_drop(&cluster);
    the_way_back_carries_a_changed_shard_key(&cluster);
    if is_thorough() {
        chunks_move_and_shards_step_down_under_load(&cluster);
        drop(cluster);
        the_cut_over_does_not_wait_for_an_idle_shard(&Cluster::with_dedicated_config_server());
    }
}

/// The shard that is not `other`.
fn first_shard(migration: &Migration) -> String {
    let listed = send(&migration.admin(), "{listShards: 1}").unwrap();
    let mut names =
        listed.get_array("shards").unwrap().iter().map(|shard| shard.as_document().unwrap().get_str("_id"));
    names.find_map(|name| name.ok().filter(|name| *name != "other")).unwrap().into()
}

/// Runs commands on `admin`, with the migration's database for `DB` and the shard that is not `other` for `FIRST`.
#[track_caller]
fn administer(migration: &Migration, commands: &[&str]) {
    for command in commands {
        let command =
            command.replace("DB", migration.database.name()).replace("FIRST", &first_shard(migration));
        send(&migration.admin(), &command).unwrap();
    }
}

/// On every server, which may be of a version that lacks the parameter.
fn set_parameter(cluster: &Cluster, setting: &str) {
    for server in &cluster.servers {
        _ = send(&client(server).database("admin"), &format!("{{setParameter: 1, {setting}}}"));
    }
}

/// With `orders`, whose tenants below 5 are on one shard and the rest on `other`.
fn sharded(cluster: &Cluster, documents: &str) -> Migration {
    let migration = Migration::on(cluster.routers[0].clone());
    administer(
        &migration,
        &[
            "{movePrimary: 'DB', to: 'FIRST'}",
            "{shardCollection: 'DB.orders', key: {tenant: 1}}",
            "{split: 'DB.orders', middle: {tenant: 5}}",
            "{moveChunk: 'DB.orders', find: {tenant: 5}, to: 'other'}",
        ],
    );
    migration.mongo(&[&format!("{{insert: 'orders', documents: [{documents}]}}")]);
    migration
}

const ORDERS: &str = "{_id: 1, tenant: 1}, {_id: 2, tenant: 2}, {_id: 3, tenant: 3}, {_id: 9, tenant: 9}";

/// With [`ORDERS`] and some `notes`, copied and verified.
fn followed(cluster: &Cluster) -> Migration {
    let migration = sharded(cluster, ORDERS);
    migration.mongo(&["{drop: 'users'}", "{insert: 'notes', documents: [{_id: 1}, {_id: 2}, {_id: 3}]}"]);
    migration.run("migrate", &["--follow", "--once"]).json(0);
    migration
}

fn one_id_on_two_shards_holds_up_the_cut_over(cluster: &Cluster) {
    let migration = sharded(cluster, "{_id: 1, tenant: 1}, {_id: 1, tenant: 9}, {_id: 2, tenant: 1}");
    let report = migration.run("migrate", &["--follow", "--once", "--ns", "*.orders"]).json(3);
    assert_eq!(report["copy"]["rejects"]["count"], 2);

    // One pair came by a scan, and this one comes by a lookup.
    migration.mongo(&["{insert: 'orders', documents: [{_id: 2.0, tenant: 9}]}"]);
    migration.cut_over().fails(3, &["orders _id 1: duplicate key", "orders _id 2"]);
    migration.mongo(&["{delete: 'orders', deletes: [{q: {tenant: 9}, limit: 0}]}"]);
    migration.cut_over().json(0);
    let exported = migration.sandbox.exported().into_values().next().unwrap();
    assert_same(&exported, &documents(&["{_id: 1, tenant: 1}", "{_id: 2, tenant: 1}"]));
}

fn a_copy_rejects_every_document_of_a_repeated_id_and_a_dump_all_but_the_first(cluster: &Cluster) {
    let migration = sharded(cluster, "{_id: 1, tenant: 1}, {_id: 1, tenant: 9}, {_id: 2, tenant: 9}");
    let counts =
        |report: Value| ["documents", "rejected"].map(|count| report["collections"][0][count].clone());
    assert_eq!(counts(migration.run("copy", &["--ns", "*.orders"]).json(3)), [1, 2]);
    let tenants =
        migration.sandbox.journal("rejects.jsonl").into_iter().map(|line| line["document"].to_string());
    assert_eq!(std::collections::BTreeSet::from_iter(tenants).len(), 2);
    assert_eq!(counts(migration.run("verify", &["--ns", "*.orders"]).json(3)), [1, 2]);

    tool("mongodump")
        .args(["--uri", &migration.uri, "--out"])
        .arg(migration.sandbox.path("dump"))
        .finish()
        .exits(0);
    let report = migration.sandbox.run(&["migrate", "dump", "--ns", "*.orders", "--prefix", "dump-"]).json(3);
    assert_eq!(counts(report), [2, 1]);
}

fn the_time_is_no_earlier_than_a_write_through_another_router(cluster: &Cluster) {
    let migration = sharded(cluster, "{tenant: 1}");
    let replica = block_on(dynaport_mongo::Cluster::connect(&cluster.routers[1].uri())).unwrap();
    for tenant in 0..10 {
        let reply =
            send(&migration.database, &format!("{{insert: 'orders', documents: [{{tenant: {tenant}}}]}}"));
        let written = reply.unwrap().get_timestamp("operationTime").unwrap();
        assert!(block_on(replica.now()).unwrap() >= written.into(), "tenant {tenant}");
    }
}

fn orphans_are_not_copied(cluster: &Cluster) {
    let mut migration = sharded(cluster, ORDERS);
    administer(&migration, &["{moveChunk: 'DB.orders', find: {tenant: 1}, to: 'other'}"]);
    migration.mongo(&["{delete: 'orders', deletes: [{q: {tenant: 1}, limit: 0}]}"]);
    let donor = client(&cluster.servers[0]).database(migration.database.name());
    assert_eq!(send(&donor, "{count: 'orders', query: {_id: 1}}").unwrap().get_i32("n").ok(), Some(1));

    let expected = documents(&["{_id: 2, tenant: 2}", "{_id: 3, tenant: 3}", "{_id: 9, tenant: 9}"]);
    migration.uri += "?readConcernLevel=available";
    migration.run("migrate", &["--ns", "*.orders"]).json(0);
    assert_same(&migration.sandbox.exported().into_values().next().unwrap(), &expected);

    let shard = block_on(checkup(&cluster.servers[1].uri(), false));
    assert!(shard.iter().any(|check| check.finding.contains("is one shard")), "{shard:?}");
    let whole = block_on(checkup(&migration.uri, true));
    assert!(whole.iter().all(|check| check.verdict != SourceVerdict::Fail), "{whole:?}");
}

/// Left to themselves these shards never move on, so a cut-over that waited for them would not end.
fn the_cut_over_does_not_wait_for_an_idle_shard(cluster: &Cluster) {
    let migration = followed(cluster);
    set_parameter(cluster, "writePeriodicNoops: false");
    // A write to both shards often leaves them at the same time, where no read finds one behind the other.
    let replica = block_on(dynaport_mongo::Cluster::connect(&migration.uri)).unwrap();
    for _ in 0..5 {
        let mut feed = replica.feed(&Default::default(), &block_on(replica.position()).unwrap());
        migration.mongo(&[
            "{update: 'orders', updates: [{q: {_id: {$in: [1, 9]}}, u: {$inc: {n: 1}}, multi: true}]}",
        ]);
        let now = block_on(replica.now()).unwrap();
        feed.hurry_past(now);
        while !block_on(feed.next()).unwrap().reach(now) {}
        block_on(async { drop(feed) });
    }
    let report = migration.cut_over().json(0);
    set_parameter(cluster, "writePeriodicNoops: true");
    assert_eq!(report["drained"], 10);
    println!("the pause took {} s", report["pause_seconds"]);
    migration.assert_equal();
}

fn moving_a_database_is_no_drop_and_a_drop_no_move(cluster: &Cluster) {
    let migration = followed(cluster);
    // The delete is read when the collection has its new UUID already.
    migration.mongo(&["{delete: 'notes', deletes: [{q: {_id: 1}, limit: 1}]}"]);
    administer(&migration, &["{movePrimary: 'DB', to: 'other'}"]);
    migration.mongo(&["{delete: 'notes', deletes: [{q: {_id: 2}, limit: 1}]}"]);
    assert!(migration.catch_up()["verification"].is_null());
    migration.assert_equal();

    let copied = migration.sandbox.exported();
    migration.mongo(&[
        "{delete: 'notes', deletes: [{q: {_id: 3}, limit: 1}]}",
        "{drop: 'notes'}",
        "{create: 'notes'}",
    ]);
    administer(&migration, &["{movePrimary: 'DB', to: 'FIRST'}"]);
    migration.cut_over().fails(1, &["notes was dropped"]);
    assert!(migration.sandbox.exported() == copied);
}

fn a_copy_goes_on_after_its_database_has_moved(cluster: &Cluster) {
    let migration = sharded(cluster, ORDERS);
    migration.mongo(&["{insert: 'notes', documents: [{_id: 1}]}"]);
    let (local, hold) = (&migration.sandbox.dynamo.local, Hold::default());
    local.set_faults(Faults::default().on(BatchWriteItem, 1, Fault::Hold(hold.clone())));
    let killed = migration.spawn("migrate", &["--follow", "--ns", "*.notes", "--lease", "2s"]);
    wait_until(|| hold.arrived() > 0);
    drop(killed);
    block_on(hold.release());

    administer(&migration, &["{movePrimary: 'DB', to: 'other'}"]);
    let run = migration.run("migrate", &["--follow", "--once", "--ns", "*.notes"]);
    // With 3, the cut-over waits in case the killed worker has a batch on its way.
    assert!(matches!(run.code, Some(0 | 3)), "{run:?}");
    assert_same(&migration.sandbox.exported().into_values().next().unwrap(), &documents(&["{_id: 1}"]));
}

fn resharding_is_no_drop(cluster: &Cluster) {
    set_parameter(cluster, "reshardingMinimumOperationDurationMillis: 0");
    set_parameter(cluster, "reshardingDelayBeforeRemainingOperationTimeQueryMillis: 0");
    let migration = followed(cluster);
    let mut follower = migration.spawn("follow", &[]);
    administer(&migration, &["{reshardCollection: 'DB.orders', key: {_id: 1}, numInitialChunks: 1}"]);
    migration.mongo(&["{delete: 'orders', deletes: [{q: {_id: 2}, limit: 1}]}"]);
    let dynamo = &migration.sandbox.dynamo;
    let table = dynamo.tables().into_iter().find(|name| name.contains("orders")).unwrap();
    wait_until(|| follower.has_ended() || dynamo.items(&table).len() == 3);
    migration.cut_over().json(0);
    assert_eq!(follower.result()["ended"], "cut_over");
    migration.assert_equal();
    migration.run("follow", &["--reverse", "--once"]).json(0);
}

fn the_way_back_carries_a_changed_shard_key(cluster: &Cluster) {
    let migration = followed(cluster);
    migration.cut_over().json(0);
    let gateway = migration.sandbox.serve(&[]);
    let database = migration.through(&gateway.client());
    let update = |id, change| {
        send(&database, &format!("{{update: 'orders', updates: [{{q: {{_id: {id}}}, u: {change}}}]}}"))
            .unwrap()
    };
    // To the other shard, within one, not at all, and to none.
    update(1, "{$set: {tenant: 7}}");
    update(2, "{$set: {tenant: 4}}");
    update(3, "{$set: {paid: true}}");
    update(9, "{$unset: {tenant: 1}}");
    migration.run("follow", &["--reverse", "--once"]).json(0);
    migration.assert_equal();

    // No shard key may be an array, and MongoDB keeps the version that it has.
    update(1, "{$set: {tenant: [1, 7]}}");
    migration.run("follow", &["--reverse", "--once"]).fails(1, &["refuses the document with _id 1"]);
    let kept = send(&migration.database, "{count: 'orders', query: {_id: 1, tenant: 7}}").unwrap();
    assert_eq!(kept.get_i32("n").ok(), Some(1));
}

fn chunks_move_and_shards_step_down_under_load(cluster: &Cluster) {
    let migration = sharded(cluster, ORDERS);
    administer(
        &migration,
        &["{shardCollection: 'DB.notes', key: {_id: 1}}", "{split: 'DB.notes', middle: {_id: ''}}"],
    );
    Application::fill(&migration.database, &mut fastrand::Rng::with_seed(5));
    let application = Application::start(migration.database.clone(), 5, false);
    let mut follower = migration.spawn("migrate", &["--follow", "--ns", "*.notes", "--ns", "*.orders"]);
    for (round, shard) in ["other", "FIRST"].repeat(3).into_iter().enumerate() {
        let chunk =
            format!("{{moveChunk: 'DB.notes', find: {{_id: 0}}, to: '{shard}', _waitForDelete: true}}");
        let tenant = if shard == "other" { 8 } else { 1 };
        administer(&migration, &[&chunk]);
        // A new shard key shows as a delete on one shard and an insert on another.
        let orders = migration.database.collection::<Document>("orders");
        let change = bson::doc! { "$set": { "tenant": tenant } };
        block_on(orders.update_one(bson::doc! { "_id": 1, "tenant": 9 - tenant }, change)).unwrap();
        if round == 3 {
            let step_down = "{replSetStepDown: 1, secondaryCatchUpPeriodSecs: 0, force: true}";
            send(&client(&cluster.servers[1]).database("admin"), step_down).unwrap();
            wait_until(|| send(&migration.database, "{count: 'orders'}").is_ok());
        }
    }
    migration.wait_until_ready(&mut follower);
    application.stop();
    migration.cut_over().json(0);
    let expected = contents(&migration.uri);
    let found = migration.sandbox.exported();
    assert_eq!(found.len(), 2);
    found.iter().for_each(|(namespace, documents)| assert_same(documents, &expected[namespace]));
}
