//! An export replaces only an earlier export, and says what it lacks.

use dynaport_local::Operation::Scan;
use dynaport_local::{Fault, Faults, Hold};

use crate::support::*;

const EXPORT: [&str; 3] = ["export", "--format", "dump"];

#[test]
fn a_folder_that_is_not_an_export_is_left_alone() {
    let sandbox = Sandbox::with("shop.users", &numbered(3), &[]);
    sandbox.run(&["migrate", "dump", "--out", "."]).json(0);
    sandbox.dynamo.delete("shop.users", &sandbox.dynamo.item("shop.users", "name", "n0"));
    sandbox.run(&[&EXPORT[..], &["--out", "."]].concat()).fails(2, &["dump", "left alone"]);
    assert_same(&contents(sandbox.path("dump"))["shop.users"], &numbered(3));
}

#[test]
fn a_second_export_replaces_only_the_collections_that_it_selects() {
    let sandbox = Sandbox::with("shop.users", &numbered(3), &[]);
    sandbox.dump("dump", "blog.posts", &numbered(2), &[]);
    sandbox.run(&EXPORT).fails(2, &["nothing has been copied"]);
    sandbox.run(&["migrate", "dump"]).json(0);
    assert_eq!(sandbox.exported().len(), 2);

    for table in ["shop.users", "blog.posts"] {
        sandbox.dynamo.delete(table, &sandbox.dynamo.item(table, "name", "n0"));
    }
    sandbox.run(&[&EXPORT[..], &["--ns", "blog.*"]].concat()).json(0);
    sandbox
        .run(&[&EXPORT[..], &["--ns", "wiki.*"]].concat())
        .fails(2, &["nothing that this target holds is selected; check --ns"]);
    let kept = contents(sandbox.path("dynaport-out/dump"));
    assert_eq!([kept["blog.posts"].len(), kept["shop.users"].len()], [1, 3]);
}

#[test]
fn an_export_of_a_table_that_is_being_written_is_no_success() {
    let sandbox = Sandbox::with("shop.users", &numbered(3), &[]);
    sandbox.run(&["copy", "dump"]).json(0);
    let (dynamo, user) = (&sandbox.dynamo, sandbox.dynamo.item("shop.users", "name", "n0"));
    for format in ["dump", "s3"] {
        let hold = Hold::default();
        dynamo
            .local
            .set_faults(Faults::default().on(Scan, 2, Fault::Hold(hold.clone())).in_table("shop.users"));
        let export = std::thread::scope(|scope| {
            let export = scope.spawn(|| sandbox.run(&["export", "--format", format]));
            wait_until(|| hold.arrived() > 0 || export.is_finished());
            dynamo.put("shop.users", &user, [("name", text(format))]);
            block_on(hold.release());
            export.join().unwrap()
        });
        assert_eq!(export.json(3)["changed"][0], "shop.users");
    }
}

#[test]
fn every_unreadable_item_is_listed_and_the_rest_exported() {
    let sandbox = Sandbox::with("shop.users", &numbered(40), &[]);
    sandbox.run(&["copy", "dump"]).json(0);
    for item in &sandbox.dynamo.items("shop.users")[..30] {
        sandbox.dynamo.put("shop.users", item, [("$shape", text("damaged"))]);
    }
    let export = sandbox.run(&EXPORT).json(3);
    assert_eq!(export["unreadable"]["count"], 30);
    assert_eq!(sandbox.journal("unreadable.jsonl").len(), 30);
    assert_eq!(contents(sandbox.path("dynaport-out/dump"))["shop.users"].len(), 10);
}

#[test]
fn known_gaps_are_warned_of() {
    let sandbox = Sandbox::with("shop.users", &documents(&["{_id: 'a'}", "{_id: 'a'}", "{_id: 'b'}"]), &[]);
    sandbox.run(&["copy", "dump"]).json(3);
    sandbox.dynamo.delete("shop.users", &sandbox.dynamo.item("shop.users", "_id", "b"));
    sandbox.run(&["verify", "dump"]).json(3);
    sandbox
        .run(&EXPORT)
        .warns("rejected 1 of the source's documents")
        .warns("differed from the source")
        .json(0);
}

#[test]
fn an_export_has_what_the_application_created_and_not_what_it_dropped() {
    let sandbox = Sandbox::with("shop.users", &numbered(3), &[]);
    sandbox.run(&["copy", "dump"]).json(0);
    let gateway = sandbox.serve(&["--allow-drop"]);
    let client = gateway.client();
    let collection = |name| client.database("shop").collection::<bson::Document>(name);
    block_on(collection("notes").insert_one(bson::doc! { "_id": 1 })).unwrap();
    block_on(collection("users").drop()).unwrap();
    assert_eq!(sandbox.exported(), Contents::from([("shop.notes".into(), documents(&["{_id: 1}"]))]));
}
