//! Dump folders and `.bson` files.

use std::fs;

use bson::{Binary, doc, spec::BinarySubtype};
use dynaport_mongo::{DumpWriter, Position, RecordLocation};
use dynaport_testkit::{arbitrary, config};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::*;

fn numbered(count: i32) -> Vec<Vec<u8>> {
    encode((0..count).map(|id| doc! { "_id": id, "text": "x".repeat(id as usize % 900) }))
}

fn of_length(length: usize) -> Vec<u8> {
    let padded =
        |bytes| doc! { "_id": 1, "b": Binary { subtype: BinarySubtype::Generic, bytes } }.to_vec().unwrap();
    padded(vec![7; length - padded(Vec::new()).len()])
}

#[tokio::test]
async fn a_root_a_database_folder_and_a_file_are_all_sources() {
    let documents = numbered(3);
    let metadata = br#"{"indexes": [{"key": {"text": 1}, "name": "by_text", "unique": true}]}"#;
    let dump = folder(&[
        ("shop/a%2Fb+c.bson", &documents.concat()),
        ("shop/a%2Fb+c.metadata.json", metadata),
        ("shop/empty.bson", b""),
        ("shop/._empty.bson", b"not BSON"),
        ("blog/posts.bson.gz", &[gzip(&documents[0]), gzip(&documents[1])].concat()),
        ("admin/system.version.bson", &documents[0]),
    ]);
    let root = contents(&dump).await.unwrap();
    assert!(root.keys().eq(["blog.posts", "shop.a/b c", "shop.empty"]));
    assert_eq!(root["blog.posts"], documents[..2]);
    assert_eq!(root["shop.a/b c"], documents);
    assert_eq!(names(&open(dump.path().join("shop/.")).await.unwrap()), ["shop.a/b c", "shop.empty"]);

    let file = open(dump.path().join("shop/a%2Fb+c.bson")).await.unwrap();
    assert_eq!(names(&file), ["shop.a/b c"]);
    assert_eq!(
        file.collections()[0].indexes,
        [doc! { "key": { "text": 1 }, "name": "by_text", "unique": true }]
    );
    let second = &records(&file, "shop.a/b c", None).await[1];
    let location = file.locate(&file.collections()[0].namespace, second.location);
    assert!(location.ends_with(&format!("a%2Fb+c.bson, byte {}", documents[0].len())), "{location}");
}

#[tokio::test]
async fn globs_select_and_a_glob_that_matches_nothing_is_an_error() {
    let dump =
        folder(&[("a/x.bson", b""), ("a/yy.bson", b""), ("b/x.bson", b""), ("b/x.metadata.json", b"{")]);
    assert_eq!(names(&open_only(&dump, &["a.?"]).await.unwrap()), ["a.x"]);
    assert_eq!(names(&open_only(&dump, &["a.*"]).await.unwrap()), ["a.x", "a.yy"]);
    let error = open_only(&dump, &["a.*", "c.*"]).await.unwrap_err();
    assert_mentions(&error.to_string(), &["`c.*`", "a.x, a.yy, b.x"]);
    assert_mentions(&refusal(&dump).await, &["x.metadata.json", "line 1"]);
}

#[tokio::test]
async fn whatever_is_left_out_is_mentioned() {
    let document = &numbered(1)[0];
    let dump = folder(&[
        ("loose.bson", document),
        ("admin/settings.bson", document),
        ("shop/system.js.bson", document),
        ("shop/orders.metadata.json", b""),
        ("shop/extra.json", b"{}"),
        ("shop/old/orders.bson", document),
    ]);
    let source = open(&dump).await.unwrap();
    assert_eq!(names(&source), ["shop.orders"]);
    assert_mentions(
        &source.warnings().join("\n"),
        &[
            "loose.bson",
            "admin.settings",
            "shop.system.js",
            "taken to be empty",
            "extra.json",
            "old/orders.bson",
        ],
    );
}

#[tokio::test]
async fn every_data_file_that_is_not_read_is_named() {
    let (bson, json) = (&numbered(1)[0][..], &b"{\"_id\": 1}\n"[..]);
    let clutter: [(&str, &[u8]); 6] = [
        ("README", b"Made on Monday."),
        ("notes.txt", b"[1] Ask Ann."),
        ("export.sh", b"mongoexport"),
        (".DS_Store", b"Bud1"),
        (".git/index", b"DIRC"),
        ("old/empty.csv", b""),
    ];
    let strays = [
        "2023/a/b/orders.json",
        "backup.archive",
        "crm/people.json",
        "dump.zip",
        "orders",
        "orders.bson.lz4",
        "old/orders.csv",
        "orders.json.1",
        "orders.json.lz4",
        "orders.txt",
        "shop/old/orders.bson",
    ];
    for (read, bytes) in [("shop/users.bson", bson), ("shop.users.json", json)] {
        let whole = [&clutter[..], &[(read, bytes)]].concat();
        assert_eq!(open(folder(&whole)).await.unwrap().unread(), [""; 0]);
        for stray in strays {
            let files = folder(&[&whole[..], &[(stray, json)]].concat());
            let source = open(&files).await.unwrap();
            assert_eq!(names(&source), ["shop.users"], "{stray}");
            let [unread] = source.unread() else { panic!("{stray}: {:?}", source.unread()) };
            assert_mentions(unread, &[&format!("/{stray} is not read")]);
            // What may hold any collection is named whatever is selected.
            let is_left_out = !["backup.archive", "dump.zip", "orders", "orders.txt"].contains(&stray);
            let selected = open_only(&files, &["shop.users"]).await.unwrap();
            assert_eq!(selected.unread().is_empty(), is_left_out, "{stray}");
        }
    }
}

