//! The URIs that applications have, the services that are not MongoDB, and the check of a server.

use bson::spec::BinarySubtype::Generic;
use bson::{Binary, doc};
use dynaport_mongo::{SourceCheck, SourceVerdict, checkup};
use dynaport_testkit::mock_server;

use super::*;

#[test]
fn the_applications_own_uri_is_accepted() {
    let migration = Migration::new();
    migration.mongo(&["{insert: 'notes', documents: [{_id: 1}]}"]);
    let plan = |options: &str| migration.sandbox.run(&["plan", &format!("{}?{options}", migration.uri)]);
    let decompressed = |compressor: &str| {
        let status = send(&migration.admin(), "{serverStatus: 1}").unwrap();
        let counts = ["network", "compression", compressor, "decompressor"];
        counts.iter().fold(&status, |part, name| part.get_document(name).unwrap()).get_i64("bytesIn").unwrap()
    };
    for compressor in ["zstd", "snappy", "zlib"] {
        plan(&format!("compressors=lz4,{compressor}")).json(0);
        assert!(decompressed(compressor) > 0, "{compressor}");
    }
    let run = plan("timeoutMS=30000&uuidRepresentation=standard&socketTimeoutMS=30000&waitQueueMultiple=2")
        .exits(0);
    for name in ["`timeoutMS`", "`socketTimeoutMS`", "`waitQueueMultiple`"] {
        assert_eq!(run.stderr.matches(name).count(), 1, "{}", run.stderr);
    }
    plan("tlsAllowInvalidHostnames=true").fails(2, &["`tlsAllowInvalidHostnames`", "security"]);
}

/// MongoDB's free edition lacks the mechanism, so a mock takes the signature.
#[test]
fn aws_authentication_signs_with_the_environments_credentials() {
    let signature = Arc::new(Mutex::new(String::new()));
    let taken = signature.clone();
    let port = mock_server(move |command| {
        let Ok(payload) = command.get_binary_generic("payload") else { return doc! { "databases": [] } };
        let payload = Document::from_reader(&payload[..]).unwrap();
        let binary = |bytes| Binary { subtype: Generic, bytes };
        let Ok(nonce) = payload.get_binary_generic("r") else {
            *taken.lock().unwrap() = payload.get_str("a").unwrap().into();
            return doc! { "conversationId": 1, "done": true, "payload": binary(Vec::new()) };
        };
        let challenge = doc! { "s": binary(nonce.repeat(2)), "h": "localhost" };
        doc! { "conversationId": 1, "done": false, "payload": binary(challenge.to_vec().unwrap()) }
    });
    let uri = format!("mongodb://127.0.0.1:{port}/?authSource=%24external&authMechanism=MONGODB-AWS");
    let credentials = [("AWS_ACCESS_KEY_ID", "AKIDTEST"), ("AWS_SECRET_ACCESS_KEY", "secret")];
    let run = Sandbox::new().command(&["plan", &uri]).envs(credentials).finish();
    assert!(signature.lock().unwrap().contains("Credential=AKIDTEST/"), "{run:?}");
    assert!(!run.stderr.contains("authentication"), "{run:?}");
}

/// As through a tunnel: only the reply names the service's host.
#[test]
fn documentdb_and_cosmos_db_are_told_to_use_a_dump() {
    let sandbox = Sandbox::new();
    for (member, name) in [
        ("a.docdb.amazonaws.com:27017", "Amazon DocumentDB"),
        ("a.mongo.cosmos.azure.com:10255", "Cosmos DB"),
    ] {
        let port = mock_server(move |_| doc! { "setName": "rs0", "hosts": [member], "me": member });
        let uri = format!("mongodb://127.0.0.1:{port}/shop?directConnection=true");
        sandbox.run(&["migrate", &uri]).fails(2, &[name, "mongodump"]);
        sandbox.run(&["cutover", &uri]).fails(2, &[name]);
        let failure = only_failure(&uri, false);
        assert!(failure.finding.contains(name) && failure.remedy.unwrap().contains("mongodump"));
    }
}

#[test]
fn a_checkup_passes_a_replica_set() {
    let migration = Migration::new();
    let checks = block_on(checkup(&format!("{}?timeoutMS=1", migration.uri), true));
    let names =
        ["connection", "options", "version", "privileges", "topology", "change streams", "oplog window"];
    assert_eq!(Vec::from_iter(checks.iter().map(|check| check.name)), names);
    assert!(checks.iter().all(|check| check.verdict != SourceVerdict::Fail), "{checks:?}");
    assert!(checks.iter().all(|check| check.remedy.is_none() == (check.verdict == SourceVerdict::Pass)));
}

#[test]
fn a_checkup_gives_each_failure_its_remedy_and_no_password() {
    let server = Mongod::start_with(&["--auth"]);
    let uri = |user: &str, database| {
        server.uri().replace("://", &format!("://{user}@")) + database + "?authSource=admin"
    };
    send(&client(&server).database("admin"), "{createUser: 'root', pwd: 'hunter2', roles: ['root']}")
        .unwrap();
    let root = block_on(Client::with_uri_str(uri("root:hunter2", "/"))).unwrap();
    let reader = "{createUser: 'reader', pwd: 'hunter2', roles: [{role: 'read', db: 'mine'}]}";
    send(&root.database("admin"), reader).unwrap();
    ["mine", "theirs"].iter().for_each(|name| drop(send(&root.database(name), "{create: 'c'}").unwrap()));

    let checks = block_on(checkup(&uri("reader:hunter2", "/"), false));
    assert!(checks.iter().all(|check| check.verdict == SourceVerdict::Pass), "{checks:?}");
    assert!(checks.iter().any(|check| check.finding.contains("read@mine")), "{checks:?}");
    for (uri, is_followed, name, remedy) in [
        (uri("reader:hunter3", "/mine"), false, "connection", "password"),
        (uri("reader:hunter@2", "/mine"), false, "connection", "percent-encode"),
        (uri("reader:hunter2", "/theirs"), false, "privileges", "`read` role"),
        (format!("{}/mine", server.uri()), false, "privileges", "`read` role"),
        (uri("reader:hunter2", "/mine"), true, "change streams", "rs.initiate()"),
    ] {
        let failure = only_failure(&uri, is_followed);
        assert!(failure.name == name && failure.remedy.as_ref().unwrap().contains(remedy), "{failure:?}");
    }
}

#[track_caller]
fn only_failure(uri: &str, is_followed: bool) -> SourceCheck {
    let checks = block_on(checkup(uri, is_followed));
    let failures = Vec::from_iter(checks.iter().filter(|check| check.verdict == SourceVerdict::Fail));
    assert!(failures.len() == 1 && !format!("{checks:?}").contains("hunter"), "{checks:?}");
    failures[0].clone()
}
