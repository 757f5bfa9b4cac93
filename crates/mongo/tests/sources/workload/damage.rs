//! What is no workload is refused by name. What is one is read as far as it can be.

use bson::doc;
use dynaport_testkit::config;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::forms::{LOG_2_6, LOG_4_0, OLD_PROFILE, logged, profiled};
use super::*;

#[tokio::test]
async fn other_files_are_refused_by_name() {
    let files: [(&str, &[u8]); 8] = [
        ("empty.log", b""),
        ("orders.json", br#"{"_id": 1, "op": "insert", "msg": "Slow query"}"#),
        ("oplog.json", br#"{"op": "i", "ns": "shop.orders", "ts": {"$timestamp": {"t": 1, "i": 1}}}"#),
        ("orders.csv", b"op,ns,millis\nquery,shop.orders,3\n"),
        ("picture.png", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"),
        ("app.log", b"2024-02-01T09:30:00Z request took [long] 30ms\n"),
        ("broken.gz", b"\x1f\x8b\x08\0\0"),
        ("dump/shop/orders.bson", &doc! { "_id": 1 }.to_vec().unwrap()),
    ];
    let folder = folder(&files);
    for name in files.iter().map(|(name, _)| *name).chain(["dump", "missing.log"]) {
        let error = Outcome::of(&[folder.path().join(name)]).await.err().expect(name);
        assert!(error.is_bad_input(), "{error}");
        assert_mentions(&error.to_string(), &[name]);
    }
}

#[test]
fn a_damaged_record_is_counted_and_skipped() {
    let text_line =
        |at, _, _| format!("2019-06-18T12:00:0{at}Z I COMMAND  [conn1] query a.b query: {{ n: 1 }} 0ms\n");
    let pretty = |at, n, millis| profiled(at, n, millis).replace(",\"", ",\n  \"");
    let kinds: [&dyn Fn(u64, u64, u64) -> String; 4] = [&logged, &profiled, &text_line, &pretty];
    for record in kinds {
        for damaged in 0..3 {
            let mut records: Vec<String> = (0..4).map(|n| record(n, n, 0)).collect();
            records[damaged] = format!("{}\n", &records[damaged][..records[damaged].len() - 9]);
            let outcome = Outcome::of_text(&records.concat());
            assert_eq!((outcome.evidence().operations, outcome.evidence().unreadable), (3, 1), "{records:?}");
            assert_mentions(&outcome.gaps(), &["1 entry could not be read, the first at line"]);
        }
    }
}

#[test]
fn an_overlong_line_is_counted_and_skipped() {
    let text = logged(1, 1, 0) + &"x".repeat(17 << 20) + "\n" + &logged(2, 2, 0);
    let outcome = Outcome::of_text(&text);
    assert_eq!((outcome.evidence().operations, outcome.evidence().unreadable), (2, 1));
    assert_mentions(&outcome.gaps(), &["line 2", "longer than 16 MB"]);
}

#[test]
fn a_file_that_is_cut_off_is_read_up_to_there() {
    let lines = |record: fn(u64, u64, u64) -> String| (0..2000).map(|n| record(n, n, 0)).collect::<String>();
    let array = format!("[{}]", lines(profiled).trim().replace('\n', ","));
    let dumped = lines(profiled).lines().flat_map(|line| json::parse_document(line).unwrap()).collect();
    for whole in [gzip(lines(logged).as_bytes()), gzip(array.as_bytes()), array.into(), dumped] {
        let outcome = Outcome::of_files(&[&whole[..whole.len() / 2 + 3]]).unwrap();
        assert!((500..1500).contains(&outcome.evidence().operations), "{:?}", outcome.evidence());
        assert_eq!(outcome.evidence().unreadable, 1);
        assert_mentions(&outcome.gaps(), &["cut off"]);
    }
}

#[test]
fn nesting_past_the_limit_counts_as_truncation() {
    for depth in [179, 180, 100_000] {
        let filter = "{ a: ".repeat(depth) + "1" + &" }".repeat(depth);
        let outcome =
            Outcome::of_text(&format!("2019-06-18T12:00:00Z [conn1] remove a.b query: {filter} 0ms"));
        let evidence = outcome.evidence();
        assert_eq!((evidence.operations, evidence.truncated), if depth > 180 { (0, 1) } else { (1, 0) });
    }
}

const SPLINTERS: [&str; 18] = [
    "",
    "{",
    "}",
    "[",
    " ]",
    "\"",
    ": ",
    ", ",
    "\0",
    "é",
    "/",
    "\\",
    " ",
    ".",
    "-",
    "99999999999999999999",
    "$query",
    "...",
];

proptest! {
    #![proptest_config(config(300))]

    /// `Outcome` checks that whatever comes out is a valid command.
    #[test]
    fn mutated_lines_spare_their_neighbours(
        sample in select(vec![LOG_2_6.to_owned(), LOG_4_0.into(), OLD_PROFILE.into(), logged(1, 1, 0).repeat(4)]),
        edits in prop::collection::vec((any::<Index>(), 0..12_usize, select(&SPLINTERS[..])), 1..30),
    ) {
        let mut mutated = sample.clone().into_bytes();
        for (at, removed, splinter) in edits {
            let at = at.index(mutated.len());
            mutated.splice(at..(at + removed).min(mutated.len()), splinter.bytes());
        }
        let intact = Outcome::of_text(&sample).observed;
        let outcome = Outcome::of_files(&[&[sample.as_bytes(), &mutated, b"\n", sample.as_bytes()].concat()]).unwrap();
        prop_assert!(outcome.observed.starts_with(&intact) && outcome.observed.ends_with(&intact[1..]));
    }
}

#[test]
fn a_command_whose_fields_were_reordered_is_reported() {
    let outcome = Outcome::of_text(
        r#"{"op":"query","ns":"shop.orders","command":{"find":"orders","filter":{"a":1}},"millis":0}
        {"command":{"$db":"shop","filter":{"a":2},"find":"orders"},"millis":0,"ns":"shop.orders","op":"query"}
        {"command":{"update":{"b":1},"query":{},"findAndModify":"jobs"},"millis":0,"ns":"shop.jobs","op":"command"}
        {"op":"command","ns":"shop.orders","command":{"explain":{"find":"orders"}},"millis":0}"#,
    );
    let evidence = outcome.evidence();
    assert_eq!((evidence.operations, evidence.unreadable, evidence.ignored), (1, 2, 1));
    assert_mentions(&outcome.gaps(), &["2 entries could not be read, the first at line 2", "the order of"]);
}
