//! Written dumps, against the real mongorestore.

use std::fs;
use std::path::Path;

use bson::{DateTime, Document, doc};
use dynaport_mongo::{Collection, CollectionKind, DumpWriter};
use dynaport_mql::Namespace;
use dynaport_testkit::{Mongod, shared_data};

use crate::support::*;

fn collection(database: &str, name: &str, options: Document, indexes: Vec<Document>) -> Collection {
    let (namespace, kind) = (Namespace::new(database, name), CollectionKind::Ordinary);
    Collection { namespace, kind, options, indexes, estimated_documents: None, uuid: None }
}

fn write(dump: &DumpWriter, collection: &Collection, documents: &[Vec<u8>]) {
    let mut writer = dump.collection(collection).unwrap();
    documents.iter().for_each(|document| writer.write(document).unwrap());
    writer.finish().unwrap();
}

/// As a server stores the document when it is inserted.
fn with_id_first(bytes: &[u8]) -> Vec<u8> {
    let document = Document::from_reader(bytes).unwrap();
    let mut moved = doc! { "_id": document.get("_id") };
    moved.extend(document);
    moved.to_vec().unwrap()
}

/// Restores what was written, and returns what the server then holds.
async fn restore(root: &Path, server: &Mongod) -> Contents {
    run_tool("mongorestore", server, &["--stopOnError", root.to_str().unwrap()]);
    contents(server.uri()).await.unwrap()
}

#[tokio::test]
async fn mongorestore_loads_every_name_and_kind_of_collection() {
    let documents =
        encode((0..200).map(|id| doc! { "_id": id, "t": DateTime::from_millis(0), "a": "x".repeat(99) }));
    let unique = doc! { "key": { "_id": -1, "a": 1 }, "name": "u", "unique": true };
    let haystack = doc! { "key": { "at": "geoHaystack", "a": 1 }, "name": "hay", "bucketSize": 1 };
    let series = doc! { "timeseries": { "timeField": "t" }, "expireAfterSeconds": 60_i64 };
    let collections = [
        collection("db", "a/../b c+%é", doc! {}, vec![unique.clone(), haystack]),
        collection("db", &"é".repeat(100), doc! {}, vec![]),
        collection("db", "collated", doc! { "collation": { "locale": "fr" } }, vec![]),
        collection(
            "db",
            "clustered",
            doc! { "clusteredIndex": { "key": { "_id": 1 }, "unique": true } },
            vec![],
        ),
        collection("db", "outgrown", doc! { "capped": true, "size": 4096, "max": 10 }, vec![]),
        Collection { kind: CollectionKind::TimeSeries, ..collection("db", "series", series, vec![]) },
    ];
    let root = folder(&[]);
    let dump = DumpWriter::create(root.path()).unwrap();
    let mut expected = Contents::from([("db.view".into(), Vec::new())]);
    for collection in &collections {
        write(&dump, collection, &documents);
        expected.insert(collection.namespace.to_string(), documents.clone());
    }
    let view = collection("db", "view", doc! { "viewOn": "series", "pipeline": [{ "$limit": 1 }] }, vec![]);
    write(&dump, &Collection { kind: CollectionKind::View, ..view }, &[]);
    let notes: Vec<_> = collections.iter().flat_map(|collection| dump.notes(collection)).collect();
    assert_mentions(
        &notes.join("\n"),
        &["`hay`", "db.series: the time series", "no longer expire", "capped"],
    );

    assert!(contents(&root).await.unwrap() == expected);
    let server = Mongod::start();
    assert!(restore(root.path(), &server).await == expected);
    assert_eq!(open(server.uri()).await.unwrap().collections()[0].indexes, [unique]);
    assert_eq!(find(&connect(&server).await.database("db"), "view").await.len(), 1);
}

#[tokio::test]
#[ignore = "needs DYNAPORT_TEST_DATA"]
async fn mongorestore_loads_the_published_dumps_once_they_are_rewritten() {
    let data = shared_data();
    let root = folder(&[]);
    let dump = DumpWriter::create(root.path()).unwrap();
    let mut expected = Contents::new();
    let inputs = [
        "datasets/northwind-dump",
        "dumps/coll_with_geohaystack_index",
        "dumps/dump_extended_json_options",
        "dumps/dump_ordered_partial_index",
        "dumps/duplicate_index_key",
        "dumps/hashedIndexes",
        "dumps/indexmetadata",
        "dumps/longcollectionname",
        "dumps/ts_dump",
        "dumps/views/shop.archive.gz",
    ];
    for input in inputs {
        let source = open(data.join(input)).await.unwrap();
        for collection in source.collections() {
            let name = collection.namespace.to_string();
            let documents = bytes_of(&records(&source, &name, None).await);
            write(&dump, collection, &documents);
            expected.insert(name, sorted(documents.iter().map(|bytes| with_id_first(bytes)).collect()));
        }
    }
    let restored = restore(root.path(), &Mongod::start()).await;
    assert!(restored.keys().eq(expected.keys()));
    for (name, documents) in restored {
        assert!(sorted(documents) == expected[&name], "{name}");
    }
}

#[test]
fn no_name_leaves_the_root_and_an_unfinished_file_is_not_a_collection() {
    let outer = folder(&[]);
    let root = outer.path().join("dump");
    let dump = DumpWriter::create(&root).unwrap();
    let escaping = collection("..", "../..", doc! {}, vec![]);
    let writer = dump.collection(&escaping).unwrap();
    let data = root.join("%2E%2E/..%2F...bson");
    assert!(!data.exists());
    writer.finish().unwrap();
    assert!(data.exists());
    assert_eq!(fs::read_dir(&outer).unwrap().count(), 1);
    assert!(!dump.collection(&escaping).unwrap_err().is_bad_input());
}
