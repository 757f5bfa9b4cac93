//! `verify` finds whatever was done to the tables, and says to which document.

use aws_sdk_dynamodb::types::AttributeValue;
use dynaport_local::Operation::BatchGetItem;
use dynaport_local::{Fault, Faults};

use crate::support::*;

const MAIN: &str = "shop.users";
const SIDE: &str = "shop.users--side";

/// Three small documents with an entry each, and `large`, which has two parts and no entry.
fn migrated() -> Sandbox {
    let mut users = documents(&[
        "{_id: 'ann', email: 'ann@x', home: {city: 'Oslo'}, visits: [1, 2]}",
        "{_id: 'bob', email: 'bob@x'}",
        "{_id: 'cy', email: 'cy@x'}",
    ]);
    users.push(bson(&format!("{{_id: 'large', title: 'big', text: '{}'}}", "x".repeat(500_000))));
    let sandbox = Sandbox::with(MAIN, &users, &[r#"{"name": "email", "key": {"email": 1}, "sparse": true}"#]);
    sandbox.run(&["migrate", "dump"]).json(0);
    sandbox
}

/// Each difference as its `_id`, its kind, and the field, index or part that it names.
#[track_caller]
fn differences(sandbox: &Sandbox) -> Vec<String> {
    let report = sandbox.run(&["verify", "dump"]).json(3);
    let lines = sandbox.journal("differences.jsonl");
    assert_eq!(report["differences"]["count"], lines.len());
    let words = lines.iter().map(|line| {
        let words = ["_id", "kind", "field", "index", "part"].into_iter().filter_map(|name| line.get(name));
        Vec::from_iter(words.map(|word| word.to_string().replace(['"', '\\'], ""))).join(" ")
    });
    let mut differences = Vec::from_iter(words);
    differences.sort();
    differences
}

/// A user's entry in the index on `email`.
fn entry(sandbox: &Sandbox, id: &str) -> Item {
    let is_wanted =
        |item: &Item| item["$pk"].as_s().unwrap().starts_with("email#") && item["$owner_sk"] == text(id);
    sandbox.dynamo.items(SIDE).into_iter().find(is_wanted).unwrap()
}

fn parts(sandbox: &Sandbox) -> Vec<Item> {
    sandbox.dynamo.items(SIDE).into_iter().filter(|item| item.contains_key("$data")).collect()
}

#[test]
fn a_changed_a_missing_and_an_extra_item() {
    let sandbox = migrated();
    let dynamo = &sandbox.dynamo;
    let [ann, bob, cy] = ["ann", "bob", "cy"].map(|id| dynamo.item(MAIN, "_id", id));
    let home = AttributeValue::M([("city".to_owned(), text("Bergen"))].into());
    dynamo.put(MAIN, &ann, [("home", home), ("visits", text("many"))]);
    dynamo.delete(MAIN, &bob);
    dynamo.put(MAIN, &cy, [("$pk", text("dee")), ("_id", text("dee"))]);
    assert_eq!(
        differences(&sandbox),
        ["ann changed home.city", "ann changed visits", "bob missing", "dee extra"]
    );
    let status = &sandbox.run(&["status"]).json(0)["collections"][0];
    assert_eq!((&status["state"], &status["differences"]), (&"differs".into(), &4.into()));

    dynamo.put(MAIN, &ann, []);
    dynamo.put(MAIN, &bob, []);
    dynamo.delete(MAIN, &dynamo.item(MAIN, "_id", "dee"));
    sandbox.run(&["verify", "dump"]).json(0);
    assert!(!sandbox.path("dynaport-out/differences.jsonl").exists());
}

#[test]
fn a_changed_a_missing_and_an_extra_entry() {
    let sandbox = migrated();
    let dynamo = &sandbox.dynamo;
    let [ann, bob, cy] = ["ann", "bob", "cy"].map(|id| entry(&sandbox, id));
    dynamo.put(SIDE, &ann, [("$owner_sk", text("bob"))]);
    dynamo.delete(SIDE, &bob);
    dynamo.put(SIDE, &cy, [("$pk", text("email#old@x"))]);
    dynamo.put(SIDE, &cy, [("$pk", text("email#nobody@x")), ("$owner_pk", text(""))]);
    assert_eq!(
        differences(&sandbox),
        ["ann changed_entry email", "bob missing_entry email", "cy extra_entry", "null extra_entry"]
    );
}

#[test]
fn a_changed_a_missing_and_an_extra_part() {
    let sandbox = migrated();
    let (dynamo, part) = (&sandbox.dynamo, &parts(&sandbox)[1]);

    let mut data = part["$data"].as_b().unwrap().clone().into_inner();
    data[1000] = b'y';
    dynamo.put(SIDE, part, [("$data", AttributeValue::B(data.into()))]);
    assert_eq!(differences(&sandbox), ["large changed text"]);

    dynamo.put(SIDE, part, [("$owner_pk", text("ann"))]);
    assert_eq!(differences(&sandbox), ["large changed_part 1"]);

    dynamo.delete(SIDE, part);
    assert_eq!(differences(&sandbox), ["large unreadable"]);

    dynamo.put(SIDE, part, []);
    dynamo.put(SIDE, part, [("$pk", text("!part#orphan#0"))]);
    assert_eq!(differences(&sandbox), ["large extra_entry"]);
}

#[test]
fn drift_in_what_dynaport_keeps_beside_the_fields() {
    let sandbox = migrated();
    let dynamo = &sandbox.dynamo;
    let [ann, bob, cy, large] = ["ann", "bob", "cy", "large"].map(|id| dynamo.item(MAIN, "_id", id));
    dynamo.put(MAIN, &ann, [("$ttl", AttributeValue::N("1".into()))]);
    dynamo.put(MAIN, &bob, [("$shape", text("damaged"))]);
    dynamo.put(MAIN, &cy, [("$rev", text("a new revision alone is no difference"))]);
    dynamo.put(MAIN, &large, [("title", text("small"))]);
    assert_eq!(differences(&sandbox), ["ann changed $ttl", "bob unreadable", "large changed title"]);
}

#[test]
fn a_source_that_has_moved_on_differs_without_spoiling_the_record() {
    let sandbox = Sandbox::with(MAIN, &documents(&["{_id: 1, n: 1}", "{_id: 2}"]), &[]);
    sandbox.run(&["migrate", "dump"]).json(0);
    sandbox.dump("dump", MAIN, &documents(&["{_id: 1, n: 1.0}", "{_id: 3}"]), &[]);
    assert_eq!(differences(&sandbox), ["1 changed n", "2 extra", "3 missing", "3 missing_entry $natural"]);
    assert_eq!(sandbox.run(&["status"]).json(0)["collections"][0]["state"], "verified");
}

#[test]
fn what_was_never_copied_or_is_gone_does_not_pass() {
    let sandbox = Sandbox::with(MAIN, &numbered(1), &[]);
    sandbox.run(&["verify", "dump"]).fails(2, &["nothing has been copied"]);
    sandbox.run(&["copy", "dump"]).json(0);
    sandbox.dump("dump", "shop.orders", &numbered(1), &[]);
    sandbox.run(&["verify", "dump"]).fails(2, &["shop.orders has not been copied"]);

    block_on(sandbox.dynamo.sdk.delete_table().table_name(SIDE).send()).unwrap();
    for command in ["verify", "copy"] {
        sandbox.run(&[command, "dump", "--ns", MAIN]).fails(1, &[SIDE, "has been deleted"]);
    }
}

#[test]
fn repair_mends_every_kind_of_difference_but_only_from_the_source_that_was_copied() {
    let sandbox = migrated();
    let dynamo = &sandbox.dynamo;
    let before = [MAIN, SIDE].map(|table| dynamo.items(table));
    let [ann, bob, cy] = ["ann", "bob", "cy"].map(|id| dynamo.item(MAIN, "_id", id));
    dynamo.put(MAIN, &ann, [("email", text("other@x"))]);
    dynamo.delete(MAIN, &bob);
    dynamo.put(MAIN, &cy, [("$pk", text("dee")), ("_id", text("dee"))]);
    dynamo.put(SIDE, &entry(&sandbox, "cy"), [("$pk", text("email#stray"))]);
    dynamo.delete(SIDE, &parts(&sandbox)[1]);

    sandbox.dump("other", MAIN, &numbered(1), &[]);
    sandbox.run(&["verify", "other", "--repair"]).fails(2, &[MAIN, "other documents"]);
    assert_eq!(sandbox.run(&["verify", "dump", "--repair"]).json(0)["repairs"]["count"], 5);
    assert_eq!(sandbox.journal("repairs.jsonl").len(), 5);
    assert!([MAIN, SIDE].map(|table| dynamo.items(table)) == before);
}

#[test]
fn repair_undoes_none_of_the_applications_writes() {
    let original = documents(&["{_id: 1, v: 'old'}"]);
    for write in [
        "{update: 'users', updates: [{q: {_id: 1}, u: {$set: {v: 'new'}}}]}",
        "{insert: 'users', documents: [{_id: 2}]}",
        "{delete: 'users', deletes: [{q: {_id: 1}, limit: 1}]}",
    ] {
        let sandbox = Sandbox::with(MAIN, &original, &[]);
        sandbox.run(&["migrate", "dump"]).json(0);
        let (gateway, write) = (sandbox.serve(&[]), bson::Document::from_reader(&bson(write)[..]).unwrap());
        sandbox.run(&["verify", "dump", "--repair"]).json(0);
        block_on(gateway.client().database("shop").run_command(write)).unwrap();
        let written = sandbox.dynamo.items(MAIN);
        sandbox
            .run(&["verify", "dump", "--repair"])
            .fails(2, &["application has written", "--discard-writes"]);
        assert!(sandbox.dynamo.items(MAIN) == written);
        sandbox.run(&["verify", "dump", "--repair", "--discard-writes"]).json(0);
        assert_same(&sandbox.exported()[MAIN], &original);
    }

    // An SDK leaves no record in the catalog, but gives the item a revision of its own.
    let sandbox = migrated();
    sandbox.dynamo.put(
        MAIN,
        &sandbox.dynamo.item(MAIN, "_id", "cy"),
        [("$rev", text("1")), ("age", text("3"))],
    );
    sandbox.run(&["verify", "dump", "--repair"]).fails(2, &["written after the copy"]);
}

#[test]
fn workers_share_a_verification_and_go_on_where_one_was_killed() {
    const DOCUMENTS: usize = 4000;
    let padded =
        |id| bson(&format!("{{_id: ObjectId('{id:024x}'), name: 'n{id}', text: '{}'}}", "x".repeat(500)));
    let sandbox = Sandbox::with(MAIN, &Vec::from_iter((0..DOCUMENTS).map(padded)), &[]);
    let (dynamo, local) = (&sandbox.dynamo, &sandbox.dynamo.local);
    sandbox.run(&["copy", "dump"]).json(0);
    dynamo.put(MAIN, &dynamo.item(MAIN, "name", "n0"), [("$pk", text("stray"))]);
    let parts = || dynamo.items("dynaport-catalog").into_iter().filter(|item| item["$pk"] == text("verify"));
    let count = |words: &str| parts().filter(|part| part["value"].as_s().unwrap().contains(words)).count();

    // The first wave of ranges takes under 22 reads, and the second never ends.
    local.set_faults(Faults::default().starting_at(BatchGetItem, 22, Fault::Throttle));
    assert!(sandbox.command(&["verify", "dump"]).kill_when(|| count(r#""is_done":true"#) >= 4));

    local.set_faults(Faults::default().starting_at(BatchGetItem, 1, Fault::Throttle));
    let (reports, reads_before) = std::thread::scope(|scope| {
        let workers = ["a", "b"].map(|out| sandbox.command(&["verify", "dump", "--out", out]));
        let workers = workers.map(|mut worker| scope.spawn(move || worker.finish().json(3)));
        wait_until(|| count("verify/1") > 0);
        let reads = local.counters().requests_of(BatchGetItem);
        local.set_faults(Faults::default());
        (workers.map(|worker| worker.join().unwrap()), reads)
    });
    for report in &reports {
        assert_eq!(
            (&report["collections"][0]["verified"], &report["differences"]["count"]),
            (&DOCUMENTS.into(), &1.into())
        );
    }
    assert!(local.counters().requests_of(BatchGetItem) - reads_before < DOCUMENTS as u64 / 100);
}

#[test]
fn a_collection_that_only_the_target_has_is_named() {
    let sandbox = Sandbox::with("shop.orders", &[], &[]);
    sandbox.dump("more", "shop.users", &[], &[]);
    for dump in ["dump", "more"] {
        sandbox.run(&["copy", dump]).json(0);
    }
    sandbox.run(&["verify", "dump"]).warns("shop.users").json(0);
}
