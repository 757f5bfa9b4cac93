//! Servers that are not there or do not let us in, and secrets that must not get out.

use std::fs;
use std::path::Path;

use bson::doc;
use dynaport_local::{Fault, Faults, Operation};
use dynaport_testkit::Mongod;
use tokio::net::TcpSocket;

use crate::support::*;

const SECRET: &str = "hunter2hunter2";
const AWS_SECRETS: [(&str, &str); 3] =
    [("AWS_ACCESS_KEY_ID", "AKIDEXAMPLE"), ("AWS_SECRET_ACCESS_KEY", SECRET), ("AWS_SESSION_TOKEN", SECRET)];

/// Runs a command with AWS secrets set, and asserts that no output, file or record has the secret.
#[track_caller]
fn discreetly(sandbox: &Sandbox, arguments: &[&str]) -> Run {
    let run = sandbox.bare(arguments).args(["--json", "--verbose"]).envs(AWS_SECRETS).finish();
    let tables = sandbox.dynamo.tables();
    let items = Vec::from_iter(tables.iter().map(|table| sandbox.dynamo.items(table)));
    for trace in [format!("{run:?}"), format!("{items:?}"), files(&sandbox.path(""))] {
        assert!(!trace.contains(SECRET), "{arguments:?} let the secret out: {trace:.2000}");
    }
    run
}

fn files(path: &Path) -> String {
    match fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => String::from_utf8_lossy(&fs::read(path).unwrap()).into_owned(),
    }
}

/// An address that refuses connections, and that no other test can take while the socket lives.
fn closed_port() -> (TcpSocket, String) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

#[test]
fn mongodb_credentials() {
    let (sandbox, server) = (Sandbox::new(), Mongod::start_with(&["--auth"]));
    let create = doc! { "createUser": "ann", "pwd": SECRET, "roles": ["root"] };
    block_on(client(&server).database("admin").run_command(create)).unwrap();
    let host = format!("127.0.0.1:{}", server.port());
    let uri = format!("mongodb://ann:{SECRET}@{host}");
    block_on(async {
        let users = mongodb::Client::with_uri_str(&uri).await?.database("shop").collection("users");
        users.insert_one(doc! { "_id": 1 }).await
    })
    .unwrap();

    let run = |command: &str, source: &str| {
        discreetly(&sandbox, &[command, source, "--target", &sandbox.dynamo.url])
    };
    run("migrate", &format!("mongodb://ann:{SECRET}x@{host}")).fails(1, &[&host, "authentication failed"]);
    run("migrate", &server.uri()).fails(1, &[&host, "not authorized"]);
    assert_eq!(sandbox.dynamo.tables(), [""; 0]);
    for command in ["plan", "migrate", "verify"] {
        assert_eq!(run(command, &uri).json(0)["collections"][0]["documents"], 1);
    }
}

#[test]
fn a_mistyped_uri_is_not_repeated() {
    let (sandbox, (_socket, host)) = (Sandbox::new(), closed_port());
    let uri = format!("mongodb://ann:{SECRET}@{host}");
    for source in [
        format!("mongo://ann:{SECRET}@{host}"),
        format!("mongodb:/ann:{SECRET}@{host}"),
        format!("ann:{SECRET}@{host}"),
        format!("mongodb://ann:{SECRET}%zz@{host}"),
        format!("mongodb://ann:a@{SECRET}@{host}"),
        format!("{uri}/?unknownPassword={SECRET}"),
    ] {
        discreetly(&sandbox, &["migrate", &source]).fails(2, &[]);
    }
    discreetly(&sandbox, &["status", &uri]).fails(2, &["unexpected argument"]);
    discreetly(&sandbox, &["status", "--target", &uri]).fails(2, &["--target"]);
    discreetly(&sandbox, &["status", "--target", &format!("http://ann:{SECRET}@{host}")])
        .fails(2, &["--target"]);
}

#[test]
fn an_unreachable_source() {
    let (sandbox, (_socket, host)) = (Sandbox::new(), closed_port());
    let uri = format!("mongodb://ann:{SECRET}@{host}/?serverSelectionTimeoutMS=500");
    discreetly(&sandbox, &["migrate", &uri]).fails(1, &[&host, "cannot reach"]);
}

#[test]
fn an_unreachable_target() {
    let (sandbox, (_socket, host)) = (Sandbox::with("shop.users", &numbered(1), &[]), closed_port());
    discreetly(&sandbox, &["migrate", "dump", "--target", &format!("http://{host}")])
        .fails(1, &[&host, "cannot reach"]);
    let elsewhere = format!("{}/not/dynamodb", sandbox.dynamo.url);
    discreetly(&sandbox, &["migrate", "dump", "--target", &elsewhere])
        .fails(1, &["does not answer like DynamoDB"]);
}

/// The sandbox's `AWS_ENDPOINT_URL` makes its endpoint stand in for AWS.
#[test]
fn aws_credentials() {
    let sandbox = Sandbox::with("shop.users", &numbered(1), &[]);
    let local = &sandbox.dynamo.local;
    let migrate = ["migrate", "dump", "--target", "aws:eu-west-1"];
    sandbox.bare(&["migrate", "dump", "--target", "aws", "--json"]).finish().fails(2, &["no AWS Region"]);
    sandbox.bare(&migrate).arg("--json").finish().fails(1, &["no usable AWS credentials"]);
    assert!(local.counters().requests.is_empty());

    // AWS quotes the request that it expected, session token and all.
    let quoting = format!("The Canonical String should have been x-amz-security-token:{SECRET}");
    for (operation, code) in [
        (Operation::DescribeTable, "UnrecognizedClientException"),
        (Operation::DescribeTable, "InvalidSignatureException"),
        (Operation::BatchWriteItem, "ExpiredTokenException"),
    ] {
        local.set_faults(Faults::default().starting_at(operation, 1, Fault::refuse(code, &quoting)));
        discreetly(&sandbox, &migrate).fails(1, &["does not accept the AWS credentials", code]);
    }
    local.set_faults(Faults::default().on(Operation::BatchWriteItem, 1, Fault::Throttle));
    let run = discreetly(&sandbox, &migrate);
    assert!(run.stderr.contains("retrying BatchWriteItem on shop.users"), "{}", run.stderr);
    assert_eq!(run.json(0)["collections"][0]["verified"], 1);
}
