//! What a large transaction does at each key: how it is marked, staged and rolled forward.
//!
//! A step concerns one key, not one document, so steps can be taken in any order. A document that moves is a delete at
//! one key and an insert at another.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dynaport_dynamo::{Action, Consistency, Outcome};
use dynaport_layout::{Expression, Item, ItemKey, Mark, Stamp};
use dynaport_mql::raw::{Builder, Doc, DocBuf, OwnedValue, Value};
use dynaport_mql::{Code, Error, Number};
use tokio::time::timeout;

use super::marks::Lock;
use crate::error::from_target;
use crate::exec::Row;
use crate::transaction::conflict;
use crate::transaction::write_set::unique_addresses;
use crate::write::{Address, Attempt, Commit, CommitOutcome, Duplicate, Edit, Obstacle, Terms, UniqueClaim};
use crate::{Result, Store};

/// Of two transactions that want each other's items, the older waits this long, and the younger gives way at once.
const MAX_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Steps<'e> {
    pub all: Vec<Step<'e>>,
}

pub(super) struct Step<'e> {
    pub table: Arc<str>,
    pub key: ItemKey,
    /// A unique entry is only marked. It is written with its document.
    pub is_entry: bool,
    /// The document that has the key or the value now.
    pub before: Option<&'e Row>,
    expiry: Option<i64>,
    pub after: Option<(Doc<'e>, Stamp)>,
    /// Set if a document takes the key or the value, and did not have it.
    pub claim: Option<UniqueClaim>,
    /// At least what it takes to roll it forward.
    actions: usize,
    bytes: usize,
}

/// A step as it is staged.
pub(super) struct StagedStep<'d>(pub Doc<'d>);

impl<'e> Steps<'e> {
    /// Fails, or gives a reason to stop, for whatever could keep an edit from being rolled forward.
    pub async fn of(edits: &'e [Edit]) -> Result<Result<Self, Attempt>> {
        let (mut steps, mut news) = (HashMap::<Address, Step>::new(), Vec::new());
        let mut takers = HashMap::<Address, ItemKey>::new();
        for (number, edit) in edits.iter().enumerate() {
            tokio::task::coop::consume_budget().await;
            let found = Commit::new(std::slice::from_ref(edit), &edit.meta.host.random)?;
            news.extend(
                found.news.iter().filter(|found| !news.contains(*found)).cloned().collect::<Vec<_>>(),
            );
            // What is deleted at a key and what is inserted there go in one request.
            for (key, actions) in requests(edit, found)? {
                let address = (edit.meta.tables.main.clone(), key);
                let step = steps.entry(address.clone()).or_insert_with(|| Step::at(address, false));
                (step.actions, step.bytes) = (
                    step.actions + actions.len(),
                    step.bytes + actions.iter().map(Action::bytes).sum::<usize>(),
                );
            }
            if let Some(row) = &edit.before {
                let expiry = edit
                    .meta
                    .write
                    .indexes()
                    .iter()
                    .filter_map(|index| index.spec.expiry(row.doc.as_doc()))
                    .min();
                for (address, index) in unique_addresses(&edit.meta, row.doc.as_doc(), &row.key, edit.stamp) {
                    let step =
                        steps.entry(address.clone()).or_insert_with(|| Step::at(address, index.is_some()));
                    (step.before, step.expiry) = (Some(row), expiry);
                }
            }
            let Some((doc, key)) = edit.after.as_ref().zip(edit.key_after()?) else { continue };
            for (address, index) in unique_addresses(&edit.meta, doc.as_doc(), &key, edit.stamp) {
                let claim = UniqueClaim { edit: number, index, key: address.1.clone(), is_new: true };
                if takers.insert(address.clone(), key.clone()).is_some() {
                    let duplicate = Duplicate::among(edits, [(&claim, None)]).expect("there is one");
                    return Ok(Err(Attempt::Done(CommitOutcome::Duplicate(duplicate))));
                }
                let step =
                    steps.entry(address.clone()).or_insert_with(|| Step::at(address, claim.index.is_some()));
                (step.after, step.claim) = (Some((doc.as_doc(), edit.stamp)), Some(claim));
            }
        }
        if !news.is_empty() {
            return Ok(Err(Attempt::Blocked(Obstacle::News(news))));
        }
        if steps
            .values()
            .any(|step| step.actions > Action::MAX_TRANSACT_ITEMS || step.bytes > Action::MAX_BYTES)
        {
            return Err(too_many_entries());
        }
        for (address, step) in &mut steps {
            step.claim.take_if(|_| step.before.is_some_and(|row| takers.get(address) == Some(&row.key)));
        }
        // An entry that nobody takes is safe under the mark of its item.
        let mut all =
            Vec::from_iter(steps.into_values().filter(|step| !step.is_entry || step.claim.is_some()));
        // The order is the same in every transaction, so that two seldom each hold what the other wants. It also
        // spreads neighbouring keys.
        all.sort_by_cached_key(|step| (step.key.digest(), step.table.clone()));
        Ok(Ok(Self { all }))
    }

