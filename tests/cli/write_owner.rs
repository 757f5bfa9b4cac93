//! A copy and the application never write to one collection at once, and neither undoes the other.

use bson::{Document, doc};
use dynaport_local::Operation::BatchWriteItem;
use dynaport_local::{Fault, Faults};

use crate::support::*;

const USERS: &str = "shop.users";
const OPEN: &str = r#"{"target":{"cut_over":false}}"#;

fn write_owner(sandbox: &Sandbox) -> String {
    sandbox.run(&["status"]).json(0)["collections"][0]["custody"].to_string()
}

#[test]
fn a_collection_is_closed_until_its_copy_is_whole_and_no_copy_replaces_one_that_was_cut_over() {
    let sandbox = Sandbox::with(USERS, &numbered(30), &[]);
    let local = &sandbox.dynamo.local;
    local.set_faults(Faults::default().starting_at(BatchWriteItem, 1, Fault::Throttle));
    assert!(
        sandbox.command(&["copy", "dump"]).kill_when(|| local.counters().requests_of(BatchWriteItem) > 0)
    );
    local.set_faults(Faults::default());
    assert_eq!(write_owner(&sandbox), r#""copying""#);
    let gateway = sandbox.serve(&[]);
    let users = gateway.client().database("shop").collection::<Document>("users");
    for filter in [doc! {}, doc! {"_id": 1}] {
        let refusal = block_on(users.count_documents(filter)).unwrap_err().to_string();
        assert!(refusal.contains("until its copy has finished"), "{refusal}");
    }

    sandbox.run(&["copy", "dump"]).json(0);
    assert_eq!((write_owner(&sandbox), block_on(users.count_documents(doc! {})).unwrap()), (OPEN.into(), 30));

    let item = sandbox.dynamo.item("dynaport-catalog", "$pk", "collection");
    let state = item["state"].as_s().unwrap().replace(r#""origin":{"copied""#, r#""origin":{"cut_over""#);
    sandbox.dynamo.put("dynaport-catalog", &item, [("state", text(&state))]);
    for arguments in [&["copy", "dump"][..], &["copy", "dump", "--start-over", "--discard-writes"]] {
        sandbox.run(arguments).fails(2, &[USERS, "cut over"]);
    }
}

#[test]
fn starting_over_discards_later_writes_only_when_told_to() {
    let sandbox = Sandbox::with(USERS, &numbered(3), &[]);
    let dynamo = &sandbox.dynamo;
    sandbox.run(&["copy", "dump"]).json(0);
    let item = dynamo.item(USERS, "name", "n1");
    let rewrite = || dynamo.put(USERS, &item, [("$rev", text("later"))]);
    let changes: [(&dyn Fn(), _); 2] =
        [(&rewrite, "written after"), (&|| dynamo.delete(USERS, &item), "deleted after")];
    for (change, words) in changes {
        change();
        let before = dynamo.items(USERS);
        sandbox.run(&["copy", "dump", "--start-over"]).fails(2, &[USERS, words, "--discard-writes"]);
        assert_eq!((dynamo.items(USERS), write_owner(&sandbox)), (before, OPEN.into()));
        sandbox.run(&["migrate", "dump", "--start-over", "--discard-writes"]).json(0);
    }
}
