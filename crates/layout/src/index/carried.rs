//! Covering entries: exact ones that hold copies of fields, so that a read need not fetch the items.

use dynaport_mql::raw::{Builder, Doc, DocBuf};

use crate::codec::shape_of;

/// What a document's entries in one index may carry in all. Past it they carry nothing, and readers fetch the item.
/// That keeps a write well within a transaction's 4 MB.
const MAX_CARRIED_BYTES: usize = 32 * 1024;

/// Top-level fields. They always include `_id` and those of the index.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Carried {
    Only(Vec<String>),
    AllBut(Vec<String>),
}

impl Carried {
    pub fn holds(&self, name: &[u8]) -> bool {
        let (Self::Only(names) | Self::AllBut(names)) = self;
        names.iter().any(|listed| listed.as_bytes() == name) == matches!(self, Self::Only(_))
    }

    /// What each of a document's entries carries, if it has so many.
    pub(super) fn fields_of(&self, doc: Doc<'_>, entries: usize) -> Option<DocBuf> {
        let held = || doc.fields().filter(|(name, _)| self.holds(name));
        let bytes: usize = held().map(|(name, value)| name.len() + value.as_bytes().len()).sum();
        let fields =
            || held().fold(Builder::new(), |fields, (name, value)| fields.with(name, value)).finish();
        (entries > 0 && bytes * entries <= MAX_CARRIED_BYTES)
            .then(fields)
            .filter(|fields| shape_of(fields.as_doc()).is_some())
    }
}
