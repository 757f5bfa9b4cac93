//! The conditional writes that take documents from one state to the next, with their entries and parts.

use std::collections::BTreeMap;
use std::sync::Arc;

use dynaport_dynamo::Random;
use dynaport_dynamo::{Action, Write};
use dynaport_layout::index::{EntryChange, EntrySet, IndexEntry, diff};
use dynaport_layout::side::{self, Overflow};
use dynaport_layout::{Expression, ItemKey, Revision, Stored, WireItem, WriteId};
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Code, Error};

use crate::Result;
use crate::catalog_cache::CollectionMeta;
use crate::error::unstorable;
use crate::exec::Row;

/// One document's change. With no `before` it is an insert, and with no `after` a delete.
#[derive(Clone)]
pub(crate) struct Edit {
    pub meta: Arc<CollectionMeta>,
    pub before: Option<Row>,
    pub after: Option<DocBuf>,
}

/// An item that an edit needs to be free: a key in the table, or an entry of a unique index.
#[derive(Clone, Debug)]
pub(crate) struct UniqueClaim {
    pub edit: usize,
    /// Unset for the table's key.
    pub index: Option<Arc<str>>,
    pub key: ItemKey,
    /// False if it is taken now, by a document that one of the edits moves or deletes.
    pub is_new: bool,
}

/// What it means when an action's condition fails.
#[derive(Clone, Debug)]
pub(crate) enum Precondition {
    /// Someone else has written the item.
    Unchanged,
    Free(UniqueClaim),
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
    pub preconditions: Vec<Precondition>,
    /// A key or a unique value that two of the edits both take. Such a commit is not sent.
    pub clash: Option<UniqueClaim>,
    /// The parts of large documents, to be written before the actions.
    pub new_parts: Vec<Write>,
    /// The parts that the actions leave without an item, to be deleted after them.
    pub old_parts: Vec<Write>,
    /// Removals of entries that do not fit in the transaction, to be sent after it. Readers skip stale entries.
    pub leftovers: Vec<Action>,
    /// Sent with the leftovers: the item must be unchanged, since a later write may want those entries again.
    pub leftover_check: Option<Action>,
}

/// A table, and a key in it.
type Address = (Arc<str>, ItemKey);

/// What is at one key of a collection's table, before and after the commit.
#[derive(Default)]
struct ItemChange<'e> {
    old: Option<&'e Revision>,
    /// With the number of the edit that writes it.
    new: Option<(usize, WireItem)>,
}

/// The entries that the edits have in one collection's side table, before and after the commit.
#[derive(Default)]
struct EntrySets {
    before: EntrySet,
    after: EntrySet,
    /// The number of the edit that each new entry comes from, by the entry's owner.
    edit_of: BTreeMap<ItemKey, usize>,
    /// Whether each index is unique, by its name.
    is_unique: BTreeMap<Arc<str>, bool>,
}

impl Commit {
    /// It compares what is at each key before and after all of the edits together, so that one edit may take a
    /// key or a unique value that another gives up.
    pub fn new(edits: &[Edit], random: &Random) -> Result<Self> {
        let mut commit = Self {
            id: new_write_id(random),
            actions: Vec::new(),
            needs_token: false,
            preconditions: Vec::new(),
            clash: None,
            new_parts: Vec::new(),
            old_parts: Vec::new(),
            leftovers: Vec::new(),
            leftover_check: None,
        };
        let mut items = BTreeMap::<Address, ItemChange>::new();
        let mut side_tables = BTreeMap::<Arc<str>, EntrySets>::new();
        for (number, edit) in edits.iter().enumerate() {
            let (table, tables) = (&edit.meta.write, &edit.meta.tables);
            let entries = side_tables.entry(tables.side.clone()).or_default();
            entries
                .is_unique
                .extend(table.entry_indexes().map(|index| (index.name.clone(), index.spec.unique)));
            if let Some(row) = &edit.before {
                items.entry((tables.main.clone(), row.key.clone())).or_default().old = Some(&row.revision);
                entries.before.extend(table.entries(row.doc.as_doc(), &row.key));
                let overflow = row.pointer.as_deref().and_then(|item| Overflow::of(item).ok()?);
                let parts = overflow.iter().flat_map(Overflow::keys);
                commit.old_parts.extend(parts.map(|key| Write::delete(&tables.side, key)));
            }
            let Some(doc) = &edit.after else { continue };
            let stored = commit.encode(edit, doc, number)?;
            for entry in stored.entry_set() {
                if edit.meta.adds_to(&entry.index)
                    && let Some(IndexEntry { index, key, .. }) = entries.after.insert(entry)
                    && entries.is_unique[&index]
                {
                    commit.clash = Some(UniqueClaim { edit: number, index: Some(index), key, is_new: false });
                }
            }
            let key = stored.item.key.clone();
            entries.edit_of.insert(key.clone(), number);
            commit.new_parts.extend(stored.parts.into_iter().map(|part| Write::put(&tables.side, part)));
            let change = items.entry((tables.main.clone(), key.clone())).or_default();
            if change.new.replace((number, stored.item)).is_some() {
                commit.clash = Some(UniqueClaim { edit: number, index: None, key, is_new: false });
            }
        }
        items.into_iter().for_each(|(address, change)| commit.write_item(address, change));
        for (table, entries) in &side_tables {
            diff(&entries.before, &entries.after)
                .for_each(|change| commit.write_entry(table, entries, change));
        }
        commit.fit(edits)?;
        Ok(commit)
    }

