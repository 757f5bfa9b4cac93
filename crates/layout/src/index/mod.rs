//! Secondary indexes: which entries a document has in the side table, and how those change with it.
//!
//! [`IndexKind`] gives a document's keys, [`Table::entries`](crate::Table::entries) encodes them, and [`diff`]
//! compares two sets of entries. Nothing outside this module works out an entry, or which ones to write.

mod carried;
pub mod checked;
mod entries;
mod kind;

use std::sync::Arc;

use dynaport_mql::raw::{Doc, Kind, Value};
use dynaport_mql::{Error, IndexKey, IndexSpec, Path};

pub use carried::Carried;
pub use entries::{EntryChange, EntrySet, IndexEntry, diff};
pub use kind::{IndexKind, KeyVisitor};

use crate::key::push_text;
use crate::plan::Storage;
use crate::table::{Key, NativeIndex, single_value};
use crate::{IndexHistory, ItemKey, Stamp, Unstorable, names, side};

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
    /// Whether its entries are written outside the item's transaction; see [`checked`].
    pub is_checked: bool,
    /// The fields that its entries hold copies of.
    pub carried: Option<Carried>,
    /// Unset if nothing is known of it.
    pub history: Option<IndexHistory>,
    /// Whether MongoDB has it too.
    pub is_declared: bool,
    /// Whether the application has hidden it, to see how its queries do without it.
    pub is_hidden: bool,
    /// Whether it has had to leave a document out, so that no read can use it.
    pub is_incomplete: bool,
}

impl Index {
    /// Entries that the plan does not list.
    pub(crate) fn built_in(name: &str, spec: IndexSpec, key: Key, is_checked: bool) -> Self {
        Self {
            name: name.into(),
            spec,
            storage: Storage::Entries,
            key,
            native: None,
            is_eventual: false,
            scalar: Vec::new(),
            is_checked,
            carried: None,
            history: Some(IndexHistory::default()),
            is_declared: false,
            is_hidden: false,
            is_incomplete: false,
        }
    }

    /// Whether no document in it has an array in this field. Only entries can hold arrays.
    pub fn is_scalar(&self, path: &Path) -> bool {
        if self.spec.as_computed().is_some() && self.spec.fields.iter().any(|field| field.path == *path) {
            return false;
        }
        self.storage != Storage::Entries
            || path.names() == ["_id"]
            || self.scalar.contains(path)
            || self.spec.fields.iter().all(|field| field.path != *path)
            || self.history.as_ref().is_some_and(|history| {
                history.arrays.is_empty() || !history.arrays.contains(&path.to_string())
            })
    }

    /// Whether it holds exactly what the items call for at every moment, so that it can answer without them.
    pub fn is_exact(&self) -> bool {
        self.native.is_some() || !self.is_checked && self.history.is_some()
    }

    /// Whether it is the one that keeps documents without an ObjectId in the order of insertion.
    pub fn is_insertion_order(&self) -> bool {
        &*self.name == names::NATURAL
    }

    /// Whether adding an entry takes a transaction with the item.
    pub fn adds_atomically(&self) -> bool {
        self.storage == Storage::Entries && (!self.is_checked || self.spec.unique)
    }

    /// Whether removing one does.
    pub fn removes_atomically(&self) -> bool {
        self.storage == Storage::Entries && !self.is_checked
    }

    /// Gives MongoDB's error for a document that it would not put into this index.
    pub fn validate(&self, doc: Doc<'_>) -> Result<(), Error> {
        if self.is_optional() { Ok(()) } else { kind::of(&self.spec).validate(&self.spec, doc) }
    }

    /// Whether it only makes reads cheaper. The application knows nothing of it, so it must refuse no document.
    fn is_optional(&self) -> bool {
        !self.is_declared
            && (self.storage == Storage::Entries || self.native.is_some())
            && !self.spec.unique
            && !self.is_insertion_order()
    }

    /// Whether it cannot hold a document, such as one with parallel arrays, that is stored all the same.
    pub(crate) fn leaves_out(&self, doc: Doc<'_>) -> bool {
        let has_keys = || match self.native {
            Some(_) => self.encoded_native_key(doc, Stamp::default()).is_ok(),
            None => self.encoded_keys(doc, Stamp::default()).is_ok(),
        };
        self.is_optional() && (kind::of(&self.spec).validate(&self.spec, doc).is_err() || !has_keys())
    }

    /// The document's key in an LSI or a GSI, if it is in that.
    pub(crate) fn native_key(&self, doc: Doc<'_>, stamp: Stamp) -> Result<Option<ItemKey>, Unstorable> {
        self.encoded_native_key(doc, stamp)
            .or_else(|unfit| if self.is_optional() { Ok(None) } else { Err(unfit) })
    }

