//! What `$meta` reads: a document's text score, or its distance.
//!
//! A stream has nothing but documents. So where a statement asks for metadata, its read adds them as hidden fields,
//! the stages pass those on, and they are taken off at the end.

use crate::expression::{Result, fail};
use crate::raw::{Builder, Doc, DocBuf, Value};

const PREFIX: &str = "$meta:";
pub const TEXT_SCORE: &str = "$meta:textScore";
pub const DISTANCE: &str = "$meta:geoNearDistance";
pub const POINT: &str = "$meta:geoNearPoint";

/// Which hidden fields the documents have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    pub has_score: bool,
    pub has_distance: bool,
}

impl Metadata {
    pub fn any(self) -> bool {
        self.has_score || self.has_distance
    }

    /// The hidden field for the argument of a `$meta`.
    pub(crate) fn field(self, argument: Value<'_>) -> Result<&'static str> {
        let (field, is_there) = match argument.as_str() {
            None => fail!(17307, "$meta only supports string arguments"),
            Some("textScore") => (TEXT_SCORE, self.has_score),
            Some("geoNearDistance") => (DISTANCE, self.has_distance),
            Some("geoNearPoint") => (POINT, self.has_distance),
            Some(
                name @ ("indexKey" | "recordId" | "sortKey" | "randVal" | "searchScore" | "searchHighlights"),
            ) => {
                return Err(crate::Error::not_implemented(format_args!("$meta of {name}")));
            }
            Some(name) => fail!(17308, "Unsupported argument to $meta: {name:.50}"),
        };
        if !is_there {
            fail!(40218, "query requires {} metadata, but it is not available", &field[PREFIX.len()..]);
        }
        Ok(field)
    }
}

pub fn is_hidden(name: &[u8]) -> bool {
    name.starts_with(PREFIX.as_bytes())
}

/// Whether a part of a command may have a `$meta` in it.
pub fn is_mentioned(part: Doc<'_>) -> bool {
    memchr::memmem::find(part.as_bytes(), b"$meta\0").is_some()
}

pub fn without(doc: Doc<'_>) -> DocBuf {
    carried(Doc::EMPTY, doc)
}

/// The second document, with the first one's metadata.
pub(crate) fn carried(from: Doc<'_>, to: Doc<'_>) -> DocBuf {
    let mut carried = Builder::new();
    let fields = to
        .fields()
        .filter(|(name, _)| !is_hidden(name))
        .chain(from.fields().filter(|(name, _)| is_hidden(name)));
    fields.for_each(|(name, value)| carried.push(name, value));
    carried.finish()
}