#[tokio::test]
async fn documents_that_a_dump_lacks_or_keeps_among_mongodb_s_own_are_unread() {
    let document = &numbered(1)[0][..];
    let dump = folder(&[
        ("admin/settings.bson", document),
        ("admin/system.users.bson", document),
        ("shop/orders.metadata.json", b"{}"),
        ("shop/users.bson", document),
    ]);
    let source = open(&dump).await.unwrap();
    let [left_out, missing] = source.unread() else { panic!("{:?}", source.unread()) };
    assert_mentions(left_out, &["admin.settings"]);
    assert_mentions(missing, &["shop.orders are missing"]);
    assert_mentions(&source.warnings().join("\n"), &["users.bson has no metadata"]);
}

#[tokio::test]
async fn a_written_dump_that_is_cut_between_two_documents_is_refused() {
    let documents = numbered(3);
    let original = open(folder(&[("db/c.bson", b"")])).await.unwrap();
    let dump = folder(&[]);
    let writer = DumpWriter::create(dump.path()).unwrap();
    let mut collection = writer.collection(&original.collections()[0]).unwrap();
    documents.iter().for_each(|document| collection.write(document).unwrap());
    collection.finish().unwrap();
    assert_eq!(contents(&dump).await.unwrap()["db.c"], documents);

    for kept in 0..documents.len() {
        fs::write(dump.path().join("db/c.bson"), documents[..kept].concat()).unwrap();
        assert_mentions(&refusal(&dump).await, &["c.bson", "truncated"]);
    }
    fs::remove_file(dump.path().join("db/c.bson")).unwrap();
    assert_eq!(open(&dump).await.unwrap().unread().len(), 1);
}

