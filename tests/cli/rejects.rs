//! A document that cannot be stored is listed, whole, and takes no other with it.

use dynaport_local::{Fault, Faults, Operation};
use dynaport_testkit::Mongod;

use crate::support::*;

const USERS: &str = "shop.users";

/// Asserts which `_id`s are rejected, and that `mongorestore` would have kept the same documents.
#[track_caller]
fn assert_rejects(server: &Mongod, index: &str, users: &[&str], rejected: &[&str]) {
    let sandbox = Sandbox::with(USERS, &documents(users), &[index]);
    assert_eq!(sandbox.run(&["plan", "dump"]).json(3)["collections"][0]["rejected"], rejected.len());
    assert_eq!(sandbox.run(&["migrate", "dump"]).json(3)["differences"]["count"], 0);
    let lines = sandbox.journal("rejects.jsonl");
    assert_eq!(Vec::from_iter(lines.iter().map(|line| line["_id"].as_str().unwrap())), rejected, "{index}");
    assert!(lines.iter().all(|line| line["reason"].as_str().unwrap().contains("index `u`")), "{lines:?}");

    // The index goes in first, and then the documents one by one.
    sandbox.dump("index", USERS, &[], &[index]);
    mongorestore(server, &sandbox.path("index"), &["--drop"]);
    mongorestore(server, &sandbox.path("dump"), &["--numInsertionWorkersPerCollection=1"]);
    assert_same(&sandbox.exported()[USERS], &contents(server.uri())[USERS]);
}

