//! The conditional writes that take documents from one state to the next, with their entries and parts.

use std::collections::BTreeMap;
use std::sync::Arc;

use dynaport_dynamo::{Action, Write};
use dynaport_layout::plan::Storage;
use dynaport_layout::side::{self, Overflow};
use dynaport_layout::{Expression, Index, ItemKey, Revision, WireItem, WriteId};
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Code, Error};

use crate::Result;
use crate::catalog_cache::CollectionMeta;
use crate::error::unstorable;
use crate::read::Row;

/// One document's change. With no `before` it is an insert, and with no `after` a delete.
#[derive(Clone)]
pub(crate) struct Edit {
    pub meta: Arc<CollectionMeta>,
    pub before: Option<Row>,
    pub after: Option<DocBuf>,
}

/// An item that an edit needs to be free: a key in the table, or an entry of a unique index.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub edit: usize,
    /// Unset for the table's key.
    pub index: Option<Arc<str>>,
    pub key: ItemKey,
    /// False if one of the edits gives it up.
    pub is_new: bool,
}

/// What it means when an action's condition fails.
#[derive(Clone, Debug)]
pub(crate) enum Guard {
    /// Someone else has written the item.
    Unchanged,
    Free(Claim),
    /// The entry that was to be removed is another document's, as it can be while its index is built.
    Owned,
    None,
}

pub(crate) struct Commit {
    pub id: WriteId,
    pub actions: Vec<Action>,
    /// Whether to send even a lone action as a transaction, so that its outcome is never in doubt.
    pub needs_token: bool,
    /// One for each action.
    pub guards: Vec<Guard>,
    /// A claim that two of the edits make.
    pub clash: Option<Claim>,
    /// To be written first.
    pub new_parts: Vec<Write>,
    /// To be deleted afterwards.
    pub old_parts: Vec<Write>,
    /// Removals of entries that the transaction has no room for. Readers pass over those until they go.
    pub leftovers: Vec<Action>,
    /// What must still hold when the leftovers are removed.
    pub leftover_guard: Option<Action>,
}

type Address = (Arc<str>, ItemKey);

/// What lies at one address before and after.
struct Slot<Old, New> {
    old: Option<Old>,
    new: Option<(usize, New)>,
}

impl<Old, New> Default for Slot<Old, New> {
    fn default() -> Self {
        Self { old: None, new: None }
    }
}

impl Commit {
    /// Works on addresses rather than documents, so that two edits may trade a key or a unique value.
    pub fn new(edits: &[Edit]) -> Result<Self> {
        let mut commit = Self {
            id: new_write_id(),
            actions: Vec::new(),
            needs_token: false,
            guards: Vec::new(),
            clash: None,
            new_parts: Vec::new(),
            old_parts: Vec::new(),
            leftovers: Vec::new(),
            leftover_guard: None,
        };
        let mut items = BTreeMap::<Address, Slot<&Revision, WireItem>>::new();
        // Each with the key of its owner.
        let mut entries = BTreeMap::<Address, (&Index, Slot<&ItemKey, ItemKey>)>::new();
        for (number, edit) in edits.iter().enumerate() {
            let tables = &edit.meta.tables;
            let item = edit.after.as_ref().map(|doc| commit.store(edit, doc, number)).transpose()?;
            for index in edit.meta.write.indexes().iter().filter(|index| index.storage == Storage::Entries) {
                if let Some(row) = &edit.before {
                    // A document that an index being built cannot hold has no entries in it.
                    for key in index.entries(row.doc.as_doc()).unwrap_or_default() {
                        entries.entry((tables.side.clone(), key)).or_insert((index, Slot::default())).1.old =
                            Some(&row.key);
                    }
                }
                let after = edit.after.as_ref().filter(|_| edit.meta.adds_to(index));
                let Some((doc, item)) = after.zip(item.as_ref()) else { continue };
                for key in index.entries(doc.as_doc()).map_err(unstorable)? {
                    let (_, slot) =
                        entries.entry((tables.side.clone(), key.clone())).or_insert((index, Slot::default()));
                    if slot.new.replace((number, item.key.clone())).is_some() && index.spec.unique {
                        commit.clash =
                            Some(Claim { edit: number, index: Some(index.name.clone()), key, is_new: false });
                    }
                }
            }
            if let Some(row) = &edit.before {
                items.entry((tables.main.clone(), row.key.clone())).or_default().old = Some(&row.revision);
                let parts = row.pointer.iter().filter_map(|item| Overflow::of(item).ok()?);
                let keys: Vec<_> = parts.flat_map(|parts| Vec::from_iter(parts.keys())).collect();
                commit.old_parts.extend(keys.into_iter().map(|key| Write::delete(&tables.side, key)));
            }
            if let Some(item) = item {
                let key = item.key.clone();
                if items
                    .entry((tables.main.clone(), key.clone()))
                    .or_default()
                    .new
                    .replace((number, item))
                    .is_some()
                {
                    commit.clash = Some(Claim { edit: number, index: None, key, is_new: false });
                }
            }
        }
        items.into_iter().for_each(|(address, slot)| commit.write_item(address, slot));
        entries.into_iter().for_each(|(address, (index, slot))| commit.write_entry(address, index, slot));
        commit.fit(edits)?;
        Ok(commit)
    }

