//! The conditional writes that take documents from one state to the next, with their entries and parts.

use std::collections::BTreeMap;
use std::sync::Arc;

use dynaport_catalog::StagedDocument;
use dynaport_dynamo::Random;
use dynaport_dynamo::{Action, Write};
use dynaport_layout::counter::CountChanges;
use dynaport_layout::index::{EntryChange, EntrySet, IndexEntry, checked, diff};
use dynaport_layout::side::{self, Overflow};
use dynaport_layout::{
    Expression, Index, ItemKey, Mark, Observed, Revision, Stamp, Stored, Table, WireItem, WriteId,
};
use dynaport_mql::Namespace;
use dynaport_mql::raw::DocBuf;

use super::checked::CheckedPut;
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
    /// That of `before`, unless it is an insert.
    pub stamp: Stamp,
    /// Set for a retryable write, whose retry looks for it. Otherwise the item gets the commit's.
    pub id: Option<WriteId>,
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
    /// A reader of the change log has taken this store for dead.
    Fence,
    /// What it takes was freed by a commit with a later time in the change log.
    FreedEarlier,
    /// Another has inserted into the capped collection, or its order is yet to be recorded.
    CappedHead,
    /// Another gateway has aborted the transaction.
    Undecided,
    None,
}

/// What sets a commit apart from a plain one.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms<'a> {
    /// Its time in the change log.
    pub time: Option<u64>,
    /// Set if it rolls a large transaction forward, whose marks then stand for all other conditions.
    pub mark: Option<&'a Mark>,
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
    /// The documents that those parts are of.
    pub staged: Vec<StagedDocument>,
    /// The updates that flag the items which are about to move, to be sent before the actions.
    pub moves: Vec<Action>,
    /// The keys and unique values that it gives up.
    pub freed: Vec<Address>,
    pub mark: Option<Mark>,
    /// Checked entries, to be put before the actions.
    pub new_entries: Vec<CheckedPut>,
    /// The removals of checked entries, to be sent after the actions.
    pub old_entries: Vec<Action>,
    /// What the catalog has to be told of these collections first. If there is anything, the commit is not sent, and
    /// is made again under their new definitions.
    pub news: Vec<(Namespace, Observed)>,
    /// The revision that each edit's item gets, or for a delete would get.
    pub revisions: Vec<Revision>,
}

/// A table, and a key in it.
pub(crate) type Address = (Arc<str>, ItemKey);

/// What is at one key of a collection's table, before and after the commit.
#[derive(Default)]
struct ItemChange<'e> {
    old: Option<&'e Revision>,
    /// With the number of the edit that writes it.
    new: Option<(usize, WireItem)>,
}

/// The entries that the edits have in one collection's side table, before and after the commit.
struct EntrySets<'e> {
    table: &'e Table,
    before: EntrySet,
    after: EntrySet,
    /// The number of the edit that each old entry and each new one comes from, by the entry's owner.
    edit_of_old: BTreeMap<ItemKey, usize>,
    edit_of_new: BTreeMap<ItemKey, usize>,
}

impl EntrySets<'_> {
    fn index(&self, entry: &IndexEntry) -> &Index {
        self.table.index(&entry.index).expect("the table gave this entry")
    }
}

impl Edit {
    pub fn replacing(meta: &Arc<CollectionMeta>, before: Row, after: Option<DocBuf>) -> Self {
        Self { meta: meta.clone(), stamp: before.revision.stamp, before: Some(before), after, id: None }
    }

    pub fn inserting(meta: &Arc<CollectionMeta>, doc: DocBuf, stamp: Stamp) -> Self {
        Self { meta: meta.clone(), before: None, after: Some(doc), stamp, id: None }
    }

    pub fn key_after(&self) -> Result<Option<ItemKey>> {
        self.after.as_ref().map(|doc| self.meta.write.key_of(doc.as_doc())).transpose().map_err(unstorable)
    }

    /// The id that its item gets from a commit with this one.
    pub fn id_in<'a>(&'a self, commit: &'a WriteId) -> &'a WriteId {
        self.id.as_ref().unwrap_or(commit)
    }