#[tokio::test]
async fn unusable_folders_are_refused() {
    assert_mentions(&refusal(folder(&[("notes.txt", b"")])).await, &["no dump or export"]);
    assert_mentions(&refusal(folder(&[("admin/system.version.bson", b"")])).await, &["no collections"]);
    assert_mentions(&refusal(folder(&[]).path().join("missing")).await, &["cannot read", "missing"]);
    let twice = folder(&[("db/c.bson", b""), ("db/c.bson.gz", &gzip(b""))]);
    assert_mentions(&refusal(&twice).await, &["c.bson and", "c.bson.gz", "db.c"]);
    let renamed = folder(&[("db/c.bson", b""), ("db/d.metadata.json", br#"{"collectionName": "c"}"#)]);
    assert_mentions(&refusal(&renamed).await, &["c.bson", "d.metadata.json"]);
    let buckets = folder(&[("db/system.buckets.series.bson", b"")]);
    assert_mentions(&refusal(&buckets).await, &["time series", "live URI"]);
}

#[tokio::test]
async fn legacy_indexes_and_options_are_converted_and_keep_their_uniqueness() {
    let metadata =
        br#"{"options": {"create": "c", "flags": 1, "capped": null, "size": 9, "odd": 1}, "indexes": [
        {"v": 1, "key": {"_id": 1}, "name": "_id_", "ns": "db.c"},
        {"v": 1, "key": {"a": ""}, "name": "a", "ns": "db.c", "background": true},
        {"key": {"a": 1.0}, "name": "again"},
        {"key": {"a": true}, "name": "strict", "unique": 1, "dropDups": true},
        {"key": {"b": 0, "c": -1}, "name": "b", "sparse": 0, "uniqe": true}
    ]}"#;
    let source = open(folder(&[("db/c.metadata.json", metadata), ("db/c.bson", b"")])).await.unwrap();
    assert_eq!(source.collections()[0].options, doc! {});
    let expected = [
        doc! { "key": { "a": 1 }, "name": "a" },
        doc! { "key": { "a": 1 }, "name": "strict", "unique": true },
        doc! { "key": { "b": 1, "c": -1 }, "name": "b" },
    ];
    assert_eq!(source.collections()[0].indexes, expected);
    assert_mentions(
        &source.warnings().join("\n"),
        &["`odd`", "`again` repeats `a`", "`uniqe`", "legacy key value"],
    );
}

#[tokio::test]
async fn documents_of_any_size_cross_chunks_and_resume() {
    // The first length, read as bytes, is gzip's magic number.
    let documents =
        [vec![of_length(559_903)], numbered(3000), vec![of_length(16 << 20)], numbered(10)].concat();
    let dump = folder(&[("db/c.bson", &documents.concat())]);
    let source = open(dump.path().join("db/c.bson")).await.unwrap();
    assert!(bytes_of(&records(&source, "db.c", None).await) == documents);
    assert_resumes(&source, "db.c", 1003).await;

    let beyond = read(&source, vec![slice("db.c", Some(Position::Ordinal(9000)))]).await.unwrap_err();
    assert_mentions(&beyond.to_string(), &["not from this source"]);
}

#[tokio::test]
async fn a_generated_id_is_first_distinct_and_stable() {
    let late = doc! { "a": 1, "_id": 2 };
    let dump =
        folder(&[("db/c.bson", &encode([doc! { "a": 1 }, doc! { "a": 1 }, doc! {}, late.clone()]).concat())]);
    let source = open(&dump).await.unwrap();
    let records = records(&source, "db.c", None).await;
    // Pinned, because users' tables hold such `_id`s.
    let ids = ["53124599d4e774563041c568", "2d7d49e9f8452294e5854641", "c98f7c7c34454a274ac58ce7"]
        .map(|hex| bson::oid::ObjectId::parse_str(hex).unwrap());
    let expected =
        [doc! { "_id": ids[0], "a": 1 }, doc! { "_id": ids[1], "a": 1 }, doc! { "_id": ids[2] }, late];
    assert_eq!(bytes_of(&records), encode(expected));
    assert_eq!(serde_json::to_string(&records[1].position).unwrap(), r#"{"ordinal":1}"#);
    assert_eq!(records[1].location, RecordLocation::Byte(12));
    assert_resumes(&source, "db.c", 1).await;
}

#[tokio::test]
async fn truncation_anywhere_is_an_error_or_a_whole_number_of_documents() {
    let documents = numbered(4);
    let (plain, packed) = (documents.concat(), gzip(&documents.concat()));
    let dump = folder(&[("plain/c.bson", b""), ("packed/c.bson.gz", b"")]);
    for length in 0..plain.len() {
        let path = dump.path().join("plain/c.bson");
        fs::write(&path, &plain[..length]).unwrap();
        let whole = (0..documents.len()).rfind(|&count| documents[..count].concat().len() <= length).unwrap();
        match documents[..whole].concat().len() {
            end if end == length => assert_eq!(contents(&path).await.unwrap()["plain.c"], documents[..whole]),
            end => assert_mentions(&refusal(&path).await, &[&format!("c.bson, byte {end}:"), "truncated"]),
        }
    }
    for length in 0..packed.len() {
        let path = dump.path().join("packed/c.bson.gz");
        fs::write(&path, &packed[..length]).unwrap();
        assert_mentions(&refusal(&path).await, &["c.bson.gz", "truncated"]);
    }
}

#[tokio::test]
async fn a_consumer_may_leave_early_and_an_unknown_collection_is_an_error() {
    let dump = folder(&[("db/c.bson", &numbered(20_000).concat())]);
    let source = open(&dump).await.unwrap();
    let first = source.read(vec![slice("db.c", None)]).recv().await.unwrap().unwrap();
    let bytes: usize = first.records.iter().map(|record| record.bson.len()).sum();
    assert!(!first.is_last && (256 << 10..1 << 20).contains(&bytes), "{bytes}");
    let error = read(&source, vec![slice("db.other", None)]).await.unwrap_err();
    assert_mentions(&error.to_string(), &["no collection db.other"]);
}

#[tokio::test]
async fn an_absurd_length_is_damage() {
    for length in [0, 4, i32::MAX, -1] {
        let dump = folder(&[("db/c.bson", &[&numbered(1)[0][..], &length.to_le_bytes(), &[0; 8]].concat())]);
        assert_mentions(&refusal(&dump).await, &["c.bson, byte 25", "damaged"]);
    }
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn documents_pass_byte_for_byte(bodies in vec(arbitrary::document(), 0..8)) {
        let documents = encode(bodies.into_iter().map(|body| doc! { "_id": 1, "body": body }));
        let bytes = documents.concat();
        let dump = folder(&[("db/plain.bson", &bytes), ("db/packed.bson.gz", &gzip(&bytes))]);
        let contents = block_on(contents(&dump)).unwrap();
        prop_assert_eq!(&contents["db.plain"], &documents);
        prop_assert_eq!(&contents["db.packed"], &documents);
    }

    #[test]
    fn a_changed_byte_in_any_file_is_read_or_refused(file in 0..3usize, at: prop::sample::Index, byte: u8) {
        let mut files = [
            numbered(3).concat(),
            br#"{"options": {"capped": true}, "indexes": [], "collectionName": "c"}"#.to_vec(),
            doc! { "key": { "a": 1 }, "ns": "db.c", "name": "a" }.to_vec().unwrap(),
        ];
        *at.get_mut(&mut files[file]) = byte;
        let [data, metadata, indexes] = &files;
        let dump =
            folder(&[("db/c.bson", data), ("db/c.metadata.json", metadata), ("db/system.indexes.bson", indexes)]);
        prop_assert!(block_on(contents(&dump)).err().is_none_or(|error| error.is_bad_input()));
    }
}
