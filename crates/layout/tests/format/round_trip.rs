//! Every document comes back byte for byte, from items that DynamoDB would take.

use dynaport_layout::codec::decode;
use dynaport_layout::{Stamp, Stored, Unstorable};
use dynaport_mql::raw::{Doc, MAX_DOCUMENT_BYTES, OwnedValue, Value};
use dynaport_testkit::values::{self, TWINS, fields, from_bson, holding, list, map, parsed, string, with_id};
use dynaport_testkit::{arbitrary, bson_corpus, config};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::json;

use crate::dynamodb::{MAX_ITEM_BYTES, most_size};
use crate::support::{item_of, read_back, store, table, text_of};

#[track_caller]
fn round_trip(bson: &[u8]) -> Stored {
    let stored = store(bson);
    assert!(read_back(&stored) == bson, "{:.500} came back changed", text_of(bson));
    stored
}

#[track_caller]
fn round_trip_in_one_item(value: OwnedValue) {
    assert!(round_trip(&holding(value)).parts.is_empty());
}

#[test]
#[ignore = "needs DYNAPORT_TEST_DATA"]
fn the_bson_corpus_round_trips() {
    let corpus = bson_corpus();
    assert_eq!(corpus.len(), 728);
    for case in corpus {
        for bson in [Some(case.canonical_bson), case.degenerate_bson].into_iter().flatten() {
            assert!(round_trip(&with_id(&bson)).parts.is_empty(), "{}", case.description);
            round_trip_in_one_item(list([Doc::parse(&bson).map(Value::from).unwrap().into()]));
        }
    }
}

#[test]
fn nesting_of_any_depth_round_trips() {
    for depth in [29, 30, 31, 32, 90, 180] {
        round_trip_in_one_item((0..depth).fold(parsed("1.0"), |inner, _| map([("a", inner)])));
        round_trip_in_one_item((0..depth).fold(parsed("{}"), |inner, _| list([inner])));
    }
}

#[test]
fn names_of_any_length_round_trip() {
    for length in [255, 65_520, 65_521, 65_534, 65_536, 500_000] {
        let name = "$".repeat(length);
        round_trip(&with_id(&fields([(&name, parsed("1"))])));
        round_trip(&holding(map([(&name, parsed("1"))])));
    }
}

#[test]
fn names_with_one_hash_keep_their_order_and_types() {
    let [a, b] = TWINS;
    for names in [[a, b], [b, a]] {
        round_trip_in_one_item(map(names.into_iter().zip([parsed("1.0"), parsed("NumberLong(1)")])));
    }
}

#[test]
fn wide_maps_and_long_lists_stay_in_one_item() {
    let ones = ["1", "1.0", "NumberLong(1)", "NumberDecimal('1.0')", "{a: 1}", "[1.0]"].map(parsed);
    let mixed = || ones.iter().cloned().cycle();
    round_trip_in_one_item(map((0..5000).rev().map(|number| format!("k{number}")).zip(mixed())));
    round_trip_in_one_item(list(mixed().take(10_000)));
    // These are the lengths at which a run's count takes another byte.
    let runs = [127, 128, 16_383, 16_384, 1].into_iter().zip(mixed());
    round_trip_in_one_item(list(runs.flat_map(|(count, value)| std::iter::repeat_n(value, count))));
}

#[test]
fn a_document_of_any_size_round_trips() {
    let sized = |bytes: usize| holding(string("x".repeat(bytes - holding(string("")).len())));
    for (bytes, parts) in [(398 << 10, 0), (400 << 10, 2), (768 << 10, 2), ((768 << 10) + 1, 3)] {
        assert_eq!(round_trip(&sized(bytes)).parts.len(), parts, "{bytes} bytes");
    }
    assert_eq!(round_trip(&sized(MAX_DOCUMENT_BYTES)).parts.len(), 43);
    let refusal = table(json!({})).store(&sized(MAX_DOCUMENT_BYTES + 1), Stamp::default()).unwrap_err();
    assert_eq!(refusal, Unstorable::TooLarge(MAX_DOCUMENT_BYTES + 1));
}

#[test]
fn an_item_full_of_numbers_fits_however_they_are_counted() {
    let numbers = list(["120", "0.012"].map(parsed).into_iter().cycle().take(4000));
    for kilobytes in [370, 376, 378, 380] {
        round_trip(&holding(list([numbers.clone(), string("x".repeat(kilobytes << 10))])));
    }
}

#[test]
fn an_item_leaves_room_for_its_copies_in_lsis() {
    let lsi =
        |name| json!({"name": name, "definition": "{key: {n: 1}}", "storage": "lsi", "sort_key": ["n"]});
    let table = table(json!({"partition_key": ["n"], "index": [lsi("one"), lsi("two")]}));
    for (kilobytes, overflows) in [(132, false), (134, true)] {
        let bson = holding(string("x".repeat(kilobytes << 10)));
        let stored = table.store(&bson, Stamp::default()).unwrap();
        assert!(3 * most_size(&stored.item.to_item()) <= MAX_ITEM_BYTES);
        assert_eq!(!stored.parts.is_empty(), overflows);
        assert!(read_back(&stored) == bson);
    }
}

#[test]
fn a_large_documents_item_shows_its_small_fields() {
    let bson = fields([("_id", parsed("1")), ("body", string("x".repeat(1 << 20))), ("n", parsed("2.0"))]);
    assert_eq!(text_of(&decode(&item_of(&bson)).unwrap()), r#"{"_id": 1, "n": 2.0}"#);
}

proptest! {
    #![proptest_config(config(1500))]

    #[test]
    fn any_document_round_trips(bson in values::document()) {
        round_trip(&bson);
    }

    #[test]
    fn any_numbers_round_trip(
        numbers in vec(arbitrary::number(), 8),
        digits in 0..10_u128.pow(34),
        zeros in 0..34_u32,
        exponent in -170..50,
    ) {
        let text = format!("{}E{exponent}", digits / 10_u128.pow(zeros));
        let decimal = parsed(&format!("NumberDecimal('{text}')"));
        let double = from_bson((-text.parse::<f64>().unwrap()).into());
        round_trip_in_one_item(list(numbers.into_iter().map(from_bson).chain([decimal, double])));
    }
}
