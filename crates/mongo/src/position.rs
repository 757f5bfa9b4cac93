//! Where a read starts and stops. These types are saved in checkpoints, so their JSON must not change.

use bson::{RawDocument, RawDocumentBuf};
use dynaport_mql::raw::{Doc, Kind, Value};
use serde::{Deserialize, Serialize};

/// Identifies a record within its collection, on every run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Position {
    /// In a file: how many of the collection's documents come before it.
    Ordinal(u64),
    /// On a server: its `_id`.
    Id(Id),
    /// Behind a router: one of several documents with this `_id`, each on a shard of its own.
    Duplicate { id: Id, number: u32 },
    /// In a time series on a server, where `_id` is neither required nor indexed.
    Measurement { bucket: Id, row: u64 },
}

/// A span of `_id`s in MongoDB's order, which runs across types, or of a file. The default is everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Range {
    /// Included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) min: Option<Id>,
    /// Excluded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) max: Option<Id>,
    /// The first document, in a file.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) from: Option<SeekPoint>,
    /// The ordinal of the first document that is excluded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) until: Option<u64>,
}

/// A document in a file at which reading can begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeekPoint {
    pub ordinal: u64,
    pub byte: u64,
}

impl Range {
    /// All `_id`s, cut before each of these, which must be in order.
    pub fn between(cuts: Vec<Id>) -> Vec<Self> {
        let bounds: Vec<_> = [None].into_iter().chain(cuts.into_iter().map(Some)).chain([None]).collect();
        bounds
            .array_windows()
            .map(|[min, max]| Self { min: min.clone(), max: max.clone(), ..Self::default() })
            .collect()
    }

    /// The first `_id` that is included, and the first that is not.
    pub fn ids(&self) -> (Option<&Id>, Option<&Id>) {
        (self.min.as_ref(), self.max.as_ref())
    }

    /// A file cut before each of these documents, which must be in order.
    pub fn cut_at(marks: &[SeekPoint]) -> Vec<Self> {
        let starts = [None].into_iter().chain(marks.iter().copied().map(Some));
        let ends = marks.iter().map(|mark| Some(mark.ordinal)).chain([None]);
        starts.zip(ends).map(|(from, until)| Self { from, until, ..Self::default() }).collect()
    }
}

impl Position {
    /// The size of the `_id` in it, which only the limit on documents bounds.
    pub fn id_bytes(&self) -> usize {
        match self {
            Self::Ordinal(_) => 0,
            Self::Id(id) | Self::Duplicate { id, .. } | Self::Measurement { bucket: id, .. } => id.bytes(),
        }
    }
}

/// An `_id` exactly as stored: its type byte, then its value. Saved as hex.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Id(Box<[u8]>);

/// Where the value starts in a document whose first field is `_id`.
const LEADING_ID_VALUE: usize = 9;

/// Whether `_id` is the first field, which is where MongoDB puts it.
#[inline]
pub(crate) fn starts_with_id(document: &[u8]) -> bool {
    document.get(5..LEADING_ID_VALUE) == Some(b"_id\0")
}

impl Id {
    /// A leading `_id` is found even if the rest of the document is malformed.
    pub(crate) fn of(document: &RawDocument) -> Option<Self> {
        let bytes = document.as_bytes();
        let (kind, value) = if starts_with_id(bytes) {
            let size = document.iter_elements().next()?.ok()?.size();
            (bytes[4], bytes.get(LEADING_ID_VALUE..LEADING_ID_VALUE + size)?)
        } else {
            let id = Doc::parse(bytes).ok()?.get("_id")?;
            (id.kind() as u8, id.as_bytes())
        };
        Some(Self([&[kind], value].concat().into()))
    }

    /// `None` if it is malformed.
    pub fn value(&self) -> Option<Value<'_>> {
        Value::parse(self.kind(), &self.0[1..]).ok()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn kind(&self) -> Kind {
        Kind::from_byte(self.0[0]).expect("an Id starts with a type")
    }

    /// The document `{name: id}`. It does not use a `Builder`, which takes only well-formed values: a scan must be
    /// able to resume after any `_id` that the server has stored.
    pub(crate) fn named(&self, name: &str) -> RawDocumentBuf {
        let body = [&self.0[..1], name.as_bytes(), b"\0", &self.0[1..], b"\0"].concat();
        let length = (body.len() as u32 + 4).to_le_bytes();
        RawDocumentBuf::from_bytes([&length[..], &body].concat()).expect("the length is right")
    }
}

impl From<Value<'_>> for Id {
    fn from(id: Value<'_>) -> Self {
        Self([&[id.kind() as u8], id.as_bytes()].concat().into())
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        hex::encode(id.0)
    }
}

impl TryFrom<String> for Id {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let bytes = hex::decode(text).map_err(|_| "an _id is saved as hex")?;
        bytes.first().copied().and_then(Kind::from_byte).ok_or("a saved _id starts with its BSON type")?;
        Ok(Self(bytes.into()))
    }
}
