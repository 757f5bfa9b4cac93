//! What is awkward to store comes back with the same bytes.

use bson::rawdoc;
use dynaport_mql::raw::{Doc, MAX_DOCUMENT_BYTES};
use dynaport_testkit::{Mongod, bson_corpus};

use crate::support::*;

/// Migrates a folder, and asserts that the export and the table have one of each document.
#[track_caller]
fn assert_round_trip(sandbox: &Sandbox, dump: &str, namespace: &str, expected: &[Vec<u8>]) {
    sandbox.run(&["migrate", dump]).json(0);
    assert_same(&sandbox.exported()[namespace], expected);
    assert_eq!(sandbox.dynamo.items(namespace).len(), expected.len());
}

/// The same, from what `mongodump` writes once a real server has held the documents.
#[track_caller]
fn assert_round_trip_from_mongodump(documents: &[Vec<u8>], indexes: &[&str]) -> Sandbox {
    let (sandbox, server) = (Sandbox::with("traps.cases", documents, indexes), Mongod::start());
    mongorestore(&server, &sandbox.path("dump"), &["--stopOnError"]);
    mongodump(&server, &sandbox.path("real"));
    assert_round_trip(&sandbox, "real", "traps.cases", documents);
    sandbox
}

/// A document with these elements.
fn framed(elements: &[&[u8]]) -> Vec<u8> {
    let elements = elements.concat();
    [&(elements.len() as i32 + 5).to_le_bytes()[..], &elements, &[0]].concat()
}

fn id_element(id: usize) -> Vec<u8> {
    [&b"\x10_id\0"[..], &(id as i32).to_le_bytes()].concat()
}

/// Each case as it stands, with an `_id` put first if it has none, and again as a subdocument.
#[test]
#[ignore = "needs DYNAPORT_TEST_DATA"]
fn the_bson_corpus() {
    let corpus = bson_corpus();
    assert_eq!(corpus.len(), 728);
    let forms =
        corpus.iter().flat_map(|case| [&case.canonical_bson].into_iter().chain(&case.degenerate_bson));
    let sandbox = Sandbox::new();
    let (mut flat, mut nested) = (Vec::new(), Vec::new());
    for (number, case) in forms.enumerate() {
        nested.push(framed(&[&id_element(number), b"\x03case\0", case]));
        if Doc::parse(case).unwrap().get("_id").is_some() {
            // These share one `_id`.
            sandbox.dump("dump", &format!("corpus.case{number}"), std::slice::from_ref(case), &[]);
        } else {
            flat.push(framed(&[&id_element(number), &case[4..case.len() - 1]]));
        }
    }
    sandbox.dump("dump", "corpus.flat", &flat, &[]);
    sandbox.dump("dump", "corpus.nested", &nested, &[]);

    assert_round_trip(&sandbox, "dump", "corpus.nested", &nested);
    let exported = contents(sandbox.path("dynaport-out/dump"));
    assert_same(&exported["corpus.flat"], &flat);
    assert!(exported == contents(sandbox.path("dump")));
    assert_eq!(exported.values().map(Vec::len).sum::<usize>(), 2 * nested.len());
}

