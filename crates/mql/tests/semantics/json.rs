//! The JSON parser and printers, against the BSON corpus and each other.

use std::io::{self, Read};

use bson::{Bson, DateTime, Document, doc};
use dynaport_mql::json::{self, Documents, Parsed, ReadError};
use dynaport_mql::raw::{Doc, MAX_DEPTH, MAX_DOCUMENT_BYTES};
use dynaport_testkit::{arbitrary, bson_corpus, config};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

fn text_of(bson: &[u8]) -> String {
    json::to_text(Doc::parse(bson).unwrap().into())
}

fn canonical_of(bson: &[u8]) -> String {
    json::to_canonical(Doc::parse(bson).unwrap().into())
}

/// The rows of a table of `input => expected`.
fn rows(table: &str) -> impl Iterator<Item = (&str, &str)> {
    let lines = table.lines().filter(|line| !line.trim().is_empty());
    lines.map(|line| line.split_once("=>").unwrap()).map(|(left, right)| (left.trim(), right.trim()))
}

fn read_all(reader: impl Read) -> Vec<Result<Parsed, String>> {
    Documents::new(reader).map(|item| item.map_err(|error| error.to_string())).collect()
}

/// Each document as `line: text`, and then the error if there is one.
fn transcript(text: impl AsRef<[u8]>) -> Vec<String> {
    let describe = |parsed: Parsed| format!("{}: {}", parsed.line, text_of(&parsed.bson));
    read_all(text.as_ref()).into_iter().map(|item| item.map_or_else(|error| error, describe)).collect()
}

#[test]
fn every_dialect_gives_the_type_it_means() {
    let table = r#"
        2147483647                    => 2147483647
        2147483648                    => {"$numberLong": "2147483648"}
        9007199254740993              => {"$numberLong": "9007199254740993"}
        9223372036854775808           => 9.223372036854776e18
        [5.0, 5e0, -0.0, .5, 5e-324]  => [5.0, 5.0, -0.0, 0.5, 5e-324]
        [0x123, -0XfF, +1]            => [291, -255, 1]
        [NaN, -Infinity]              => [{"$numberDouble": "NaN"}, {"$numberDouble": "-Infinity"}]
        [NumberInt(5), Int32('5')]    => [5, 5]
        [NumberLong(5), Long("-5")]   => [{"$numberLong": "5"}, {"$numberLong": "-5"}]
        [Double(5), Double('5')]      => [5.0, 5.0]
        NumberDecimal("1.500")        => {"$numberDecimal": "1.500"}
        new Decimal128('1E+6000')     => {"$numberDecimal": "1E+6000"}

        'it\'s \x41\u00e9\ud83d\ude00' => "it's Aé😀"
        'one\n' + `"two's"`           => "one\n\"two's\""
        {a.b: 1, $c: 2, 0: 3, é: 4,}  => {"a.b": 1, "$c": 2, "0": 3, "é": 4}
        {b: 1, /* again */ a: 2, b: 3} => {"b": 1, "a": 2, "b": 3}
        [undefined, MinKey, MaxKey()] => [{"$undefined": true}, {"$minKey": 1}, {"$maxKey": 1}]
        ObjectId('54B03EF2A817F4F960F5B809') => {"$oid": "54b03ef2a817f4f960f5b809"}
        Timestamp(4294967295, 2)      => {"$timestamp": {"t": 4294967295, "i": 2}}
        Timestamp({ t: 1, i: 2 })     => {"$timestamp": {"t": 1, "i": 2}}
        DBRef('c', 7, 'db')           => {"$ref": "c", "$id": 7, "$db": "db"}
        Code('x', {x: 1})             => {"$code": "x", "$scope": {"x": 1}}
        {$scope: {}, $code: 'x'}      => {"$code": "x", "$scope": {}}

        new Date(45)                          => {"$date": "1970-01-01T00:00:00.045Z"}
        ISODate("2024-02-01 09:30")           => {"$date": "2024-02-01T09:30:00Z"}
        {$date: "2024-02-01T09:30:00.5+0530"} => {"$date": "2024-02-01T04:00:00.500Z"}
        {$date: "2024-02-01T09:30:00-05:30"}  => {"$date": "2024-02-01T15:00:00Z"}
        {$date: "20240201T093000+01"}         => {"$date": "2024-02-01T08:30:00Z"}
        {$date: "9999-12-31T23:59:59.999000Z"} => {"$date": "9999-12-31T23:59:59.999Z"}
        {$date: "1969-12-31T23:59:59.999Z"}   => {"$date": {"$numberLong": "-1"}}
        ISODate('+275760-09-13T00:00:00.000Z') => {"$date": {"$numberLong": "8640000000000000"}}
        ISODate('-271821-04-20T00:00:00.000Z') => {"$date": {"$numberLong": "-8640000000000000"}}

        BinData(128, "//8=")                  => {"$binary": {"base64": "//8=", "subType": "80"}}
        HexData(2, "ffff")                    => {"$binary": {"base64": "//8=", "subType": "02"}}
        Binary.createFromBase64('//8=', 0)    => {"$binary": {"base64": "//8=", "subType": "00"}}
        {"$type": "80", "$binary": "//8="}    => {"$type": "80", "$binary": "//8="}
        {"$binary": "//8=", "$type": "80"}    => {"$binary": {"base64": "//8=", "subType": "80"}}

        /a\/[/]b/mi                   => {"$regularExpression": {"pattern": "a\\/[/]b", "options": "im"}}
        {$options: "i", $regex: "a"}  => {"$options": "i", "$regex": "a"}
        {$regex: "a"}                 => {"$regex": "a"}
        {$regex: "a", $options: "i", $ne: "b"} => {"$regex": "a", "$options": "i", "$ne": "b"}
        {$type: "string"}             => {"$type": "string"}
        {x: 1, $date: 5}              => {"x": 1, "$date": 5}
    "#;
    for (text, expected) in rows(table) {
        let value = json::parse_value(text).unwrap_or_else(|error| panic!("{text}: {error}"));
        assert_eq!(json::to_text(value.as_value()), expected, "{text}");
    }
}

