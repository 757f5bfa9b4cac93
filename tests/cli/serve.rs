//! `serve` and `user`: the guards, the options and the signal.

use std::fs::File;

use bson::{Document, doc};
use dynaport_testkit::tool;
use mongodb::error::{ErrorKind, Result};
use mongodb::{Client, Collection};

use crate::support::{Finish, Gateway, Sandbox, block_on};

fn pets(gateway: &Gateway) -> Collection<Document> {
    gateway.client().database("test").collection("pets")
}

fn code<T>(result: Result<T>) -> Option<i32> {
    match *result.err()?.kind {
        ErrorKind::Command(error) => Some(error.code),
        other => panic!("{other}"),
    }
}

#[test]
fn an_open_address_needs_users_and_bad_files_are_named() {
    let sandbox = Sandbox::new();
    sandbox.write("users", "# Who may log in.\nada read-write hunter2\n");
    for (options, words) in [
        (["--listen", "0.0.0.0:0"], "--allow-anonymous"),
        (["--users", "users"], "users: line 2"),
        (["--users", "absent"], "cannot read absent"),
        (["--tls-cert", "users"], "users holds no certificate"),
    ] {
        let run = sandbox.run(&[&["serve"], &options[..]].concat());
        assert!(!run.stderr.contains("hunter2"));
        run.fails(2, &[words]);
    }
    sandbox.write("password", "correct-horse\n");
    let password = File::open(sandbox.path("password")).unwrap();
    sandbox.write("users", sandbox.bare(&["user", "ada"]).stdin(password).finish().exits(0).stdout);
    sandbox
        .run(&["serve", "--listen", "0.0.0.0:0", "--users", "users"])
        .fails(2, &["--tls-cert", "--allow-plaintext"]);
    assert!(sandbox.dynamo.tables().is_empty());
}

#[test]
fn a_user_logs_in_over_tls() {
    let sandbox = Sandbox::new();
    let certify = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key.pem \
                   -out cert.pem -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:false";
    tool("openssl").current_dir(sandbox.path("")).args(certify.split_whitespace()).finish().exits(0);
    sandbox.write("password", "correct-horse\n");
    let password = File::open(sandbox.path("password")).unwrap();
    sandbox.write("users", sandbox.bare(&["user", "ada"]).stdin(password).finish().exits(0).stdout);

    let gateway =
        sandbox.serve(&["--users", "users", "--tls-cert", "cert.pem", "--tls-key", "key.pem", "-v"]);
    let insert = |login: &str| {
        let uri = gateway.uri.replace("://", &format!("://{login}"));
        let uri = format!("{uri}&tlsCAFile={}", sandbox.path("cert.pem").display());
        let client = block_on(Client::with_uri_str(uri)).unwrap();
        block_on(client.database("test").collection("pets").insert_one(doc! { "name": "Rex" }))
    };
    assert_eq!(code(insert("")), Some(13));
    assert_eq!(code(insert("ada:correct-horse@")), None);
    let log = gateway.log();
    assert!(log.contains("insert") && !log.contains("horse") && !log.contains("Rex"), "{log}");
}

#[test]
fn dropping_and_scanning_follow_the_options() {
    let sandbox = Sandbox::new();
    let strict = sandbox.serve(&["--scans", "deny"]);
    assert_eq!(code(block_on(pets(&strict).drop())), None);
    block_on(pets(&strict).insert_one(doc! { "name": "Rex" })).unwrap();
    assert_eq!(code(block_on(pets(&strict).drop())), Some(13));
    assert_eq!(code(block_on(pets(&strict).find_one(doc! { "name": "Rex" }))), Some(291));
    assert_eq!(strict.terminate(), Some(0));

    let lenient = sandbox.serve(&["--allow-drop"]);
    for name in ["Rex", "Tom"] {
        assert_eq!(
            block_on(pets(&lenient).find_one(doc! { "name": name })).unwrap().is_some(),
            name == "Rex"
        );
    }
    assert_eq!(lenient.log().matches("test.pets by {name}").count(), 1);
    assert_eq!(code(block_on(pets(&lenient).drop())), None);
}
