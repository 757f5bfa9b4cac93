//! Compressed files, zips and tars.

use std::io::{Cursor, Read, Write};

use bson::doc;
use zip::write::SimpleFileOptions;

use crate::support::*;

const JSON: &[u8] = b"{\"_id\": 1}\n{\"_id\": 2}\n";

fn orders() -> Vec<Vec<u8>> {
    encode([doc! { "_id": 1 }, doc! { "_id": 2 }])
}

fn compressed(bytes: &[u8]) -> [(&'static str, Vec<u8>); 4] {
    let (mut bzip2, mut xz) = (Vec::new(), Vec::new());
    bzip2::read::BzEncoder::new(bytes, bzip2::Compression::fast()).read_to_end(&mut bzip2).unwrap();
    liblzma::read::XzEncoder::new(bytes, 1).read_to_end(&mut xz).unwrap();
    [("gz", gzip(bytes)), ("zst", zstd::encode_all(bytes, 1).unwrap()), ("bz2", bzip2), ("xz", xz)]
}

pub fn zip(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in files {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// Writes the names as they are, which `Builder::append_data` would refuse to.
fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(bytes.len() as u64);
        header.set_cksum();
        tar.append(&header, *bytes).unwrap();
    }
    tar.into_inner().unwrap()
}

async fn contents_of(name: &str, bytes: &[u8]) -> Contents {
    contents(folder(&[(name, bytes)]).path().join(name)).await.unwrap_or_else(|error| panic!("{error}"))
}

async fn refusal_of(name: &str, bytes: &[u8]) -> String {
    refusal(folder(&[(name, bytes)]).path().join(name)).await
}

#[tokio::test]
async fn every_compressor_is_read_to_its_last_stream_and_refused_when_cut() {
    for (name, plain) in
        [("db/c.bson", &orders().concat()[..]), ("db.c.json", JSON), ("db.c.csv", b"_id\n1\n2\n")]
    {
        for ((extension, first), (_, second)) in
            compressed(&plain[..5]).into_iter().zip(compressed(&plain[5..]))
        {
            let (name, both) = (format!("{name}.{extension}"), [&first[..], &second].concat());
            assert_eq!(contents_of(&name, &both).await["db.c"], orders(), "{name}");
            for length in first.len() + 1..both.len() {
                assert_mentions(&refusal_of(&name, &both[..length]).await, &[&name, "copy or dump it again"]);
            }
        }
    }
}

#[tokio::test]
async fn a_zip_or_a_tar_reads_as_what_was_packed() {
    let (bson, index) = (orders().concat(), br#"{"indexes": [{"key": {"a": 1}, "name": "a"}]}"#);
    let layouts: [&[(&str, &[u8])]; 8] = [
        &[("dump/shop/orders.bson", &bson), ("dump/shop/orders.metadata.json", index)],
        &[("./shop/orders.bson.gz", &gzip(&bson)), ("__MACOSX/shop/._orders.bson.gz", b"?")],
        &[("/var/backups/monday/shop/orders.bson", &bson)],
        &[("dump\\shop\\orders.bson", &bson)],
        &[("export/shop.orders.json", JSON), ("README.md", b"Hello")],
        &[("export/shop/orders.json", JSON)],
        &[("shop.orders.txt", JSON)],
        &[("dump.tgz", &gzip(&tar(&[("shop/orders.bson", &bson)])))],
    ];
    for files in layouts {
        let others = [("zip", zip(files)), ("tar", tar(files))];
        for (extension, bytes) in compressed(&tar(files)).into_iter().chain(others) {
            let contents = contents_of(&format!("backup.{extension}"), &bytes).await;
            assert_eq!(contents, [("shop.orders".into(), orders())].into(), "{}, {extension}", files[0].0);
        }
    }
    let packed = folder(&[("nightly/dump.zip", &zip(layouts[0]))]);
    let source = open(&packed).await.unwrap();
    assert_eq!((source.collections()[0].indexes.len(), source.unread()), (1, &[][..]));
    let location = records(&source, "shop.orders", None).await[1].location;
    let place = source.locate(&source.collections()[0].namespace, location);
    assert!(place.ends_with("dump.zip/dump/shop/orders.bson, byte 14"), "{place}");
    assert_resumes(&source, "shop.orders", 1).await;
}

#[tokio::test]
async fn a_cut_or_changed_zip_or_tar_is_refused() {
    let files = [("a.json", JSON), ("b.json", JSON)];
    let (zip, tar) = (zip(&files), tar(&files));
    let mut tgz = gzip(&tar);
    for length in [520, 1024, 1100, 2048] {
        assert_mentions(&refusal_of("x.tar", &tar[..length]).await, &["x.tar", "copy or dump it again"]);
    }
    assert_mentions(&refusal_of("x.zip", &zip[..zip.len() - 30]).await, &["x.zip", "damaged"]);
    *tgz.iter_mut().nth_back(6).unwrap() ^= 1;
    assert_mentions(&refusal_of("x.tgz", &tgz).await, &["x.tgz", "damaged"]);
    assert_mentions(&refusal_of("x.tar", &tar.repeat(2)).await, &["tar -xif"]);
}

#[tokio::test]
async fn entries_that_escape_or_hide_one_another_are_refused() {
    for pack in [zip, tar] {
        for name in ["../a.json", "dump/../../a.json", "..\\a.json"] {
            assert_mentions(&refusal_of("x", &pack(&[(name, JSON)])).await, &["leads out of its folder"]);
        }
        assert_mentions(
            &refusal_of("x", &pack(&[("a.json", JSON), ("./a.json", JSON)])).await,
            &["packed twice"],
        );
        let hidden = pack(&[("a.json", JSON), ("a.json/b.json", JSON)]);
        assert_mentions(&refusal_of("x", &hidden).await, &["both a file and a folder"]);
        let nested = pack(&[("y", &pack(&[("z", &pack(&[("a.json", JSON)]))]))]);
        assert_mentions(&refusal_of("x", &nested).await, &["unpack the outer one"]);
    }
}

#[tokio::test]
async fn a_hard_link_is_its_file_and_a_symbolic_one_is_never_followed() {
    let outside = folder(&[("other.json", JSON)]);
    let with_link = |kind, target: &str| {
        let (mut tar, mut header) =
            (tar::Builder::new(tar(&[("a.json", JSON)])[..1024].to_vec()), tar::Header::new_gnu());
        header.set_entry_type(kind);
        header.set_size(0);
        tar.append_link(&mut header, "b.json", target).unwrap();
        tar.into_inner().unwrap()
    };
    assert_eq!(contents_of("x.tar", &with_link(tar::EntryType::Link, "a.json")).await["test.b"], orders());
    let symbolic = with_link(tar::EntryType::Symlink, outside.path().join("other.json").to_str().unwrap());
    assert_mentions(&refusal_of("x.tar", &symbolic).await, &["x.tar/b.json", "is a link"]);
}

#[tokio::test]
async fn nothing_unpacks_to_over_a_thousand_times_its_size() {
    let document = doc! { "_id": 1, "text": "x".repeat(1 << 20) }.to_vec().unwrap();
    let megabyte = zstd::encode_all(&document[..], 1).unwrap();
    let mut header = tar::Header::new_gnu();
    header.set_path("db/c.bson").unwrap();
    header.set_size(1 << 40);
    header.set_cksum();
    let tar = [zstd::encode_all(&header.as_bytes()[..], 1).unwrap(), megabyte.repeat(300)].concat();
    for (name, bytes) in [("c.bson.zst", megabyte.repeat(300)), ("x.tar.zst", tar)] {
        assert_mentions(&refusal_of(name, &bytes).await, &[name, "1000 times its size"]);
    }
}

#[tokio::test]
async fn what_cannot_be_read_is_named_with_the_command_that_converts_it() {
    let cases: [(&str, &[u8], &str); 9] = [
        ("my dump.7z", b"7z\xBC\xAF\x27\x1C\0\x04", "my dump.7z'`"),
        ("dump.rar", b"Rar!\x1A\x07\0", "unrar x"),
        ("orders.json.lz4", b"\x04\x22\x4D\x18d@", "lz4 -d"),
        ("orders.xlsx", &zip(&[("xl/workbook.xml", b"<")]), "soffice --convert-to csv"),
        ("orders.bson", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("orders.json", b"<!DOCTYPE html>", "a web page"),
        ("dump.archive", b"\xFF\xFEm\0\x93\x03\xD6\0", "mongodump --archive="),
        ("dump.gpg", b"\x85\x02", "gpg --decrypt"),
        (
            "snapshot.tar",
            &tar(&[("db/WiredTiger", b"W"), ("db/storage.bson", b"\x05\0\0\0\0")]),
            "mongod --dbpath",
        ),
    ];
    for (name, bytes, command) in cases {
        assert_mentions(&refusal_of(name, bytes).await, &[name, command]);
        assert_mentions(&refusal(folder(&[(name, bytes)])).await, &[name, command]);
    }
}
