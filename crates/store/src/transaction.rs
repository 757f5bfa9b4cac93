//! Transactions: writes are kept in memory, reads see through them, and one TransactWriteItems commits.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::future::ready;
use std::sync::Arc;

use dynaport_dynamo::{Action, Consistency};
use dynaport_layout::{ItemKey, Revision};
use dynaport_mql::{Code, Error, Namespace};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Mutex;

use crate::directory::Layout;
use crate::error::{from_target, unstorable};
use crate::read::{Reader, Row, Rows};
use crate::write::{Commit, Duplicate, Edit, Guard, Sent};
use crate::{Result, Store};

/// Each is remembered until the commit, and read again then.
const MOST_READS: usize = 100_000;
/// The parts of large documents are outside DynamoDB's own limit, but in memory until the commit.
const MOST_BYTES: usize = 64 * 1024 * 1024;

/// Reads and writes that take effect together or not at all. Clones share it; dropping them all aborts it.
///
/// It takes no locks. If a document that it read has changed by the time it commits, the commit fails with
/// [`Code::WriteConflict`], and the caller starts again.
#[derive(Clone)]
pub struct Transaction {
    store: Store,
    /// Unset once it has ended.
    state: Arc<Mutex<Option<State>>>,
}

#[derive(Default)]
struct State {
    edits: Vec<Edit>,
    reads: BTreeMap<Namespace, Reads>,
}

struct Reads {
    layout: Arc<Layout>,
    revisions: HashMap<ItemKey, Revision>,
}

impl Store {
    /// Sends nothing. Use it through [`Collection::within`](crate::Collection::within); dropping it aborts it.
    pub fn begin(&self) -> Transaction {
        Transaction { store: self.clone(), state: Arc::new(Mutex::new(Some(State::default()))) }
    }
}

impl Transaction {
    /// Applies all of its writes or none. After `WriteConflict` or `DuplicateKey` none was applied. After
    /// `NetworkTimeout`, `HostUnreachable` or `ExceededTimeLimit` there is no telling.
    pub async fn commit(&self) -> Result<()> {
        let State { mut edits, mut reads } = self.state.lock().await.take().ok_or_else(ended)?;
        let mut permits = BTreeMap::new();
        for edit in &mut edits {
            // An index may have been added since the edit was made.
            let permit =
                self.store.0.directory.writable(&edit.layout.namespace, false).await?.ok_or_else(conflict)?;
            edit.layout = permits.entry(edit.layout.namespace.clone()).or_insert(permit).layout().clone();
            if let Some((reads, row)) = reads.get_mut(&edit.layout.namespace).zip(edit.before.as_ref()) {
                reads.revisions.remove(&row.key);
            }
        }

        let mut commit = Commit { needs_token: true, ..Commit::new(&edits)? };
        // A key that it read a document at and now takes for free has lost that document to a rival.
        for guard in &commit.guards {
            if let Guard::Free(claim) = guard
                && claim.index.is_none()
                && let Some(read) = reads.get(&edits[claim.edit].layout.namespace)
                && read.revisions.contains_key(&claim.key)
            {
                return Err(conflict());
            }
        }
        let read_count: usize = reads.values().map(|reads| reads.revisions.len()).sum();
        let has_room = !commit.actions.is_empty() && commit.actions.len() + read_count <= Action::MOST;
        for Reads { layout, revisions } in reads.into_values() {
            if has_room {
                let check = |(key, revision): (_, Revision)| {
                    Action::check(&layout.tables.main, key, revision.unchanged())
                };
                revisions.into_iter().for_each(|read| commit.push(check(read), Guard::Unchanged));
            } else {
                // All that was read still stands now, so it all stood together: a snapshot, as in MongoDB.
                self.recheck(&layout, &revisions).await?;
            }
        }
        let Some(permit) = permits.values().next() else { return Ok(()) };
        match permit.cover(self.store.send(&edits, commit)).await?? {
            Sent::Applied => Ok(()),
            Sent::Outdated(_) | Sent::Duplicate(_) => Err(conflict()),
        }
    }

    async fn recheck(&self, layout: &Arc<Layout>, revisions: &HashMap<ItemKey, Revision>) -> Result<()> {
        let reader = Reader::consistent(&self.store.0.dynamo, layout);
        for keys in Vec::from_iter(revisions.keys()).chunks(Action::MOST) {
            let items = reader.items(&layout.tables.main, keys.iter().copied().collect()).await?;
            if keys.iter().any(|&key| items.get(key).map(Revision::of).as_ref() != Some(&revisions[key])) {
                return Err(conflict());
            }
        }
        Ok(())
    }

