//! The way back: what the application writes through a gateway reaches MongoDB.

use aws_sdk_dynamodb::types::StreamSpecification;
use fastrand::Rng;

use super::application::{Application, write};
use super::*;

#[test]
fn writes_through_the_gateway_reach_mongodb_despite_faults_and_kills() {
    let (migration, rng) = (Migration::new(), &mut Rng::with_seed(7));
    Application::fill(&migration.database, rng);
    migration.run("migrate", &["--follow", "--once", "--plan", "plan.toml"]).json(0);
    migration.cut_over().json(0);
    let gateway = migration.sandbox.serve(&[]);
    let database = migration.through(&gateway.client());

    migration.sandbox.dynamo.local.set_faults("throttle=0.02,error=0.02,reads=true,seed=7".parse().unwrap());
    let mut taken = 0;
    for _ in 0..3 {
        let _killed = migration.spawn("follow", &["--reverse"]);
        taken += (0..50).filter(|_| block_on(write(&database, rng)).is_ok()).count();
    }
    assert!(taken > 75, "{taken}");
    send(&database, "{insert: 'later', documents: [{_id: 1, at: Timestamp(0, 1), $odd: -0.0}]}").unwrap();
    migration.run("follow", &["--reverse", "--once"]).warns("later is new in the target").json(0);
    let (found, expected) = (contents(&migration.uri), migration.sandbox.exported());
    assert!(found.keys().eq(expected.keys()));
    expected.iter().for_each(|(namespace, documents)| assert_same(&found[namespace], documents));
}

#[test]
fn swapped_values_are_carried_back_and_a_lost_stream_is_never_skipped() {
    let migration = Migration::new().followed();
    migration.cut_over().json(0);
    let gateway = migration.sandbox.serve(&[]);
    let database = migration.through(&gateway.client());
    let set = |id, fields| {
        send(
            &database,
            &format!("{{update: 'users', updates: [{{q: {{_id: {id}}}, u: {{$set: {fields}}}}}]}}"),
        )
        .unwrap()
    };
    set(1, "{name: 'spare', email: []}");
    set(2, "{name: 'n1', email: 'e1'}");
    set(1, "{name: 'n2', email: 'e2'}");
    send(&database, "{delete: 'posts', deletes: [{q: {org: 'a', name: 'n3'}, limit: 1}]}").unwrap();
    migration.run("follow", &["--reverse", "--once"]).json(0);
    migration.assert_equal();

    migration
        .mongo(&["{createIndexes: 'notes', indexes: [{name: 'only_here', key: {name: 1}, unique: true}]}"]);
    send(&database, "{insert: 'notes', documents: [{_id: 4, name: 'n1'}]}").unwrap();
    migration.run("follow", &["--reverse", "--once"]).warns("only_here").fails(1, &["_id 4", "unique index"]);
    migration.mongo(&["{dropIndexes: 'notes', index: 'only_here'}"]);

    let off = StreamSpecification::builder().stream_enabled(false).build().unwrap();
    block_on(
        migration.sandbox.dynamo.sdk.update_table().table_name("users").stream_specification(off).send(),
    )
    .unwrap();
    set(3, "{org: 'b'}");
    send(&database, "{delete: 'users', deletes: [{q: {_id: 2}, limit: 1}]}").unwrap();
    migration.run("follow", &["--reverse", "--once"]).fails(4, &["users", "--resync"]);
    migration.run("follow", &["--reverse", "--once", "--resync"]).json(0);
    migration.assert_equal();

    migration.mongo(&["{drop: 'posts'}"]);
    migration.run("follow", &["--reverse", "--once"]).fails(1, &["posts", "not the one that was cut over"]);
    migration.run("follow", &["--reverse", "--once", "--resync"]).json(0);
    migration.assert_equal();
}

#[test]
fn definitions_are_carried_back() {
    let migration = Migration::new().followed();
    migration.cut_over().json(0);
    let gateway = migration.sandbox.serve(&[]);
    let database = migration.through(&gateway.client());
    for command in [
        "{dropIndexes: 'users', index: 'tags'}",
        "{createIndexes: 'notes', indexes: [{name: 'email', key: {email: 1}, unique: true}]}",
        "{create: 'later', validator: {n: {$gt: 0}}, collation: {locale: 'en', strength: 2}}",
        "{insert: 'later', documents: [{_id: 'a', n: 1}]}",
        "{create: 'names', viewOn: 'users', pipeline: [{$project: {name: 1}}]}",
    ] {
        send(&database, command).unwrap();
    }
    migration.run("follow", &["--reverse", "--once"]).json(0);

    let mongo = |command| send(&migration.database, command);
    let indexes = block_on(migration.database.collection::<Document>("users").list_index_names()).unwrap();
    assert_eq!(indexes, ["_id_", "key", "email"]);
    assert!(mongo("{insert: 'notes', documents: [{email: 'e1'}]}").unwrap_err().contains("E11000"));
    assert!(mongo("{insert: 'later', documents: [{_id: 'A', n: 1}]}").unwrap_err().contains("E11000"));
    assert!(mongo("{insert: 'later', documents: [{n: 0}]}").unwrap_err().contains("validation"));
    assert_eq!(mongo("{count: 'names'}").unwrap().get_i32("n").ok(), Some(3));

    block_on(gateway.client().database("elsewhere").create_collection("new")).unwrap();
    assert_eq!(migration.run("follow", &["--reverse", "--once"]).json(3)["left_out"][0], "elsewhere.new");
}

