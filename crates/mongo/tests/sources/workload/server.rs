//! A real server runs a known mix of operations, and every record of it must tell the same story.

use bson::{Document, doc};
use dynaport_testkit::Mongod;
use dynaport_workload::EvidenceKind;
use futures::TryStreamExt;
use mongodb::options::{DeleteOneModel, InsertOneModel, UpdateOneModel, WriteModel};
use mongodb::{Client, Database};

use super::*;

const COUNT_EVERY_READ: [&str; 2] = ["--setParameter", "internalQueryStatsRateLimit=-1"];

const MIX: [&str; 13] = [
    "1 5 insert: orders",
    "1 3 find: orders, filter: {n: {$gte: 0}}, sort: {n: -1}, batchSize: 3",
    "0 2 find: orders, filter: {n: {$gte: 0}}, sort: {n: -1}, batchSize: 3",
    "1 1 aggregate: orders, pipeline: [{$match: {n: 1}}]",
    "1 - count: orders, query: {n: 2}",
    "1 - distinct: orders, key: n",
    "1 1 findAndModify: orders, query: {_id: 3}, update: {$inc: {n: 1}}",
    "1 2 update: orders, updates: [{q: {n: 4}, u: {$set: {m: 1}}, multi: true, upsert: false}]",
    "1 0 update: orders, updates: [{q: {_id: 9}, u: {n: 9}, multi: false, upsert: true}]",
    "1 1 delete: orders, deletes: [{q: {_id: 0}, limit: 1}]",
    "1 1 insert: orders",
    "1 1 update: orders, updates: [{q: {_id: 7}, u: {$set: {n: 7}}, multi: false, upsert: false}]",
    "1 1 delete: orders, deletes: [{q: {_id: 7}, limit: 1}]",
];

async fn run(database: &Database, commands: impl IntoIterator<Item = Document>) {
    for command in commands {
        database.run_command(command).await.unwrap();
    }
}

async fn run_mix(client: &Client) {
    let shop = client.database("shop");
    let orders = shop.collection::<Document>("orders");
    run(&shop, [doc! { "profile": 2 }]).await;
    orders.insert_many((0..5).map(|n| doc! { "_id": n, "n": n })).await.unwrap();
    let find =
        doc! { "find": "orders", "filter": { "n": { "$gte": 0 } }, "sort": { "n": -1 }, "batchSize": 3 };
    shop.run_cursor_command(find).await.unwrap().try_collect::<Vec<_>>().await.unwrap();
    let commands = [
        doc! { "aggregate": "orders", "pipeline": [{ "$match": { "n": 1 } }], "cursor": {} },
        doc! { "count": "orders", "query": { "n": 2 } },
        doc! { "distinct": "orders", "key": "n" },
        doc! { "findAndModify": "orders", "query": { "_id": 3 }, "update": { "$inc": { "n": 1 } } },
        doc! { "update": "orders", "updates": [
            { "q": { "n": 4 }, "u": { "$set": { "m": 1 } }, "multi": true },
            { "q": { "_id": 9 }, "u": { "n": 9 }, "upsert": true },
        ] },
        doc! { "delete": "orders", "deletes": [{ "q": { "_id": 0 }, "limit": 1 }] },
        doc! { "createIndexes": "orders", "indexes": [{ "key": { "m": 1 }, "name": "m_1" }] },
        doc! { "explain": { "find": "orders" } },
    ];
    run(&shop, commands).await;
    let (namespace, seven) = (|| orders.namespace(), || doc! { "_id": 7 });
    let update = doc! { "$set": { "n": 7 } };
    let bulk: [WriteModel; 3] = [
        InsertOneModel::builder().namespace(namespace()).document(seven()).build().into(),
        UpdateOneModel::builder().namespace(namespace()).filter(seven()).update(update).build().into(),
        DeleteOneModel::builder().namespace(namespace()).filter(seven()).build().into(),
    ];
    client.bulk_write(bulk).await.unwrap();
}

#[tokio::test]
async fn every_record_of_one_run_gives_the_same_operations_alone_and_combined() {
    let server = Mongod::start_with(&[&["--slowms", "0"][..], &COUNT_EVERY_READ].concat());
    run_mix(&connect(&server).await).await;

    let scratch = folder(&[]);
    let path = |name: &str| scratch.path().join(name).display().to_string();
    let save = |tool, arguments: &[&str]| {
        run_tool(tool, &server, &[&["--db", "shop", "--collection", "system.profile"], arguments].concat());
    };
    run_tool("mongodump", &server, &["--out", &path("data")]);
    save("mongoexport", &["--out", &path("lines")]);
    save("mongoexport", &["--out", &path("array"), "--jsonArray", "--pretty", "--jsonFormat", "canonical"]);
    save("mongodump", &["--out", &path("dump"), "--gzip"]);
    save("mongodump", &[&format!("--archive={}", path("archive"))]);
    fs::write(path("log"), server.log()).unwrap();

    let files = ["log", "lines", "array", "dump", "dump/shop", "dump/shop/system.profile.bson.gz", "archive"];
    let mut inputs = files.map(path).to_vec();
    inputs.extend([server.uri(), server.uri() + "/shop"]);
    for input in &inputs {
        let outcome = Outcome::of(&[input]).await.unwrap();
        assert_eq!(outcome.transcript(), MIX, "{input}");
        assert_eq!(outcome.observed.iter().map(|observed| observed.upserted).sum::<u64>(), 1, "{input}");
        assert_eq!((outcome.evidence().truncated, outcome.evidence().unreadable), (0, 0), "{input}");
    }
    for _ in 0..2 {
        assert_eq!(Outcome::of(&inputs).await.unwrap().transcript(), MIX);
        inputs.reverse();
    }
}

