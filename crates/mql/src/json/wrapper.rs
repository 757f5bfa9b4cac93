//! Extended JSON's wrappers, such as `{"$oid": "…"}`, in their canonical, relaxed and legacy forms.
//!
//! As in mongoimport, the first name decides. A document that begins like a wrapper must be a whole and
//! valid one, except that `$regex`, `$options` and `$type` are query operators too, and stay documents
//! unless they make up the legacy form exactly and the text is in that dialect.

use super::Dialect;
use super::typed::{self, TypedValue, is_not, text};
use crate::raw::{Doc, Kind, Value, View};

/// The value that the BSON of a document stands for, or `None` if it is just a document.
pub fn unwrap(bson: &[u8], dialect: &dyn Fn() -> Dialect) -> Result<Option<TypedValue>, String> {
    // The first name follows the length and a type byte.
    if bson.get(5) != Some(&b'$') {
        return Ok(None);
    }
    let doc = Doc::parse(bson).map_err(|cause| cause.to_string())?;
    let Some((name, first)) = doc.fields().next() else { return Ok(None) };
    let only = || exactly(doc, [name]).map(|[value]| value);
    let unwrapped = match name {
        b"$oid" => only().and_then(typed::object_id),
        b"$date" => only().and_then(typed::date),
        b"$numberInt" => only().and_then(typed::int32),
        b"$numberLong" => only().and_then(typed::int64),
        b"$numberDouble" => only().and_then(typed::double),
        b"$numberDecimal" => only().and_then(typed::decimal),
        b"$symbol" => only().and_then(typed::symbol),
        b"$timestamp" => only().and_then(timestamp),
        b"$regularExpression" => only().and_then(regex),
        b"$dbPointer" => only().and_then(db_pointer),
        b"$uuid" => only().and_then(typed::from_uuid).map(|uuid| typed::binary(typed::UUID, &uuid)),
        b"$minKey" => only().and_then(|value| marker(Kind::MinKey, value)),
        b"$maxKey" => only().and_then(|value| marker(Kind::MaxKey, value)),
        b"$undefined" => only().and_then(|value| marker(Kind::Undefined, value)),
        b"$code" if doc.get("$scope").is_none() => only().and_then(|source| typed::code(source, None)),
        b"$code" | b"$scope" if doc.get("$code").is_some() => code_with_scope(doc),
        b"$binary" if first.kind() == Kind::Document => only().and_then(binary),
        b"$binary" => legacy_binary(doc),
        b"$type" if doc.get("$binary").is_some() && dialect() == Dialect::Legacy => legacy_binary(doc),
        b"$regex" | b"$options"
            if let Some([pattern, flags]) = legacy_regex(doc)
                && dialect() == Dialect::Legacy =>
        {
            typed::regex(pattern, flags)
        }
        _ => return Ok(None),
    };
    unwrapped.map(Some).map_err(|cause| format!("invalid {}: {cause}", String::from_utf8_lossy(name)))
}

/// `{"t": …, "i": …}`, which mongosh's `Timestamp(…)` takes too.
pub fn timestamp(value: Value) -> Result<TypedValue, String> {
    let [time, increment] = parts(value, [b"t", b"i"])?;
    typed::timestamp(time, increment)
}

fn regex(value: Value) -> Result<TypedValue, String> {
    let [pattern, flags] = parts(value, [b"pattern", b"options"])?;
    typed::regex(text(pattern)?, text(flags)?)
}

fn legacy_regex(doc: Doc<'_>) -> Option<[&str; 2]> {
    let [pattern, flags] = exactly(doc, [b"$regex", b"$options"]).ok()?;
    Some([pattern.as_str()?, flags.as_str()?])
}

fn db_pointer(value: Value) -> Result<TypedValue, String> {
    let [namespace, id] = parts(value, [b"$ref", b"$id"])?;
    typed::db_pointer(namespace, id)
}

fn code_with_scope(doc: Doc) -> Result<TypedValue, String> {
    let [source, scope] = exactly(doc, [b"$code", b"$scope"])?;
    typed::code(source, Some(scope))
}

fn binary(value: Value) -> Result<TypedValue, String> {
    let [data, subtype] = parts(value, [b"base64", b"subType"])?;
    Ok(typed::binary(hex_subtype(subtype)?, &typed::from_base64(data)?))
}

fn legacy_binary(doc: Doc) -> Result<TypedValue, String> {
    let [data, subtype] = exactly(doc, [b"$binary", b"$type"])?;
    Ok(typed::binary(hex_subtype(subtype)?, &typed::from_base64(data)?))
}

/// Hexadecimal text, or the bare number that old drivers wrote.
fn hex_subtype(value: Value) -> Result<u8, String> {
    match value.as_str() {
        Some(digits) => u8::from_str_radix(digits, 16).map_err(|_| is_not(value, "a subtype from 00 to ff")),
        None => typed::integer(value, "a subtype from 0 to 255"),
    }
}

/// A type that has only one value.
fn marker(kind: Kind, value: Value) -> Result<TypedValue, String> {
    match value.view() {
        View::Int32(1) | View::Bool(true) | View::Double(1.0) => Ok(TypedValue::new(kind, &[])),
        _ => Err(is_not(value, "1 or true")),
    }
}

fn parts<'a, const N: usize>(value: Value<'a>, names: [&[u8]; N]) -> Result<[Value<'a>; N], String> {
    exactly(value.as_document().ok_or_else(|| is_not(value, "a document"))?, names)
}

/// The values of a document that has these names, in any order, and no others.
fn exactly<'a, const N: usize>(doc: Doc<'a>, names: [&[u8]; N]) -> Result<[Value<'a>; N], String> {
    let values = names.map(|wanted| doc.fields().find(|(name, _)| *name == wanted).map(|(_, value)| value));
    if doc.fields().count() == N && values.iter().all(Option::is_some) {
        return Ok(values.map(|value| value.expect("every name was found")));
    }
    Err(format!("expected just {}", names.map(String::from_utf8_lossy).join(" and ")))
}
