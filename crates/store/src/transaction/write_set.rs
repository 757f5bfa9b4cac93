//! What a transaction has written: one edit for each document, found by key, unique value or `_id` in constant time.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use dynaport_layout::plan::IndexPlan;
use dynaport_layout::{ItemKey, Stamp};
use dynaport_mql::raw::{Doc, DocBuf, Value};
use dynaport_mql::{Code, Error, Namespace};

use super::conflict;
use crate::Result;
use crate::catalog_cache::CollectionMeta;
use crate::write::{Address, Edit, UniqueClaim};

/// Of old documents, new documents and their events. All of it is in memory until the commit.
const MAX_BYTES: usize = 4 << 30;
const MAX_DOCUMENTS: usize = 1_000_000;

#[derive(Default)]
pub(super) struct WriteSet {
    slots: Vec<Slot>,
    /// By key or unique value, the slots whose document had it, and those whose document has it now.
    held_before: HashMap<Address, usize>,
    held_now: HashMap<Address, usize>,
    collections: BTreeMap<Namespace, Written>,
    /// In the order of the statements.
    pub events: Vec<DocBuf>,
    /// Rises with each edit.
    pub sequence: u64,
    bytes: usize,
}

struct Slot {
    edit: Arc<Edit>,
    /// The addresses that it has in `held_now`.
    holds: Vec<Address>,
    sequence: u64,
}

struct Written {
    slots: Vec<usize>,
    /// The latest slot for each [`id_key`].
    by_id: HashMap<Vec<u8>, usize>,
    /// The indexes that all of its edits were made under. Unset if those have changed.
    indexes: Option<Vec<IndexPlan>>,
    /// Whether every edit has its event.
    is_logged: bool,
}

/// An edit, joined with the earlier ones of its document.
pub(super) struct Merged {
    pub edit: Edit,
    slot: Option<usize>,
    holds: Vec<Address>,
    /// What it takes that another of the transaction's documents has.
    pub clashes: Vec<UniqueClaim>,
    /// What it takes that no document of the transaction has had, so that only DynamoDB can tell whether it is free.
    pub claims: Vec<UniqueClaim>,
}

/// Tells `_id`s apart as they are spelled. A document's never changes its spelling.
pub(super) fn id_key(id: Value<'_>) -> Vec<u8> {
    [&[id.kind() as u8], id.as_bytes()].concat()
}

/// The document's key, and its entry in each unique index, which is named.
pub(super) fn unique_addresses(
    meta: &CollectionMeta,
    doc: Doc<'_>,
    key: &ItemKey,
    stamp: Stamp,
) -> Vec<(Address, Option<Arc<str>>)> {
    let mut addresses = vec![((meta.tables.main.clone(), key.clone()), None)];
    for index in meta.write.entry_indexes().filter(|index| index.spec.unique && meta.adds_to(&index.name)) {
        let entries = index.entry_keys(doc, stamp).unwrap_or_default();
        addresses.extend(
            entries.into_iter().map(|entry| ((meta.tables.side.clone(), entry), Some(index.name.clone()))),
        );
    }
    addresses
}

impl WriteSet {
    /// Fails if the collection has been re-keyed since its first edit. Edits are found by their keys, so a statement
    /// would miss them, and they can no longer be committed.
    pub fn require_same_key(&self, meta: &CollectionMeta) -> Result<()> {
        let first = self.collections.get(&meta.namespace).and_then(|written| written.slots.first());
        let since = |meta: &CollectionMeta| meta.definition.keying.since;
        let has_moved = first.is_some_and(|slot| since(&self.slots[*slot].edit.meta) != since(meta));
        if has_moved { Err(conflict()) } else { Ok(()) }
    }

    /// `None` if the edit's row is one that the transaction has replaced since.
    pub fn merge(&self, mut edit: Edit) -> Result<Option<Merged>> {
        self.require_same_key(&edit.meta)?;
        let mut slot = None;
        if let Some(row) = &edit.before {
            let address = (edit.meta.tables.main.clone(), row.key.clone());
            slot = self
                .held_now
                .get(&address)
                .copied()
                .filter(|slot| self.slots[*slot].edit.after.as_ref() == Some(&row.doc));
            match slot {
                Some(earlier) => edit.before.clone_from(&self.slots[earlier].edit.before),
                None if self.held_before.contains_key(&address) => return Ok(None),
                None => {}
            }
        }
        let after = edit.after.as_ref().zip(edit.key_after()?);
        let wanted = after
            .map(|(doc, key)| unique_addresses(&edit.meta, doc.as_doc(), &key, edit.stamp))
            .unwrap_or_default();
        let had = Self::addresses_before(&edit);
        let (mut holds, mut clashes, mut claims) = (Vec::new(), Vec::new(), Vec::new());
        for (address, index) in wanted {
            let claim = UniqueClaim { edit: 0, index, key: address.1.clone(), is_new: true };
            match self.held_now.get(&address) {
                Some(holder) if Some(*holder) != slot => clashes.push(claim),
                None if !self.held_before.contains_key(&address) && !had.contains(&address) => {
                    claims.push(claim)
                }
                _ => {}
            }
            holds.push(address);
        }
        Ok(Some(Merged { edit, slot, holds, clashes, claims }))
    }

