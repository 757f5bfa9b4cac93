//! One value as text that sorts like the value.
//!
//! A string stands for itself. Types that sort before strings start with `!`, and those that sort
//! after them with `~`; strings are kept clear of both.

use std::fmt::Write;

use dynaport_mql::order::Class;
use dynaport_mql::raw::{Doc, OwnedValue, Value, View};
use dynaport_mql::{Collation, Number};

use super::SEPARATOR;
use super::number::{push_length, push_number};
use super::text::{push_text, read_text};
use crate::plan::Bucket;
use crate::time::Iso;

pub(crate) const OBJECT_ID: &str = "~i";
pub(crate) const DATE: &str = "~t";

/// Closes a document or an array. It sorts before anything that could have come next.
const CLOSE: char = '!';

/// Appends the value's ascending spelling, which is never empty.
pub fn push_value(key: &mut String, value: Value<'_>, collation: &Collation) {
    match value.view() {
        View::MinKey => key.push_str("!$min"),
        View::Undefined => key.push_str("!%undefined"),
        View::Null => key.push_str("!&null"),
        number @ (View::Int32(_) | View::Int64(_) | View::Double(_) | View::Decimal(_)) => {
            push_number(key, Number::of(number).expect("these are the number types"));
        }
        View::String(text) | View::Symbol(text) => match collation.sort_key(text) {
            Some(sort_key) => push_text(key, hex::encode(sort_key).as_bytes()),
            None => push_text(key, text),
        },
        View::Document(doc) => push_document(tagged(key, "~D"), doc, collation),
        View::Array(elements) => {
            key.push_str("~L");
            for element in elements.values() {
                push_value(key, element, collation);
                key.push(SEPARATOR);
            }
            key.push(CLOSE);
        }
        View::Binary { subtype, data } => {
            push_length(tagged(key, "~b"), data.len());
            let _ = write!(key, ":{subtype:02x}:{}", hex::encode(data));
        }
        View::ObjectId(id) => {
            let mut digits = [0; 24];
            hex::encode_to_slice(id, &mut digits).expect("there are two digits for each byte");
            tagged(key, OBJECT_ID).push_str(&String::from_utf8_lossy(&digits));
        }
        View::Bool(flag) => key.push_str(if flag { "~ltrue" } else { "~lfalse" }),
        View::Date(millis) => match Iso::new(millis) {
            Some(iso) => tagged(key, DATE).push_str(iso.as_str()),
            None => {
                let _ = write!(key, "{DATE}{}{:016x}", far_side(millis), millis.cast_unsigned());
            }
        },
        View::Timestamp(timestamp) => tagged(key, "~u").push_str(&hex::encode(timestamp.to_be_bytes())),
        View::Regex { pattern, flags } => {
            push_text(tagged(key, "~v"), pattern);
            key.push(SEPARATOR);
            push_text(key, flags);
        }
        View::DbPointer { namespace, id } => {
            push_length(tagged(key, "~w"), namespace.len());
            let _ = write!(key, ":{}{}", hex::encode(namespace), hex::encode(id));
        }
        View::Code(code) => push_text(tagged(key, "~x"), code),
        View::CodeWithScope { code, scope } => {
            push_text(tagged(key, "~y"), code);
            key.push(SEPARATOR);
            push_document(key, scope, &Collation::SIMPLE);
        }
        View::MaxKey => key.push_str("~~max"),
    }
}

/// The value that has this ascending spelling under the simple collation, for the types that a key tells in full. A
/// symbol reads as a string, and a missing field as null.
pub fn read_value(spelling: &str) -> Option<OwnedValue> {
    match spelling {
        "!&null" => Some(Value::NULL.into()),
        "~ltrue" | "~lfalse" => Some((spelling == "~ltrue").into()),
        _ if let Some(digits) = spelling.strip_prefix(OBJECT_ID) => {
            hex::FromHex::from_hex(digits).ok().map(OwnedValue::object_id)
        }
        _ if let Some(iso) = spelling.strip_prefix(DATE) => crate::time::parse_iso(iso).map(OwnedValue::date),
        _ => read_text(spelling).map(|text| text.as_str().into()),
    }
}

/// A date's spelling, cut after its year, month, day or hour.
pub(super) fn push_bucket(key: &mut String, millis: i64, bucket: Bucket) {
    let length = match bucket {
        Bucket::Year => "2024".len(),
        Bucket::Month => "2024-01".len(),
        Bucket::Day => "2024-01-02".len(),
        Bucket::Hour => "2024-01-02T03".len(),
    };
    match Iso::new(millis) {
        Some(iso) => tagged(key, DATE).push_str(&iso.as_str()[..length]),
        None => tagged(key, DATE).push(far_side(millis)),
    }
}

/// MongoDB compares fields by the class of the value, then by name, then by value.
fn push_document(key: &mut String, doc: Doc<'_>, collation: &Collation) {
    for (name, value) in doc.fields() {
        key.push(char::from(b'A' + Class::of(value) as u8));
        push_text(key, name);
        key.push(SEPARATOR);
        push_value(key, value, collation);
        key.push(SEPARATOR);
    }
    key.push(CLOSE);
}

/// Sorts before or after every digit, for a date before the year 0 or after 9999.
fn far_side(millis: i64) -> char {
    if millis < 0 { '-' } else { ':' }
}

fn tagged<'k>(key: &'k mut String, tag: &str) -> &'k mut String {
    key.push_str(tag);
    key
}
