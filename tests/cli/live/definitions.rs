//! Collections, views and indexes that come and go, and other ways to begin.

use super::*;

#[test]
fn definitions_are_followed_and_a_drop_waits_for_permission() {
    let migration = Migration::new().followed();
    migration.mongo(&[
        "{insert: 'later', documents: [{_id: 1, code: 7}]}",
        "{createIndexes: 'later', indexes: [{name: 'code', key: {code: 1}, unique: true}]}",
        "{createIndexes: 'posts', indexes: [{name: 'name', key: {name: 1}}]}",
        "{dropIndexes: 'users', index: 'email'}",
        "{update: 'users', updates: [{q: {}, u: {$set: {email: 'same'}}, multi: true}]}",
        "{create: 'names', viewOn: 'users', pipeline: [{$project: {name: 1}}]}",
    ]);
    migration.cut_over().fails(3, &["is not verified"]);
    migration.catch_up();
    migration.assert_equal();
    let status = migration.sandbox.run(&["status"]).json(0);
    let indexes = status["collections"].as_array().unwrap().iter().map(|row| row["indexes"].clone());
    assert_eq!(Vec::from_iter(indexes), [2, 1, 2, 3], "later, notes, posts and users");

    let name = migration.database.name();
    send(&migration.admin(), &format!("{{renameCollection: '{name}.notes', to: '{name}.memos'}}")).unwrap();
    migration.mongo(&["{drop: 'later'}", "{drop: 'names'}"]);
    migration.run("follow", &["--once"]).fails(1, &["dropped or renamed", "--allow-drop"]);
    assert_eq!(migration.sandbox.dynamo.items("notes").len(), 3);
    migration.run("follow", &["--once", "--allow-drop"]).json(0);
    migration.assert_equal();

    migration.mongo(&["{dropIndexes: 'users', index: 'key'}"]);
    migration.run("follow", &["--once"]).fails(2, &["users cannot be followed", "--start-over"]);
    migration.run("migrate", &["--follow", "--once", "--start-over"]).json(0);
    migration.cut_over().json(0);
    migration.assert_equal();
}

#[test]
fn a_cursor_ends_when_the_follower_replaces_its_collection() {
    let migration = Migration::new().followed();
    let gateway = migration.sandbox.serve(&[]);
    let database = migration.through(&gateway.client());
    let (drop, fill) = ("{drop: 'later'}", "{insert: 'later', documents: [{_id: 1}, {_id: 2}, {_id: 3}]}");
    migration.mongo(&[fill]);
    migration.catch_up();
    // The follower sees the drop by itself, or only the collection that has taken the name.
    for rounds in [&[&[drop][..], &[fill]][..], &[&[drop, fill]]] {
        let later = database.collection::<Document>("later");
        let mut cursor = block_on(later.find(Document::new()).batch_size(1)).unwrap();
        for commands in rounds {
            migration.mongo(commands);
            migration.run("follow", &["--once", "--allow-drop"]).json(0);
        }
        let error = block_on(async { cursor.advance().await.and(cursor.advance().await) }).unwrap_err();
        assert!(error.to_string().contains("QueryPlanKilled"), "{error}");
        block_on(async { std::mem::drop(cursor) });
    }
}

#[test]
fn following_takes_over_from_a_copy_of_a_dump() {
    let migration = Migration::new();
    migration.mongo(&["{insert: 'posts', documents: [{_id: 1, org: 'a'}, {_id: 2, org: 'a'}]}"]);
    let dump = migration.sandbox.path("dump");
    dynaport_testkit::tool("mongodump").args(["--uri", &migration.uri, "--out"]).arg(dump).finish().exits(0);
    migration.sandbox.run(&["copy", "dump", "--plan", "plan.toml"]).json(0);
    migration.mongo(&[
        "{update: 'posts', updates: [{q: {_id: 1}, u: {org: 'b'}}]}",
        "{delete: 'posts', deletes: [{q: {_id: 2}, limit: 1}]}",
    ]);

    migration.run("follow", &["--once"]).fails(2, &["--resync"]);
    migration.run("migrate", &["--follow", "--once"]).fails(2, &["--resync"]);
    migration.run("follow", &["--once", "--resync"]).json(0);
    migration.run("follow", &["--once", "--ns", "*.posts"]).fails(2, &["this target follows"]);
    migration.cut_over().json(0);
    migration.assert_equal();
}

#[test]
fn following_does_not_take_over_from_a_copy_that_the_application_has_deleted_from() {
    let migration = Migration::new();
    migration.mongo(&["{insert: 'notes', documents: [{_id: 1}, {_id: 2}]}"]);
    migration.run("copy", &[]).json(0);
    let gateway = migration.sandbox.serve(&[]);
    let database = migration.through(&gateway.client());
    let delete =
        |id| send(&database, &format!("{{delete: 'notes', deletes: [{{q: {{_id: {id}}}, limit: 1}}]}}"));
    delete(1).unwrap();
    migration.run("follow", &["--once", "--resync"]).fails(2, &["notes", "following would undo that"]);
    assert_eq!(delete(2).unwrap().get_i32("n").ok(), Some(1));
}

#[test]
fn starting_over_leaves_out_no_collection_that_is_followed() {
    let migration = Migration::new().followed();
    migration
        .run("migrate", &["--follow", "--once", "--start-over", "--ns", "*.notes"])
        .fails(2, &["posts cannot be followed", "--ns"]);
    migration.mongo(&["{insert: 'posts', documents: [{_id: 4, org: 'a'}]}"]);
    migration.cut_over().json(0);
    migration.assert_equal();
}

#[test]
fn a_drop_behind_a_backlog_deletes_nothing() {
    let migration = Migration::new().followed();
    let bump = "{q: {}, u: {$inc: {n: 1}}, multi: true}";
    // More events than one batch takes.
    let updates = format!("{{update: 'notes', updates: [{}]}}", vec![bump; 1400].join(", "));
    migration.mongo(&[&updates, "{drop: 'notes'}"]);
    migration.run("follow", &["--once"]).fails(1, &["dropped or renamed"]);
    assert_eq!(migration.sandbox.dynamo.items("notes").len(), 3);
}

#[test]
fn a_unique_index_that_was_away_calls_for_a_verification() {
    let migration = Migration::new().followed();
    migration.mongo(&[
        "{dropIndexes: 'users', index: 'email'}",
        "{createIndexes: 'users', indexes: [{name: 'email', key: {email: 1}, unique: true}]}",
    ]);
    migration.cut_over().fails(3, &["users is not verified"]);
    migration.catch_up();
    migration.cut_over().json(0);
}

#[test]
fn an_option_that_changes_answers_is_followed_or_stops_the_follower() {
    let migration = Migration::new().followed();
    migration.mongo(&["{createIndexes: 'posts', indexes: [{name: 'name', key: {name: 1}}]}"]);
    migration.catch_up();
    migration.mongo(&["{collMod: 'posts', index: {name: 'name', prepareUnique: true}}"]);
    migration.run("follow", &["--once"]).fails(2, &["posts cannot be followed", "prepareUnique"]);

    migration.mongo(&[
        "{collMod: 'posts', index: {name: 'name', prepareUnique: false}}",
        "{collMod: 'posts', index: {name: 'name', hidden: true}}",
    ]);
    migration.catch_up();
    let catalog = format!("{:?}", migration.records("collection"));
    assert!(catalog.contains("hidden"), "{catalog}");
}
