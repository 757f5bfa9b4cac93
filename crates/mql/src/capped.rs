//! The limits of a capped collection.

use crate::options;
use crate::raw::Doc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cap {
    /// Of the documents' BSON.
    pub bytes: u64,
    pub documents: Option<u64>,
}

impl Cap {
    /// `None` unless the collection with these options is capped.
    pub fn in_options(given: Doc<'_>) -> Option<Self> {
        let limit = |name| {
            options::integer(given, name).ok().flatten().filter(|limit| *limit > 0).map(i64::unsigned_abs)
        };
        options::flag(given, "capped")
            .then(|| Self { bytes: limit("size").unwrap_or(u64::MAX), documents: limit("max") })
    }

    /// Whether the oldest of so many documents has to go. The newest stays, whatever its size.
    pub fn is_exceeded(self, documents: u64, bytes: u64) -> bool {
        documents > 1 && (bytes > self.bytes || self.documents.is_some_and(|most| documents > most))
    }
}
