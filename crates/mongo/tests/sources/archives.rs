//! Archives, and the real mongodump's other forms.

use std::fs;

use bson::doc;
use crc::{CRC_64_XZ, Crc};
use dynaport_mongo::Position;
use dynaport_testkit::Mongod;

use crate::support::*;

const END: [u8; 4] = [0xFF; 4];

/// Two collections whose blocks interleave.
fn interleaved() -> (Vec<u8>, Contents) {
    let documents = encode((0..4).map(|id| doc! { "_id": id }));
    let contents =
        Contents::from([("db.a".into(), documents[..2].to_vec()), ("db.b".into(), documents[2..].to_vec())]);
    let listing = |name| doc! { "db": "db", "collection": name, "metadata": "" };
    let prelude = encode([doc! { "version": "0.1" }, listing("a"), listing("b")]).concat();
    let mut archive = [&[0x6D, 0xE2, 0x99, 0x81][..], &prelude, &END].concat();
    let mut block = |name: &str, is_last: bool, body: &[u8]| {
        let checksum = Crc::<u64>::new(&CRC_64_XZ).checksum(&contents[&format!("db.{name}")].concat());
        let header = doc! { "db": "db", "collection": name, "EOF": is_last, "CRC": checksum.cast_signed() };
        archive.extend([&header.to_vec().unwrap()[..], body, &END].concat());
    };
    for (name, index) in [("a", 0), ("b", 2), ("a", 1), ("b", 3)] {
        block(name, false, &documents[index]);
    }
    block("b", true, &[]);
    block("a", true, &[]);
    (archive, contents)
}

#[tokio::test]
async fn one_pass_serves_interleaved_collections_whatever_the_file_is_called() {
    let (archive, expected) = interleaved();
    let files = folder(&[("backup", &archive), ("backup.json", &gzip(&archive))]);
    assert_eq!(contents(files.path().join("backup.json")).await.unwrap(), expected);

    let source = open(files.path().join("backup")).await.unwrap();
    let slices = vec![slice("db.b", Some(Position::Ordinal(0))), slice("db.a", None), slice("db.b", None)];
    let read: Vec<_> = read(&source, slices).await.unwrap().iter().map(|records| bytes_of(records)).collect();
    assert_eq!(read, [&expected["db.b"][1..], &expected["db.a"], &expected["db.b"]]);
}

#[tokio::test]
async fn truncation_anywhere_is_an_error() {
    let files = folder(&[]);
    let path = files.path().join("cut.archive");
    let (plain, _) = interleaved();
    for archive in [gzip(&plain), plain] {
        for length in 0..archive.len() {
            fs::write(&path, &archive[..length]).unwrap();
            assert_mentions(&refusal(&path).await, &["cut.archive"]);
        }
    }
}

#[tokio::test]
async fn a_changed_byte_anywhere_is_harmless_or_an_error() {
    let files = folder(&[]);
    let path = files.path().join("changed.archive");
    let (archive, expected) = interleaved();
    for (index, flip) in (0..archive.len()).flat_map(|index| [(index, 0x01), (index, 0x80)]) {
        let mut changed = archive.clone();
        changed[index] ^= flip;
        fs::write(&path, changed).unwrap();
        match contents(&path).await {
            Ok(contents) => assert_eq!(contents, expected, "byte {index}"),
            Err(error) => assert!(error.is_bad_input(), "byte {index}: {error}"),
        }
    }
}

#[tokio::test]
async fn every_form_that_mongodump_writes_matches_the_server() {
    let server = Mongod::start();
    let database = connect(&server).await.database("shop");
    let long = "é".repeat(100);
    for name in ["orders", "a/b c+d%", "oplog", &long] {
        insert(&database, name, &encode((0..300).map(|id| doc! { "_id": id, "in": name }))).await;
    }
    for series in ["series", &"ü".repeat(100)] {
        database.run_command(doc! { "create": series, "timeseries": { "timeField": "t" } }).await.unwrap();
        insert(&database, series, &encode([doc! { "t": bson::DateTime::from_millis(5), "n": 1 }])).await;
    }
    database.run_command(doc! { "create": "empty" }).await.unwrap();
    database.run_command(doc! { "create": "view", "viewOn": "orders", "pipeline": [] }).await.unwrap();
    let index = doc! { "key": { "in": 1, "_id": -1 }, "name": "both", "unique": true };
    database.run_command(doc! { "createIndexes": "orders", "indexes": [index] }).await.unwrap();

    let expected = contents(server.uri()).await.unwrap();
    assert_eq!(expected.len(), 8);
    assert_eq!(expected["shop.orders"], find(&database, "orders").await);
    let live = open(server.uri()).await.unwrap();

    let files = folder(&[]);
    for (number, form) in
        [&["--out"][..], &["--out", "--gzip"], &["--archive"], &["--archive", "--gzip"]].iter().enumerate()
    {
        let path = files.path().join(number.to_string());
        let target = format!("{}={}", form[0], path.display());
        run_tool("mongodump", &server, &[&[target.as_str()], &form[1..]].concat());
        assert!(contents(&path).await.unwrap() == expected, "{form:?}");
        let dump = open(&path).await.unwrap();
        assert_eq!(dump.warnings(), [""; 0]);
        for (dumped, live) in dump.collections().iter().zip(live.collections()) {
            assert_eq!(
                (dumped.kind, &dumped.options, &dumped.indexes),
                (live.kind, &live.options, &live.indexes)
            );
            assert_eq!(dumped.uuid, live.uuid);
        }
    }
}
