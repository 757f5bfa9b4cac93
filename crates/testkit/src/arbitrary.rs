//! Random BSON for property tests.
//!
//! Uniform random values almost never tie, share a prefix or sit on a boundary, and those are where keys
//! and codecs break. So most draws come from small pools of awkward values, and the rest from anywhere.

use bson::oid::ObjectId;
use bson::raw::CString;
use bson::{Binary, Bson, DateTime, Decimal128, Document, JavaScriptCodeWithScope, Regex, Timestamp};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const TWO_TO_53: i64 = 1 << 53;

/// Each is drawn as every numeric type, so that equal and nearly equal numbers meet.
#[rustfmt::skip]
const INTEGERS: &[i64] = &[
    0, 1, -1, 2, 7, 10, -10, 100,
    i32::MAX as i64, i32::MAX as i64 + 1, i32::MIN as i64, i32::MIN as i64 - 1,
    TWO_TO_53 - 1, TWO_TO_53, TWO_TO_53 + 1, -TWO_TO_53 - 1,
    i64::MAX - 1, i64::MAX, i64::MIN,
];

#[rustfmt::skip]
const DOUBLES: &[f64] = &[
    0.0, -0.0, 0.1, 0.5, -0.5, 1.5, 1.0 + f64::EPSILON, 1e21, 1e38, 1e300, -1e300,
    // DynamoDB's numbers run from 1e-130 to just under 1e126.
    1e-130, 1e-131, 9.999e125, 1e126,
    5e-324, f64::MIN_POSITIVE, f64::MAX, f64::MIN, f64::INFINITY, f64::NEG_INFINITY,
    f64::NAN, -f64::NAN, f64::from_bits(0x7FF8_0000_0000_0012), f64::from_bits(0x7FF0_0000_0000_0001),
];

#[rustfmt::skip]
const DECIMALS: &[&str] = &[
    "0", "-0", "0.00", "0E+6111", "-0E-6176", "1.0", "1.00", "0.1", "0.10", "0.5", "1.5", "1.500", "1E+1",
    "1E+2", "0.1000000000000000055511151231257827", "9007199254740992.5", "1E-130", "1E-131", "1E+125",
    "1E+126", "1E+300", "1E+6000", "1E-6176", "9.999999999999999999999999999999999E+6144",
    "-9.999999999999999999999999999999999E+6144", "NaN", "Infinity", "-Infinity",
];

/// Milliseconds around 1970 and around both ends of the years 0 to 9999.
#[rustfmt::skip]
const DATES: &[i64] = &[
    0, 1, -1, 1000, 1_893_456_000_000, -62_167_219_200_000, -62_167_219_200_001,
    253_402_300_799_999, 253_402_300_800_000, i64::MIN, i64::MAX,
];

/// Strings are joined from these: separators, escapes, and text that looks like another type.
#[rustfmt::skip]
const FRAGMENTS: &[&str] = &[
    "a", "b", "A", "7", "0", "\0", "\u{1}", "\n", " ", "!", "\"", "#", "$", "$23", "%", "'", ".", "/", "\\",
    "~", "\u{7F}", "é", "e\u{301}", "时", "\u{FFFF}", "😀", "null", "NaN", "000000000000000000000000",
    "1970-01-01T00:00:00.000Z",
];

const PLAIN_NAMES: &[&str] = &["a", "b", "c", "_id"];

#[rustfmt::skip]
const AWKWARD_NAMES: &[&str] = &[
    "", "A", "0", "1", "a.b", ".", "a b", "#", "~", "\"", "\\", "\u{1}", "é", "时光",
    "$", "$$", "$x", "$$x", "$pk", "$sk", "$shape",
];

/// Settings under which a property test leaves no files behind, and draws its cases from the first of
/// [`seeds`](crate::seeds).
pub fn config(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(crate::seeds().start.wrapping_add(7));
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..Default::default() }
}

/// A value of any type, deprecated ones too, nested up to four levels.
pub fn value() -> impl Strategy<Value = Bson> {
    let nested = scalar().prop_recursive(4, 24, 4, |inner| {
        prop_oneof![
            6 => vec(inner.clone(), 0..4).prop_map(Bson::Array),
            6 => document_of(inner.clone(), 4).prop_map(Bson::Document),
            1 => (text(), document_of(inner, 3))
                .prop_map(|(code, scope)| JavaScriptCodeWithScope { code, scope }.into()),
        ]
    });
    prop_oneof![2 => scalar(), 1 => nested].boxed()
}

/// A document of [`value`]s under awkward names. It may or may not have an `_id`.
pub fn document() -> impl Strategy<Value = Document> {
    document_of(value(), 7)
}

