//! The two generations of Extended JSON, where they give one text two meanings.
//!
//! `{"$regex": "a", "$options": "i"}` was a regular expression, and is now a document, such as a stored query.
//! `{"$type": "00", "$binary": "AQI="}`, in that order, was binary data, and is now a document too.

use crate::raw::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// Version 2, canonical or relaxed, which mongoimport reads unless it is told otherwise.
    Current,
    /// Version 1, which the tools wrote before MongoDB 4.2.
    Legacy,
}

impl Dialect {
    /// The one dialect in which a valid wrapper is written, given as the document that it looks like.
    pub(super) fn of_wrapper(bson: &[u8]) -> Option<Self> {
        // The first field's type and name follow the length.
        let (kind, name) = (Kind::from_byte(*bson.get(4)?)?, &bson[5..]);
        let is = |wanted: &[u8]| name.starts_with(wanted);
        match kind {
            Kind::Document if is(b"$binary\0") || is(b"$regularExpression\0") => Some(Self::Current),
            Kind::String if is(b"$numberInt\0") || is(b"$numberDouble\0") => Some(Self::Current),
            Kind::String if is(b"$binary\0") => Some(Self::Legacy),
            _ => None,
        }
    }
}