#[test]
fn unique_indexes_reject_what_mongodb_would() {
    let server = Mongod::start();
    let unique = |options: &str| format!(r#"{{"name": "u", "unique": true, {options}}}"#);
    assert_rejects(
        &server,
        &unique(r#""key": {"a": 1}"#),
        &["{_id: 1, a: 1}", "{_id: 2, a: 1.0}", "{_id: 3, a: '1'}", "{_id: 4}", "{_id: 5, a: null}"],
        &["2", "5"],
    );
    assert_rejects(
        &server,
        &unique(r#""key": {"a": 1, "b": -1}"#),
        &[
            "{_id: 1, a: 'x#y', b: 'z'}",
            "{_id: 2, a: 'x', b: 'y#z'}",
            "{_id: 3, a: 'x', b: 'y#z'}",
            "{_id: 4, a: [1], b: [2]}",
        ],
        &["3", "4"],
    );
    // The second document loses, so its 3 is free for the third.
    assert_rejects(
        &server,
        &unique(r#""key": {"a": 1}"#),
        &[
            "{_id: 1, a: [1, 2, 2]}",
            "{_id: 2, a: [3, 2]}",
            "{_id: 3, a: 3}",
            "{_id: 4, a: []}",
            "{_id: 5, a: []}",
        ],
        &["2", "5"],
    );
    assert_rejects(
        &server,
        &unique(r#""key": {"a": 1}, "sparse": true"#),
        &["{_id: 1}", "{_id: 2}", "{_id: 3, a: null}", "{_id: 4, a: null}"],
        &["4"],
    );
    assert_rejects(
        &server,
        &unique(r#""key": {"a": 1}, "partialFilterExpression": {"live": true}"#),
        &[
            "{_id: 1, a: 1}",
            "{_id: 2, a: 1, live: true}",
            "{_id: 3, a: 1, live: false}",
            "{_id: 4, a: 1, live: true}",
        ],
        &["4"],
    );
    assert_rejects(
        &server,
        &unique(r#""key": {"a": 1}, "collation": {"locale": "en", "strength": 2}"#),
        &["{_id: 1, a: 'Rene'}", "{_id: 2, a: 'RENE'}", "{_id: 3, a: 'René'}"],
        &["2"],
    );
}

#[test]
fn of_two_equal_ids_the_first_wins_and_the_second_is_kept_whole() {
    let sandbox = Sandbox::new();
    sandbox.write("shop.users.json", "{_id: 7, n: 'first'}\n{_id: '7'}\n{_id: 7.0, n: NumberLong(2)}\n");
    let summary = sandbox.bare(&["migrate", "shop.users.json"]).finish().exits(3).stdout;
    let message =
        "shop.users _id 7.0 (shop.users.json, line 3): duplicate key: an earlier document has the _id 7";
    assert!(summary.contains(message) && summary.contains("dynaport-out/rejects.jsonl"), "{summary}");
    let [line] = &sandbox.journal("rejects.jsonl")[..] else { panic!("there should be one reject") };
    assert_eq!(bson(&line["document"].to_string()), bson("{_id: 7.0, n: NumberLong(2)}"));

    sandbox.run(&["migrate", "shop.users.json"]).json(3);
    assert_same(&sandbox.exported()[USERS], &documents(&["{_id: 7, n: 'first'}", "{_id: '7'}"]));
}

#[test]
fn a_damaged_document_is_kept_as_bytes() {
    let mut users = numbered(3);
    users[1][4] = 0x7e;
    users.push(bson("{_id: [1]}"));
    let sandbox = Sandbox::with(USERS, &users, &[]);
    assert_eq!(sandbox.run(&["migrate", "dump"]).json(3)["collections"][0]["verified"], 2);
    let lines = sandbox.journal("rejects.jsonl");
    assert_eq!(lines[0]["place"], format!("dump/shop/users.bson, byte {}", users[0].len()));
    let kept = bson::Binary::from_base64(lines[0]["bson"].as_str().unwrap(), None).unwrap();
    assert_eq!((kept.bytes, &lines[1]["_id"]), (users[1].clone(), &"[1]".into()));
}

#[test]
fn a_document_that_dynamodb_refuses_is_a_reject() {
    // With their entries, these fit in one batch.
    let sandbox = Sandbox::with(USERS, &numbered(8), &[r#"{"name": "name", "key": {"name": 1}}"#]);
    let refusal = Fault::refuse("ItemCollectionSizeLimitExceededException", "Collection size exceeded");
    // The whole batch, and then the first of its items to be tried alone.
    let faults = Faults::default().on(Operation::BatchWriteItem, 1, refusal.clone());
    sandbox.dynamo.local.set_faults(faults.on(Operation::BatchWriteItem, 2, refusal));
    let rejects = &sandbox.run(&["copy", "dump"]).json(3)["rejects"];
    assert!(rejects["first"][0]["reason"].as_str().unwrap().contains("Collection size exceeded"));

    assert_eq!([USERS, "shop.users--side"].map(|table| sandbox.dynamo.items(table).len()), [7, 2 * 7]);

    let mut accounted_for = sandbox.exported()[USERS].clone();
    accounted_for
        .extend(sandbox.journal("rejects.jsonl").iter().map(|line| bson(&line["document"].to_string())));
    assert_same(&accounted_for, &numbered(8));
}

#[test]
fn migrations_that_share_a_folder_keep_each_others_rejects() {
    let sandbox = Sandbox::new();
    for tenant in ["east", "west"] {
        sandbox.dump(tenant, USERS, &vec![bson(&format!("{{_id: '{tenant}'}}")); 2], &[]);
    }
    for tenant in ["east", "west", "east"] {
        let report = sandbox.run(&["copy", tenant, "--prefix", tenant]).json(3);
        assert_eq!(report["rejects"]["first"][0]["_id"], format!("\"{tenant}\""));
    }
    assert_eq!(sandbox.journal("rejects.jsonl").len(), 2);

    sandbox
        .run(&["copy", "east", "--prefix", "east", "--out", "elsewhere"])
        .warns("lacks 1 of the 1")
        .json(3);
    sandbox.dump("east", USERS, &numbered(1), &[]);
    sandbox.run(&["copy", "east", "--prefix", "east", "--start-over"]).json(0);
    assert_eq!(
        Vec::from_iter(sandbox.journal("rejects.jsonl").iter().map(|line| &line["table"])),
        ["westshop.users"]
    );
}

#[test]
fn targets_that_share_a_folder_and_a_prefix_keep_each_others_rejects() {
    let sandbox = Sandbox::with(USERS, &[numbered(1), numbered(1)].concat(), &[]);
    for target in ["local:east.db", "local:west.db"] {
        sandbox.bare(&["copy", "dump", "--target", target]).finish().exits(3);
    }
    let lines = sandbox.journal("rejects.jsonl");
    assert!(lines.len() == 2 && lines[0]["target"] != lines[1]["target"], "{lines:?}");
}

#[test]
fn no_checkpoint_passes_a_reject_that_the_disk_had_no_room_for() {
    let users = [numbered(1), numbered(3000)].concat();
    let sandbox = Sandbox::with(USERS, &users, &[]);
    sandbox.run(&["plan", "dump"]).json(3);
    let copy =
        ["copy", "dump", "--plan", "dynaport-out/plan.toml", "--json", "--target", &sandbox.dynamo.url];
    let mut without_room = sandbox.program("/bin/sh");
    without_room.args(["-c", r#"trap '' XFSZ; ulimit -f 0; exec "$0" "$@""#, env!("CARGO_BIN_EXE_dynaport")]);
    without_room.args(copy).finish().fails(1, &["cannot write dynaport-out/rejects.jsonl"]);

    sandbox.bare(&copy).finish().json(3);
    assert_eq!(sandbox.journal("rejects.jsonl").len(), 1);
}