/// A value that holds no other.
pub fn scalar() -> impl Strategy<Value = Bson> {
    let constants = vec![Bson::Null, Bson::Undefined, Bson::MinKey, Bson::MaxKey, true.into(), false.into()];
    prop_oneof![
        10 => number(),
        6 => text().prop_map(Bson::String),
        3 => select(constants),
        2 => object_id().prop_map(Bson::ObjectId),
        2 => date().prop_map(Bson::DateTime),
        2 => binary().prop_map(Bson::Binary),
        3 => rare_scalar(),
    ]
    .boxed()
}

/// An int32, an int64, a double or a decimal.
pub fn number() -> impl Strategy<Value = Bson> {
    let integer = || prop_oneof![3 => -2..3_i64, 4 => select(INTEGERS), 1 => any::<i64>()];
    prop_oneof![
        3 => integer().prop_map(|n| Bson::Int32(n as i32)),
        3 => integer().prop_map(Bson::Int64),
        2 => integer().prop_map(|n| Bson::Double(n as f64)),
        3 => select(DOUBLES).prop_map(Bson::Double),
        1 => any::<u64>().prop_map(|bits| Bson::Double(f64::from_bits(bits))),
        2 => (integer(), select(&["", ".0", ".000"][..])).prop_map(|(n, zeros)| decimal(&format!("{n}{zeros}"))),
        3 => select(DECIMALS).prop_map(decimal),
        1 => any::<[u8; 16]>().prop_map(|bytes| Decimal128::from_bytes(bytes).into()),
    ]
}

/// A short string, often the prefix of another, that may hold NUL.
pub fn text() -> impl Strategy<Value = String> {
    prop_oneof![
        3 => vec(select(&["a", "b", "#"][..]), 0..3).prop_map(|parts| parts.concat()),
        6 => vec(select(FRAGMENTS), 0..4).prop_map(|parts| parts.concat()),
        1 => vec(any::<char>(), 0..12).prop_map(String::from_iter),
    ]
}

/// A field name, which may be empty, dotted or begin with `$`.
pub fn name() -> impl Strategy<Value = String> {
    prop_oneof![select(PLAIN_NAMES), select(AWKWARD_NAMES)].prop_map(str::to_owned)
}

fn document_of(values: impl Strategy<Value = Bson>, fewer_than: usize) -> impl Strategy<Value = Document> {
    vec((name(), values), 0..fewer_than).prop_map(Document::from_iter)
}

fn decimal(text: &str) -> Bson {
    Bson::Decimal128(text.parse().expect("a valid decimal"))
}

fn object_id() -> impl Strategy<Value = ObjectId> {
    let pool = select(&[[0; 12], [0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1], [0x80; 12], [0xFF; 12]][..]);
    prop_oneof![pool, any::<[u8; 12]>()].prop_map(ObjectId::from_bytes)
}

fn date() -> impl Strategy<Value = DateTime> {
    prop_oneof![3 => select(DATES), 2 => 0..4_000_000_000_000_i64, 1 => any::<i64>()]
        .prop_map(DateTime::from_millis)
}

fn binary() -> impl Strategy<Value = Binary> {
    let bytes = prop_oneof![3 => vec(select(&[0, 1, b'#', 0xFF][..]), 0..3), 1 => vec(any::<u8>(), 16)];
    (select(&[0_u8, 2, 4, 0x80][..]), bytes)
        .prop_map(|(subtype, bytes)| Binary { subtype: subtype.into(), bytes })
}

fn rare_scalar() -> impl Strategy<Value = Bson> {
    let half = || prop_oneof![3 => select(&[0, 1, 1 << 31, u32::MAX][..]), 1 => any::<u32>()];
    let without_nul = |text: &str| CString::try_from(text.replace('\0', "")).expect("no NUL is left");
    prop_oneof![
        (half(), half()).prop_map(|(time, increment)| Timestamp { time, increment }.into()),
        (text(), select(&["", "i", "im", "msx"][..])).prop_map(move |(pattern, options)| {
            Regex { pattern: without_nul(&pattern), options: without_nul(options) }.into()
        }),
        text().prop_map(Bson::Symbol),
        text().prop_map(Bson::JavaScriptCode),
        (text(), object_id()).prop_map(|(namespace, id)| {
            // The bson crate offers no other way to make one.
            let pointer =
                serde_json::json!({"$dbPointer": {"$ref": namespace, "$id": {"$oid": id.to_hex()}}});
            Bson::try_from(pointer).expect("a valid DBPointer")
        }),
    ]
}