#[tokio::test]
async fn a_truncated_command_is_kept_if_its_filter_survives_and_a_full_profile_is_noticed() {
    let server = Mongod::start_with(&["--slowms", "0"]);
    let shop = connect(&server).await.database("shop");
    let (text, numbers) = ("x".repeat(60_000), Vec::from_iter(0..10_000));
    let commands = [
        doc! { "profile": 2 },
        doc! { "find": "orders", "filter": { "n": 1 }, "comment": &text },
        doc! { "find": "orders", "filter": { "n": { "$in": &numbers } } },
        doc! { "update": "orders", "updates": [{ "q": { "n": 2 }, "u": { "$set": { "all": &numbers } } }] },
    ];
    run(&shop, commands).await;
    let log = folder(&[("log", server.log().as_bytes())]);
    let (log, uri) = (log.path().join("log").display().to_string(), server.uri());
    for inputs in [&[&log][..], &[&uri], &[&log, &uri]] {
        let outcome = Outcome::of(inputs).await.unwrap();
        let [find, update] = &outcome.transcript()[..] else { panic!("{inputs:?}: {:?}", outcome.reading) };
        assert_eq!(find, "1 0 find: orders, filter: {n: 1}");
        assert!(update.starts_with("1 0 update: orders, updates: [{q: {n: 2}, u: {$set: {all: [0, 1,"));
        assert_mentions(&outcome.gaps(), &["1 of them had to be skipped"]);
        assert!(!outcome.gaps().contains("full"));
    }

    run(&shop, (0..300).map(|n| doc! { "find": "orders", "filter": { "n": n }, "comment": &text[..4000] }))
        .await;
    assert_mentions(&Outcome::of(&[uri]).await.unwrap().gaps(), &["is full at its cap of 1024 KB"]);
}

#[tokio::test]
async fn counters_stand_in_where_there_is_no_profile() {
    let server = Mongod::start_with(&COUNT_EVERY_READ);
    let shop = connect(&server).await.database("shop");
    let index = |field: &str| doc! { "key": { field: 1 }, "name": field };
    let filter = |n| doc! { "n": { "$in": [n, 5] }, "s": { "$regex": "^x", "$options": "i" } };
    let documents = Vec::from_iter((0..3).map(|_| doc! { "n": 5, "s": "x" }));
    run(&shop, [doc! { "insert": "orders", "documents": documents }]).await;
    run(&shop, [doc! { "createIndexes": "orders", "indexes": [index("n"), index("idle")] }]).await;
    run(&shop, (0..4).map(|n| doc! { "find": "orders", "filter": filter(n), "limit": 2 })).await;

    let outcome = Outcome::of(&[server.uri(), server.uri() + "/shop"]).await.unwrap();
    let counted = outcome.observed.iter().position(|observed| observed.seconds >= Some(1.0)).unwrap();
    assert_eq!(
        outcome.transcript()[counted..],
        [
            "4 8 find: orders, filter: {$and: [{n: {$in: [1]}}, {s: {$regex: a, $options: }}]}, limit: {$numberLong: 2}"
        ]
    );
    let uses = outcome.reading.index_uses.iter().map(|used| (used.index.as_str(), used.operations));
    assert_eq!(uses.collect::<Vec<_>>(), [("_id_", 0), ("idle", 0), ("n", 4)]);
    assert_mentions(
        &outcome.gaps(),
        &["setProfilingLevel(2)", "`idle` on shop.orders in", "no writes", "restart"],
    );
}

