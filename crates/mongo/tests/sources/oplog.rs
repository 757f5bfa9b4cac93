//! A dump's oplog, against what a real server made of the same writes.

use std::fs;

use bson::{Document, RawDocumentBuf, doc};
use dynaport_mql::json::parse_document;
use dynaport_testkit::Mongod;
use futures::TryStreamExt;
use tempfile::TempDir;

use crate::support::*;

const BEFORE: &[&str] = &[
    "{insert: 'c', documents: [{_id: 1, a: {b: [1, {c: 1}, 3], pad: 'PAD'}, z: 1}, {_id: 2, pad: 'PAD'}, {_id: 3}]}",
    "{insert: 'gone', documents: [{_id: 1}]}",
    "{insert: 'again', documents: [{_id: 1}]}",
    "{createIndexes: 'c', indexes: [{name: 'old', key: {old: 1}}, {name: 'at', key: {at: 1}, expireAfterSeconds: 5}]}",
    "{create: 'series', timeseries: {timeField: 't'}}",
    "{insert: 'series', documents: [{_id: 1, t: ISODate('2030-01-01T00:00:00Z'), v: 1}]}",
];

const DURING: &[&str] = &[
    "{update: 'c', updates: [{q: {_id: 1}, u: {$set: {'a.b.1.c': 2, 'a.b.5': 6, y: 1, m: 1}, $unset: {z: 1}}}]}",
    "{insert: 'series', documents: [{_id: 2, t: ISODate('2030-01-01T00:00:01Z'), v: 2}]}",
    "{update: 'c', updates: [{q: {_id: 1}, u: [{$set: {'a.b': {$slice: ['$a.b', 2]}}}]}]}",
    "{update: 'c', updates: [{q: {_id: 1}, u: {$set: {z: 2, 'a.b.1': 'plain'}, $rename: {m: 'n'}}}]}",
    "{update: 'c', updates: [{q: {_id: 2}, u: {pad: 'PAD', list: []}}]}",
    "{update: 'c', updates: [{q: {_id: 2}, u: {$push: {list: {$each: [1, 2]}}}}]}",
    "{delete: 'c', deletes: [{q: {_id: 3}, limit: 1}]}",
    "{insert: 'c', documents: [{_id: 3.0}, {_id: 4}, {_id: 5}]}",
    "{insert: 'series', documents: [{_id: 3, t: ISODate('2030-01-01T00:00:02Z'), v: 3}]}",
    "{drop: 'gone'}",
    "{drop: 'again'}",
    "{insert: 'again', documents: [{_id: 2}]}",
    "{create: 'fresh', collation: {locale: 'fr'}}",
    "{createIndexes: 'fresh', indexes: [{name: 'k', key: {k: 1}}]}",
    "{createIndexes: 'c', indexes: [{name: 'y', key: {y: 1}, unique: true, sparse: true}]}",
    "{dropIndexes: 'c', index: 'old'}",
    "{collMod: 'c', index: {name: 'at', expireAfterSeconds: 9}}",
    "{create: 'view', viewOn: 'c', pipeline: [{$match: {y: 1}}]}",
];

fn bson(text: &str) -> Vec<u8> {
    // A server logs a small document's update as a replacement.
    parse_document(&text.replace("PAD", &"x".repeat(500))).unwrap()
}

