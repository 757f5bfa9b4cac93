//! JSON exports.

use bson::doc;
use dynaport_mongo::{OpenOptions, Selection, Source};
use dynaport_mql::json::{self, Dialect};
use dynaport_mql::raw::Doc;
use dynaport_testkit::{Mongod, arbitrary, config};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::support::*;

const LINES: &str = "{\"_id\": 1}\n\n{\"_id\": \"é\"}\n";

#[tokio::test]
async fn files_are_named_and_decoded_in_every_form() {
    let utf16: Vec<u8> = format!("\u{FEFF}{LINES}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let exports = folder(&[
        ("shop.orders.2024.json", LINES.as_bytes()),
        ("array.JSON", r#"[{"_id": 1}, {"_id": "é"}]"#.as_bytes()),
        ("marked.jsonl", format!("\u{FEFF}{LINES}").as_bytes()),
        ("packed.NDJSON.gz", &gzip(LINES.as_bytes())),
        ("my copy.1.json", &utf16),
        ("README.md", b"Not data."),
    ]);
    let contents = contents(&exports).await.unwrap();
    assert!(contents.keys().eq([
        "shop.orders.2024",
        "test.array",
        "test.marked",
        "test.my copy.1",
        "test.packed"
    ]));
    for (name, documents) in contents {
        assert_eq!(documents, encode([doc! { "_id": 1 }, doc! { "_id": "é" }]), "{name}");
    }

    let source = open(exports.path().join("marked.jsonl")).await.unwrap();
    let last = records(&source, "test.marked", None).await.pop().unwrap();
    assert!(
        source.locate(&source.collections()[0].namespace, last.location).ends_with("marked.jsonl, line 3")
    );
    assert_resumes(&source, "test.marked", 1).await;
}

#[tokio::test]
async fn bad_exports_are_refused_with_their_position() {
    let packed = gzip(LINES.as_bytes());
    let cases: [(&str, &[u8], &[&str]); 6] = [
        ("c.json", b"{\"a\": 1}\n{\"a\": }\n", &["c.json, line 2, column"]),
        ("c.json", b"[{\"a\": 1},\n", &["c.json, line"]),
        ("c.json", b"{\"a\": \"\xFF\"}", &["c.json, line 1"]),
        ("c.json.gz", &packed[..packed.len() - 3], &["c.json.gz", "truncated"]),
        ("c.json", b"{\"a\": \"Zo\xEB\"}", &["c.json, line 1", "iconv"]),
        ("c.txt", b"a,b\n", &["c.txt", "--type csv"]),
    ];
    for (name, bytes, parts) in cases {
        assert_mentions(&refusal(folder(&[(name, bytes)]).path().join(name)).await, parts);
    }
    let twice = folder(&[("c.json", b""), ("test.c.jsonl", b"")]);
    assert_mentions(&refusal(&twice).await, &["c.json and", "test.c.jsonl"]);
}

#[tokio::test]
async fn stored_queries_come_back_from_mongoexport_as_they_do_through_mongoimport() {
    let queries = [
        doc! { "$regex": "^a", "$options": "i" },
        doc! { "$options": "", "$regex": "^a" },
        doc! { "$regex": "^a" },
        doc! { "$regex": bson::Regex { pattern: "a".try_into().unwrap(), options: "".try_into().unwrap() }, "$options": "i" },
        doc! { "$in": [{ "$regex": "a", "$options": "" }] },
        doc! { "$type": "string" },
        doc! { "$type": [2, "int"] },
        doc! { "$type": "00", "$binary": "AQI=" },
        doc! { "$type": "string", "$binary": 1 },
        doc! { "$gt": bson::DateTime::from_millis(-5), "$date": "yesterday" },
        doc! { "$dateToString": { "date": "$at" } },
    ];
    let server = Mongod::start();
    let database = connect(&server).await.database("db");
    let documents =
        encode(queries.into_iter().zip(0..).map(|(query, id)| doc! { "_id": id, "query": query }));
    insert(&database, "stored", &documents).await;
    let exports = folder(&[]);
    for format in ["relaxed", "canonical"] {
        let path = exports.path().join(format!("db.{format}.json")).display().to_string();
        run_tool(
            "mongoexport",
            &server,
            &["-d", "db", "-c", "stored", "--jsonFormat", format, "--out", &path],
        );
        run_tool("mongoimport", &server, &["-d", "db", "-c", format, "--file", &path]);
        assert_eq!(sorted(find(&database, format).await), sorted(documents.clone()));
        assert_eq!(contents(&path).await.unwrap()[&format!("db.{format}")], documents);
    }
}

