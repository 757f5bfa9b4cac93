//! A sharded cluster as the source. The cases are one test, so that they share one cluster.

use dynaport_mongo::LiveSource;
use dynaport_testkit::{Cluster, tool};

use super::*;

#[test]
fn a_sharded_cluster_loses_nothing() {
    let cluster = Cluster::start();
    one_id_on_two_shards_holds_up_the_cut_over(&cluster);
    a_copy_rejects_every_document_of_a_repeated_id_and_a_dump_all_but_the_first(&cluster);
    the_time_is_no_earlier_than_a_write_through_another_router(&cluster);
}

/// With `orders`, whose tenants below 5 are on one shard and the rest on the other.
fn sharded(cluster: &Cluster, documents: &str) -> Migration {
    let migration = Migration::on(cluster.routers[0].clone());
    let orders = format!("'{}.orders'", migration.database.name());
    for command in [
        format!("{{shardCollection: {orders}, key: {{tenant: 1}}}}"),
        format!("{{split: {orders}, middle: {{tenant: 5}}}}"),
        format!("{{moveChunk: {orders}, find: {{tenant: 1}}, to: 'config'}}"),
        format!("{{moveChunk: {orders}, find: {{tenant: 5}}, to: 'other'}}"),
    ] {
        send(&migration.admin(), &command).unwrap();
    }
    migration.mongo(&[&format!("{{insert: 'orders', documents: [{documents}]}}")]);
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
