//! Secondary indexes: which entries a document has in the side table, and how those change with it.
//!
//! [`IndexKind`] gives a document's keys, [`Table::entries`](crate::Table::entries) encodes them, and [`diff`]
//! compares two sets of entries. Nothing outside this module works out an entry, or which ones to write.

mod entries;
mod kind;

use std::sync::Arc;

use dynaport_mql::raw::{Doc, Value};
use dynaport_mql::{Error, IndexKey, IndexSpec, Path};

pub use entries::{EntryChange, EntrySet, IndexEntry, diff};
pub use kind::{IndexKind, KeyVisitor};

use crate::key::push_text;
use crate::plan::Storage;
use crate::table::{Key, NativeIndex, single_value};
use crate::{ItemKey, Unstorable, side};

/// An index that has a bearing on what is stored.
#[derive(Clone, Debug)]
pub struct Index {
    pub name: Arc<str>,
    pub spec: IndexSpec,
    pub storage: Storage,
    pub key: Key,
    pub native: Option<NativeIndex>,
    /// Whether every read may use this GSI, and not only one that accepts lag.
    pub is_eventual: bool,
    /// The fields that the plan says are never arrays.
    pub(crate) scalar: Vec<Path>,
}

impl Index {
    /// Whether a document is refused if this field is an array. Only entries can hold arrays.
    pub fn is_scalar(&self, path: &Path) -> bool {
        self.storage != Storage::Entries
            || path.names() == ["_id"]
            || self.scalar.contains(path)
            || self.spec.fields.iter().all(|field| field.path != *path)
    }

    /// Gives MongoDB's error for a document that it would not put into this index.
    pub fn validate(&self, doc: Doc<'_>) -> Result<(), Error> {
        kind::of(&self.spec).validate(&self.spec, doc)
    }

    /// Whether the document is in the index at all. A sparse or partial index leaves some out.
    pub(crate) fn contains(&self, doc: Doc<'_>) -> Result<bool, Unstorable> {
        let mut has_key = false;
        let visit = &mut |_: &[Value<'_>]| {
            has_key = true;
            Ok(())
        };
        kind::of(&self.spec).for_each_key(self, doc, visit)?;
        Ok(has_key)
    }

    /// The side table's keys of a document's entries, sorted and none twice.
    pub fn entries(&self, doc: Doc<'_>) -> Result<Vec<ItemKey>, Unstorable> {
        let mut entries = Vec::new();
        let visit = &mut |values: &[Value<'_>]| self.entry_key(doc, values).map(|key| entries.push(key));
        kind::of(&self.spec).for_each_key(self, doc, visit)?;
        entries.sort_unstable();
        entries.dedup();
        Ok(entries)
    }

    /// The document's values that give it this entry. A duplicate key error quotes them.
    pub fn values_at<'a>(&self, doc: Doc<'a>, entry: &ItemKey) -> Option<IndexKey<'a>> {
        self.spec.keys(doc).ok()?.into_iter().find(|values| self.entry_key(doc, values).as_ref() == Ok(entry))
    }

    /// All indexes share the side table, so each entry's partition key starts with its index's name.
    fn entry_key(&self, doc: Doc<'_>, values: &[Value<'_>]) -> Result<ItemKey, Unstorable> {
        dynaport_mql::work::count(doc.as_bytes().len());
        self.scalar.iter().try_for_each(|path| single_value(doc, path, Some(&self.name)).map(drop))?;
        let mut name = String::with_capacity(64);
        push_text(&mut name, self.name.as_bytes());
        let mut key = self.key.encode(name, &self.spec.collation, |path| {
            let position = self.spec.fields.iter().position(|field| field.path == *path);
            position
                .map_or_else(|| single_value(doc, path, Some(&self.name)), |position| Ok(values[position]))
        })?;
        key.sort.get_or_insert_with(|| side::NO_SORT.into());
        Ok(key)
    }
}