#[test]
fn dropped_views_are_dropped_from_mongodb_and_its_own_are_kept() {
    let migration = Migration::new();
    migration.mongo(&["{create: 'migrated', viewOn: 'users'}", "{create: 'replaced', viewOn: 'users'}"]);
    migration.mongo(&["{insert: 'users', documents: [{_id: 1}]}"]);
    migration.run("migrate", &["--follow", "--once"]).json(0);
    migration.cut_over().json(0);
    migration.mongo(&["{create: 'own', viewOn: 'users'}"]);
    let gateway = migration.sandbox.serve(&["--allow-drop"]);
    let database = migration.through(&gateway.client());
    let views_after = |commands: &[&str]| {
        commands.iter().for_each(|command| drop(send(&database, command).unwrap()));
        migration.run("follow", &["--reverse", "--once"]).warns("only MongoDB has the view").json(0);
        let mut views =
            block_on(migration.database.list_collection_names().filter(bson::doc! {"type": "view"})).unwrap();
        views.sort();
        views
    };
    let replace = ["{drop: 'replaced'}", "{insert: 'replaced', documents: [{_id: 7}]}"];
    assert_eq!(
        views_after(&[&replace[..], &["{drop: 'migrated'}", "{create: 'later', viewOn: 'notes'}"]].concat()),
        ["later", "own"]
    );
    assert_eq!(views_after(&["{drop: 'later'}"]), ["own"]);
    assert_eq!(
        send(&migration.database, "{count: 'replaced', query: {_id: 7}}").unwrap().get_i32("n").ok(),
        Some(1)
    );
}

#[test]
fn a_change_that_the_stream_does_not_show_is_no_success() {
    let migration = Migration::new().followed();
    migration.cut_over().json(0);
    migration.mongo(&["{update: 'notes', updates: [{q: {_id: 2}, u: {$set: {name: 'outdated'}}}]}"]);
    migration.run("follow", &["--reverse", "--once"]).fails(3, &["notes differs", "_id 2", "--resync"]);
    let kept = send(&migration.database, "{count: 'notes', query: {name: 'outdated'}}").unwrap();
    assert_eq!(kept.get_i32("n").ok(), Some(1));
    migration.run("follow", &["--reverse", "--once", "--resync"]).json(0);
    migration.assert_equal();
}

#[test]
fn streams_are_on_before_the_pause_and_the_followers_own_writes_are_not_carried_back() {
    let migration = Migration::new().followed();
    migration.mongo(&[
        "{update: 'notes', updates: [{q: {_id: 2}, u: {$set: {name: 'followed'}}}]}",
        "{update: 'users', updates: [{q: {_id: 2}, u: {$set: {name: 'moved'}}}]}",
        "{delete: 'posts', deletes: [{q: {_id: 3}, limit: 1}]}",
        "{insert: 'later', documents: [{_id: 1}]}",
    ]);
    migration.catch_up();
    let dynamo = &migration.sandbox.dynamo;
    let has_stream = |table: &String| {
        let described = block_on(dynamo.sdk.describe_table().table_name(table).send()).unwrap();
        described.table.unwrap().stream_specification.is_some_and(|stream| stream.stream_enabled)
    };
    assert_eq!(dynamo.tables().into_iter().filter(has_stream).count(), 4);
    migration.run("cutover", &["--quiet-for", "1s"]).json(0);
    let report = migration.run("follow", &["--reverse", "--once"]).json(0);
    assert!(
        report["records"].as_u64() >= Some(4) && report["written"] == 0 && report["deleted"] == 0,
        "{report}"
    );
    migration.assert_equal();
}

#[test]
fn a_stragglers_write_to_a_document_that_was_followed_is_reported_and_kept() {
    let migration = Migration::new().followed();
    let rename =
        |name| format!("{{update: 'notes', updates: [{{q: {{_id: 2}}, u: {{$set: {{name: '{name}'}}}}}}]}}");
    migration.mongo(&[&rename("followed")]);
    migration.run("cutover", &["--quiet-for", "1s"]).json(0);
    migration.mongo(&[&rename("straggler")]);
    migration.run("follow", &["--reverse", "--once"]).fails(3, &["notes differs", "_id 2"]);
}