    pub fn staged(&self) -> impl Iterator<Item = DocBuf> + Send {
        self.all.iter().map(|step| {
            let mut staged =
                Builder::new().with("table", &*step.table).with("partition", &*step.key.partition);
            step.key.sort.iter().for_each(|sort| staged.push("sort", OwnedValue::from(&**sort).as_value()));
            match step.after {
                _ if step.is_entry => staged = staged.with("entry", true),
                Some((doc, stamp)) => {
                    staged = staged.with("stamp", stamp.0.cast_signed()).with("after", Value::from(doc))
                }
                None => {}
            }
            staged.finish()
        })
    }
}

/// The actions that roll an edit forward, by the key that they are for.
fn requests(edit: &Edit, whole: Commit) -> Result<Vec<(ItemKey, Vec<Action>)>> {
    let actions = |half| Ok::<_, Error>(Commit::new(&[half], &edit.meta.host.random)?.actions);
    Ok(match (&edit.before, edit.key_after()?) {
        (Some(row), Some(key)) if row.key != key => vec![
            (row.key.clone(), actions(Edit { after: None, ..edit.clone() })?),
            (key, actions(Edit { before: None, ..edit.clone() })?),
        ],
        (row, key) => {
            Vec::from_iter(key.or(row.as_ref().map(|row| row.key.clone())).map(|key| (key, whole.actions)))
        }
    })
}

fn too_many_entries() -> Error {
    let message = format!(
        "one document needs more than {} unique values, exact entries and counts, or {} bytes, written at once",
        Action::MAX_TRANSACT_ITEMS,
        Action::MAX_BYTES
    );
    Error::new(Code::TransactionTooLarge, message)
}

impl Step<'_> {
    fn at((table, key): Address, is_entry: bool) -> Self {
        Self {
            table,
            key,
            is_entry,
            before: None,
            expiry: None,
            after: None,
            claim: None,
            actions: 0,
            bytes: 0,
        }
    }
}

impl<'d> StagedStep<'d> {
    pub fn lock(&self, mark: &Mark) -> Lock {
        let text = |name| self.0.get(name).and_then(Value::as_str);
        let key = ItemKey {
            partition: text("partition").unwrap_or_default().into(),
            sort: text("sort").map(String::from),
        };
        Lock { table: text("table").unwrap_or_default().into(), key, mark: mark.clone() }
    }

    pub fn in_table(&self, rename: impl Fn(&str) -> Option<String>) -> Option<DocBuf> {
        let table = rename(self.0.get("table")?.as_str()?)?;
        let mut step = Builder::new().with("table", &*table);
        self.0
            .fields()
            .filter(|(name, _)| *name != b"table")
            .for_each(|(name, value)| step.push(name, value));
        Some(step.finish())
    }

    pub fn is_entry(&self) -> bool {
        self.0.get("entry").is_some()
    }

    pub fn after(&self) -> Option<(Doc<'d>, Stamp)> {
        let stamp = Number::whole(self.0.get("stamp")?)?;
        Some((self.0.get("after")?.as_document()?, Stamp(stamp.cast_unsigned())))
    }
}

impl Store {
    /// Gives the reason if it cannot be marked.
    pub(super) async fn mark_step(
        &self,
        mark: &Mark,
        step: &Step<'_>,
        edits: &[Edit],
    ) -> Result<Option<Attempt>> {
        let mut holder = step.before;
        loop {
            let refused = match holder {
                Some(row) if step.is_entry => self.lock(step, mark.lock_entry(&row.key)).await?,
                Some(row) => self.lock(step, mark.lock_item(&row.revision, step.expiry)).await?,
                None => self.reserve(mark, step).await?,
            };
            let Err(found) = refused else { return Ok(None) };
            if let Some(other) = found.as_ref().and_then(Mark::on).filter(|other| other != mark) {
                let lock = Lock { table: step.table.clone(), key: step.key.clone(), mark: other };
                if lock.mark < *mark
                    || timeout(MAX_WAIT, lock.outwait(&self.0.catalog_cache))
                        .await
                        .ok()
                        .transpose()?
                        .is_none()
                {
                    return Ok(Some(Attempt::Blocked(Obstacle::Lock(lock))));
                }
                continue;
            }
            let Some(claim) = step.claim.as_ref().filter(|_| step.is_entry || holder.is_none()) else {
                return Ok(Some(Attempt::Done(CommitOutcome::Outdated(found))));
            };
            // An index that is being built may lack the entry, or have another's.
            if holder.take().is_none() && !self.committer().reclaim(edits, &[(claim, found.as_ref())]).await?
            {
                let duplicate = Duplicate::among(edits, [(claim, found.as_ref())]).expect("there is one");
                return Ok(Some(Attempt::Done(CommitOutcome::Duplicate(duplicate))));
            }
        }
    }

