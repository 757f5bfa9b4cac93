//! BSON read in place.
//!
//! MongoDB stores things that the `bson` crate refuses or tidies: strings that are not UTF-8, repeated
//! field names, arrays with odd keys. A lossless copy has to carry them, so this reader checks only the
//! structure. It checks once, in [`Doc::parse`]; nothing after that can fail.

mod owned;

pub use owned::{Builder, DocBuf, OwnedValue};

/// The largest document that MongoDB stores.
pub const MAX_DOCUMENT_BYTES: usize = 16 * 1024 * 1024;

/// The deepest nesting that MongoDB reads. It stores up to 180 levels.
pub const MAX_DEPTH: usize = 200;

const EMPTY_DOCUMENT: &[u8] = &[5, 0, 0, 0, 0];

/// A BSON type. The numbers are the specification's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(u8)]
pub enum Kind {
    Double = 0x01,
    String = 0x02,
    Document = 0x03,
    Array = 0x04,
    Binary = 0x05,
    Undefined = 0x06,
    ObjectId = 0x07,
    Bool = 0x08,
    Date = 0x09,
    Null = 0x0A,
    Regex = 0x0B,
    DbPointer = 0x0C,
    Code = 0x0D,
    Symbol = 0x0E,
    CodeWithScope = 0x0F,
    Int32 = 0x10,
    Timestamp = 0x11,
    Int64 = 0x12,
    Decimal = 0x13,
    MaxKey = 0x7F,
    MinKey = 0xFF,
}

impl Kind {
    /// Every type with its name in `$type`. The first nineteen stand in the order of their numbers.
    const ALIASES: [(Kind, &'static str); 21] = [
        (Kind::Double, "double"),
        (Kind::String, "string"),
        (Kind::Document, "object"),
        (Kind::Array, "array"),
        (Kind::Binary, "binData"),
        (Kind::Undefined, "undefined"),
        (Kind::ObjectId, "objectId"),
        (Kind::Bool, "bool"),
        (Kind::Date, "date"),
        (Kind::Null, "null"),
        (Kind::Regex, "regex"),
        (Kind::DbPointer, "dbPointer"),
        (Kind::Code, "javascript"),
        (Kind::Symbol, "symbol"),
        (Kind::CodeWithScope, "javascriptWithScope"),
        (Kind::Int32, "int"),
        (Kind::Timestamp, "timestamp"),
        (Kind::Int64, "long"),
        (Kind::Decimal, "decimal"),
        (Kind::MaxKey, "maxKey"),
        (Kind::MinKey, "minKey"),
    ];

    #[inline]
    pub fn from_byte(byte: u8) -> Option<Self> {
        match byte {
            0x01..=0x13 => Some(Self::ALIASES[usize::from(byte) - 1].0),
            0x7F => Some(Self::MaxKey),
            0xFF => Some(Self::MinKey),
            _ => None,
        }
    }

    pub(crate) fn from_alias(alias: &str) -> Option<Self> {
        Self::ALIASES.iter().find(|(_, name)| *name == alias).map(|(kind, _)| *kind)
    }

    /// The types that a name in `$type` stands for: one, or four for `number`.
    pub fn named(name: &str) -> Option<Vec<Self>> {
        match name {
            "number" => Some(vec![Self::Int32, Self::Int64, Self::Double, Self::Decimal]),
            alias => Self::from_alias(alias).map(|kind| vec![kind]),
        }
    }

    pub fn alias(self) -> &'static str {
        Self::ALIASES.iter().find(|(kind, _)| *kind == self).map_or("", |(_, name)| name)
    }
}

/// Why some bytes are not BSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("not valid BSON: a length does not match what follows it")]
    Length,
    #[error("not valid BSON: there is no type {0:#04x}")]
    UnknownType(u8),
    #[error("not valid BSON: a boolean is neither 0 nor 1")]
    Bool,
    #[error("nested more than {MAX_DEPTH} levels deep, which is past MongoDB's own limit")]
    TooDeep,
}

/// A well-formed document, or the body of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Doc<'a>(&'a [u8]);

impl<'a> Doc<'a> {
    pub const EMPTY: Doc<'static> = Doc(EMPTY_DOCUMENT);

    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        check_document(bytes, 1).map(|()| Self(bytes))
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn is_empty(self) -> bool {
        self.0.len() == EMPTY_DOCUMENT.len()
    }

    #[inline]
    pub fn fields(self) -> Fields<'a> {
        Fields(&self.0[4..self.0.len() - 1])
    }

    pub fn values(self) -> impl Iterator<Item = Value<'a>> + Clone {
        self.fields().map(|(_, value)| value)
    }

    /// The first field of that name, which is the one that MongoDB's queries see.
    pub fn get(self, name: &str) -> Option<Value<'a>> {
        self.field(name.as_bytes())
    }

    /// [`get`](Self::get), for a name that need not be UTF-8.
    pub fn field(self, name: &[u8]) -> Option<Value<'a>> {
        self.fields().find(|(found, _)| *found == name).map(|(_, value)| value)
    }
}

