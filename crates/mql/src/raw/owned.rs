//! BSON that owns its bytes, and the way to make more.

use std::fmt;

use super::{Doc, EMPTY_DOCUMENT, Kind, Malformed, Value};

/// A [`Doc`] that owns its bytes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct DocBuf(Vec<u8>);

impl DocBuf {
    pub fn parse(bytes: Vec<u8>) -> Result<Self, Malformed> {
        Doc::parse(&bytes)?;
        Ok(Self(bytes))
    }

    pub fn as_doc(&self) -> Doc<'_> {
        Doc(&self.0)
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// A copy with one field replaced, appended or, for `None`, removed.
    pub fn with_field(&self, name: &str, value: Option<Value<'_>>) -> Self {
        let mut changed = Builder::new();
        for (field, old) in self.as_doc().fields() {
            let kept = if field == name.as_bytes() { value } else { Some(old) };
            kept.into_iter().for_each(|kept| changed.push(field, kept));
        }
        value.filter(|_| self.get(name).is_none()).into_iter().for_each(|value| changed.push(name, value));
        changed.finish()
    }

    pub fn into_bytes(self) -> Vec<u8> {
        self.0
    }

    /// Reads it as a `bson::Document`, or as any type of your own.
    pub fn deserialize<'a, T: serde::Deserialize<'a>>(&'a self) -> bson::error::Result<T> {
        bson::deserialize_from_slice(&self.0)
    }

    /// The array whose body this is. Its fields should be named 0, 1, 2 and so on.
    pub fn into_array(self) -> OwnedValue {
        OwnedValue::new(Kind::Array, self.0)
    }

    pub fn get(&self, name: &str) -> Option<Value<'_>> {
        self.as_doc().get(name)
    }
}

impl Default for DocBuf {
    fn default() -> Self {
        Self(EMPTY_DOCUMENT.into())
    }
}

impl From<Doc<'_>> for DocBuf {
    fn from(doc: Doc<'_>) -> Self {
        Self(doc.0.into())
    }
}

/// For `bson::rawdoc!`.
///
/// # Panics
/// If it is malformed or nested too deeply. Use [`DocBuf::parse`] for bytes from outside the program.
impl From<bson::RawDocumentBuf> for DocBuf {
    fn from(doc: bson::RawDocumentBuf) -> Self {
        Self::parse(doc.into_bytes()).expect("a well-formed document")
    }
}

impl fmt::Debug for DocBuf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::json::to_text(self.as_doc().into()))
    }
}

/// A [`Value`] that owns its bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnedValue {
    kind: Kind,
    bytes: Box<[u8]>,
}

impl OwnedValue {
    pub fn as_value(&self) -> Value<'_> {
        Value { kind: self.kind, bytes: &self.bytes }
    }

    /// Text that need not be UTF-8.
    pub fn string(text: &[u8]) -> Self {
        Self::new(Kind::String, [&(text.len() as u32 + 1).to_le_bytes()[..], text, &[0]].concat())
    }

    pub fn binary(subtype: u8, data: &[u8]) -> Self {
        Self::new(Kind::Binary, [&(data.len() as u32).to_le_bytes()[..], &[subtype], data].concat())
    }

    /// Milliseconds since 1970.
    pub fn date(millis: i64) -> Self {
        Self::new(Kind::Date, millis.to_le_bytes())
    }

    pub fn timestamp(bits: u64) -> Self {
        Self::new(Kind::Timestamp, bits.to_le_bytes())
    }

    pub fn object_id(bytes: [u8; 12]) -> Self {
        Self::new(Kind::ObjectId, bytes)
    }

    pub fn decimal(bits: [u8; 16]) -> Self {
        Self::new(Kind::Decimal, bits)
    }

    pub fn array<'a>(elements: impl IntoIterator<Item = Value<'a>>) -> Self {
        let mut list = Builder::new();
        list.push_elements(elements);
        Self::new(Kind::Array, list.finish().0)
    }

    fn new(kind: Kind, bytes: impl Into<Box<[u8]>>) -> Self {
        Self { kind, bytes: bytes.into() }
    }
}

