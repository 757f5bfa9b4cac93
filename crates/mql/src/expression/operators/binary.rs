//! `$convert` between strings and binary data.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE, URL_SAFE_NO_PAD};

use super::*;
use crate::expression::build;
use crate::raw::{OwnedValue, View};

pub const UUID: u8 = 4;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// A UUID as one, and anything else in base 64.
    Auto,
    Base64,
    Base64Url,
    Hex,
    Utf8,
    Uuid,
}

impl Format {
    pub fn named(name: Option<Datum<'_>>) -> Result<Option<Self>> {
        let Some(name) = name.filter(|name| !name.is_nullish()) else { return Ok(None) };
        Ok(Some(match name.text() {
            Some(b"auto") => Self::Auto,
            Some(b"base64") => Self::Base64,
            Some(b"base64url") => Self::Base64Url,
            Some(b"hex") => Self::Hex,
            Some(b"utf8") => Self::Utf8,
            Some(b"uuid") => Self::Uuid,
            Some(_) => fail!(4341125, "Invalid format value for $convert"),
            None => fail!(4341114, "$convert requires that 'format' be a string"),
        }))
    }
}

/// That which the `to` of a `$convert` names.
pub fn subtype(target: &Datum<'_>) -> Result<u8> {
    let given = Datum::from(target.document().and_then(|target| target.get("subtype")));
    match given.int().map(u8::try_from) {
        _ if given.is_nullish() => Ok(0),
        Some(Ok(subtype @ (0..=9 | 128..))) => Ok(subtype),
        Some(_) => fail!(4341107, "In $convert, 'subtype' is not a valid BinData type"),
        None if given.number().is_some() => {
            fail!(4341106, "In $convert, numeric 'subtype' argument is not an integer")
        }
        None => fail!(4341108, "For BinData, $convert's 'subtype' argument must be a number"),
    }
}

pub fn from(input: &Datum<'_>, subtype: u8, format: Option<Format>) -> Evaluated {
    let data = match (input.view(), format) {
        (View::Binary { subtype: own, data }, _) => (own == subtype).then(|| data.to_vec()),
        (View::String(_), None) => return Err(format_needed()),
        (View::String(_), Some(format)) if (format == Format::Uuid) != (subtype == UUID) => None,
        (View::String(text), Some(format)) => match format {
            Format::Auto => None,
            Format::Base64 => STANDARD.decode(text).ok(),
            Format::Base64Url => URL_SAFE_NO_PAD.decode(text).or_else(|_| URL_SAFE.decode(text)).ok(),
            Format::Hex => hex::decode(text).ok(),
            Format::Utf8 => Some(text.to_vec()),
            Format::Uuid => {
                let parts = Vec::from_iter(text.split(|byte| *byte == b'-'));
                hex::decode(parts.concat())
                    .ok()
                    .filter(|_| parts.iter().map(|part| part.len()).eq([8, 4, 4, 4, 12]))
            }
        },
        _ => None,
    };
    data.map(|data| OwnedValue::binary(subtype, &data).into()).ok_or_else(|| failed("to binary data"))
}

pub fn to_text(subtype: u8, data: &[u8], format: Option<Format>) -> Evaluated {
    let is_uuid = subtype == UUID && data.len() == 16;
    let text = match format.ok_or_else(format_needed)? {
        Format::Auto | Format::Uuid if is_uuid => {
            [0..4, 4..6, 6..8, 8..10, 10..16].map(|part| hex::encode(&data[part])).join("-")
        }
        Format::Auto | Format::Base64 => STANDARD.encode(data),
        Format::Base64Url => URL_SAFE_NO_PAD.encode(data),
        Format::Hex => hex::encode_upper(data),
        Format::Utf8 => String::from_utf8(data.into()).map_err(|_| failed("to UTF-8"))?,
        Format::Uuid => return Err(failed("to a UUID")),
    };
    build::string(text.as_bytes())
}

fn format_needed() -> Error {
    Error::new(Code(4341115), "Format must be specified when converting between a string and binary data")
}

fn failed(to: &str) -> Error {
    Error::new(Code::ConversionFailure, format!("cannot convert the value {to}, and there is no onError"))
}