    fn next_revision(&self, id: &WriteId, time: Option<u64>) -> Revision {
        let before = self.before.as_ref().map_or(Revision::unwritten(self.stamp), |row| row.revision.clone());
        let mut next = before.followed_by(self.id_in(id));
        let has_checked_entries = self.meta.write.indexes().iter().any(|index| index.is_checked);
        if let Some(time) = time.or_else(|| has_checked_entries.then(|| self.meta.host.next_micros())) {
            next.version = time.max(next.version + 1);
        }
        next.counted = self.meta.definition.generation;
        next
    }

    /// `None` if the collection keeps no counters. A document that was not counted yet is counted now.
    fn count_changes(&self) -> Option<CountChanges> {
        let (generation, counters) = (self.meta.definition.generation?, self.meta.write.counters());
        let mut changes = CountChanges::new(generation);
        let counted = self.before.iter().filter(|row| row.revision.counted == Some(generation));
        counted.for_each(|row| changes.count(counters, row.doc.as_doc(), -1));
        self.after.iter().for_each(|doc| changes.count(counters, doc.as_doc(), 1));
        Some(changes)
    }

    /// What the edit shows of its collection that the catalog does not say yet. It changes so many `counts`.
    fn news(&self, before: &EntrySet, after: &[IndexEntry], counts: usize) -> Observed {
        let (table, mut news) = (&self.meta.write, Observed::default());
        self.after.iter().for_each(|doc| table.observed().look_at(table, doc.as_doc(), &mut news));
        if before.is_empty() && after.len() + counts < Action::MAX_TRANSACT_ITEMS {
            return news;
        }
        let kept = EntrySet::from_iter(after.iter().cloned());
        table.observed().look_at_change(
            before.iter().filter(|old| !kept.contains(&old.key)),
            after,
            &mut news,
        );
        // The exact indexes with the most changes become checked ones, until the rest fit in a transaction.
        let mut changes = BTreeMap::<&str, usize>::new();
        for entry in diff(before, &kept).filter_map(|change| change.after().or(change.before())) {
            *changes.entry(&entry.index).or_default() +=
                usize::from(table.index(&entry.index).is_some_and(|index| !index.is_checked));
        }
        let (mut total, mut changes) = (changes.values().sum::<usize>(), Vec::from_iter(changes));
        changes.sort_by_key(|(_, count)| *count);
        while total + counts >= Action::MAX_TRANSACT_ITEMS - 1
            && let Some((index, count)) = changes.pop()
        {
            news.checked.insert(index.into());
            total -= count;
        }
        news
    }
}

impl UniqueClaim {
    /// The table that has its key.
    pub fn table<'e>(&self, edits: &'e [Edit]) -> &'e Arc<str> {
        let tables = &edits[self.edit].meta.tables;
        if self.index.is_some() { &tables.side } else { &tables.main }
    }
}

/// What all the edits of a commit do to each table.
#[derive(Default)]
struct TableChanges<'e> {
    items: BTreeMap<Address, ItemChange<'e>>,
    side_tables: BTreeMap<Arc<str>, EntrySets<'e>>,
    counters: BTreeMap<Arc<str>, CountChanges>,
}

impl Commit {
    pub fn new(edits: &[Edit], random: &Random) -> Result<Self> {
        Self::on_terms(edits, random, Terms::default())
    }

    /// It compares what is at each key before and after all of the edits together, so that one edit may take a
    /// key or a unique value that another gives up.
    pub fn on_terms(edits: &[Edit], random: &Random, terms: Terms<'_>) -> Result<Self> {
        let id = new_write_id(random);
        let mut commit = Self {
            revisions: edits.iter().map(|edit| edit.next_revision(&id, terms.time)).collect(),
            id,
            mark: terms.mark.cloned(),
            actions: Vec::new(),
            needs_token: false,
            preconditions: Vec::new(),
            clash: None,
            new_parts: Vec::new(),
            old_parts: Vec::new(),
            staged: Vec::new(),
            moves: Vec::new(),
            freed: Vec::new(),
            new_entries: Vec::new(),
            old_entries: Vec::new(),
            news: Vec::new(),
        };
        let mut changes = TableChanges::default();
        for (number, edit) in edits.iter().enumerate() {
            commit.add_edit(number, edit, &mut changes)?;
        }
        changes.items.into_iter().for_each(|(address, change)| commit.write_item(address, change));
        for (table, entries) in &changes.side_tables {
            diff(&entries.before, &entries.after)
                .for_each(|change| commit.write_entry(table, entries, change));
        }
        for (table, counts) in &changes.counters {
            counts.updates().for_each(|(key, update)| {
                commit.push(Action::update(table, key, update), Precondition::None)
            });
        }
        Ok(commit)
    }

