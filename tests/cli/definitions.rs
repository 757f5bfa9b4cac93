//! What a gateway defines, as `verify`, `status` and `export` see it.

use bson::doc;
use serde_json::json;

use crate::support::*;

#[test]
fn the_other_commands_follow_what_a_gateway_creates_indexes_and_drops() {
    let sandbox = Sandbox::with("shop.users", &numbered(5), &[r#"{"name": "old", "key": {"old": 1}}"#]);
    sandbox.dump("dump", "shop.doomed", &numbered(2), &[]);
    sandbox.run(&["migrate", "dump"]).json(0);
    let gateway = sandbox.serve(&["--allow-drop"]);
    let shop = gateway.client().database("shop");
    for command in [
        doc! { "createIndexes": "users", "indexes": [{ "key": { "name": 1 }, "name": "new", "unique": true }] },
        doc! { "dropIndexes": "users", "index": "old" },
        doc! { "create": "first", "viewOn": "users", "pipeline": [{ "$limit": 1 }] },
        doc! { "insert": "draft", "documents": [{ "_id": 1 }] },
        doc! { "drop": "doomed" },
    ] {
        block_on(shop.run_command(command)).unwrap();
    }
    let rename = doc! { "renameCollection": "shop.draft", "to": "shop.notes" };
    block_on(gateway.client().database("admin").run_command(rename)).unwrap();

    assert_eq!(
        sandbox.run(&["verify", "dump", "--ns", "shop.users"]).json(0)["collections"][0]["verified"],
        5
    );
    assert_eq!(sandbox.run(&["verify", "dump"]).json(3)["differences"]["count"], 2 * 2);
    sandbox.run(&["verify", "dump", "--repair"]).fails(2, &["shop.doomed", "dropped"]);

    let status = sandbox.run(&["status"]).json(0);
    let rows = status["collections"].as_array().unwrap().iter();
    let rows = Vec::from_iter(rows.map(|row| json!([row["namespace"], row["state"], row["documents"]])));
    assert_eq!(rows, [json!(["shop.notes", "created", 1]), json!(["shop.users", "verified", 5])]);
    assert_eq!(status["views"], json!(["shop.first"]));

    let exported = sandbox.exported();
    assert_eq!((exported["shop.notes"].len(), exported["shop.users"].len()), (1, 5));
    assert!(!exported.contains_key("shop.doomed"));
    let metadata = |name| sandbox.read(&format!("dynaport-out/dump/shop/{name}.metadata.json"));
    assert!(metadata("users").contains(r#""new""#) && !metadata("users").contains(r#""old""#));
    assert!(metadata("first").contains("viewOn"));
}

#[test]
fn a_gateway_sweeps_a_verified_copy_and_verify_expects_that() {
    let sessions =
        ["{_id: 1, at: ISODate('2001-01-01T00:00:00Z')}", "{_id: 2, at: ISODate('2999-01-01T00:00:00Z')}"];
    let indexes = [
        r#"{"name": "at", "key": {"at": 1}, "expireAfterSeconds": 60}"#,
        r#"{"name": "u", "key": {"at": -1}, "unique": true}"#,
    ];
    let sandbox = Sandbox::with("app.sessions", &documents(&sessions), &indexes);
    sandbox.run(&["migrate", "dump"]).json(0);
    let _gateway = sandbox.serve(&[]);
    let is_swept = |_| {
        std::thread::sleep(std::time::Duration::from_millis(250));
        sandbox.dynamo.items("app.sessions").len() == 1
    };
    assert!((0..480).any(is_swept));
    let row = &sandbox.run(&["verify", "dump"]).json(0)["collections"][0];
    assert_eq!([&row["verified"], &row["expired"]], [1, 1]);
}
