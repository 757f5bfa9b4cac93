//! `repair`, and the frozen gateways after which it must find nothing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;

use aws_sdk_dynamodb::types::AttributeValue;
use bson::{Document, doc};
use mongodb::IndexModel;
use mongodb::options::IndexOptions;

use crate::support::*;

const TABLE: &str = "app.users";
const SIDE: &str = "app.users--side";
const INDEX: &str = r#"{"name": "name_1", "key": {"name": 1}, "unique": true}"#;

fn migrated() -> Sandbox {
    let sandbox = Sandbox::with(TABLE, &numbered(5), &[INDEX]);
    sandbox.run(&["migrate", "dump"]).json(0);
    sandbox
}

#[test]
fn it_mends_entries_beside_a_gateway_and_a_dry_run_only_reports() {
    let sandbox = migrated();
    let (gateway, dynamo) = (sandbox.serve(&[]), &sandbox.dynamo);
    let users = gateway.client().database("app").collection::<Document>("users");
    let named = |name: &str| block_on(users.count_documents(doc! {"name": name})).unwrap();
    dynamo.delete(SIDE, &dynamo.item(SIDE, "$sk", "n1"));
    dynamo.delete(TABLE, &dynamo.item(TABLE, "name", "n2"));
    block_on(users.insert_one(doc! {"name": "new"})).unwrap();

    let damaged = dynamo.items(SIDE);
    let foreseen = sandbox.run(&["repair", "--dry-run"]).json(3);
    assert_eq!((dynamo.items(SIDE), named("n1")), (damaged, 0));
    let made = sandbox.run(&["repair"]).json(0);
    for result in [foreseen, made] {
        assert_eq!([&result["items"], &result["entries_added"], &result["entries_removed"]], [5, 1, 2]);
    }
    assert_eq!([named("n1"), named("new")], [1, 1]);
    sandbox.run(&["repair", "--dry-run"]).json(0);
}

#[test]
fn what_it_cannot_mend_is_listed() {
    let sandbox = migrated();
    sandbox.dynamo.put(TABLE, &sandbox.dynamo.item(TABLE, "name", "n1"), [("name", text("n2"))]);
    assert_eq!(sandbox.run(&["repair"]).json(3)["damage"]["count"], 1);
    let problem = &sandbox.journal("damage.jsonl")[0]["problem"];
    assert_eq!(problem, "_id 1: it shares a unique value with _id 2; change or delete one");
    sandbox
        .run(&["repair", "--ns", "other.*"])
        .fails(2, &["none of the target's collections is selected; check --ns"]);
}

#[test]
fn edits_that_break_the_rules_for_an_sdk_are_mended_or_listed() {
    let sandbox = migrated();
    let (dynamo, number) = (&sandbox.dynamo, |text: &str| AttributeValue::N(text.into()));
    dynamo.put(TABLE, &dynamo.item(TABLE, "name", "n1"), [("name", text("new")), ("$rev", number("2"))]);
    dynamo.put(TABLE, &dynamo.item(TABLE, "name", "n2"), [("_id", number("77"))]);
    let result = sandbox.run(&["repair"]).json(3);
    assert_eq!([&result["entries_added"], &result["entries_removed"], &result["damaged"]], [1, 1, 1]);
    let problem = sandbox.journal("damage.jsonl")[0]["problem"].to_string();
    assert!(problem.contains("belongs at") && problem.contains("!b77"), "{problem}");
}

#[test]
fn a_side_item_that_names_the_wrong_owner_costs_no_document() {
    let large = bson(&format!("{{_id: 1, name: 'a', text: '{}'}}", "x".repeat(500_000)));
    let sandbox = Sandbox::with(TABLE, std::slice::from_ref(&large), &[INDEX]);
    sandbox.run(&["migrate", "dump"]).json(0);
    let (dynamo, sound) = (&sandbox.dynamo, sandbox.dynamo.items(SIDE));
    let [part, _, checked_entry, exact_entry] = &sound[..] else { panic!("{} side items", sound.len()) };
    for side_item in [part, checked_entry, exact_entry] {
        dynamo.put(SIDE, side_item, [("$owner_sk", text("nobody"))]);
    }
    let mut stray = exact_entry.clone();
    stray.remove("$owner_sk");
    dynamo.put(SIDE, &stray, [("$sk", text("b"))]);
    sandbox.run(&["repair"]).json(0);
    let owners = |items: Vec<Item>| {
        let names = ["$pk", "$sk", "$owner_pk", "$owner_sk"];
        Vec::from_iter(items.iter().map(|item| names.map(|name| item.get(name).cloned())))
    };
    assert_eq!(owners(dynamo.items(SIDE)), owners(sound));

    assert_same(&sandbox.exported()[TABLE], &[large]);
}

#[test]
fn a_frozen_gateway_leaves_no_document_out_of_a_new_index() {
    let sandbox = Sandbox::new();
    let [frozen, builder] = [(); 2].map(|()| sandbox.serve(&["--lease", "1s"]));
    let (writer, definer) = (frozen.client().database("app"), builder.client().database("app"));
    for round in 0..3 {
        let (name, is_done) = (format!("c{round}"), AtomicBool::new(false));
        block_on(definer.collection(&name).insert_one(doc! {"email": "first"})).unwrap();
        let insert = || {
            for batch in (0..).take_while(|_| !is_done.load(Relaxed)) {
                let documents = (0..100).map(|number| doc! {"email": format!("{batch}-{number}")});
                block_on(writer.collection(&name).insert_many(documents).ordered(false)).unwrap();
            }
        };
        let written = sandbox.dynamo.local.counters().items_written;
        thread::scope(|scope| {
            scope.spawn(insert);
            wait_until(|| sandbox.dynamo.local.counters().items_written > written + 50);
            frozen.signal("STOP");
            is_done.store(true, Relaxed);
            let unique = IndexOptions::builder().unique(true).build();
            let index = IndexModel::builder().keys(doc! {"email": 1}).options(unique).build();
            let built = block_on(definer.collection::<Document>(&name).create_index(index));
            frozen.signal("CONT");
            built.unwrap();
        });
        let [items, entries] =
            ["", "--side"].map(|end| sandbox.dynamo.items(&format!("app.{name}{end}")).len());
        assert_eq!(entries, items);
    }
    sandbox.run(&["repair", "--dry-run"]).json(0);
}