    fn add_edit<'e>(&mut self, number: usize, edit: &'e Edit, changes: &mut TableChanges<'e>) -> Result<()> {
        let (table, tables) = (&edit.meta.write, &edit.meta.tables);
        let old_entries =
            edit.before.as_ref().map(|row| table.entries(row.doc.as_doc(), &row.key, row.revision.stamp));
        let old_entries = old_entries.unwrap_or_default();
        let stored = edit.after.as_ref().map(|doc| self.encode(edit, doc, number)).transpose()?;
        let counts = edit.count_changes();
        let changed_counts = counts.as_ref().map_or(0, |counts| counts.steps().count());
        let news =
            edit.news(&old_entries, stored.as_ref().map_or(&[], |stored| &stored.entries), changed_counts);
        self.news.extend((!news.is_empty()).then(|| (edit.meta.namespace.clone(), news)));
        if let Some(counts) = counts {
            changes
                .counters
                .entry(tables.side.clone())
                .and_modify(|all| all.merge(&counts))
                .or_insert(counts);
        }
        self.add_parts(edit, stored.as_ref());

        let entries = changes.side_tables.entry(tables.side.clone()).or_insert_with(|| {
            let (before, after, edit_of_old, edit_of_new) = Default::default();
            EntrySets { table, before, after, edit_of_old, edit_of_new }
        });
        if let Some(row) = &edit.before {
            changes.items.entry((tables.main.clone(), row.key.clone())).or_default().old =
                Some(&row.revision);
            entries.before.extend(old_entries);
            entries.edit_of_old.insert(row.key.clone(), number);
        }
        let Some(Stored { item, entries: new_entries, parts, .. }) = stored else { return Ok(()) };
        self.new_parts.extend(parts.into_iter().map(|part| Write::put(&tables.side, part)));
        if let Some(row) = edit.before.as_ref().filter(|row| row.key != item.key) {
            self.moves.push(Action::update(&tables.main, row.key.clone(), row.revision.mark_moving()));
        }
        for entry in new_entries.into_iter().filter(|entry| edit.meta.adds_to(&entry.index)) {
            if let Some(IndexEntry { index, key, .. }) = entries.after.insert(entry)
                && table.index(&index).is_some_and(|index| index.spec.unique)
            {
                self.clash = Some(UniqueClaim { edit: number, index: Some(index), key, is_new: false });
            }
        }
        let key = item.key.clone();
        entries.edit_of_new.insert(key.clone(), number);
        if changes
            .items
            .entry((tables.main.clone(), key.clone()))
            .or_default()
            .new
            .replace((number, item))
            .is_some()
        {
            self.clash = Some(UniqueClaim { edit: number, index: None, key, is_new: false });
        }
        Ok(())
    }

    /// Notes the parts that the edit drops, and those that it adds.
    fn add_parts(&mut self, edit: &Edit, stored: Option<&Stored>) {
        let tables = &edit.meta.tables;
        let old = edit
            .before
            .as_ref()
            .and_then(|row| Some((&row.key, Overflow::of(row.pointer.as_deref()?).ok()??)));
        let new = stored.filter(|stored| !stored.parts.is_empty());
        let new =
            new.and_then(|stored| Some((&stored.item.key, Overflow::of(&stored.item.to_item()).ok()??)));
        self.old_parts.extend(
            old.iter().flat_map(|(_, parts)| parts.keys()).map(|key| Write::delete(&tables.side, key)),
        );
        for (owner, parts) in old.into_iter().chain(new) {
            let owner = (owner.partition.clone(), owner.sort.clone());
            self.staged.push(StagedDocument { table: tables.main.to_string(), owner, parts });
        }
    }

    /// The keys and unique values that must be free, and that none of the edits frees.
    pub fn claims(&self) -> impl Iterator<Item = &UniqueClaim> {
        self.preconditions.iter().filter_map(|precondition| match precondition {
            Precondition::Free(claim) if claim.is_new => Some(claim),
            _ => None,
        })
    }

    /// The revision that the item of the edit with this number gets.
    pub fn revision_after(&self, edit: usize) -> &Revision {
        &self.revisions[edit]
    }

    pub fn push(&mut self, action: Action, precondition: Precondition) {
        self.actions.push(action);
        self.preconditions.push(precondition);
    }

    fn encode(&self, edit: &Edit, doc: &DocBuf, number: usize) -> Result<Stored> {
        // A part's key holds the time, so that the scrubber can tell an orphan from one whose item is on its way.
        let seconds = edit.meta.host.clock.unix_seconds();
        let parts_id = format!("{seconds:x}-{}{number}", self.id);
        let stored = edit.meta.write.store_as(doc.as_bytes(), self.revision_after(number), Some(&parts_id));
        stored.map_err(unstorable)
    }

    fn write_item(&mut self, (table, key): Address, change: ItemChange) {
        let condition = match (&self.mark, change.old) {
            (Some(mark), _) => mark.is_held(),
            (None, Some(revision)) => revision.unchanged(),
            (None, None) => Expression::absent(),
        };
        match change.new {
            Some((edit, item)) if change.old.is_none() && self.mark.is_none() => {
                let claim = UniqueClaim { edit, index: None, key, is_new: true };
                self.push(Action::put(&table, item, condition), Precondition::Free(claim));
            }
            Some((_, item)) => self.push(Action::put(&table, item, condition), Precondition::Unchanged),
            None => {
                self.push(Action::delete(&table, key.clone(), condition), Precondition::Unchanged);
                self.freed.push((table, key));
            }
        }
    }

    /// The key of a non-unique entry includes `_id`, so only this document can have it, and the condition on the
    /// item covers it. A unique entry needs a condition of its own.
    fn write_entry(&mut self, table: &Arc<str>, entries: &EntrySets, change: EntryChange) {
        let ours_or_free = || {
            change.before().map_or_else(Expression::absent, |old| side::is_owned_by(&old.owner).or_absent())
        };
        // In a large transaction, a marked entry is one that another of its documents takes.
        let is_large = self.mark.is_some();
        let unless_taken = |condition| if is_large { Mark::require_none(condition) } else { condition };
        if let EntryChange::Remove(old) = &change
            && entries.index(old).spec.unique
        {
            self.freed.push((table.clone(), old.key.clone()));
        }
        let new = match change {
            EntryChange::Remove(old) if entries.index(old).is_checked => {
                let condition = checked::may_remove(old, &self.revisions[entries.edit_of_old[&old.owner]]);
                return self.old_entries.push(Action::delete(
                    table,
                    old.key.clone(),
                    unless_taken(condition),
                ));
            }
            EntryChange::Remove(old) => {
                return self.push(
                    Action::delete(table, old.key.clone(), unless_taken(ours_or_free())),
                    Precondition::Owned,
                );
            }
            EntryChange::Add(new) | EntryChange::Replace { new, .. } => new,
        };
        let (index, edit) = (entries.index(new), entries.edit_of_new[&new.owner]);
        let revision = if index.is_checked { self.revisions[edit].clone() } else { Revision::default() };
        if index.spec.unique && !is_large {
            let claim = UniqueClaim {
                edit,
                index: Some(new.index.clone()),
                key: new.key.clone(),
                is_new: change.before().is_none(),
            };
            self.push(
                Action::put(table, new.to_wire_at(&revision), ours_or_free()),
                Precondition::Free(claim),
            );
        } else if index.is_checked && !index.spec.unique && change.before().is_none() {
            self.new_entries.push(CheckedPut { table: table.clone(), entry: new.clone(), revision });
        } else {
            self.push(
                Action::put(table, new.to_wire_at(&revision), Expression::default()),
                Precondition::None,
            );
        }
    }

    /// Whether DynamoDB takes its actions in one request.
    pub fn fits(&self) -> bool {
        self.actions.len() <= Action::MAX_TRANSACT_ITEMS
            && self.actions.iter().map(Action::bytes).sum::<usize>() <= Action::MAX_BYTES
    }
}

/// It must be random: two processes with one id would take each other's write for their own.
pub(super) fn new_write_id(random: &Random) -> WriteId {
    WriteId::new(random.bytes())
}
