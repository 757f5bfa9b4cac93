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
