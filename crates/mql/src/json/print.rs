//! BSON as one line of Extended JSON.

use std::fmt::{self, Display, Formatter};

use base64::display::Base64Display;
use base64::prelude::BASE64_STANDARD;
use bson::Decimal128;

use super::{date, typed};
use crate::raw::{Doc, Value, View};

/// Relaxed where that loses nothing (int32, finite doubles, dates) and canonical elsewhere.
///
/// Parsing the text gives the same bytes, except for what Extended JSON has no way to write: text that is
/// not UTF-8, a NaN's sign and payload, a document that is spelled like a wrapper, and encodings that the
/// BSON specification calls degenerate, such as an array with wrong keys.
pub fn to_text(value: Value) -> String {
    Json { value, relaxed: true }.to_string()
}

/// Canonical Extended JSON, which wraps every number and date. It keeps as much as [`to_text`].
pub fn to_canonical(value: Value) -> String {
    Json { value, relaxed: false }.to_string()
}

#[derive(Clone, Copy)]
struct Json<'a> {
    value: Value<'a>,
    relaxed: bool,
}

impl Display for Json<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self.value.view() {
            View::Null => f.write_str("null"),
            View::Bool(value) => write!(f, "{value}"),
            View::String(text) => Quoted(text).fmt(f),
            View::Document(doc) => self.write_document(doc, f),
            View::Array(array) => self.write_array(array, f),

            // Debug gives the shortest digits that read back the same, always with a point or an exponent.
            View::Double(number) if self.relaxed && number.is_finite() => write!(f, "{number:?}"),
            View::Double(f64::INFINITY) => f.write_str(r#"{"$numberDouble": "Infinity"}"#),
            View::Double(f64::NEG_INFINITY) => f.write_str(r#"{"$numberDouble": "-Infinity"}"#),
            View::Double(number) => write!(f, r#"{{"$numberDouble": "{number:?}"}}"#),
            View::Int32(number) if self.relaxed => write!(f, "{number}"),
            View::Int32(number) => write!(f, r#"{{"$numberInt": "{number}"}}"#),
            View::Int64(number) => write!(f, r#"{{"$numberLong": "{number}"}}"#),
            View::Decimal(bytes) => write!(f, r#"{{"$numberDecimal": "{}"}}"#, Decimal128::from_bytes(bytes)),

            View::Date(millis) => match date::format(millis).filter(|_| self.relaxed) {
                Some(text) => write!(f, r#"{{"$date": "{text}"}}"#),
                None => write!(f, r#"{{"$date": {{"$numberLong": "{millis}"}}}}"#),
            },
            View::Timestamp(both) => {
                write!(f, r#"{{"$timestamp": {{"t": {}, "i": {}}}}}"#, both >> 32, both as u32)
            }
            View::ObjectId(id) => write!(f, r#"{{"$oid": "{}"}}"#, hex::encode(id)),
            View::Binary { subtype, data } => {
                let data = Base64Display::new(payload(subtype, data), &BASE64_STANDARD);
                write!(f, r#"{{"$binary": {{"base64": "{data}", "subType": "{subtype:02x}"}}}}"#)
            }
            View::Regex { pattern, flags } => {
                let (pattern, flags) = (Quoted(pattern), Quoted(flags));
                write!(f, r#"{{"$regularExpression": {{"pattern": {pattern}, "options": {flags}}}}}"#)
            }
            View::DbPointer { namespace, id } => {
                let (namespace, id) = (Quoted(namespace), hex::encode(id));
                write!(f, r#"{{"$dbPointer": {{"$ref": {namespace}, "$id": {{"$oid": "{id}"}}}}}}"#)
            }
            View::Symbol(name) => write!(f, r#"{{"$symbol": {}}}"#, Quoted(name)),
            View::Code(code) => write!(f, r#"{{"$code": {}}}"#, Quoted(code)),
            View::CodeWithScope { code, scope } => {
                let scope = Self { value: scope.into(), ..*self };
                write!(f, r#"{{"$code": {}, "$scope": {scope}}}"#, Quoted(code))
            }
            View::Undefined => f.write_str(r#"{"$undefined": true}"#),
            View::MinKey => f.write_str(r#"{"$minKey": 1}"#),
            View::MaxKey => f.write_str(r#"{"$maxKey": 1}"#),
        }
    }
}

impl Json<'_> {
    fn write_document(self, doc: Doc, f: &mut Formatter) -> fmt::Result {
        f.write_str("{")?;
        for (index, (name, value)) in doc.fields().enumerate() {
            write!(f, "{}{}: {}", separator(index), Quoted(name), Json { value, relaxed: self.relaxed })?;
        }
        f.write_str("}")
    }

    fn write_array(self, array: Doc, f: &mut Formatter) -> fmt::Result {
        f.write_str("[")?;
        for (index, value) in array.values().enumerate() {
            write!(f, "{}{}", separator(index), Json { value, relaxed: self.relaxed })?;
        }
        f.write_str("]")
    }
}

fn separator(index: usize) -> &'static str {
    if index == 0 { "" } else { ", " }
}

fn payload(subtype: u8, data: &[u8]) -> &[u8] {
    match data.split_first_chunk() {
        Some((length, rest)) if subtype == typed::OLD_BINARY && *length == typed::length(rest.len()) => rest,
        _ => data,
    }
}

struct Quoted<'a>(&'a [u8]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        serde_json::Value::from(String::from_utf8_lossy(self.0)).fmt(f)
    }
}
