//! A collection's plan, checked and ready to lay documents out.

mod compile;
mod keys;
mod store;

use dynaport_mql::raw::{Doc, Malformed};
use dynaport_mql::{Collation, ID_INDEX, IndexSpec, ParallelArrays, Path};

pub use compile::InvalidPlan;
pub use keys::UniqueValue;
pub(crate) use keys::single_value;
pub use store::Stored;

use crate::index::{EntrySet, Index};
use crate::key::Part;
use crate::plan::{CollectionPlan, Storage};
use crate::{Counter, ItemKey, Observed, Stamp};

/// Turns a collection's documents into items.
#[derive(Clone, Debug)]
pub struct Table {
    plan: CollectionPlan,
    pub(crate) key: Key,
    pub(crate) collation: Collation,
    /// That of the order of insertion comes last.
    pub(crate) indexes: Vec<Index>,
    counters: Vec<Counter>,
    observed: Observed,
}

/// A key as it is stored, with whatever was appended to make it unique.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub partition: Vec<Part>,
    pub sort: Vec<Part>,
}

/// What CreateTable needs to know. Every key attribute is a string.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Schema {
    pub has_sort_key: bool,
    pub indexes: Vec<NativeIndex>,
}

/// An LSI or a GSI.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct NativeIndex {
    pub name: String,
    pub is_local: bool,
    pub partition_attribute: String,
    pub sort_attribute: Option<String>,
    /// The attributes that it carries beside the keys, sorted. Unset means all.
    pub projection: Option<Vec<String>>,
}

/// Why a document cannot be stored under a plan.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unstorable {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("it has {0} bytes, over MongoDB's limit of 16 MB")]
    TooLarge(usize),
    #[error("its `_id` is missing, an array or a regular expression, which MongoDB does not allow")]
    InvalidId,
    #[error("`{path}` is or lies in an array, but the plan makes it part of {key}; choose another key")]
    ArrayInKey { path: Path, key: String },
    #[error("index `{index}` cannot hold it: {cause}")]
    ParallelArrays { index: String, cause: ParallelArrays },
}

impl Schema {
    /// The schema of every side table, and of the catalog.
    pub const SORTED: Self = Self { has_sort_key: true, indexes: Vec::new() };
}

impl Table {
    pub fn plan(&self) -> &CollectionPlan {
        &self.plan
    }

    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The same table, for a collection of which this much is known. That changes how it is read and the order of its
    /// writes, but no key.
    pub fn observing(mut self, observed: &Observed) -> Self {
        for index in &mut self.indexes {
            index.is_incomplete = !index.is_declared && observed.incomplete.contains(&*index.name);
            if index.storage != Storage::Entries {
                continue;
            }
            if self.plan.indexes.iter().any(|planned| planned.name == *index.name) {
                index.history = observed.indexes.get(&*index.name).cloned();
            }
            if observed.checked.contains(&*index.name) {
                (index.is_checked, index.carried) = (true, None);
            }
        }
        self.counters.retain(|_| !observed.is_uncountable);
        Self { observed: observed.clone(), ..self }
    }

    /// Those of the plan, unless they cannot be kept: documents expire, or one has been in too many counts.
    pub fn counters(&self) -> &[Counter] {
        &self.counters
    }

    /// The same table, for as long as its counters are not built.
    pub fn without_counters(self) -> Self {
        Self { counters: Vec::new(), ..self }
    }

    pub fn observed(&self) -> &Observed {
        &self.observed
    }

    /// They include one that keeps `_id` unique, if the table's key does not, and one for the order of insertion, once
    /// a document has needed it.
    pub fn indexes(&self) -> &[Index] {
        let is_unused = self.plan.index_insertion && !self.observed.has_other_ids;
        &self.indexes[..self.indexes.len() - usize::from(is_unused)]
    }

    pub fn index(&self, name: &str) -> Option<&Index> {
        self.indexes.iter().find(|index| &*index.name == name)
    }

    /// The indexes in which a document can have entries.
    pub fn entry_indexes(&self) -> impl Iterator<Item = &Index> {
        self.indexes.iter().filter(|index| index.storage == Storage::Entries)
    }

    /// The entries of a document that is stored at `owner`.
    ///
    /// It has none in an index that cannot hold it, as can happen while that index is being built. For a document
    /// that is about to be written use [`Stored::entry_set`], since storing it fails in that case.
    pub fn entries(&self, doc: Doc<'_>, owner: &ItemKey, stamp: Stamp) -> EntrySet {
        self.entry_indexes().flat_map(|index| index.entries(doc, owner, stamp).unwrap_or_default()).collect()
    }

    pub fn schema(&self) -> Schema {
        let mut indexes: Vec<_> = self.indexes.iter().filter_map(|index| index.native.clone()).collect();
        indexes.sort();
        Schema { has_sort_key: !self.key.sort.is_empty(), indexes }
    }

    /// The rules by which `_id` and the table's key compare strings.
    pub fn collation(&self) -> &Collation {
        &self.collation
    }

    /// Whether any index keeps entries in the side table.
    pub fn has_entries(&self) -> bool {
        self.indexes().iter().any(|index| index.storage == Storage::Entries)
    }

    /// Whether any index expires documents.
    pub fn expires(&self) -> bool {
        self.indexes.iter().any(|index| index.spec.expire_after_seconds.is_some())
    }

    /// Whether DynamoDB's own TTL can do the expiring. It deletes an item and leaves its entries for later, which only
    /// checked ones allow. A TTL index that has entries is there for a gateway to expire by.
    pub fn suits_native_ttl(&self) -> bool {
        let is_unharmed = |index: &Index| index.is_checked && index.spec.expire_after_seconds.is_none();
        self.expires() && self.entry_indexes().all(is_unharmed)
    }

    /// The unique indexes that the table enforces, other than that on `_id`.
    pub fn unique_indexes(&self) -> impl Iterator<Item = &IndexSpec> {
        let declared = self.indexes.iter().filter(|index| &*index.name != ID_INDEX);
        declared.map(|index| &index.spec).filter(|spec| spec.unique)
    }
}

impl Key {
    pub fn parts(&self) -> impl Iterator<Item = &Part> {
        self.partition.iter().chain(&self.sort)
    }

    /// Whether all of the values are in the sort key, so that merging the partitions gives them in order.
    pub fn is_only_sharded(&self) -> bool {
        self.partition.iter().all(|part| matches!(part, Part::Shard { .. }))
    }

    /// Whether a write can give a document another key. None can change `_id`.
    pub fn can_move(&self) -> bool {
        self.parts().flat_map(Part::inputs).any(|path| path.names() != ["_id"])
    }

    /// Whether documents that differ in the index's fields get different keys.
    fn covers(&self, spec: &IndexSpec) -> bool {
        spec.fields.iter().all(|field| self.parts().any(|part| part.spells(&field.path)))
    }

    /// Whether, in addition, documents that agree in those fields get the same key, so that a duplicate collides.
    fn enforces(&self, spec: &IndexSpec) -> bool {
        let is_indexed = |path: &Path| spec.fields.iter().any(|field| field.path == *path);
        self.covers(spec) && self.parts().flat_map(Part::inputs).all(is_indexed)
    }
}
