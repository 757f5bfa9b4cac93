//! The words and functions of the shells: mongo, mongosh, Compass and Robo 3T.
//!
//! A call that makes up a value, such as `ObjectId()` or `new Date()`, is refused: it would differ from one
//! reading of a file to the next.

use super::typed::{self, TypedValue, excerpt, from_base64, from_hex, from_uuid, integer, is_not, text};
use super::wrapper;
use crate::raw::{Doc, Kind, Value};

const GENERIC_BINARY: u8 = 0;
const LEGACY_UUID: u8 = 3;
const MD5: u8 = 5;

/// The type and the bytes of a word that is a value and never a function.
pub fn constant(word: &[u8]) -> Option<(Kind, &'static [u8])> {
    Some(match word {
        b"null" => (Kind::Null, &[]),
        b"true" => (Kind::Bool, &[1]),
        b"false" => (Kind::Bool, &[0]),
        b"undefined" => (Kind::Undefined, &[]),
        b"NaN" => (Kind::Double, const { &f64::NAN.to_le_bytes() }),
        b"Infinity" => (Kind::Double, const { &f64::INFINITY.to_le_bytes() }),
        _ => return None,
    })
}

/// Any other word that has no brackets after it.
pub fn bare_word(word: &str) -> Result<TypedValue, String> {
    let value = construct(word, &[]).ok().flatten();
    value.ok_or_else(|| format!("{} is not a value; a string needs quotes", excerpt(word)))
}

/// The value of `function(…)`, whose arguments come as the BSON of an array.
pub fn call(function: &str, arguments: &[u8]) -> Result<TypedValue, String> {
    let arguments: Vec<Value> = Doc::parse(arguments).map_err(|cause| cause.to_string())?.values().collect();
    let value = construct(function, &arguments).map_err(|cause| format!("invalid {function}: {cause}"))?;
    value.ok_or_else(|| {
        let count = arguments.len();
        let plural = if count == 1 { "" } else { "s" };
        format!("{} with {count} argument{plural} is not a constant of a BSON type", excerpt(function))
    })
}

fn construct(function: &str, arguments: &[Value]) -> Result<Option<TypedValue>, String> {
    Ok(Some(match (function, arguments) {
        ("MinKey", []) => TypedValue::new(Kind::MinKey, &[]),
        ("MaxKey", []) => TypedValue::new(Kind::MaxKey, &[]),
        ("ObjectId" | "ObjectID" | "ObjectId.createFromHexString", &[id]) => typed::object_id(id)?,
        ("ISODate" | "Date", &[when]) => typed::date(when)?,
        ("Timestamp", &[time, increment]) => typed::timestamp(time, increment)?,
        ("Timestamp", &[both]) => wrapper::timestamp(both)?,

        ("NumberInt" | "Int32", &[number]) => typed::int32(number)?,
        ("NumberLong" | "Long" | "Long.fromString" | "Long.fromNumber", &[number]) => typed::int64(number)?,
        ("NumberDecimal" | "Decimal128" | "Decimal128.fromString", &[number]) => typed::decimal(number)?,
        ("Double", &[number]) => typed::double(number)?,

        ("BinData", &[kind, data]) | ("Binary.createFromBase64", &[data, kind]) => {
            typed::binary(subtype(kind)?, &from_base64(data)?)
        }
        ("HexData", &[kind, data]) | ("Binary.createFromHexString", &[data, kind]) => {
            typed::binary(subtype(kind)?, &from_hex(data)?)
        }
        ("Binary.createFromBase64", &[data]) => typed::binary(GENERIC_BINARY, &from_base64(data)?),
        ("Binary.createFromHexString", &[data]) => typed::binary(GENERIC_BINARY, &from_hex(data)?),
        ("MD5", &[digest]) => typed::binary(MD5, &from_hex(digest)?),
        ("UUID", &[uuid]) => typed::binary(typed::UUID, &from_uuid(uuid)?),
        // Robo 3T names the driver whose byte order it assumed for a legacy UUID.
        ("LUUID" | "PYUUID", &[uuid]) => legacy_uuid(uuid, &[])?,
        ("JUUID", &[uuid]) => legacy_uuid(uuid, &[(0, 8), (8, 16)])?,
        ("NUUID" | "CSUUID", &[uuid]) => legacy_uuid(uuid, &[(0, 4), (4, 6), (6, 8)])?,

        ("RegExp" | "BSONRegExp", &[pattern]) => typed::regex(text(pattern)?, "")?,
        ("RegExp" | "BSONRegExp", &[pattern, flags]) => typed::regex(text(pattern)?, text(flags)?)?,
        ("Code", &[source]) => typed::code(source, None)?,
        ("Code", &[source, scope]) => typed::code(source, Some(scope))?,
        ("BSONSymbol", &[name]) => typed::symbol(name)?,
        ("DBPointer", &[namespace, id]) => typed::db_pointer(namespace, id)?,
        ("DBRef", [_, _] | [_, _, _]) => db_ref(arguments)?,
        _ => return Ok(None),
    }))
}

fn subtype(value: Value) -> Result<u8, String> {
    integer(value, "a subtype from 0 to 255")
}

fn legacy_uuid(value: Value, reversed: &[(usize, usize)]) -> Result<TypedValue, String> {
    let mut bytes = from_uuid(value)?;
    for &(from, to) in reversed {
        bytes[from..to].reverse();
    }
    Ok(typed::binary(LEGACY_UUID, &bytes))
}

/// A DBRef is an ordinary document with agreed names.
fn db_ref(arguments: &[Value]) -> Result<TypedValue, String> {
    let mut fields = Vec::new();
    for (name, &value) in ["$ref", "$id", "$db"].into_iter().zip(arguments) {
        if name != "$id" && value.kind() != Kind::String {
            return Err(is_not(value, "a name"));
        }
        fields.extend([&[value.kind() as u8], name.as_bytes(), &[0], value.as_bytes()].concat());
    }
    Ok(TypedValue::new(Kind::Document, &[&typed::length(fields.len() + 5), &fields, &[0]]))
}