#[tokio::test]
async fn a_dump_from_any_moment_of_its_oplog_is_the_last_moment() {
    let server = Mongod::replica_set(&[]);
    let client = connect(&server).await;
    let (database, oplog) =
        (client.database("db"), client.database("local").collection::<RawDocumentBuf>("oplog.rs"));
    let run = async |command: &str| {
        let reply =
            database.run_raw_command(RawDocumentBuf::from_bytes(bson(command)).unwrap()).await.unwrap();
        assert!(!reply.contains_key("writeErrors"), "{reply}");
        reply.get_timestamp("operationTime").unwrap()
    };
    let mut began = None;
    for command in BEFORE {
        began = Some(run(command).await);
    }
    let mut dumps = Vec::new();
    for (number, command) in DURING.iter().enumerate() {
        if [0, 3, 6, DURING.len() - 1].contains(&number) {
            dumps.push(TempDir::new().unwrap());
            run_tool("mongodump", &server, &["--out", dumps.last().unwrap().path().to_str().unwrap()]);
        }
        run(command).await;
    }
    let (mut session, collection) =
        (client.start_session().await.unwrap(), database.collection::<Document>("c"));
    session.start_transaction().await.unwrap();
    collection.delete_one(doc! { "_id": 4 }).session(&mut session).await.unwrap();
    collection
        .update_one(doc! { "_id": 1 }, doc! { "$inc": { "y": 1 } })
        .session(&mut session)
        .await
        .unwrap();
    session.commit_transaction().await.unwrap();

    let entries = oplog.find(doc! { "ts": { "$gt": began } }).await.unwrap();
    let entries: Vec<_> = entries.map_ok(RawDocumentBuf::into_bytes).try_collect().await.unwrap();
    let state = async |source: &str| {
        let opened = open(source).await.unwrap();
        let indexes = opened.collections().iter().map(|collection| {
            sorted(
                collection
                    .indexes
                    .iter()
                    .map(|index| {
                        sorted(index.iter().map(|(name, value)| format!("{name}: {value}")).collect())
                    })
                    .collect(),
            )
        });
        let documents =
            contents(source).await.unwrap().into_iter().map(|(name, documents)| (name, sorted(documents)));
        Vec::from_iter(documents.zip(indexes))
    };
    let expected = state(&server.uri()).await;
    for dump in &dumps {
        fs::write(dump.path().join("oplog.bson"), entries.concat()).unwrap();
        assert_eq!(state(dump.path().to_str().unwrap()).await, expected);
        assert_resumes(&open(dump).await.unwrap(), "db.c", 1).await;
    }
}

fn dump(entries: &[&str]) -> TempDir {
    let oplog = Vec::from_iter(entries.iter().flat_map(|entry| bson(entry)));
    folder(&[("db/c.bson", &bson("{_id: 1, a: 1, b: 1}")), ("oplog.bson", &oplog)])
}

#[tokio::test]
async fn old_updates_are_applied_and_only_committed_transactions() {
    let transaction = |number, more| {
        format!(
            "{{op: 'c', ns: 'admin.$cmd', txnNumber: {number}, o: {{applyOps: [{{op: 'i', ns: 'db.c', o: {{_id: {number}}}}}], {more}: true}}}}"
        )
    };
    let dump = dump(&[
        "{op: 'u', ns: 'db.c', o2: {_id: 1}, o: {$set: {z: 1, 'a.x': 1, c: 1}, $unset: {b: true}}}",
        &transaction(2, "prepare"),
        &transaction(3, "prepare"),
        &transaction(4, "partialTxn"),
        "{op: 'c', ns: 'admin.$cmd', txnNumber: 2, o: {commitTransaction: 1}}",
        "{op: 'c', ns: 'admin.$cmd', txnNumber: 3, o: {abortTransaction: 1}}",
    ]);
    assert_eq!(
        contents(&dump).await.unwrap()["db.c"],
        [bson("{_id: 1, a: 1, z: 1, c: 1}"), bson("{_id: 2}")]
    );
    assert_mentions(&open(dump.path().join("db")).await.unwrap().warnings().concat(), &["not replayed"]);
}

#[tokio::test]
async fn what_cannot_be_replayed_is_refused() {
    for (entry, words) in [
        ("{op: 'c', ns: 'db.$cmd', o: {renameCollection: 'db.c', to: 'db.d'}}", "renamed"),
        ("{op: 'c', ns: 'db.$cmd', o: {emptycapped: 'c'}}", "`emptycapped`"),
        ("{op: 'u', ns: 'db.c', o2: {_id: 1}, o: {$v: 2, diff: {x: 1}}}", "no form"),
        ("{op: 'x', ns: 'db.c', o: {_id: 1}}", "`x`"),
        ("{_id: 1}", "byte 0"),
    ] {
        assert_mentions(&refusal(dump(&[entry])).await, &["oplog", words]);
    }
}