#[tokio::test]
async fn refusals_and_lag_show_in_the_log_the_profile_and_the_counters() {
    let server = Mongod::replica_set(&[&COUNT_EVERY_READ[..], &["--slowms", "0"]].concat());
    let shop = connect(&server).await.database("shop");
    let by_day = doc! { "$set": { "day": { "$dateTrunc": { "date": "$at", "unit": "day" } } } };
    let hashed = doc! { "$set": { "hash": { "$toHashedIndexKey": "$day" } } };
    let reads = [
        doc! { "find": "orders", "readConcern": { "level": "available" } },
        doc! { "find": "orders", "returnKey": true },
        doc! { "aggregate": "orders", "pipeline": [by_day, hashed], "cursor": {} },
    ];
    let lagging = |outcome: &Outcome| {
        let operations =
            outcome.observed.iter().filter_map(|observed| observed.interpret().unwrap().operation());
        operations.filter(|operation| operation.accepts_lag).count()
    };
    run(&shop, [doc! { "insert": "orders", "documents": [{}] }]).await;
    run(&shop, reads.clone()).await;
    let counted = Outcome::of(&[server.uri()]).await.unwrap();
    let of_reads = ["the expression $toHashedIndexKey", "the option `returnKey` of `find`"];
    assert_eq!((counted.refusals(), lagging(&counted)), (of_reads.map(String::from).into(), 1));

    let others = [
        doc! { "filemd5": 1 },
        doc! { "aggregate": 1, "pipeline": [{ "$changeStream": {} }], "cursor": {} },
        doc! { "create": "events", "capped": true, "size": 4096 },
    ];
    run(&shop, [doc! { "profile": 2 }].into_iter().chain(reads).chain(others)).await;
    let log = folder(&[("log", server.log().as_bytes())]);
    for (input, lagged) in [(log.path().join("log").display().to_string(), 2), (server.uri(), 1)] {
        let outcome = Outcome::of(&[&input]).await.unwrap();
        let expected = [&["the command `filemd5`"][..], &of_reads];
        assert_eq!(outcome.refusals(), expected.concat(), "{input}");
        assert_eq!(lagging(&outcome), lagged, "{input}");
    }
}

#[tokio::test]
async fn a_missing_right_is_a_gap_and_a_wrong_password_an_error() {
    let server = Mongod::start_with(&["--auth"]);
    let uri = |credentials: &str| server.uri().replace("://", &format!("://{credentials}@"));
    let user = |name, role| doc! { "createUser": name, "pwd": "hunter2", "roles": [role] };
    run(&connect(&server).await.database("admin"), [user("root", doc! { "role": "root", "db": "admin" })])
        .await;
    let root = Client::with_uri_str(uri("root:hunter2")).await.unwrap();
    let administer = doc! { "role": "dbAdmin", "db": "shop" };
    let users = [user("reader", doc! { "role": "read", "db": "shop" }), user("owner", administer)];
    run(&root.database("admin"), users).await;
    run(&root.database("shop"), [doc! { "profile": 2 }, doc! { "insert": "orders", "documents": [{}] }])
        .await;

    let outcome = Outcome::of(&[uri("reader:hunter2")]).await.unwrap();
    let kinds: Vec<_> = outcome.reading.evidence.iter().map(|evidence| evidence.kind).collect();
    assert_eq!(kinds, [EvidenceKind::Profile, EvidenceKind::IndexStats, EvidenceKind::QueryStats]);
    for evidence in &outcome.reading.evidence {
        assert!(matches!(&evidence.gaps[..], [gap] if gap.contains("not authorized")), "{evidence:?}");
    }
    assert!(!format!("{:?}", outcome.reading).contains("hunter"));
    assert_eq!(Outcome::of(&[uri("owner:hunter2")]).await.unwrap().transcript(), ["1 1 insert: orders"]);

    let error = Outcome::of(&[uri("reader:hunter3")]).await.err().unwrap().to_string();
    assert!(error.contains("authentication failed") && !error.contains("hunter"), "{error}");
}

#[tokio::test]
async fn the_writes_of_a_transaction_are_told_from_the_same_writes_alone() {
    let server = Mongod::replica_set(&["--slowms", "0"]);
    let client = connect(&server).await;
    let shop = client.database("shop");
    run(&shop, [doc! { "create": "orders" }, doc! { "profile": 2 }]).await;
    let writes = [
        doc! { "insert": "orders", "documents": [{ "_id": 1 }] },
        doc! { "update": "orders", "updates": [{ "q": { "_id": 1 }, "u": { "n": 1 } }] },
        doc! { "findAndModify": "orders", "query": { "_id": 1 }, "update": { "n": 2 } },
        doc! { "delete": "orders", "deletes": [{ "q": { "_id": 1 }, "limit": 1 }] },
    ];
    run(&shop, writes.clone()).await;
    let mut session = client.start_session().await.unwrap();
    session.start_transaction().await.unwrap();
    for write in writes {
        shop.run_command(write).session(&mut session).await.unwrap();
    }
    session.commit_transaction().await.unwrap();

    let log = folder(&[("log", server.log().as_bytes())]);
    for input in [log.path().join("log").display().to_string(), server.uri()] {
        let transcript = Outcome::of(&[&input]).await.unwrap().transcript();
        let marked = Vec::from_iter(transcript.iter().map(|line| line.contains("autocommit: false")));
        assert_eq!(marked, [[false; 4], [true; 4]].concat(), "{input}: {transcript:#?}");
    }
}