    /// If it is refused, gives what is there.
    async fn lock(&self, step: &Step<'_>, update: Expression) -> Result<Result<(), Option<Item>>> {
        let update = Action::update(&step.table, step.key.clone(), update);
        Ok(match self.0.dynamo.apply_idempotent(update).await.map_err(from_target)? {
            Outcome::Refused(mut refusals) => Err(refusals.remove(0).found),
            _ => Ok(()),
        })
    }

    /// A placeholder is never sent again while an earlier request may land. That one could arrive after the document
    /// has been written and deleted, and have it written a second time.
    async fn reserve(&self, mark: &Mark, step: &Step<'_>) -> Result<Result<(), Option<Item>>> {
        let dynamo = self.0.dynamo.clone().showing_placeholders();
        let put = [Action::put(&step.table, mark.placeholder(step.key.clone()), Expression::absent())];
        loop {
            match dynamo.apply(&put).await.map_err(from_target)? {
                Outcome::Applied(_) => return Ok(Ok(())),
                Outcome::Refused(mut refusals) => return Ok(Err(refusals.remove(0).found)),
                Outcome::Unknown { has_ended, .. } => {
                    let found =
                        dynamo.get(&step.table, &step.key, Consistency::Strong).await.map_err(from_target)?;
                    if found.as_ref().and_then(Mark::on).as_ref() == Some(mark) {
                        return Ok(Ok(()));
                    } else if !has_ended {
                        return Err(conflict());
                    }
                }
            }
        }
    }

    /// Writes what a committed transaction leaves at one key of a main table, unless that has been done.
    pub(super) async fn roll_forward(
        &self,
        mark: &Mark,
        (table, before): (&str, Option<&Row>),
        after: Option<(Doc<'_>, Stamp)>,
        time: Option<u64>,
    ) -> Result<()> {
        let catalog_cache = &self.0.catalog_cache;
        // If its collection has been dropped, so has its mark.
        while let Some(namespace) =
            catalog_cache.snapshot().with_table(table).map(|meta| meta.namespace.clone())
        {
            let permit = catalog_cache.writable(&namespace, false).await?;
            let Some(permit) = permit.filter(|permit| *permit.meta().tables.main == *table) else { continue };
            let (meta, before) = (permit.meta(), before.cloned());
            let is_same = |(row, (doc, stamp)): (&Row, (Doc<'_>, Stamp))| {
                row.revision.stamp == stamp && doc.get("_id") == Some(row.id())
            };
            let edits = match before.as_ref().zip(after).is_some_and(is_same) {
                true => Vec::from_iter(
                    before.map(|row| Edit::replacing(meta, row, after.map(|(doc, _)| doc.into()))),
                ),
                false => {
                    let insert = after.map(|(doc, stamp)| Edit::inserting(meta, doc.into(), stamp));
                    Vec::from_iter(
                        before.map(|row| Edit::replacing(meta, row, None)).into_iter().chain(insert),
                    )
                }
            };
            let commit = Commit::on_terms(&edits, &self.host().random, Terms { time, mark: Some(mark) })?;
            let attempt = if commit.news.is_empty() {
                if let Some(time) = time.filter(|_| !commit.freed.is_empty()) {
                    let freed = Vec::from_iter(commit.freed.iter().map(|(table, key)| (&**table, key)));
                    catalog_cache.target.log.note_all_freed(&freed, time).await.map_err(from_target)?;
                }
                self.committer().commit(&[&permit], &edits, commit).await?
            } else {
                Attempt::Blocked(Obstacle::News(commit.news))
            };
            drop(permit);
            match attempt {
                Attempt::Done(_) => break,
                Attempt::Blocked(Obstacle::TooLarge) => return Err(too_many_entries()),
                Attempt::Blocked(obstacle) => Box::pin(self.overcome(obstacle)).await?,
            }
        }
        Ok(())
    }
}
