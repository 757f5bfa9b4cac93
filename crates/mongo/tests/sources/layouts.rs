//! Where in a folder the data lies, and what its collections are called.

use bson::doc;
use dynaport_mongo::{OpenOptions, Selection, Source};

use crate::support::*;

const OLD_METADATA: &[u8] = br#"{"indexes": [{"key": {"_id": 1}, "name": "_id_", "ns": "shop.orders"}]}"#;

/// Each file holds what its name says. An oplog is empty.
fn with_files(names: &str) -> tempfile::TempDir {
    let bson = doc! { "_id": 1 }.to_vec().unwrap();
    folder(&Vec::from_iter(names.split(' ').map(|name| match name {
        _ if name.ends_with("oplog.bson") => (name, &[][..]),
        _ if name.ends_with(".metadata.json") => (name, OLD_METADATA),
        _ if name.ends_with(".bson") => (name, &bson[..]),
        _ if name.ends_with(".csv") => (name, &b"_id\n1\n"[..]),
        _ => (name, &b"{\"_id\": 1}"[..]),
    })))
}

#[tokio::test]
async fn collections_are_found_and_named() {
    for (files, named, expected) in [
        ("a/b/dump/shop/orders.bson a/README.md", "", "shop.orders"),
        ("dump/oplog.bson dump/shop/orders.bson", "", "shop.orders"),
        ("dump/orders.bson dump/orders.metadata.json", "dump", "shop.orders"),
        ("may.1/orders.bson may.1/orders.metadata.json", "may.1", "shop.orders"),
        ("renamed/orders.bson renamed/orders.metadata.json", "renamed", "renamed.orders"),
        (
            "a/crm/people.csv a/shop/orders.json a/shop/shop.users.json",
            "",
            "crm.people shop.orders shop.users",
        ),
        ("compass/crm.people.json compass/shop.orders.json", "", "crm.people shop.orders"),
        ("shop/fs.chunks.json shop/fs.files.json", "", "shop.fs.chunks shop.fs.files"),
        ("shop.fs.chunks.json shop.fs.files.json", "", "shop.fs.chunks shop.fs.files"),
        ("photos.chunks.json photos.files.json", "", "test.photos.chunks test.photos.files"),
        ("photos.chunks.json photos.files.json", "photos.files.json", "test.photos.files"),
        ("ai.chunks.json ai.files.json ai.users.json", "", "ai.chunks ai.files ai.users"),
        ("orders.txt", "orders.txt", "test.orders"),
    ] {
        let folder = with_files(files);
        let source = open(folder.path().join(named)).await.unwrap();
        assert_eq!((names(&source).join(" "), source.unread()), (expected.into(), &[][..]), "{files}");
    }
}

#[tokio::test]
async fn of_two_backups_neither_is_chosen() {
    let backups = with_files("monday/dump/shop/orders.bson tuesday/shop/orders.bson wednesday.tar.gz");
    assert_mentions(&refusal(backups).await, &["several sources: monday, tuesday, wednesday.tar.gz"]);
}

#[tokio::test]
async fn a_servers_own_folder_is_no_dump() {
    let backup = with_files("db/WiredTiger db/storage.bson");
    assert_mentions(&refusal(backup).await, &["a server's own files"]);
}

#[tokio::test]
async fn names_can_be_given_but_are_never_ignored() {
    let folder = with_files("export/orders.json dump/shop/orders.bson");
    for (named, collection, expected) in [
        ("export", None, Ok("crm.orders")),
        ("export/orders.json", Some("old.orders"), Ok("crm.old.orders")),
        ("dump/shop", None, Ok("crm.orders")),
        ("dump", None, Err("--db names")),
        ("export", Some("a"), Err("--collection names")),
        ("export/orders.json", Some("a$"), Err("MongoDB allows no collection")),
    ] {
        let options = OpenOptions {
            database: Some("crm".into()),
            collection: collection.map(Into::into),
            ..Default::default()
        };
        let source =
            Source::open_with(folder.path().join(named).to_str().unwrap(), &Selection::default(), options)
                .await;
        match expected {
            Ok(name) => assert_eq!(names(&source.unwrap()), [name]),
            Err(words) => assert_mentions(&source.unwrap_err().to_string(), &[words]),
        }
    }
}
