//! Items written straight into DynamoDB's JSON.
//!
//! Building a tree of values for the SDK to serialize costs three times as much as this.

use base64::prelude::{BASE64_STANDARD, Engine};
use dynaport_mql::decimal::Finite;

use crate::codec::number_size;
use crate::{Item, ItemKey};

/// An item, ready to send.
#[derive(Clone, Debug)]
pub struct WireItem {
    pub key: ItemKey,
    /// What DynamoDB counts against its limits and bills for, in bytes.
    pub size: usize,
    /// How much more DynamoDB may count for its numbers. An item must fit even so.
    pub(crate) doubt: usize,
    json: Vec<u8>,
}

/// The value of an attribute in one of dynaport's own records.
#[derive(Clone, Copy, Debug)]
pub enum Scalar<'a> {
    Text(&'a str),
    Integer(u64),
    Binary(&'a [u8]),
}

impl WireItem {
    pub fn of_scalars(key: ItemKey, attributes: &[(&str, Scalar<'_>)]) -> Self {
        let mut writer = ItemWriter::new(&key, 128);
        for &(name, value) in attributes {
            match value {
                Scalar::Text(text) => writer.name(name).text(text),
                Scalar::Integer(integer) => writer.name(name).integer(integer),
                Scalar::Binary(data) => writer.name(name).binary(data),
            }
        }
        writer.finish(key)
    }

    /// An item whose attributes are all strings.
    pub fn of_text(key: ItemKey, attributes: &[(&str, &str)]) -> Self {
        let mut writer = ItemWriter::new(&key, 128);
        attributes.iter().for_each(|(name, text)| writer.name(name).text(text));
        writer.finish(key)
    }

    /// An item that [`json`](Self::json) gave. Its size is overstated.
    pub fn of_json(key: ItemKey, json: Vec<u8>) -> Self {
        Self { key, size: json.len(), doubt: 0, json }
    }

    /// The item as a JSON object: `{"$pk":{"S":"a"},…}`.
    pub fn json(&self) -> &[u8] {
        &self.json
    }

    /// What reading the item back should give.
    pub fn to_item(&self) -> Item {
        serde_json::from_slice(&self.json).expect("an item writer writes DynamoDB's JSON")
    }
}

/// UTF-8. Most is plain ASCII, and one look then shows both that it is valid and that it needs no escape.
#[derive(Clone, Copy)]
pub(crate) enum Text<'a> {
    Plain(&'a [u8]),
    Other(&'a str),
}

impl<'a> Text<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Option<Self> {
        if is_plain(bytes) { Some(Self::Plain(bytes)) } else { str::from_utf8(bytes).ok().map(Self::Other) }
    }

    pub fn as_bytes(self) -> &'a [u8] {
        match self {
            Self::Plain(bytes) => bytes,
            Self::Other(text) => text.as_bytes(),
        }
    }
}

impl<'a, T: AsRef<str> + ?Sized> From<&'a T> for Text<'a> {
    fn from(text: &'a T) -> Self {
        let text = text.as_ref();
        if is_plain(text.as_bytes()) { Self::Plain(text.as_bytes()) } else { Self::Other(text) }
    }
}

/// With no early exit, the test is vectorised.
#[inline]
fn is_plain(bytes: &[u8]) -> bool {
    bytes.iter().fold(true, |all, &byte| all & matches!(byte, b' '..=b'~') & (byte != b'"') & (byte != b'\\'))
}

/// Writes one item and keeps its size. Every value ends in a comma, which closing its parent removes.
pub(crate) struct ItemWriter {
    json: Vec<u8>,
    size: usize,
    doubt: usize,
}

impl ItemWriter {
    pub fn new(key: &ItemKey, capacity: usize) -> Self {
        let mut writer = Self { json: Vec::with_capacity(capacity), size: 0, doubt: 0 };
        writer.json.push(b'{');
        key.attributes().for_each(|(name, text)| writer.name(name).text(text));
        writer
    }

    pub fn finish(mut self, key: ItemKey) -> WireItem {
        self.end(b"}");
        WireItem { key, size: self.size, doubt: self.doubt, json: self.json }
    }

    #[inline]
    pub fn name<'t>(&mut self, name: impl Into<Text<'t>>) -> &mut Self {
        self.quoted(name.into());
        self.json.push(b':');
        self
    }

    #[inline]
    pub fn text<'t>(&mut self, text: impl Into<Text<'t>>) {
        self.json.extend_from_slice(b"{\"S\":");
        self.quoted(text.into());
        self.json.extend_from_slice(b"},");
    }

    pub fn integer(&mut self, integer: impl itoa::Integer + Into<i128>) {
        let wide: i128 = integer.into();
        let value = Finite { negative: wide < 0, coefficient: wide.unsigned_abs(), exponent: 0 };
        self.number(itoa::Buffer::new().format(integer), value);
    }

    /// A number that DynamoDB can hold, and a spelling of it.
    pub fn number(&mut self, text: &str, value: Finite) {
        self.json.extend_from_slice(b"{\"N\":\"");
        self.json.extend_from_slice(text.as_bytes());
        self.json.extend_from_slice(b"\"},");
        let (size, most) = number_size(value);
        self.size += size;
        self.doubt += most - size;
    }

    pub fn binary(&mut self, data: &[u8]) {
        self.json.extend_from_slice(b"{\"B\":\"");
        let start = self.json.len();
        self.json.resize(start + data.len().div_ceil(3) * 4, 0);
        BASE64_STANDARD.encode_slice(data, &mut self.json[start..]).expect("the room was just made");
        self.json.extend_from_slice(b"\"},");
        self.size += data.len();
    }

    pub fn bool(&mut self, value: bool) {
        self.json.extend_from_slice(if value { b"{\"BOOL\":true}," } else { b"{\"BOOL\":false}," });
        self.size += 1;
    }

    pub fn null(&mut self) {
        self.json.extend_from_slice(b"{\"NULL\":true},");
        self.size += 1;
    }

    pub fn open_map(&mut self) {
        self.json.extend_from_slice(b"{\"M\":{");
    }

    pub fn close_map(&mut self, members: usize) {
        self.end(b"}},");
        self.size += 3 + members;
    }

    pub fn open_list(&mut self) {
        self.json.extend_from_slice(b"{\"L\":[");
    }

    pub fn close_list(&mut self, members: usize) {
        self.end(b"]},");
        self.size += 3 + members;
    }

    #[inline]
    fn quoted(&mut self, text: Text<'_>) {
        match text {
            Text::Plain(bytes) => {
                self.json.push(b'"');
                self.json.extend_from_slice(bytes);
                self.json.push(b'"');
            }
            Text::Other(text) => serde_json::to_writer(&mut self.json, text).expect("memory takes any write"),
        }
        self.size += text.as_bytes().len();
    }

    fn end(&mut self, closing: &[u8]) {
        self.json.pop_if(|last| *last == b',');
        self.json.extend_from_slice(closing);
    }
}
