//! Builds computed strings, arrays and documents, within limits on their size and depth.

use super::{Datum, Result};
use crate::raw::{Builder, Doc, DocBuf, MAX_DEPTH, MAX_DOCUMENT_BYTES, OwnedValue, Value};
use crate::{Code, work};

/// The limit on a computed array or document. A final result must also fit a document's 16 MiB.
pub const MAX_VALUE_BYTES: usize = 64 * 1024 * 1024;

/// The limit of MongoDB's `BufBuilder`.
const MAX_STRING_BUFFER_BYTES: usize = 125 * 1024 * 1024;

/// A level of nesting takes at least a type, the end of a name, a length and a closing zero.
const LEVEL_BYTES: usize = 7;

pub fn check_size(bytes: usize) -> Result<()> {
    if bytes > MAX_VALUE_BYTES {
        fail!(Code::ExceededMemoryLimit, "a computed value is larger than {} MiB", MAX_VALUE_BYTES >> 20);
    }
    Ok(())
}

#[derive(Clone, Debug, Default)]
pub struct Object(Builder);

impl Object {
    /// A missing value adds no field.
    pub fn push<'a>(&mut self, name: impl AsRef<[u8]>, value: impl Into<Datum<'a>>) -> Result<()> {
        let value = value.into();
        work::charge(name.as_ref().len() + value.size())?;
        if let Some(value) = value.get() {
            self.0.push(name, value);
        }
        check_size(self.0.size())
    }

    pub fn finish(self) -> Result<DocBuf> {
        let doc = self.0.finish();
        if doc.as_bytes().len() > MAX_DEPTH * LEVEL_BYTES && Doc::parse(doc.as_bytes()).is_err() {
            fail!(Code::Overflow, "a computed value is nested more than {MAX_DEPTH} levels deep");
        }
        Ok(doc)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Array {
    elements: Object,
    length: usize,
}

impl Array {
    pub fn push(&mut self, element: Value<'_>) -> Result<()> {
        self.length += 1;
        self.elements.push(itoa::Buffer::new().format(self.length - 1), element)
    }

    pub fn finish(self) -> Result<OwnedValue> {
        self.elements.finish().map(DocBuf::into_array)
    }
}

pub fn array<'a>(elements: impl IntoIterator<Item = Value<'a>>) -> Result<Datum<'static>> {
    let mut array = Array::default();
    elements.into_iter().try_for_each(|element| array.push(element))?;
    array.finish().map(Datum::Owned)
}

pub fn object<'a>(fields: impl IntoIterator<Item = (&'a [u8], Value<'a>)>) -> Result<Datum<'static>> {
    let mut object = Object::default();
    fields.into_iter().try_for_each(|(name, value)| object.push(name, value))?;
    object.finish().map(Datum::from)
}

/// For a string that is still being built. It may pass the limit of [`string`] meanwhile, as in MongoDB, where a
/// later null argument of `$concat` still makes the result null.
pub fn check_string_buffer(bytes: usize) -> Result<()> {
    if bytes > MAX_STRING_BUFFER_BYTES {
        fail!(13548, "a string being built is larger than {} MiB", MAX_STRING_BUFFER_BYTES >> 20);
    }
    Ok(())
}

pub fn string(text: &[u8]) -> Result<Datum<'static>> {
    check_string_buffer(text.len())?;
    if text.len() >= MAX_DOCUMENT_BYTES {
        fail!(
            16493,
            "a computed string has {} bytes, and must have fewer than {MAX_DOCUMENT_BYTES}",
            text.len()
        );
    }
    Ok(OwnedValue::string(text).into())
}

/// The document with one field replaced where it stands, added at the end or, if missing, removed.
pub fn with_field(doc: Doc<'_>, name: &[u8], value: Option<Value<'_>>) -> Result<DocBuf> {
    let (mut object, mut pending) = (Object::default(), value);
    for (found, old) in doc.fields() {
        object.push(found, if found == name { pending.take() } else { Some(old) })?;
    }
    object.push(name, pending)?;
    object.finish()
}