#[tokio::test]
async fn what_bson_cannot_hold_is_approximated_as_by_mongoimport_and_counted() {
    let text = r#"{"_id": 1, "a": "\ud83d\u0041\udc00\ud83d\ud83d\ude00", "b": 12345678901234567890123}
        {"_id": 2, "a": {"$date": "1969-12-31T23:59:59.9995Z"}, "b": {"$date": "2024-01-02T03:04:05.123999+01:00"}}"#;
    let (server, export) = (Mongod::start(), folder(&[("c.json", text.as_bytes())]));
    run_tool(
        "mongoimport",
        &server,
        &["-d", "test", "--file", export.path().join("c.json").to_str().unwrap()],
    );
    let imported = sorted(find(&connect(&server).await.database("test"), "c").await);
    let source = open(&export).await.unwrap();
    for _ in 0..2 {
        assert_eq!(sorted(bytes_of(&records(&source, "test.c", None).await)), imported);
    }
    let [surrogates, dates, integers] = &source.guesses()[..] else { panic!("{:?}", source.guesses()) };
    assert_mentions(surrogates, &["c.json, line 1", "U+FFFD", "(3 in this file)"]);
    assert_mentions(dates, &["c.json, line 2", "milliseconds", "(2 in this file)"]);
    assert_mentions(integers, &["c.json, line 1", "rounded"]);
}

#[tokio::test]
async fn the_legacy_form_of_a_regex_is_one_where_the_file_or_the_user_says_so() {
    let (binary, date) = (r#"{"$binary": "AQI=", "$type": "00"}"#, r#"{"$date": 5}"#);
    let both = format!(r#"[{date}, {{"$numberInt": "1"}}]"#);
    for (later, json_dialect, is_regex, is_guessed) in [
        (binary, None, true, false),
        (date, None, true, false),
        ("NumberLong(5)", None, true, false),
        ("[NumberLong(5), /a/]", None, false, false),
        (&both, None, false, false),
        (r#"{"$date": {"$numberLong": "5"}}"#, None, false, true),
        ("1", Some(Dialect::Legacy), true, false),
        (binary, Some(Dialect::Current), false, false),
    ] {
        let text = format!("{{\"v\": {{\"$regex\": \"a\", \"$options\": \"i\"}}}}\n{{\"v\": {later}}}\n");
        let export = folder(&[("c.json", text.as_bytes())]);
        let options = OpenOptions { json_dialect, ..OpenOptions::default() };
        let source =
            Source::open_with(export.path().to_str().unwrap(), &Selection::default(), options).await.unwrap();
        let first = records(&source, "test.c", None).await.remove(0);
        let is_document = Doc::parse(&first.bson).unwrap().get("v").unwrap().as_document().is_some();
        assert_eq!((!is_document, !source.guesses().is_empty()), (is_regex, is_guessed), "{later}");
    }
}

proptest! {
    #![proptest_config(config(32))]

    #[test]
    fn canonical_lines_come_back_as_the_same_bytes(numbers in vec((any::<i64>(), arbitrary::text()), 0..8)) {
        let documents = encode(numbers.into_iter().map(|(id, text)| doc! { "_id": id, "text": text }));
        let lines = documents.iter().map(|bytes| json::to_canonical(Doc::parse(bytes).unwrap().into()) + "\n");
        let export = folder(&[("c.json.gz", &gzip(lines.collect::<String>().as_bytes()))]);
        prop_assert_eq!(&block_on(contents(&export)).unwrap()["test.c"], &documents);
    }
}
