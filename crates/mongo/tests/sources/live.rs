//! A live server.

use std::net::TcpListener;

use bson::oid::ObjectId;
use bson::{Bson, DateTime, bson, doc};
use dynaport_mongo::{Range, Slice, Source};
use dynaport_testkit::Mongod;

use crate::support::*;

/// One `_id` of each kind, in MongoDB's order with or without a collation.
fn mixed_ids() -> Vec<Bson> {
    let object_id = ObjectId::from_bytes([7; 12]);
    let ids = bson!([
        Bson::MinKey, null, f64::NAN, 1, 2.5, 3_i64, "", "a", "b", { "a": 1 }, object_id, false,
        DateTime::from_millis(0), Bson::MaxKey
    ]);
    ids.as_array().unwrap().clone()
}

fn layouts() -> [(&'static str, bson::Document); 5] {
    let collation = doc! { "locale": "en", "strength": 2 };
    let clustered = doc! { "key": { "_id": 1 }, "unique": true };
    [
        ("plain", doc! {}),
        ("collated", doc! { "collation": &collation }),
        ("capped", doc! { "capped": true, "size": 100_000_000 }),
        ("clustered", doc! { "clusteredIndex": &clustered }),
        ("clustered_collated", doc! { "clusteredIndex": clustered, "collation": collation }),
    ]
}

async fn create(database: &mongodb::Database, name: &str, options: bson::Document) {
    let mut command = doc! { "create": name };
    command.extend(options);
    database.run_command(command).await.unwrap();
}

#[tokio::test]
async fn resuming_and_ranges_cross_the_types_of_id() {
    let server = Mongod::start();
    let database = connect(&server).await.database("db");
    let few = encode(mixed_ids().into_iter().map(|id| doc! { "_id": id }));
    let many = encode((10..30_010).map(|n: i32| match n % 3 {
        0 => doc! { "_id": n },
        1 => doc! { "_id": format!("{}{n}", ["c", "D", "e"][n as usize / 3 % 3]) },
        _ => doc! { "_id": ObjectId::from_parts(n as u32, [0; 5], [0; 3]) },
    }));
    for (name, options) in layouts() {
        create(&database, name, options).await;
        insert(&database, name, &Vec::from_iter(few.iter().rev().cloned())).await;
        let namespace = format!("db.{name}");
        let small = open_only(server.uri(), &[&namespace]).await.unwrap();
        assert_eq!(bytes_of(&records(&small, &namespace, None).await), few, "{name}");
        assert_eq!(small.split(&namespace.parse().unwrap(), 8).await.unwrap(), [Range::default()]);
        assert!(small.collections()[0].indexes.is_empty(), "{name}");
        assert_resumes(&small, &namespace, 1).await;

        insert(&database, name, &many).await;
        assert_ranges_cover(&open_only(server.uri(), &[&namespace]).await.unwrap(), few.len() + many.len())
            .await;
    }
}

async fn assert_ranges_cover(source: &Source, count: usize) {
    let namespace = &source.collections()[0].namespace;
    let saved = serde_json::to_string(&source.split(namespace, 8).await.unwrap()).unwrap();
    let ranges: Vec<Range> = serde_json::from_str(&saved).unwrap();
    assert_eq!(ranges.len(), 3);
    let mut slices: Vec<_> =
        ranges.into_iter().map(|range| Slice { namespace: namespace.clone(), range, after: None }).collect();
    let parts = read(source, slices.clone()).await.unwrap();
    let whole = records(source, &namespace.to_string(), None).await;
    assert_eq!(whole.len(), count);
    assert!(bytes_of(&parts.concat()) == bytes_of(&whole), "{namespace} in {saved}");

    for (slice, part) in slices.iter_mut().zip(&parts) {
        slice.after = Some(part[part.len() - 3].position.clone());
    }
    for (rest, part) in read(source, slices).await.unwrap().iter().zip(&parts) {
        assert_eq!(bytes_of(rest), bytes_of(&part[part.len() - 2..]), "{namespace}");
    }
}

#[tokio::test]
async fn odd_documents_survive_and_so_does_a_lost_cursor() {
    let server = Mongod::start_with(&["--setParameter", "enableTestCommands=1"]);
    let client = connect(&server).await;
    // An `_id` that is not UTF-8, and a repeated name.
    let odd = b"\x1E\0\0\0\x02_id\0\x02\0\0\0\xFF\0\x10a\0\x01\0\0\0\x10a\0\x02\0\0\0\0".to_vec();
    let last = doc! { "_id": true, "text": "x".repeat(16_000_000) };
    let documents = [encode((0..300).map(|id| doc! { "_id": id })), vec![odd], encode([last])].concat();
    insert(&client.database("db"), "c", &documents).await;
    insert(&client.database("db"), "system.js", &encode([doc! { "_id": "f" }])).await;
    insert(&client.database("other"), "c", &documents[..1]).await;

    let source = open(format!("{}/db", server.uri())).await.unwrap();
    assert_eq!(names(&source), ["db.c"]);
    assert_eq!(source.collections()[0].estimated_documents, Some(302));
    assert_mentions(&source.warnings().join("\n"), &["db.system.js"]);
    let all = records(&source, "db.c", None).await;
    assert!(bytes_of(&all) == documents);
    assert_eq!(serde_json::to_string(&all[1].position).unwrap(), r#"{"id":"1001000000"}"#);
    assert_resumes(&source, "db.c", 300).await;

    let admin = client.database("admin");
    let fail = async |times: i32, mut failure: bson::Document| {
        failure.insert("failCommands", ["getMore"].as_slice());
        let command =
            doc! { "configureFailPoint": "failCommand", "mode": { "times": times }, "data": failure };
        admin.run_command(command).await.unwrap();
    };
    for failure in [doc! { "errorCode": 43 }, doc! { "closeConnection": true }] {
        fail(2, failure).await;
        assert!(bytes_of(&records(&source, "db.c", None).await) == documents);
    }
    fail(1, doc! { "errorCode": 175 }).await;
    let error = read(&source, vec![slice("db.c", None)]).await.unwrap_err();
    assert!(!error.is_bad_input());
    assert_mentions(&error.to_string(), &["db.c", "code 175"]);
}

#[tokio::test]
async fn a_user_sees_only_their_databases_and_no_message_shows_a_password() {
    let server = Mongod::start_with(&["--auth"]);
    let uri = |credentials: &str| server.uri().replace("://", &format!("://{credentials}@"));
    let root = doc! { "createUser": "root", "pwd": "hunter2", "roles": ["root"] };
    connect(&server).await.database("admin").run_command(root).await.unwrap();
    let client = mongodb::Client::with_uri_str(uri("root:hunter2")).await.unwrap();
    let read_mine = bson!({ "role": "read", "db": "mine" });
    for (user, role) in
        [("reader", read_mine), ("any", bson!("readAnyDatabase")), ("backup", bson!("backup"))]
    {
        let command = doc! { "createUser": user, "pwd": "hunter2", "roles": [role] };
        client.database("admin").run_command(command).await.unwrap();
    }
    let documents = encode([doc! { "t": DateTime::from_millis(0) }]);
    insert(&client.database("mine"), "c", &documents).await;
    insert(&client.database("theirs"), "c", &documents).await;
    assert_eq!(open(uri("reader:hunter2")).await.unwrap().describe(), server.uri());
    assert!(contents(uri("reader:hunter2") + "/admin").await.unwrap().keys().eq(["mine.c"]));

    create(&client.database("mine"), "series", doc! { "timeseries": { "timeField": "t" } }).await;
    insert(&client.database("mine"), "series", &documents).await;
    for credentials in ["any:hunter2", "backup:hunter2"] {
        assert_eq!(contents(uri(credentials)).await.unwrap()["mine.series"].len(), 1);
    }

    for (uri, problem) in [
        (uri("reader:hunter3"), "authentication failed"),
        (uri("reader:hunter2") + "/theirs?authSource=admin", "not authorized"),
        (uri("reader:hunter2"), "`readAnyDatabase`"),
        (server.uri(), "not authorized"),
    ] {
        let error = open(uri).await.unwrap_err();
        assert!(!error.is_bad_input() && !format!("{error:?}").contains("hunter"), "{error}");
        assert_mentions(&error.to_string(), &[problem, &server.uri()]);
    }
}

#[tokio::test]
async fn an_unreachable_server_and_a_malformed_uri_are_told_apart() {
    // It accepts connections and never answers.
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = silent.local_addr().unwrap();
    let error = open(format!("mongodb://me:hunter2@{host}/?serverSelectionTimeoutMS=200")).await.unwrap_err();
    assert!(!error.is_bad_input() && !error.to_string().contains("hunter"), "{error}");
    assert_mentions(&error.to_string(), &[&format!("mongodb://{host}"), "cannot reach"]);

    for uri in [
        format!("mongodb://me:hunter@2@{host}"),
        format!("mongodb://me:hunter2@{host}/?nosuchoption"),
        format!("mongodb://127.0.0.1:{}/hunter2@host", host.port()),
        format!("mongodb:/me:hunter2@{host}"),
        format!("mogodb://me:hunter2@{host}"),
        format!("me:hunter2@{host}"),
        "mongodb://me:hunter2".into(),
    ] {
        let message = refusal(&uri).await;
        assert!(message.contains("valid MongoDB URI") && !message.contains("hunter"), "{uri}: {message}");
    }
}