    fn encoded_native_key(&self, doc: Doc<'_>, stamp: Stamp) -> Result<Option<ItemKey>, Unstorable> {
        let value_of = |path: &Path| single_value(doc, path, Some(&self.name));
        self.contains(doc)?
            .then(|| self.key.encode(String::new(), &self.spec.collation, stamp, value_of))
            .transpose()
    }

    /// About what the document takes in it: its keys, and the fields that are copied.
    pub fn bytes_for(&self, doc: Doc<'_>, owner: &ItemKey) -> u64 {
        let length = |key: &ItemKey| key.partition.len() + key.sort.as_ref().map_or(0, String::len);
        let bytes = match &self.native {
            Some(native) => self.native_key(doc, Stamp::default()).ok().flatten().map_or(0, |key| {
                let is_copied = |(name, _): &(&[u8], Value<'_>)| {
                    (native.projection.as_ref())
                        .is_none_or(|all| all.iter().any(|kept| kept.as_bytes() == *name))
                };
                let copies =
                    doc.fields().filter(is_copied).map(|(name, value)| name.len() + value.as_bytes().len());
                length(&key) + length(owner) + copies.sum::<usize>()
            }),
            None if self.storage != Storage::Entries => 0,
            None => {
                let entries = self.entries(doc, owner, Stamp::default()).unwrap_or_default();
                let copies =
                    |entry: &IndexEntry| entry.carried.as_ref().map_or(0, |kept| kept.as_bytes().len());
                entries.iter().map(|entry| length(&entry.key) + length(owner) + copies(entry)).sum()
            }
        };
        bytes as u64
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

    /// The entries of a document that is stored at `owner`, sorted and none twice.
    pub fn entries(
        &self,
        doc: Doc<'_>,
        owner: &ItemKey,
        stamp: Stamp,
    ) -> Result<Vec<IndexEntry>, Unstorable> {
        let keys = self.entry_keys(doc, stamp)?;
        let carried = self.carried.as_ref().and_then(|carried| carried.fields_of(doc, keys.len()));
        let entry = |key| IndexEntry {
            index: self.name.clone(),
            key,
            owner: owner.clone(),
            carried: carried.clone(),
            is_checked: self.is_checked,
            is_damaged: false,
        };
        Ok(keys.into_iter().map(entry).collect())
    }

    /// Their keys in the side table.
    pub fn entry_keys(&self, doc: Doc<'_>, stamp: Stamp) -> Result<Vec<ItemKey>, Unstorable> {
        self.encoded_keys(doc, stamp)
            .or_else(|unfit| if self.is_optional() { Ok(Vec::new()) } else { Err(unfit) })
    }

    fn encoded_keys(&self, doc: Doc<'_>, stamp: Stamp) -> Result<Vec<ItemKey>, Unstorable> {
        if self.is_insertion_order() && doc.get("_id").is_some_and(|id| id.kind() == Kind::ObjectId) {
            return Ok(Vec::new());
        }
        let mut entries = Vec::new();
        let visit =
            &mut |values: &[Value<'_>]| self.entry_key(doc, stamp, values).map(|key| entries.push(key));
        kind::of(&self.spec).for_each_key(self, doc, visit)?;
        entries.sort_unstable();
        entries.dedup();
        Ok(entries)
    }

    /// The document's values that give it this entry of a unique index. A duplicate key error quotes them.
    pub fn values_at<'a>(&self, doc: Doc<'a>, entry: &ItemKey) -> Option<IndexKey<'a>> {
        self.spec
            .keys(doc)
            .ok()?
            .into_iter()
            .find(|values| self.entry_key(doc, Stamp::default(), values).as_ref() == Ok(entry))
    }

    /// All indexes share the side table, so each entry's partition key starts with its index's name.
    fn entry_key(&self, doc: Doc<'_>, stamp: Stamp, values: &[Value<'_>]) -> Result<ItemKey, Unstorable> {
        dynaport_mql::work::count(doc.as_bytes().len());
        self.scalar.iter().try_for_each(|path| single_value(doc, path, Some(&self.name)).map(drop))?;
        let mut name = String::with_capacity(64);
        push_text(&mut name, self.name.as_bytes());
        let mut key = self.key.encode(name, &self.spec.collation, stamp, |path| {
            let position = self.spec.fields.iter().position(|field| field.path == *path);
            position
                .map_or_else(|| single_value(doc, path, Some(&self.name)), |position| Ok(values[position]))
        })?;
        key.sort.get_or_insert_with(|| side::NO_SORT.into());
        Ok(key)
    }
}