#[test]
fn a_uuid_keeps_its_drivers_byte_order() {
    let table = "
        UUID  => 4, '00112233445566778899aabbccddeeff'
        LUUID => 3, '00112233445566778899aabbccddeeff'
        JUUID => 3, '7766554433221100ffeeddccbbaa9988'
        NUUID => 3, '33221100554477668899aabbccddeeff'
    ";
    for (function, stored) in rows(table) {
        let uuid = json::parse_value(&format!("{function}('00112233-4455-6677-8899-aabbccddeeff')"));
        assert_eq!(uuid.unwrap(), json::parse_value(&format!("HexData({stored})")).unwrap());
    }
}

#[test]
fn a_date_is_a_date_in_all_three_spellings() {
    let expected = doc! {"d": DateTime::from_millis(1_356_351_330_501)}.to_vec().unwrap();
    for spelling in [r#""2012-12-24T12:15:30.501Z""#, r#"{"$numberLong": "1356351330501"}"#, "1356351330501"]
    {
        assert_eq!(json::parse_document(&format!(r#"{{"d": {{"$date": {spelling}}}}}"#)).unwrap(), expected);
    }
}

#[test]
fn nothing_is_rounded_or_guessed() {
    let table = r#"
        {"é": {"$oid": "xyz"}}        => column 7: invalid $oid: `"xyz"` is not 24 hexadecimal digits
        {a: {$date: 1, b: 2}}         => column 5: invalid $date: expected just $date
        {a: {$binary: "AA=="}}        => column 5: invalid $binary: expected just $binary and $type
        {a: BinData(0, "!")}          => column 5: invalid BinData: `"!"` is not base64
        {a: BinData(256, "")}         => column 5: invalid BinData: `256` is not a subtype
        {a: {$minKey: 0}}             => column 5: invalid $minKey: `0` is not 1 or true
        {a: Timestamp(-1, 0)}         => column 5: invalid Timestamp: `-1` is not an unsigned

        {a: 9223372036854775809}      => column 5: `9223372036854775809` is too large for an int64
        {a: 1e400}                    => column 5: `1e400` is outside a double's range
        {a: 1e-400}                   => column 5: `1e-400` is outside a double's range
        {a: 010}                      => column 5: `010` has a leading zero
        {a: 1.2.3}                    => column 5: `1.2.3` is not a number
        {a: NumberInt(2147483648)}    => is not an int32
        {a: NumberLong(1.5)}          => is not an int64
        {a: NumberLong(9007199254740993.0)} => is not an int64
        {a: Double(9007199254740993)} => is not a number that a double holds exactly
        {a: NumberDecimal(0.1)}       => `0.1` is not a string
        {a: NumberDecimal("")}        => is not a number that a Decimal128 holds exactly
        {a: NumberDecimal("-+1")}     => is not a number that a Decimal128 holds exactly
        {a: NumberDecimal("1E-7000")} => is not a number that a Decimal128 holds exactly

        {a: Date("01/02/2024")}       => column 5: invalid Date: `01/02/2024` is not an ISO 8601 date
        {a: {$date: "2023-02-29"}}    => is not an ISO 8601 date
        {a: {$date: "2024-02-01T00:00:00.0001Z"}}      => is finer than the milliseconds
        {a: {$date: "2016-12-31T23:59:60Z"}}           => is a leap second
        {a: {$date: "2024-02-01T00:00[Europe/Paris]"}} => names a time zone but not its offset
        {a: new Date()}               => column 5: `Date` with 0 arguments is not a constant
        {a: ObjectId()}               => column 5: `ObjectId` with 0 arguments is not a constant
        {a: yes}                      => column 5: `yes` is not a value

        {a: "x\ud800y"}               => column 7: \ud800 is a lone surrogate
        {a: "\udc00\ud800"}           => column 6: \udc00 is a lone surrogate
        {a: "\d"}                     => column 7: expected an escape
        {"a\u0000": 1}                => column 2: a field name cannot hold the NUL character
        {a: RegExp("\u0000")}         => a regular expression cannot hold the NUL character
        {a: 1 b: 2}                   => column 7: expected `,` or `}`, but found `b`
        {a: [1,,2]}                   => column 8: expected a value, but found `,`
        {a: 1} {b: 2}                 => column 8: expected the end of the text, but found `{`
        {a: 1} /* b                   => column 8: this comment is never closed
        [1]                           => column 1: expected a document, but found `[`
    "#;
    for (text, expected) in rows(table) {
        let error = json::parse_document(text).expect_err(text).to_string();
        assert!(error.starts_with("line 1, ") && error.contains(expected), "{text}: {error}");
    }
}

#[test]
fn nesting_stops_at_mongodbs_limit_without_overflowing_the_stack() {
    let pointer = r#"{$dbPointer: {$ref: "c", $id: {$oid: "54b03ef2a817f4f960f5b809"}}}"#;
    for (open, close) in [("{a: ", "}"), ("[", "]"), ("{$code: '', $scope: {a: ", "}}"), ("DBRef('c', ", ")")]
    {
        let nested =
            |depth: usize| format!("{{a: {}{pointer}{}}}", open.repeat(depth - 1), close.repeat(depth - 1));
        let deepest = json::parse_document(&nested(MAX_DEPTH)).unwrap();
        assert_eq!(json::parse_document(&text_of(&deepest)).unwrap(), deepest);
        for depth in [MAX_DEPTH + 1, 100_000] {
            let error = json::parse_document(&nested(depth)).unwrap_err();
            assert!(error.message.contains("nested more than 200 levels"), "{open}: {error}");
        }
    }
}

#[test]
fn a_file_may_lay_its_documents_out_in_any_way() {
    let file = "\u{FEFF}{a: 1}\r\n\r\n{a: 2}{a: 3},\n/* 4 */\n{\n  a: 4 // four\n}\n\u{FEFF}[\n{a: 5}\n,{a: 6},\n][]";
    let expected = [(1, 1), (3, 2), (3, 3), (5, 4), (9, 5), (10, 6)];
    assert_eq!(transcript(file), expected.map(|(line, a)| format!(r#"{line}: {{"a": {a}}}"#)));
    assert!(transcript(" \n").is_empty());
}

#[test]
fn a_broken_file_gives_its_good_documents_and_then_one_error() {
    let cases: [(&[u8], &str); 5] = [
        (b"[{},\n", "line 2, column 1: expected `]` to close the array of line 1, but the text ends here"),
        (b"[{} {}]", "line 1, column 5: expected `,` or `]`, but found `{`"),
        (b"[{}, 7]", "line 1, column 6: expected a document, but found `7`"),
        (b"{}\n{a: 'x\n{}", "line 2, column 5: this string is not closed on its line"),
        (b"{}\n{a:\n 'caf\xE9'}\n{}", "line 3, column 6: the byte 0xe9 is not UTF-8"),
    ];
    for (file, expected) in cases {
        let found = transcript(file);
        assert!(
            matches!(&found[..], [good, bad] if good == "1: {}" && bad.starts_with(expected)),
            "{found:?}"
        );
    }
}

#[test]
fn an_array_cut_anywhere_is_an_error() {
    let file = r#"[{"a": [1.5, true, "é\u00e9"], b: new Date(5)}, /* c */ {c: /x/i}]"#.as_bytes();
    assert_eq!(read_all(file).iter().flatten().count(), 2);
    for cut in 1..file.len() {
        assert!(matches!(read_all(&file[..cut]).last(), Some(Err(_))), "cut at {cut}");
    }
}

#[test]
fn a_failed_read_is_not_taken_for_the_end() {
    struct Broken;
    impl Read for Broken {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            Err(io::Error::other("bad sector"))
        }
    }
    for before in ["{}\n", "{}\n{a: 1"] {
        let items: Vec<_> = Documents::new(before.as_bytes().chain(Broken)).collect();
        assert!(matches!(items[..], [Ok(_), Err(ReadError::Io(_))]), "{items:?}");
    }
}

#[test]
fn a_document_too_large_for_mongodb_is_returned_but_endless_text_is_not() {
    let large = format!("{{a: '{}'}}", "x".repeat(MAX_DOCUMENT_BYTES));
    assert!(json::parse_document(&large).unwrap().len() > MAX_DOCUMENT_BYTES);

    let endless = read_all("\n{a: '".as_bytes().chain(io::repeat(b'x')));
    assert_eq!(endless, [Err("line 2, column 1: the text of one document is longer than 256 MB".into())]);
}

#[test]
fn text_that_is_not_utf8_is_printed_lossily() {
    assert_eq!(text_of(b"\x0E\0\0\0\x02\xFF\0\x02\0\0\0\xE9\0\0"), "{\"\u{FFFD}\": \"\u{FFFD}\"}");
}

#[test]
#[ignore = "needs DYNAPORT_TEST_DATA"]
fn the_bson_corpus_parses_and_prints() {
    let as_json = |text: &str| serde_json::from_str::<serde_json::Value>(text).unwrap();
    for case in bson_corpus() {
        let name = format!("{}: {}", case.file, case.description);
        let parse = |text: &str| json::parse_document(text).unwrap_or_else(|error| panic!("{name}: {error}"));
        let bson = &case.canonical_bson;

        // The specification leaves the spelling of a double's exponent open.
        let spell_alike = |text: &str| {
            as_json(&if case.file == "double.json" { text.replace("E+", "e") } else { text.into() })
        };
        assert_eq!(as_json(&canonical_of(bson)), spell_alike(&case.canonical_extjson), "{name}");
        // Relaxed text does not say that a small number is an int64, so ours stays canonical there.
        if let Some(relaxed) = case.relaxed_extjson.filter(|_| case.file != "int64.json") {
            assert_eq!(as_json(&text_of(bson)), as_json(&relaxed), "{name}");
            assert!(case.lossy || parse(&relaxed) == *bson, "{name}");
        }
        if !case.lossy {
            for text in [case.canonical_extjson, text_of(bson)].into_iter().chain(case.degenerate_extjson) {
                assert_eq!(parse(&text), *bson, "{name}: {text}");
            }
        }
    }
}

/// Hands over at most `size` bytes at a time.
struct Chunked<'a> {
    rest: &'a [u8],
    size: usize,
}

impl Read for Chunked<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.rest.by_ref().take(self.size as u64).read(buffer)
    }
}

/// Replaces the bit patterns that Extended JSON cannot write by the ones that its text stands for.
fn make_writable(value: &mut Bson) {
    match value {
        Bson::Double(number) if number.is_nan() => *number = f64::NAN,
        Bson::Decimal128(number) => *number = number.to_string().parse().unwrap(),
        Bson::Array(values) => values.iter_mut().for_each(make_writable),
        Bson::Document(doc) => doc.iter_mut().for_each(|(_, value)| make_writable(value)),
        Bson::JavaScriptCodeWithScope(code) => {
            code.scope.iter_mut().for_each(|(_, value)| make_writable(value))
        }
        _ => {}
    }
}

fn writable_bson() -> impl Strategy<Value = Vec<u8>> {
    arbitrary::document().prop_map(|mut document: Document| {
        document.iter_mut().for_each(|(_, value)| make_writable(value));
        document.to_vec().unwrap()
    })
}

/// A few printed documents and one in shell style, with up to three stretches overwritten.
fn damaged_file() -> impl Strategy<Value = Vec<u8>> {
    const SHELL: &str =
        "\u{FEFF}[{a: new Date('2024-02-01T09:30+01'), /* b */ 'b': /[/]/i, c: 'x' + '\\ud83d\\ude00'}]";
    let noise = prop_oneof![4 => select(&b"{}[](),:'\"\\/*$+-.0eu \n"[..]), 1 => any::<u8>()];
    (vec(writable_bson(), 0..4), vec((any::<Index>(), 0..4_usize, vec(noise, 0..3)), 0..4)).prop_map(
        |(documents, edits)| {
            let lines: Vec<String> =
                documents.iter().map(|bson| text_of(bson)).chain([SHELL.into()]).collect();
            let mut file = lines.join("\n").into_bytes();
            for (at, removed, inserted) in edits {
                let at = at.index(file.len());
                file.splice(at..file.len().min(at + removed), inserted);
            }
            file
        },
    )
}

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn printing_then_parsing_gives_the_same_bytes(bson in writable_bson()) {
        for text in [text_of(&bson), canonical_of(&bson)] {
            prop_assert!(!text.contains('\n'));
            prop_assert_eq!(json::parse_document(&text), Ok(bson.clone()), "{}", text);
        }
    }

    #[test]
    fn damaged_text_reads_the_same_in_chunks_of_any_size(file in damaged_file(), size in 1..40_usize) {
        let whole = read_all(&file[..]);
        prop_assert!(whole.iter().flatten().all(|parsed| Doc::parse(&parsed.bson).is_ok()));
        prop_assert_eq!(read_all(Chunked { rest: &file, size }), whole);
    }
}