#[test]
fn awkward_ids_values_and_names() {
    let long = "é".repeat(3000);
    let cases = documents(&[
        "{_id: ObjectId('66b100000000000000000001')}",
        "{_id: '66b100000000000000000001'}",
        "{_id: 7}",
        "{_id: '7'}",
        "{_id: {a: 1}}",
        "{_id: null}",
        "{_id: NumberLong('9007199254740992'), a: NumberLong(1), b: 1, c: 1.0}",
        "{_id: NumberLong('9007199254740993')}",
        "{_id: '', tag: ''}",
        &format!("{{_id: '{long}a', tag: '{long}'}}"),
        &format!("{{_id: '{long}b', tag: '{long}'}}"),
        "{_id: 'special', a: NaN, b: -Infinity, c: -0.0, d: NumberDecimal('NaN')}",
        "{_id: 'floats', a: 0.1, b: 1e300, c: 5e-324, d: NumberDecimal('1.500'), e: NumberDecimal('1E+6000')}",
        "{_id: 'binary', m: {l: [BinData(128, 'AQID'), BinData(4, 'AAAAAAAAAAAAAAAAAAAAAA==')]},
          e: BinData(0, '')}",
        "{_id: 'names', '': {'': 1}, 'a.b': 1, m: {$pk: 1, $$x: 2}, z: 1, a: 2}",
    ]);
    let sandbox = assert_round_trip_from_mongodump(&cases, &[r#"{"name": "tag", "key": {"tag": 1}}"#]);

    let owner = sandbox.dynamo.item("traps.cases", "tag", "");
    let mut entries = sandbox.dynamo.items("traps.cases--side");
    entries.retain(|entry| entry["$pk"].as_s().unwrap().starts_with("tag#"));
    assert_eq!(entries.len(), cases.len());
    assert_eq!(entries.iter().filter(|entry| entry["$owner_sk"] == owner["$sk"]).count(), 1);
}

#[test]
fn documents_over_the_item_limit() {
    let filled = |id: i32, bytes: usize| {
        let frame = rawdoc! { "_id": id, "text": "" }.as_bytes().len();
        let mut chance = fastrand::Rng::with_seed(id as u64);
        let text: String = std::iter::repeat_with(|| chance.alphanumeric()).take(bytes - frame).collect();
        rawdoc! { "_id": id, "text": text }.into_bytes()
    };
    let mut cases = numbered(24);
    cases.extend([filled(100, 1 << 20), filled(101, MAX_DOCUMENT_BYTES)]);
    cases.extend((398..=401).map(|kilobytes| filled(kilobytes, kilobytes as usize * 1024)));
    assert_round_trip_from_mongodump(&cases, &[]);
}

#[test]
fn nesting_deeper_than_dynamodb_allows() {
    let nested = |depth: usize, kind: &str, open: &str, close: &str| {
        let (open, close) = (open.repeat(depth - 1), close.repeat(depth - 1));
        bson(&format!("{{_id: '{depth} {kind}', a: {open}1{close}}}"))
    };
    let cases = [31, 32, 33, 90, 180]
        .map(|depth| [nested(depth, "maps", "{a: ", "}"), nested(depth, "lists", "[", "]")]);
    assert_round_trip_from_mongodump(cases.as_flattened(), &[]);
}

#[test]
fn what_only_a_file_can_hold() {
    let cases = documents(&[
        "{z: 1, _id: 'last'}",
        "{_id: 'twice', a: 1, a: 'again'}",
        "{_id: 'reserved', $pk: 1, $shape: 2, $parts: 'x#1', $ttl: 3, $rev: 4}",
    ]);
    assert_round_trip(&Sandbox::with("traps.cases", &cases, &[]), "dump", "traps.cases", &cases);
}

#[test]
fn every_spelling_of_a_date_is_a_date() {
    let sandbox = Sandbox::new();
    let spellings = [r#""2030-01-01T00:00:00Z""#, r#"{"$numberLong": "1893456000000"}"#, "1893456000000"];
    let lines = spellings
        .iter()
        .enumerate()
        .map(|(id, date)| format!(r#"{{"_id": {id}, "at": {{"$date": {date}}}}}"#));
    sandbox.write("log.events.json", Vec::from_iter(lines).join("\n"));
    let expected = [0, 1, 2].map(|id| bson(&format!("{{_id: {id}, at: ISODate('2030-01-01T00:00:00Z')}}")));
    assert_round_trip(&sandbox, "log.events.json", "log.events", &expected);
}

#[test]
fn a_live_server_with_indexes_and_a_view() {
    let (sandbox, server) = (Sandbox::new(), Mongod::start());
    mongorestore(&server, SAMPLE.as_ref(), &[]);
    let report = sandbox.run(&["migrate", &server.uri()]).json(0);
    assert_eq!(report["views"][0], "extend.active_cron_jobs");
    assert!(sandbox.exported() == contents(SAMPLE));
    // The dump and the server must lead to the same entries too.
    sandbox.run(&["verify", SAMPLE]).json(0);
}
