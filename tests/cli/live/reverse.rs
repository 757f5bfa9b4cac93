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