    /// Adds an edit, unless it breaks a unique index or one of DynamoDB's limits.
    pub(crate) async fn stage(&self, edit: Edit) -> Result<Sent> {
        let mut state = self.state.lock().await;
        let state = state.as_mut().ok_or_else(ended)?;
        let mut edits = state.edits.clone();
        let continues = |earlier: &Edit| {
            earlier.layout.namespace == edit.layout.namespace
                && edit.before.as_ref().is_some_and(|row| earlier.after.as_ref() == Some(&row.doc))
        };
        // The edit goes last, so that a clash with an earlier one is laid at its door.
        let edit = match edits.iter().position(continues) {
            Some(earlier) => Edit { before: edits.remove(earlier).before, ..edit },
            None => edit,
        };
        edits.push(edit);

        let versions =
            edits.iter().flat_map(|edit| edit.before.iter().map(|row| &row.doc).chain(&edit.after));
        if versions.map(|doc| doc.as_bytes().len()).sum::<usize>() > MOST_BYTES {
            let message = format!("a transaction may hold {MOST_BYTES} bytes of old and new documents");
            return Err(Error::new(Code::TransactionTooLarge, message));
        }

        let (commit, last) = (Commit::new(&edits)?, edits.len() - 1);
        let mut taken = Vec::from_iter(commit.clash.iter().map(|claim| (claim, None)));
        for guard in &commit.guards {
            let Guard::Free(claim) = guard else { continue };
            if claim.edit == last && claim.is_new {
                let tables = &edits[last].layout.tables;
                let table = if claim.index.is_some() { &tables.side } else { &tables.main };
                let found = self.store.0.dynamo.get(table, &claim.key, Consistency::Strong).await;
                taken.extend(found.map_err(from_target)?.map(|item| (claim, Some(item))));
            }
        }
        if let Some(duplicate) =
            Duplicate::among(&edits, taken.iter().map(|(claim, found)| (*claim, found.as_ref())))
        {
            return Ok(Sent::Duplicate(duplicate));
        }
        edits.retain(|edit| edit.before.is_some() || edit.after.is_some());
        state.edits = edits;
        Ok(Sent::Applied)
    }

    /// The stored rows without those that have been edited, and the edited documents as they now are.
    pub(crate) async fn overlay(&self, layout: &Layout, stored: Rows) -> Result<(Rows, Rows)> {
        let state = self.state.lock().await;
        let edits = state
            .as_ref()
            .ok_or_else(ended)?
            .edits
            .iter()
            .filter(|edit| edit.layout.namespace == layout.namespace);
        let (mut hidden, mut pending) = (HashSet::new(), Vec::new());
        for Edit { before, after, .. } in edits {
            hidden.extend(before.iter().map(|row| row.key.clone()));
            if let Some(doc) = after.clone() {
                let key = layout.write.key_of(doc.as_doc()).map_err(unstorable)?;
                hidden.insert(key.clone());
                pending.push(Ok(Row { key, doc, revision: Revision::default(), pointer: None, stem: None }));
            }
        }
        Ok((
            stored.try_filter(move |row| ready(!hidden.contains(&row.key))).boxed(),
            stream::iter(pending).boxed(),
        ))
    }

    /// The same rows, each remembered for the commit as it passes.
    pub(crate) fn noting_reads(&self, layout: &Arc<Layout>, rows: Rows) -> Rows {
        let (transaction, layout) = (self.clone(), layout.clone());
        rows.and_then(move |row| transaction.clone().note_read(layout.clone(), row)).boxed()
    }

    async fn note_read(self, layout: Arc<Layout>, row: Row) -> Result<Row> {
        let mut state = self.state.lock().await;
        let State { edits, reads } = state.as_mut().ok_or_else(ended)?;
        if edits
            .iter()
            .any(|edit| edit.layout.namespace == layout.namespace && edit.after.as_ref() == Some(&row.doc))
        {
            return Ok(row);
        }
        let reads =
            reads.entry(layout.namespace.clone()).or_insert(Reads { layout, revisions: HashMap::new() });
        if *reads.revisions.entry(row.key.clone()).or_insert_with(|| row.revision.clone()) != row.revision {
            return Err(conflict());
        }
        if reads.revisions.len() > MOST_READS {
            let message = format!("a transaction may read {MOST_READS} documents of a collection");
            return Err(Error::new(Code::TransactionTooLarge, message));
        }
        Ok(row)
    }
}

fn conflict() -> Error {
    Error::new(
        Code::WriteConflict,
        "a document that the transaction used has changed; run the transaction again",
    )
}

fn ended() -> Error {
    Error::new(Code::NoSuchTransaction, "the transaction has ended")
}
