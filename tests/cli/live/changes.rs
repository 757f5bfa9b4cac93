//! Changes to documents, one kind at a time.

use bson::doc;

use super::*;

#[test]
fn keys_and_unique_values_pass_between_documents() {
    let migration = Migration::new().followed();
    let set =
        |id, fields| format!("{{update: 'users', updates: [{{q: {{_id: {id}}}, u: {{$set: {fields}}}}}]}}");
    migration.mongo(&[
        "{insert: 'notes', documents: [{_id: 9, v: 1}]}",
        "{delete: 'notes', deletes: [{q: {_id: 9}, limit: 1}]}",
        "{insert: 'notes', documents: [{_id: 9.0, v: 2}]}",
        "{insert: 'users', documents: [{_id: 4, org: 'x', name: 'y', email: 4}, {_id: 5, org: 'y', name: 'x', email: 5}]}",
        &set(1, "{name: 'spare', email: 'spare'}"),
        &set(2, "{name: 'n1', email: 'e1'}"),
        &set(1, "{name: 'n2', email: 'e2'}"),
        "{delete: 'users', deletes: [{q: {_id: 3}, limit: 1}]}",
        "{delete: 'posts', deletes: [{q: {_id: 3}, limit: 1}]}",
        "{update: 'posts', updates: [{q: {}, u: {$set: {org: 'b'}}, multi: true}]}",
    ]);
    assert_eq!(migration.catch_up()["events"], 12);
    migration.assert_equal();

    // With its full document beside the change, this event would be over 16 MB.
    let notes = migration.database.collection::<Document>("notes");
    block_on(notes.update_one(doc! { "_id": 1 }, doc! { "$set": { "text": "x".repeat(8_500_000) } }))
        .unwrap();
    migration.catch_up();
    assert_eq!(migration.sandbox.dynamo.items("notes--side").len(), 22);
    migration.mongo(&["{update: 'notes', updates: [{q: {_id: 1}, u: {$unset: {text: 1}}}]}"]);
    migration.catch_up();
    assert_eq!(migration.sandbox.dynamo.items("notes--side"), []);

    migration.mongo(&[&set(1, "{org: ['a', 'b']}")]);
    migration.run("follow", &["--once"]).warns("users _id 1: `org` is or lies in an array").json(3);
    migration.cut_over().fails(3, &["nothing was cut over", "users _id 1"]);
    migration.mongo(&[&set(1, "{org: 'c'}")]);
    migration.cut_over().json(0);
    migration.assert_equal();
}

#[test]
fn drift_is_found_and_repaired_while_the_source_changes() {
    let migration = Migration::new().followed();
    let dynamo = &migration.sandbox.dynamo;
    dynamo.put("notes", &dynamo.item("notes", "name", "n1"), [("email", text("edited"))]);
    dynamo.put("posts", &dynamo.item("posts", "name", "n1"), [("$pk", text("stray"))]);
    dynamo.delete("users--side", &dynamo.item("users--side", "$pk", "email#e2"));
    migration.mongo(&["{update: 'notes', updates: [{q: {_id: 2}, u: {$set: {late: true}}}]}"]);

    let kinds = |findings: &Value| {
        let mut kinds = Vec::from_iter(
            findings["first"].as_array().unwrap().iter().map(|found| found["kind"].to_string()),
        );
        kinds.sort();
        kinds.join(" ").replace('"', "")
    };
    assert_eq!(kinds(&migration.run("verify", &[]).json(3)["differences"]), "changed extra missing_entry");
    migration.cut_over().fails(3, &["--repair"]);
    assert_eq!(
        kinds(&migration.run("verify", &["--repair"]).json(0)["repairs"]),
        "changed extra missing_entry"
    );
    migration.cut_over().json(0);
    migration.assert_equal();
    migration.run("verify", &["--repair"]).fails(2, &["cut over"]);
}

#[test]
fn only_a_replica_set_can_be_followed() {
    let (sandbox, standalone) = (Sandbox::new(), Mongod::start());
    send(&client(&standalone).database("shop"), "{create: 'orders'}").unwrap();
    sandbox.run(&["migrate", &standalone.uri(), "--follow"]).fails(2, &["standalone", "rs.initiate()"]);
    sandbox.run(&["migrate", SAMPLE, "--follow"]).fails(2, &["mongodb:// URI"]);
    assert_eq!(sandbox.dynamo.tables(), [""; 0]);
}

#[test]
fn a_follower_s_metrics_show_its_lag_grow_while_the_target_refuses_writes() {
    let migration = Migration::new().followed();
    let follower = Monitored::start(migration.command("follow", &[]));
    let (metrics, local) = (&follower.scraper, &migration.sandbox.dynamo.local);
    wait_until(|| metrics.get("/readyz").0 == 200);

    local.set_faults("throttle=1".parse().unwrap());
    migration.mongo(&["{insert: 'notes', documents: [{_id: 'late'}]}"]);
    wait_until(|| {
        metrics.sum("lag_seconds", &[]) >= Some(3.0) && metrics.sum("throttles_total", &[]).is_some()
    });
    local.set_faults(Default::default());
    wait_until(|| metrics.sum("progress_total", &["Following"]) >= Some(1.0));
    assert!(metrics.sum("capacity_units_total", &["write"]) > Some(0.0));
}