    /// The revision that an edit's item gets.
    pub fn revision_after(&self, edit: &Edit) -> Revision {
        edit.before.as_ref().map(|row| row.revision.clone()).unwrap_or_default().followed_by(&self.id)
    }

    pub fn push(&mut self, action: Action, precondition: Precondition) {
        self.actions.push(action);
        self.preconditions.push(precondition);
    }

    fn encode(&self, edit: &Edit, doc: &DocBuf, number: usize) -> Result<Stored> {
        // A part's key holds the time, so that the scrubber can tell an orphan from one whose item is on its way.
        let seconds = edit.meta.host.clock.unix_seconds();
        let parts_id = format!("{seconds:x}-{}{number}", self.id);
        let stored = edit.meta.write.store_as(doc.as_bytes(), &self.revision_after(edit), Some(&parts_id));
        stored.map_err(unstorable)
    }

    fn write_item(&mut self, (table, key): Address, change: ItemChange) {
        match (change.old, change.new) {
            (Some(revision), Some((_, item))) => {
                self.push(Action::put(&table, item, revision.unchanged()), Precondition::Unchanged)
            }
            (Some(revision), None) => {
                self.push(Action::delete(&table, key, revision.unchanged()), Precondition::Unchanged)
            }
            (None, Some((edit, item))) => self.push(
                Action::put(&table, item, Expression::absent()),
                Precondition::Free(UniqueClaim { edit, index: None, key, is_new: true }),
            ),
            (None, None) => {}
        }
    }

    /// The key of a non-unique entry includes `_id`, so only this document can have it, and the condition on the
    /// item covers it. A unique entry needs a condition of its own.
    fn write_entry(&mut self, table: &Arc<str>, entries: &EntrySets, change: EntryChange) {
        let ours_or_free = || {
            change.before().map_or_else(Expression::absent, |old| side::is_owned_by(&old.owner).or_absent())
        };
        match change {
            EntryChange::Add(new) | EntryChange::Replace { new, .. } if entries.is_unique[&new.index] => {
                let claim = UniqueClaim {
                    edit: entries.edit_of[&new.owner],
                    index: Some(new.index.clone()),
                    key: new.key.clone(),
                    is_new: change.before().is_none(),
                };
                self.push(Action::put(table, new.to_wire(), ours_or_free()), Precondition::Free(claim));
            }
            EntryChange::Add(new) | EntryChange::Replace { new, .. } => {
                self.push(Action::put(table, new.to_wire(), Expression::default()), Precondition::None);
            }
            EntryChange::Remove(old) => {
                let removal = Action::delete(table, old.key.clone(), ours_or_free());
                if entries.is_unique[&old.index] {
                    self.push(removal, Precondition::Owned);
                } else {
                    self.leftovers.push(removal);
                }
            }
        }
    }

    /// Checks DynamoDB's limits, and moves as many removals into the transaction as fit, which is nearly always all.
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
            .for_each(|removal| self.push(removal, Precondition::Owned));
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
            self.leftover_check = Some(Action::check(&edit.meta.tables.main, key, condition));
        }
        Ok(())
    }
}

/// It must be random: two processes with one id would take each other's write for their own.
pub(super) fn new_write_id(random: &Random) -> WriteId {
    WriteId::new(random.bytes())
}
