//! Sets of index entries, and the difference between two.
//!
//! A gateway compares the entries of a document's old and new versions. The follower, the scrubber and a
//! verification compare the entries that they found in the side table with those that a document should have.
//! Each then writes the difference under its own conditions.

use std::collections::BTreeMap;
use std::sync::Arc;

use dynaport_mql::raw::DocBuf;

use crate::{Item, ItemKey, Revision, WireItem, names, side};

/// One item of the side table that leads from an index key to a document.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct IndexEntry {
    /// The name of its index.
    pub index: Arc<str>,
    /// Its key in the side table.
    pub key: ItemKey,
    /// The key of the document's item. Empty if a stored entry names none.
    pub owner: ItemKey,
    /// The fields of the document that it holds copies of.
    pub carried: Option<DocBuf>,
    /// Readers ignore whatever a [checked](super::checked) entry still carries from before its index became so.
    pub is_checked: bool,
    /// True for a stored entry with other attributes than dynaport writes, so that [`diff`] has it replaced.
    pub is_damaged: bool,
}

/// Entries of one side table, at most one for each key.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EntrySet(BTreeMap<ItemKey, IndexEntry>);

/// What has to happen at one key of the side table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryChange<'e> {
    Add(&'e IndexEntry),
    Remove(&'e IndexEntry),
    /// The key stays and its entry differs: the item has moved, a carried field has changed, or a unique value has
    /// passed to another document.
    Replace {
        old: &'e IndexEntry,
        new: &'e IndexEntry,
    },
}

/// The changes that turn `before` into `after`. An entry that is the same in both is not among them.
pub fn diff<'e>(before: &'e EntrySet, after: &'e EntrySet) -> impl Iterator<Item = EntryChange<'e>> {
    let written = after.iter().filter_map(|new| match before.get(&new.key) {
        None => Some(EntryChange::Add(new)),
        Some(old) => (old != new).then_some(EntryChange::Replace { old, new }),
    });
    written.chain(before.iter().filter(|old| !after.contains(&old.key)).map(EntryChange::Remove))
}

impl IndexEntry {
    /// The item to put into the side table.
    pub fn to_wire(&self) -> WireItem {
        self.to_wire_at(&Revision::default())
    }

    /// The same for a [checked](super::checked) entry, of the item with this revision.
    pub fn to_wire_at(&self, revision: &Revision) -> WireItem {
        side::entry(self, revision)
    }

    /// Whether a stored item is this entry, whichever write put it there.
    fn is_stored_as(&self, item: &Item) -> bool {
        let attributes =
            item.iter().filter(|(name, _)| ![names::STAMP, names::VERSION].contains(&name.as_str()));
        self.owner.is_valid()
            && match self.carried {
                Some(_) => attributes.eq(&self.to_wire().to_item()),
                None if self.is_checked => true,
                None => attributes.count() == 3 + usize::from(self.owner.sort.is_some()),
            }
    }
}

impl<'e> EntryChange<'e> {
    /// The entry that is there, if there is one.
    pub fn before(self) -> Option<&'e IndexEntry> {
        match self {
            Self::Add(_) => None,
            Self::Remove(old) | Self::Replace { old, .. } => Some(old),
        }
    }

    /// The entry to write, if there is one.
    pub fn after(self) -> Option<&'e IndexEntry> {
        match self {
            Self::Remove(_) => None,
            Self::Add(new) | Self::Replace { new, .. } => Some(new),
        }
    }
}

impl EntrySet {
    /// Gives the entry that had this key, if one had.
    pub fn insert(&mut self, entry: IndexEntry) -> Option<IndexEntry> {
        self.0.insert(entry.key.clone(), entry)
    }

    pub fn get(&self, key: &ItemKey) -> Option<&IndexEntry> {
        self.0.get(key)
    }

    pub fn contains(&self, key: &ItemKey) -> bool {
        self.0.contains_key(key)
    }

    /// In the order of their keys.
    pub fn iter(&self) -> impl Iterator<Item = &IndexEntry> {
        self.0.values()
    }

    pub fn keys(&self) -> impl Iterator<Item = &ItemKey> {
        self.0.keys()
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What the side table really holds at these entries' keys, given the items that were read from it.
    pub fn as_found_in(&self, side_items: &BTreeMap<ItemKey, Item>) -> Self {
        let found = self.iter().filter_map(|entry| {
            let item = side_items.get(&entry.key)?;
            let found = IndexEntry { owner: side::owner(item).unwrap_or_default(), ..entry.clone() };
            Some(IndexEntry { is_damaged: !found.is_stored_as(item), ..found })
        });
        found.collect()
    }
}

impl FromIterator<IndexEntry> for EntrySet {
    fn from_iter<I: IntoIterator<Item = IndexEntry>>(entries: I) -> Self {
        let mut set = Self::default();
        set.extend(entries);
        set
    }
}

impl Extend<IndexEntry> for EntrySet {
    fn extend<I: IntoIterator<Item = IndexEntry>>(&mut self, entries: I) {
        self.0.extend(entries.into_iter().map(|entry| (entry.key.clone(), entry)));
    }
}

impl IntoIterator for EntrySet {
    type Item = IndexEntry;
    type IntoIter = std::collections::btree_map::IntoValues<ItemKey, IndexEntry>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_values()
    }
}