    /// The revision that an edit's item gets.
    pub fn revision_after(&self, edit: &Edit) -> Revision {
        edit.before.as_ref().map(|row| row.revision.clone()).unwrap_or_default().followed_by(&self.id)
    }

    pub fn push(&mut self, action: Action, guard: Guard) {
        self.actions.push(action);
        self.guards.push(guard);
    }

    fn store(&mut self, edit: &Edit, doc: &DocBuf, number: usize) -> Result<WireItem> {
        // The time tells the collector of orphans how old a part is.
        let seconds = std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let parts_id = format!("{seconds:x}-{}{number}", self.id);
        let stored = edit.meta.write.store_as(doc.as_bytes(), &self.revision_after(edit), Some(&parts_id));
        let stored = stored.map_err(unstorable)?;
        self.new_parts.extend(stored.parts.into_iter().map(|part| Write::put(&edit.meta.tables.side, part)));
        Ok(stored.item)
    }

    fn write_item(&mut self, (table, key): Address, slot: Slot<&Revision, WireItem>) {
        match (slot.old, slot.new) {
            (Some(revision), Some((_, item))) => {
                self.push(Action::put(&table, item, revision.unchanged()), Guard::Unchanged)
            }
            (Some(revision), None) => {
                self.push(Action::delete(&table, key, revision.unchanged()), Guard::Unchanged)
            }
            (None, Some((edit, item))) => self.push(
                Action::put(&table, item, Expression::absent()),
                Guard::Free(Claim { edit, index: None, key, is_new: true }),
            ),
            (None, None) => {}
        }
    }

    /// An entry of a plain index names its document's `_id`, so the item's own condition covers it.
    fn write_entry(&mut self, (table, key): Address, index: &Index, slot: Slot<&ItemKey, ItemKey>) {
        let ours_or_free =
            || slot.old.map_or_else(Expression::absent, |owner| side::is_owned_by(owner).or_absent());
        match &slot.new {
            Some((_, owner)) if slot.old == Some(owner) => {}
            Some((edit, owner)) if index.spec.unique => {
                let claim = Claim {
                    edit: *edit,
                    index: Some(index.name.clone()),
                    key: key.clone(),
                    is_new: slot.old.is_none(),
                };
                self.push(Action::put(&table, side::entry(key, owner), ours_or_free()), Guard::Free(claim));
            }
            Some((_, owner)) => {
                self.push(Action::put(&table, side::entry(key, owner), Expression::default()), Guard::None)
            }
            None if index.spec.unique => self.push(Action::delete(&table, key, ours_or_free()), Guard::Owned),
            None => self.leftovers.push(Action::delete(&table, key, ours_or_free())),
        }
    }

    /// Moves as many removals into the transaction as DynamoDB allows, which is nearly always all.
    fn fit(&mut self, edits: &[Edit]) -> Result<()> {
        let needed = self.actions.len() + if edits.len() == 1 { 0 } else { self.leftovers.len() };
        let bytes: usize = self.actions.iter().map(Action::bytes).sum();
        if needed > Action::MAX_TRANSACT_ITEMS || bytes > Action::MAX_BYTES {
            let message = format!(
                "this needs {needed} items and index entries, of {bytes} bytes, written at once; DynamoDB takes {} and {} bytes",
                Action::MAX_TRANSACT_ITEMS,
                Action::MAX_BYTES
            );
            return Err(Error::new(Code::TransactionTooLarge, message));
        }
        let later = self
            .leftovers
            .split_off(self.leftovers.len().min(Action::MAX_TRANSACT_ITEMS - self.actions.len()));
        std::mem::replace(&mut self.leftovers, later)
            .into_iter()
            .for_each(|removal| self.push(removal, Guard::Owned));
        if let [edit] = edits
            && !self.leftovers.is_empty()
        {
            let (key, condition) = match (&edit.after, &edit.before) {
                (Some(doc), _) => (
                    edit.meta.write.key_of(doc.as_doc()).map_err(unstorable)?,
                    self.revision_after(edit).unchanged(),
                ),
                (None, before) => {
                    (before.as_ref().map(|row| row.key.clone()).unwrap_or_default(), Expression::absent())
                }
            };
            self.leftover_guard = Some(Action::check(&edit.meta.tables.main, key, condition));
        }
        Ok(())
    }
}

/// From the system's randomness: two processes that drew one id would take each other's write for their own.
pub(super) fn new_write_id() -> WriteId {
    let mut random = [0; 6];
    getrandom::fill(&mut random).expect("the system has a source of randomness");
    WriteId::new(random)
}
