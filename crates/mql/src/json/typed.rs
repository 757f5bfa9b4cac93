//! The BSON types that JSON lacks, built from the parts that a wrapper or a shell function gives.
//!
//! An error here is a cause in words. The parser adds the place.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bson::Decimal128;

use super::{date, number, to_text};
use crate::raw::{Kind, Value, View};

/// This subtype repeats its length inside its data, and the text leaves that out.
pub const OLD_BINARY: u8 = 2;
pub const UUID: u8 = 4;

/// Up to here, an integer that was written as a double cannot have been rounded.
const MAX_SAFE_INTEGER: f64 = ((1_u64 << 53) - 1) as f64;

/// A finished value: its type, and the bytes that follow a field's name.
pub struct TypedValue {
    pub kind: Kind,
    pub bytes: Vec<u8>,
    /// A date that was written to less than a millisecond.
    pub is_cut: bool,
}

impl TypedValue {
    pub fn new(kind: Kind, parts: &[&[u8]]) -> Self {
        Self { kind, bytes: parts.concat(), is_cut: false }
    }
}

pub fn object_id(digits: Value) -> Result<TypedValue, String> {
    let mut id = [0; 12];
    hex::decode_to_slice(text(digits)?, &mut id).map_err(|_| is_not(digits, "24 hexadecimal digits"))?;
    Ok(TypedValue::new(Kind::ObjectId, &[&id]))
}

pub fn int32(value: Value) -> Result<TypedValue, String> {
    Ok(TypedValue::new(Kind::Int32, &[&integer::<i32>(value, "an int32")?.to_le_bytes()]))
}

pub fn int64(value: Value) -> Result<TypedValue, String> {
    Ok(TypedValue::new(Kind::Int64, &[&integer::<i64>(value, "an int64")?.to_le_bytes()]))
}

pub fn double(value: Value) -> Result<TypedValue, String> {
    let double = match value.view() {
        View::Double(double) => double,
        View::Int32(integer) => integer.into(),
        View::Int64(integer) if integer as f64 as i128 == integer.into() => integer as f64,
        View::String(_) => number::parse_double(text(value)?)?,
        _ => return Err(is_not(value, "a number that a double holds exactly")),
    };
    Ok(TypedValue::new(Kind::Double, &[&double.to_le_bytes()]))
}

pub fn decimal(value: Value) -> Result<TypedValue, String> {
    let digits = match value.view() {
        View::Int32(integer) => &integer.to_string(),
        View::Int64(integer) => &integer.to_string(),
        // A bare fraction is a double, which has already lost digits.
        _ => text(value)?,
    };
    // The bson crate reads an empty mantissa as zero, and lets a second sign pass.
    let mantissa = digits.strip_prefix(['+', '-']).unwrap_or(digits).split(['e', 'E']).next().unwrap_or("");
    let is_sound = !mantissa.trim_matches('.').is_empty() && !mantissa.contains('+');
    let decimal = digits.parse::<Decimal128>().ok().filter(|_| is_sound);
    let decimal = decimal.ok_or_else(|| is_not(value, "a number that a Decimal128 holds exactly"))?;
    Ok(TypedValue::new(Kind::Decimal, &[&decimal.bytes()]))
}

pub fn date(value: Value) -> Result<TypedValue, String> {
    let (millis, is_cut) = match value.as_str() {
        Some(text) => date::parse(text)?,
        None => (integer(value, "ISO 8601 text or whole milliseconds")?, false),
    };
    Ok(TypedValue { is_cut, ..TypedValue::new(Kind::Date, &[&millis.to_le_bytes()]) })
}

pub fn timestamp(time: Value, increment: Value) -> Result<TypedValue, String> {
    let half = |value| integer::<u32>(value, "an unsigned 32-bit integer").map(u32::to_le_bytes);
    Ok(TypedValue::new(Kind::Timestamp, &[&half(increment)?, &half(time)?]))
}