impl From<Value<'_>> for OwnedValue {
    fn from(value: Value<'_>) -> Self {
        Self::new(value.kind, value.bytes)
    }
}

impl From<DocBuf> for OwnedValue {
    fn from(doc: DocBuf) -> Self {
        Self::new(Kind::Document, doc.0)
    }
}

impl From<&str> for OwnedValue {
    fn from(text: &str) -> Self {
        Self::string(text.as_bytes())
    }
}

impl From<bool> for OwnedValue {
    fn from(flag: bool) -> Self {
        Self::new(Kind::Bool, [u8::from(flag)])
    }
}

impl From<i32> for OwnedValue {
    fn from(number: i32) -> Self {
        Self::new(Kind::Int32, number.to_le_bytes())
    }
}

impl From<i64> for OwnedValue {
    fn from(number: i64) -> Self {
        Self::new(Kind::Int64, number.to_le_bytes())
    }
}

impl From<f64> for OwnedValue {
    fn from(number: f64) -> Self {
        Self::new(Kind::Double, number.to_le_bytes())
    }
}

/// Builds a document field by field. It checks neither size nor depth.
#[derive(Clone, Debug)]
pub struct Builder(Vec<u8>);

impl Builder {
    const LENGTH: [u8; 4] = [0; 4];

    pub fn new() -> Self {
        Self(Self::LENGTH.into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.len() == Self::LENGTH.len()
    }

    /// The size of the document if it were finished now.
    pub fn size(&self) -> usize {
        self.0.len() + 1
    }

    /// # Panics
    /// If the name holds a zero byte. No name that was read from BSON does; check those made from values.
    pub fn push(&mut self, name: impl AsRef<[u8]>, value: Value<'_>) {
        let name = name.as_ref();
        assert!(!name.contains(&0), "a field's name cannot hold a zero byte");
        self.0.push(value.kind as u8);
        self.0.extend_from_slice(name);
        self.0.push(0);
        self.0.extend_from_slice(value.bytes);
    }

    /// [`push`](Self::push), for writing a document as one expression.
    pub fn with(mut self, name: impl AsRef<[u8]>, value: impl Into<OwnedValue>) -> Self {
        self.push(name, value.into().as_value());
        self
    }

    /// Writes a document in place, which saves copying a large one. `fill` pushes its fields.
    pub fn push_document(&mut self, name: impl AsRef<[u8]>, fill: impl FnOnce(&mut Self)) {
        self.push_nested(name, Kind::Document, fill);
    }

    pub fn push_array<'a>(&mut self, name: impl AsRef<[u8]>, elements: impl IntoIterator<Item = Value<'a>>) {
        self.push_nested(name, Kind::Array, |list| list.push_elements(elements));
    }

    fn push_elements<'a>(&mut self, elements: impl IntoIterator<Item = Value<'a>>) {
        for (position, element) in elements.into_iter().enumerate() {
            self.push(itoa::Buffer::new().format(position), element);
        }
    }

    fn push_nested(&mut self, name: impl AsRef<[u8]>, kind: Kind, fill: impl FnOnce(&mut Self)) {
        self.push(name, Value { kind, bytes: &Self::LENGTH });
        let start = self.0.len() - Self::LENGTH.len();
        fill(self);
        self.close(start);
    }

    /// Ends the document that begins at this offset.
    fn close(&mut self, start: usize) {
        self.0.push(0);
        let length = (self.0.len() - start) as u32;
        self.0[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    /// Appends every field of another document.
    pub fn extend(&mut self, doc: Doc<'_>) {
        self.0.extend_from_slice(doc.fields().0);
    }

    pub fn finish(mut self) -> DocBuf {
        self.close(0);
        DocBuf(self.0)
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}