    pub fn add(
        &mut self,
        Merged { edit, slot, holds, .. }: Merged,
        id: Vec<u8>,
        event: Option<DocBuf>,
    ) -> Result<()> {
        let replaced = slot.map_or(0, |slot| bytes(&self.slots[slot].edit));
        let total =
            self.bytes - replaced + bytes(&edit) + event.as_ref().map_or(0, |event| event.as_bytes().len());
        if total > MAX_BYTES || slot.is_none() && self.slots.len() == MAX_DOCUMENTS {
            let message = format!(
                "a transaction may write {MAX_DOCUMENTS} documents, with {MAX_BYTES} bytes of old and new versions"
            );
            return Err(Error::new(Code::TransactionTooLarge, message));
        }
        (self.bytes, self.sequence) = (total, self.sequence + 1);

        let (number, indexes) = (slot.unwrap_or(self.slots.len()), &edit.meta.write.plan().indexes);
        let written = self.collections.entry(edit.meta.namespace.clone()).or_insert_with(|| Written {
            slots: Vec::new(),
            by_id: HashMap::new(),
            indexes: Some(indexes.clone()),
            is_logged: true,
        });
        written.indexes.take_if(|earlier| earlier != indexes || !edit.meta.definition.is_at_rest());
        written.is_logged &= event.is_some();
        written.by_id.insert(id, number);
        self.events.extend(event);

        let new = Slot { edit: Arc::new(edit), holds, sequence: self.sequence };
        if slot.is_some() {
            self.slots[number].holds.iter().for_each(|address| _ = self.held_now.remove(address));
        } else {
            written.slots.push(number);
            self.held_before
                .extend(Self::addresses_before(&new.edit).into_iter().map(|address| (address, number)));
        }
        self.held_now.extend(new.holds.iter().map(|address| (address.clone(), number)));
        match self.slots.get_mut(number) {
            Some(earlier) => *earlier = new,
            None => self.slots.push(new),
        }
        Ok(())
    }

    fn addresses_before(edit: &Edit) -> Vec<Address> {
        let addresses = edit
            .before
            .iter()
            .flat_map(|row| unique_addresses(&edit.meta, row.doc.as_doc(), &row.key, edit.stamp));
        addresses.map(|(address, _)| address).collect()
    }

    /// The edits that can bear on a read of the collection, or with `addresses` on a lookup of just those.
    pub fn bearing_on(&self, meta: &CollectionMeta, addresses: Option<Vec<Address>>) -> Vec<Arc<Edit>> {
        let Some(written) = self.collections.get(&meta.namespace) else { return Vec::new() };
        let edit = |slot: &usize| self.slots[*slot].edit.clone();
        match addresses.filter(|_| written.indexes.as_ref() == Some(&meta.write.plan().indexes)) {
            Some(addresses) => {
                let holders = addresses
                    .iter()
                    .flat_map(|address| [&self.held_before, &self.held_now].map(|held| held.get(address)));
                BTreeSet::from_iter(holders.flatten()).into_iter().map(edit).collect()
            }
            None => written.slots.iter().map(edit).collect(),
        }
    }

    /// The edit of the document with this `_id`, if it was made after the sequence had this number.
    pub fn edited_since(&self, namespace: &Namespace, id: Value<'_>, sequence: u64) -> Option<&Edit> {
        let written = self.collections.get(namespace).filter(|_| self.sequence > sequence)?;
        let slot = &self.slots[*written.by_id.get(&id_key(id))?];
        (slot.sequence > sequence).then_some(&slot.edit)
    }

    pub fn has_written(&self, namespace: &Namespace) -> bool {
        self.collections.contains_key(namespace)
    }

    /// The edits that change anything, the events, and the collections that lack some of theirs.
    pub fn finish(self) -> (Vec<Edit>, Vec<DocBuf>, Vec<Namespace>) {
        let edits = self.slots.into_iter().map(|slot| Arc::unwrap_or_clone(slot.edit));
        let unlogged = self.collections.into_iter().filter(|(_, written)| !written.is_logged);
        (
            edits.filter(|edit| edit.before.is_some() || edit.after.is_some()).collect(),
            self.events,
            unlogged.map(|(namespace, _)| namespace).collect(),
        )
    }
}

fn bytes(edit: &Edit) -> usize {
    edit.before.iter().map(|row| &row.doc).chain(&edit.after).map(|doc| doc.as_bytes().len()).sum()
}
