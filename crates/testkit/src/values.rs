//! BSON built from raw bytes, since the `bson` crate refuses or tidies much that MongoDB stores.

use bson::{Bson, RawDocumentBuf, doc};
use dynaport_mql::json;
use dynaport_mql::raw::{Doc, Kind, OwnedValue, Value};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::arbitrary;

/// Two field names whose hashes collide in an item's `$shape`.
pub const TWINS: [&str; 2] = ["f38", "f270"];

/// The edges of UTF-8, and sequences just outside them: cut short, overlong, surrogate and too high.
#[rustfmt::skip]
const BYTE_FRAGMENTS: &[&[u8]] = &[
    b"a", b"#", b"$", b"0", b"1", b"~", b"\x7F", b"\x80", b"\xBF", b"\xC0\x80", b"\xC2\x80", b"\xC3",
    b"\xC3\xA9", b"\xE9", b"\xE8\xBF\xBF", b"\xE9\x80\x80", b"\xED\x9F\xBF", b"\xED\xA0\x80",
    b"\xEE\x80\x80", b"\xF0\x9F\x98", b"\xF4\x8F\xBF\xBF", b"\xF4\x90\x80\x80", b"\xFF",
];

pub fn parsed(text: &str) -> OwnedValue {
    json::parse_value(text).unwrap_or_else(|error| panic!("{text}: {error}"))
}

pub fn raw(kind: Kind, bytes: &[u8]) -> OwnedValue {
    Value::parse(kind, bytes).unwrap().into()
}

pub fn from_bson(value: Bson) -> OwnedValue {
    let wrapped = RawDocumentBuf::try_from(&doc! {"v": value}).unwrap();
    Doc::parse(wrapped.as_bytes()).unwrap().get("v").unwrap().into()
}

pub fn string(text: impl AsRef<[u8]>) -> OwnedValue {
    let text = text.as_ref();
    raw(Kind::String, &[&(text.len() as u32 + 1).to_le_bytes(), text, b"\0"].concat())
}

/// A document's BSON.
pub fn fields(fields: impl IntoIterator<Item = (impl AsRef<[u8]>, OwnedValue)>) -> Vec<u8> {
    let mut body = Vec::new();
    for (name, value) in fields {
        let value = value.as_value();
        body.extend([&[value.kind() as u8], name.as_ref(), b"\0", value.as_bytes()].concat());
    }
    [&(body.len() as u32 + 5).to_le_bytes()[..], &body, b"\0"].concat()
}

pub fn map(members: impl IntoIterator<Item = (impl AsRef<[u8]>, OwnedValue)>) -> OwnedValue {
    raw(Kind::Document, &fields(members))
}

pub fn list(elements: impl IntoIterator<Item = OwnedValue>) -> OwnedValue {
    raw(Kind::Array, &fields((0..).map(|position: usize| position.to_string()).zip(elements)))
}

/// `{_id: 1, v: value}`.
pub fn holding(value: OwnedValue) -> Vec<u8> {
    fields([("_id", parsed("1")), ("v", value)])
}

/// The same document, given an `_id` if it has none that MongoDB allows.
pub fn with_id(bson: &[u8]) -> Vec<u8> {
    let doc = Doc::parse(bson).unwrap();
    let has_id = doc.get("_id").is_some_and(|id| !matches!(id.kind(), Kind::Array | Kind::Regex));
    let id = (!has_id).then(|| (&b"_id"[..], parsed("1")));
    fields(id.into_iter().chain(doc.fields().map(|(name, value)| (name, value.into()))))
}

/// Text with no NUL, which is often not UTF-8.
pub fn bytes() -> impl Strategy<Value = Vec<u8>> {
    vec(select(BYTE_FRAGMENTS), 0..4).prop_map(|fragments| fragments.concat())
}

/// Any value, with text that is not UTF-8, repeated names and odd array keys among them.
pub fn value() -> impl Strategy<Value = OwnedValue> {
    let regex =
        |(pattern, flags): (Vec<u8>, Vec<u8>)| raw(Kind::Regex, &[pattern, vec![0], flags, vec![0]].concat());
    let leaf = prop_oneof![
        20 => arbitrary::value().prop_map(from_bson),
        4 => bytes().prop_map(string),
        1 => bytes().prop_map(|text| raw(Kind::Code, string(text).as_value().as_bytes())),
        1 => (bytes(), prop_oneof![bytes(), Just(b"i/".to_vec())]).prop_map(regex),
        // The old subtype should repeat its length, and here does not.
        1 => Just(raw(Kind::Binary, b"\x05\0\0\0\x02hello")),
    ]
    .boxed();
    let nested = leaf.clone().prop_recursive(3, 12, 4, |inner| {
        prop_oneof![
            3 => vec((name(), inner.clone()), 0..4).prop_map(map),
            3 => vec(inner.clone(), 0..5).prop_map(list),
            1 => vec((name(), inner), 0..3).prop_map(|members| raw(Kind::Array, &fields(members))),
        ]
    });
    prop_oneof![2 => leaf, 1 => nested].boxed()
}

/// A document that MongoDB would store.
pub fn document() -> impl Strategy<Value = Vec<u8>> {
    vec((name(), value()), 0..6).prop_map(|members| with_id(&fields(members)))
}

fn name() -> impl Strategy<Value = Vec<u8>> {
    prop_oneof![
        12 => arbitrary::name().prop_map(String::into_bytes),
        4 => select(&TWINS[..]).prop_map(Vec::from),
        1 => bytes(),
    ]
}
