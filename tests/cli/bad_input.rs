//! A source that cannot be read gets one message, with the place, before any table exists.

use std::fs;

use dynaport_testkit::{Mongod, tool};

use crate::support::*;

#[track_caller]
fn assert_refused(sandbox: &Sandbox, source: &str, words: &[&str]) {
    for command in ["plan", "migrate"] {
        sandbox.run(&[command, source]).fails(2, words);
    }
    assert_eq!(sandbox.dynamo.tables(), [""; 0]);
}

#[test]
fn a_truncated_dump() {
    let users = numbered(3);
    let sandbox = Sandbox::with("shop.orders", &users, &[]);
    let (whole, last) = (users.concat(), 2 * users[0].len());
    for length in [last + 2, whole.len() - 1] {
        sandbox.write("dump/shop/users.bson", &whole[..length]);
        assert_refused(&sandbox, "dump", &[&format!("dump/shop/users.bson, byte {last}")]);
    }
}

#[test]
fn a_truncated_archive() {
    let (sandbox, server) = (Sandbox::with("shop.users", &numbered(500), &[]), Mongod::start());
    mongorestore(&server, &sandbox.path("dump"), &[]);
    for options in [&["--archive=cut.archive"][..], &["--archive=cut.archive", "--gzip"]] {
        tool("mongodump")
            .current_dir(sandbox.path(""))
            .args(["--uri", &server.uri()])
            .args(options)
            .finish()
            .exits(0);
        let whole = fs::read(sandbox.path("cut.archive")).unwrap();
        for length in [20, whole.len() / 2, whole.len() - 12] {
            sandbox.write("cut.archive", &whole[..length]);
            assert_refused(&sandbox, "cut.archive", &["cut.archive"]);
        }
    }
}

#[test]
fn malformed_json() {
    let sandbox = Sandbox::new();
    for (text, place) in [
        ("{\"_id\": 1}\n{\"_id\": 2,, }\n{\"_id\": 3}\n", "line 2"),
        ("[{\"_id\": 1},\n{\"_id\": 2}", "line 2"),
        ("{\"_id\": 1}\n\n{\"_id\": {\"$oid\": \"short\"}}\n", "line 3"),
    ] {
        sandbox.write("users.json", text);
        assert_refused(&sandbox, "users.json", &["users.json", place]);
    }
}

#[test]
fn malformed_metadata() {
    let sandbox = Sandbox::with("shop.users", &numbered(1), &[r#"{"name": "cut", "key""#]);
    assert_refused(&sandbox, "dump", &["dump/shop/users.metadata.json"]);
}

#[test]
fn empty_files_are_valid_but_suspect() {
    let sandbox = Sandbox::with("shop.users", &numbered(1), &[]);
    for (source, file) in [("dump", "dump/shop/users.metadata.json"), ("orders.json", "orders.json")] {
        sandbox.write(file, "");
        sandbox.run(&["migrate", source]).warns(&format!("{file} is empty")).json(0);
    }
}

#[test]
fn a_source_that_is_absent_or_empty() {
    let sandbox = Sandbox::new();
    assert_refused(&sandbox, "nowhere", &["nowhere"]);
    fs::create_dir(sandbox.path("empty")).unwrap();
    assert_refused(&sandbox, "empty", &["empty"]);
}

#[test]
fn a_data_file_that_is_not_read_is_named_and_the_rest_is_migrated() {
    let sandbox = Sandbox::new();
    sandbox.write("users.json", "{\"_id\": 1}\n{\"_id\": 2}\n");
    let strays = ["2023/orders.json", "old/orders.csv", "orders.json.lz4"];
    strays.iter().for_each(|stray| sandbox.write(stray, "{}"));
    // The output folder lies inside this source, and is no part of it.
    for command in [&["plan"][..], &["copy"], &["migrate"], &["verify"], &["export", "--format", "s3"]] {
        let result = sandbox.run(&[command, &["."]].concat()).warns("orders.csv is not read").json(3);
        let unread = &result["unread"];
        assert!(
            unread.as_array().unwrap().len() == 3 && strays.iter().all(|it| unread.to_string().contains(it)),
            "{unread}"
        );
    }
    assert_eq!(sandbox.dynamo.items("test.users").len(), 2);
    assert!(sandbox.bare(&["plan", "."]).finish().exits(3).stdout.contains("2023/orders.json"));
    sandbox.run(&["verify", ".", "--ns", "test.users"]).json(0);
}

#[test]
fn a_stored_query_keeps_its_type_unless_the_export_is_said_to_be_legacy() {
    for (options, is_document) in [(&[][..], true), (&["--json-dialect", "legacy"], false)] {
        let sandbox = Sandbox::new();
        sandbox.write("saved.json", r#"{"_id": 1, "name": {"$regex": "^a", "$options": "i"}}"#);
        let run = sandbox.run(&[&["migrate", "saved.json"], options].concat()).exits(0);
        assert_eq!(run.stderr.contains("--json-dialect"), is_document);
        assert_eq!(sandbox.dynamo.items("test.saved")[0]["name"].is_m(), is_document);
    }
}
