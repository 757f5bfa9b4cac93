//! Reading the operands of filters and updates, and naming them in errors.

use std::borrow::Cow;

use crate::arithmetic::Numeric;
use crate::raw::{Doc, Value};
use crate::{Code, Error, json};

/// An error quotes no more of a value than this many bytes.
const QUOTED_BYTES: usize = 200;

pub(crate) fn bad_value(message: impl Into<String>) -> Error {
    Error::new(Code::BadValue, message)
}

pub(crate) fn failed_to_parse(message: impl Into<String>) -> Error {
    Error::new(Code::FailedToParse, message)
}

pub(crate) fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

pub(crate) fn quoted(value: Value<'_>) -> String {
    let whole = json::to_text(value);
    match whole.len() {
        ..=QUOTED_BYTES => whole,
        _ => format!("{}…", &whole[..whole.floor_char_boundary(QUOTED_BYTES)]),
    }
}

pub(crate) fn first_name(doc: Doc<'_>) -> Option<&[u8]> {
    doc.fields().next().map(|(name, _)| name)
}

/// A number without its fraction, if an `i64` holds that.
pub(crate) fn whole_part(value: Value<'_>) -> Option<i64> {
    Numeric::of(value)?.truncated()
}

/// A number of any type that is exactly an `i64`.
pub(crate) fn integer(value: Value<'_>) -> Option<i64> {
    Numeric::of(value)?.exact()
}