/// The names and values of a document, in stored order.
#[derive(Clone, Debug)]
pub struct Fields<'a>(&'a [u8]);

impl<'a> Iterator for Fields<'a> {
    type Item = (&'a [u8], Value<'a>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        let (name, value, rest) = split_field(self.0).ok()?;
        self.0 = rest;
        Some((name, value))
    }
}

/// A well-formed value: its type, and the bytes that follow the field's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value<'a> {
    kind: Kind,
    bytes: &'a [u8],
}

/// A [`Value`] taken apart. Text is bytes, because it need not be UTF-8.
#[derive(Clone, Copy, Debug)]
pub enum View<'a> {
    Double(f64),
    String(&'a [u8]),
    Document(Doc<'a>),
    Array(Doc<'a>),
    Binary { subtype: u8, data: &'a [u8] },
    Undefined,
    ObjectId([u8; 12]),
    Bool(bool),
    Date(i64),
    Null,
    Regex { pattern: &'a [u8], flags: &'a [u8] },
    DbPointer { namespace: &'a [u8], id: [u8; 12] },
    Code(&'a [u8]),
    Symbol(&'a [u8]),
    CodeWithScope { code: &'a [u8], scope: Doc<'a> },
    Int32(i32),
    Timestamp(u64),
    Int64(i64),
    Decimal([u8; 16]),
    MaxKey,
    MinKey,
}

impl<'a> Value<'a> {
    pub const NULL: Value<'static> = Value { kind: Kind::Null, bytes: &[] };
    pub const UNDEFINED: Value<'static> = Value { kind: Kind::Undefined, bytes: &[] };

    pub fn parse(kind: Kind, bytes: &'a [u8]) -> Result<Self, Malformed> {
        if value_length(kind, bytes) != Some(bytes.len()) {
            return Err(Malformed::Length);
        }
        check_value(kind, bytes, 1).map(|()| Self { kind, bytes })
    }

    /// Reads the value that `input` starts with, and moves past it.
    pub fn take(kind: Kind, input: &mut &'a [u8]) -> Result<Self, Malformed> {
        let bytes = value_length(kind, input).and_then(|length| input.split_off(..length));
        Self::parse(kind, bytes.ok_or(Malformed::Length)?)
    }

    #[inline]
    pub fn kind(self) -> Kind {
        self.kind
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    #[inline]
    pub fn view(self) -> View<'a> {
        let bytes = self.bytes;
        match self.kind {
            Kind::Double => View::Double(f64::from_le_bytes(last(bytes))),
            Kind::String => View::String(text(bytes)),
            Kind::Document => View::Document(Doc(bytes)),
            Kind::Array => View::Array(Doc(bytes)),
            Kind::Binary => View::Binary { subtype: bytes[4], data: &bytes[5..] },
            Kind::Undefined => View::Undefined,
            Kind::ObjectId => View::ObjectId(last(bytes)),
            Kind::Bool => View::Bool(bytes[0] == 1),
            Kind::Date => View::Date(i64::from_le_bytes(last(bytes))),
            Kind::Null => View::Null,
            Kind::Regex => {
                let end = name_length(bytes).unwrap_or(0);
                View::Regex { pattern: &bytes[..end], flags: &bytes[end + 1..bytes.len() - 1] }
            }
            Kind::DbPointer => {
                View::DbPointer { namespace: text(&bytes[..bytes.len() - 12]), id: last(bytes) }
            }
            Kind::Code => View::Code(text(bytes)),
            Kind::Symbol => View::Symbol(text(bytes)),
            Kind::CodeWithScope => {
                let (code, scope) = bytes[4..].split_at(4 + length(&bytes[4..]).unwrap_or(0));
                View::CodeWithScope { code: text(code), scope: Doc(scope) }
            }
            Kind::Int32 => View::Int32(i32::from_le_bytes(last(bytes))),
            Kind::Timestamp => View::Timestamp(u64::from_le_bytes(last(bytes))),
            Kind::Int64 => View::Int64(i64::from_le_bytes(last(bytes))),
            Kind::Decimal => View::Decimal(last(bytes)),
            Kind::MaxKey => View::MaxKey,
            Kind::MinKey => View::MinKey,
        }
    }

    pub fn as_document(self) -> Option<Doc<'a>> {
        (self.kind == Kind::Document).then_some(Doc(self.bytes))
    }

    pub fn as_array(self) -> Option<Doc<'a>> {
        (self.kind == Kind::Array).then_some(Doc(self.bytes))
    }

    pub fn as_str(self) -> Option<&'a str> {
        (self.kind == Kind::String).then(|| str::from_utf8(text(self.bytes)).ok()).flatten()
    }
}

impl<'a> From<Doc<'a>> for Value<'a> {
    fn from(doc: Doc<'a>) -> Self {
        Self { kind: Kind::Document, bytes: doc.0 }
    }
}

#[inline]
fn last<const N: usize>(bytes: &[u8]) -> [u8; N] {
    *bytes.last_chunk().expect("the value's length was checked")
}

/// A string value without its length and its closing zero.
#[inline]
fn text(bytes: &[u8]) -> &[u8] {
    &bytes[4..bytes.len() - 1]
}

#[inline]
fn length(bytes: &[u8]) -> Option<usize> {
    usize::try_from(i32::from_le_bytes(*bytes.first_chunk()?)).ok()
}

/// Most names end within 16 bytes, where one subtraction finds the zero sooner than a search can start.
#[inline]
fn name_length(bytes: &[u8]) -> Option<usize> {
    const ONES: u128 = u128::MAX / 0xFF;
    let word = bytes.first_chunk().map_or(u128::MAX, |chunk| u128::from_le_bytes(*chunk));
    match word.wrapping_sub(ONES) & !word & (ONES << 7) {
        0 => bytes.iter().position(|&byte| byte == 0),
        zeros => Some(zeros.trailing_zeros() as usize / 8),
    }
}

#[inline(always)]
fn value_length(kind: Kind, bytes: &[u8]) -> Option<usize> {
    Some(match kind {
        Kind::Undefined | Kind::Null | Kind::MinKey | Kind::MaxKey => 0,
        Kind::Bool => 1,
        Kind::Int32 => 4,
        Kind::Double | Kind::Date | Kind::Timestamp | Kind::Int64 => 8,
        Kind::ObjectId => 12,
        Kind::Decimal => 16,
        Kind::String | Kind::Code | Kind::Symbol => 4 + length(bytes)?,
        Kind::Binary => 5 + length(bytes)?,
        Kind::DbPointer => 16 + length(bytes)?,
        Kind::Document | Kind::Array | Kind::CodeWithScope => length(bytes)?,
        Kind::Regex => {
            let pattern = name_length(bytes)? + 1;
            pattern + name_length(&bytes[pattern..])? + 1
        }
    })
}

/// As a call, with its result passed through memory, it is a twentieth of a copy's work.
#[inline(always)]
fn split_field(bytes: &[u8]) -> Result<(&[u8], Value<'_>, &[u8]), Malformed> {
    let (&type_byte, rest) = bytes.split_first().ok_or(Malformed::Length)?;
    let kind = Kind::from_byte(type_byte).ok_or(Malformed::UnknownType(type_byte))?;
    let (name, rest) = rest.split_at(name_length(rest).ok_or(Malformed::Length)?);
    let rest = &rest[1..];
    let split = value_length(kind, rest).and_then(|length| rest.split_at_checked(length));
    let (bytes, rest) = split.ok_or(Malformed::Length)?;
    Ok((name, Value { kind, bytes }, rest))
}

fn check_document(bytes: &[u8], depth: usize) -> Result<(), Malformed> {
    if depth > MAX_DEPTH {
        return Err(Malformed::TooDeep);
    }
    if length(bytes) != Some(bytes.len()) {
        return Err(Malformed::Length);
    }
    check_terminated(bytes)?;
    let mut rest = &bytes[4..bytes.len() - 1];
    while !rest.is_empty() {
        let (_, value, after) = split_field(rest)?;
        check_value(value.kind, value.bytes, depth + 1)?;
        rest = after;
    }
    Ok(())
}

#[inline]
fn check_value(kind: Kind, bytes: &[u8], depth: usize) -> Result<(), Malformed> {
    match kind {
        Kind::Bool if bytes[0] > 1 => Err(Malformed::Bool),
        Kind::String | Kind::Code | Kind::Symbol => check_terminated(bytes),
        Kind::DbPointer => check_terminated(&bytes[..bytes.len() - 12]),
        Kind::Document | Kind::Array => check_document(bytes, depth),
        Kind::CodeWithScope => {
            let split = bytes.get(4..).and_then(|rest| rest.split_at_checked(4 + length(rest)?));
            let (code, scope) = split.ok_or(Malformed::Length)?;
            check_terminated(code)?;
            check_document(scope, depth)
        }
        _ => Ok(()),
    }
}

/// Strings and documents alike are a four-byte length, a body and a zero.
#[inline]
fn check_terminated(bytes: &[u8]) -> Result<(), Malformed> {
    match bytes {
        [_, _, _, _, .., 0] => Ok(()),
        _ => Err(Malformed::Length),
    }
}