pub fn binary(subtype: u8, data: &[u8]) -> TypedValue {
    let inner: &[u8] = if subtype == OLD_BINARY { &length(data.len()) } else { &[] };
    TypedValue::new(Kind::Binary, &[&length(inner.len() + data.len()), &[subtype], inner, data])
}

/// BSON keeps the flags in alphabetical order.
pub fn regex(pattern: &str, flags: &str) -> Result<TypedValue, String> {
    if pattern.contains('\0') || flags.contains('\0') {
        return Err("a regular expression cannot hold the NUL character".into());
    }
    let mut flags: Vec<char> = flags.chars().collect();
    flags.sort_unstable();
    Ok(TypedValue::new(Kind::Regex, &[pattern.as_bytes(), &[0], String::from_iter(flags).as_bytes(), &[0]]))
}

pub fn symbol(name: Value) -> Result<TypedValue, String> {
    Ok(TypedValue::new(Kind::Symbol, &[encoded_string(name)?]))
}

pub fn code(source: Value, scope: Option<Value>) -> Result<TypedValue, String> {
    let source = encoded_string(source)?;
    let Some(scope) = scope else { return Ok(TypedValue::new(Kind::Code, &[source])) };
    let scope = scope.as_document().ok_or_else(|| is_not(scope, "a document"))?.as_bytes();
    Ok(TypedValue::new(Kind::CodeWithScope, &[&length(4 + source.len() + scope.len()), source, scope]))
}

pub fn db_pointer(namespace: Value, id: Value) -> Result<TypedValue, String> {
    let View::ObjectId(id) = id.view() else { return Err(is_not(id, "an ObjectId")) };
    Ok(TypedValue::new(Kind::DbPointer, &[encoded_string(namespace)?, &id]))
}

pub fn text(value: Value<'_>) -> Result<&str, String> {
    value.as_str().ok_or_else(|| is_not(value, "a string"))
}

/// A whole number, bare or quoted, that fits `T`. `wanted` describes `T` for the error.
pub fn integer<T: TryFrom<i64>>(value: Value, wanted: &str) -> Result<T, String> {
    let wide = match value.view() {
        View::Int32(integer) => Some(integer.into()),
        View::Int64(integer) => Some(integer),
        View::Double(double) if double.fract() == 0.0 && double.abs() <= MAX_SAFE_INTEGER => {
            Some(double as i64)
        }
        _ => value.as_str().and_then(|digits| digits.parse().ok()),
    };
    wide.and_then(|wide| wide.try_into().ok()).ok_or_else(|| is_not(value, wanted))
}

pub fn from_base64(value: Value) -> Result<Vec<u8>, String> {
    BASE64_STANDARD.decode(text(value)?).map_err(|_| is_not(value, "base64"))
}

pub fn from_hex(value: Value) -> Result<Vec<u8>, String> {
    hex::decode(text(value)?).map_err(|_| is_not(value, "pairs of hexadecimal digits"))
}

/// The bytes of a UUID, written with or without hyphens.
pub fn from_uuid(value: Value) -> Result<[u8; 16], String> {
    bson::Uuid::parse_str(text(value)?).map(bson::Uuid::bytes).map_err(|_| is_not(value, "a UUID"))
}

/// A length as BSON writes it. One that does not fit is caught when the finished document is checked.
pub fn length(bytes: usize) -> [u8; 4] {
    u32::try_from(bytes).unwrap_or(u32::MAX).to_le_bytes()
}

pub fn is_not(value: Value, wanted: &str) -> String {
    format!("{} is not {wanted}", excerpt(&to_text(value)))
}

/// Enough of `text` to recognise it in a message.
pub fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((cut, _)) => format!("`{}…`", &text[..cut]),
        None => format!("`{text}`"),
    }
}

/// A string with its length and its closing zero.
fn encoded_string(value: Value<'_>) -> Result<&[u8], String> {
    text(value).map(|_| value.as_bytes())
}
