//! Updates and deletes. The general path reads, applies the change, and writes if the revision still holds.

use std::future::ready;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use dynaport_layout::ItemKey;
use dynaport_mql::raw::{Doc, DocBuf, OwnedValue};
use dynaport_mql::{Update, Verb};
use dynaport_query::route::{Access, Method, Via};
use futures::future::BoxFuture;
use futures::{StreamExt, TryStreamExt};

use super::WRITE_CONCURRENCY;
use super::commit::Commit;
use super::in_place::InPlace;
use super::overlap::can_clash;
use super::send::CommitOutcome;
use crate::catalog_cache::CollectionMeta;
use crate::exec::{Reader, Row, Selection};
use crate::{Collection, Found, Modification, Query, Result, Return, Updated};

/// The backoff of a write that keeps losing its document to others.
const FIRST_PAUSE: Duration = Duration::from_millis(4);
const MAX_PAUSE: Duration = Duration::from_millis(128);

/// An update or a delete, parsed.
pub(super) struct Mutation {
    pub selection: Selection,
    /// Unset for a delete. With the update as it was given.
    pub update: Option<Arc<(Update, OwnedValue)>>,
    pub returns: Option<Return>,
    pub has_hint: bool,
}

/// What became of one document. `before` and `after` may be unset unless the caller asked for the document.
pub(super) struct Modified {
    pub before: Option<DocBuf>,
    pub after: Option<DocBuf>,
    pub is_changed: bool,
}

impl Modified {
    pub const UNREAD: Self = Self { before: None, after: None, is_changed: true };
}

impl Collection {
    /// Updates the first document that matches. The query's skip and limit do not apply.
    pub async fn update_one(&self, query: Query, modification: Modification) -> Result<Updated> {
        Ok(self.modify_one(query, Some(modification), None).await?.updated)
    }

    /// Each document is updated atomically, but not all of them together.
    pub async fn update_many(&self, query: Query, modification: Modification) -> Result<Updated> {
        self.validated(self.update_all(query, modification).await).await
    }

    async fn update_all(&self, query: Query, modification: Modification) -> Result<Updated> {
        loop {
            let mutation = self.mutation(&query, Some(&modification), None, None).await?;
            let updated = mutation.modify_all().await?;
            if updated.matched > 0 || !modification.upsert {
                return Ok(updated);
            }
            if let Some(doc) = mutation.upsert().await? {
                return Ok(upserted(&doc));
            }
        }
    }

    /// Gives how many were deleted: 0 or 1.
    pub async fn delete_one(&self, query: Query) -> Result<u64> {
        Ok(self.modify_one(query, None, None).await?.updated.matched)
    }

    /// Outside a transaction each document is deleted by itself, so a failure can leave some of them.
    pub async fn delete_many(&self, query: Query) -> Result<u64> {
        Ok(self.validated(self.mutation(&query, None, None, None).await?.modify_all().await).await?.matched)
    }

    /// Updates the first document that matches, and gives it back. Of racing callers each gets its own.
    pub async fn find_and_update(
        &self,
        query: Query,
        modification: Modification,
        version: Return,
    ) -> Result<Found> {
        self.modify_one(query, Some(modification), Some(version)).await
    }

    pub async fn find_and_delete(&self, query: Query) -> Result<Option<DocBuf>> {
        Ok(self.modify_one(query, None, Some(Return::Before)).await?.document)
    }

    /// In a transaction, a write that matches and returns no document tells the client nothing of what was read,
    /// so its validation is left to the next read or the commit.
    async fn modify_one(
        &self,
        query: Query,
        modification: Option<Modification>,
        returns: Option<Return>,
    ) -> Result<Found> {
        match self.modify_or_upsert(query, modification, returns).await {
            Ok(found) if returns.is_none() && found.updated != Updated::default() => Ok(found),
            outcome => self.validated(outcome).await,
        }
    }

    async fn modify_or_upsert(
        &self,
        query: Query,
        modification: Option<Modification>,
        returns: Option<Return>,
    ) -> Result<Found> {
        loop {
            let mutation = self.mutation(&query, modification.as_ref(), Some(1), returns).await?;
            let (modified, updated) = match mutation.modify_first().await? {
                Some(modified) => {
                    let updated =
                        Updated { matched: 1, modified: modified.is_changed.into(), upserted: None };
                    (modified, updated)
                }
                None if !mutation.selection.plan.operation.upserts => return Ok(Found::default()),
                None => match mutation.upsert().await? {
                    Some(doc) => (Modified { after: Some(doc.clone()), ..Modified::UNREAD }, upserted(&doc)),
                    None => continue,
                },
            };
            let document = returns
                .and_then(|version| if version == Return::Before { modified.before } else { modified.after });
            let project = |doc: DocBuf| mutation.selection.plan.project(doc);
            return Ok(Found { document: document.map(project).transpose()?, updated });
        }
    }

    async fn mutation(
        &self,
        query: &Query,
        modification: Option<&Modification>,
        limit: Option<u64>,
        returns: Option<Return>,
    ) -> Result<Mutation> {
        // A collection that takes no writes says so even if nothing matches.
        let permit = self.store.0.catalog_cache.writable(&self.namespace, false).await?;
        let meta = self.planned_layout().or(permit.map(|permit| permit.meta().clone()));
        let verb = match (returns, modification) {
            (Some(_), _) => Verb::FindAndModify,
            (None, Some(_)) => Verb::Update,
            (None, None) => Verb::Delete,
        };
        let (selection, update) =
            self.select_for_write(meta, verb, (query, modification), limit.is_none())?;
        let update = update.zip(modification.map(|given| given.update.clone())).map(Arc::new);
        Ok(Mutation { selection, update, returns, has_hint: query.hint.is_some() })
    }
}

impl Mutation {
    /// The document as it is to be. `None` is for a delete.
    pub fn apply(&self, doc: Doc<'_>) -> Result<Option<DocBuf>> {
        self.update
            .as_deref()
            .map(|(update, _)| update.apply(doc, self.selection.plan.filter.matcher()))
            .transpose()
    }

    fn rewrites(&self, doc: Doc<'_>) -> Result<bool> {
        self.update
            .as_deref()
            .map_or(Ok(false), |(update, _)| update.rewrites(doc, self.selection.plan.filter.matcher()))
    }

    async fn modify_first(&self) -> Result<Option<Modified>> {
        match self.in_place().await? {
            InPlace::Done(modified) => return Ok(Some(modified)),
            InPlace::Found(Some(row)) if self.selection.admits(row.doc.as_doc())? => {
                let after = self.apply(row.doc.as_doc())?;
                // After a lost race it may match still, with another place in the sort or another `_id`.
                if let Some(modified) = self.rewrite(row, after).await? {
                    return Ok(Some(modified));
                }
            }
            InPlace::Found(_) => return Ok(None),
            InPlace::Unsuited => {}
        }
        let Selection { collection, meta, .. } = &self.selection;
        let (Some(meta), Some((key, via)), None) = (meta, self.only_key(), &collection.transaction) else {
            return self.find_and_rewrite().await;
        };
        let mut turn = collection.store.0.write_queues.turn(&meta.tables.main, key).await;
        let cache = &collection.store.0.shape_cache;
        let last_written = turn.as_mut().and_then(|last| cache.last_seen(meta, &last.take()?));
        let table = if *via == Via::Table { &meta.tables.main } else { &meta.tables.side };
        let mut modified = None;
        if let Some(row) = last_written.or_else(|| cache.fresh(table, key)) {
            modified = Box::pin(self.rewrite_unread(meta, row)).await?;
        }
        if modified.is_none() {
            modified = self.find_and_rewrite().await?;
        }
        if let Some(last) = &mut turn {
            **last = modified
                .as_ref()
                .and_then(|modified| meta.write.key_of(modified.after.as_ref()?.as_doc()).ok());
        }
        Ok(modified)
    }

    /// The key of the item or the unique entry that the statement looks up, if that is all it reads.
    fn only_key(&self) -> Option<(&ItemKey, &Via)> {
        match &self.selection.route()?.accesses[..] {
            [Access { method: Method::Get(keys), via, .. }] if keys.len() == 1 => Some((&keys[0], via)),
            _ => None,
        }
    }

    /// As [`rewrite`](Self::rewrite), for a row that may be out of date. Only a write that is applied shows that it
    /// was not, so any other outcome is `None`.
    async fn rewrite_unread(&self, meta: &Arc<CollectionMeta>, row: Row) -> Result<Option<Modified>> {
        let after = match (self.selection.admits(row.doc.as_doc()), self.apply(row.doc.as_doc())) {
            (Ok(true), Ok(after)) if after.as_ref() != Some(&row.doc) => after,
            _ => return Ok(None),
        };
        // The document as it really is may pass where this one fails.
        let collection = &self.selection.collection;
        let edit = collection.edit(meta, Some(&row), after.as_ref());
        if edit.and_then(|edit| Commit::new(&[edit], &meta.host.random)).is_err() {
            return Ok(None);
        }
        let assumed = row.doc.clone();
        let modified = self.rewrite(row, after).await?;
        if modified.as_ref().is_none_or(|modified| modified.before.as_ref() != Some(&assumed)) {
            collection.store.0.shape_cache.note_miss();
        }
        Ok(modified)
    }

    async fn find_and_rewrite(&self) -> Result<Option<Modified>> {
        let mut turn = None;
        loop {
            let (mut rows, mut lost) = (self.selection.rows().await?, None);
            while let Some(row) = rows.try_next().await? {
                let (key, after) = (row.key.clone(), self.apply(row.doc.as_doc())?);
                match self.rewrite(row, after).await? {
                    None => lost = Some(key),
                    won => return Ok(won),
                }
            }
            // After a lost race, read again: the winner may have made a document match that this pass had gone by.
            let Some(lost) = lost else { return Ok(None) };
            if let Some(rerouted) = self.after_rekey() {
                return rerouted.modify_first_again().await;
            }
            if turn.is_none() && !self.selection.plan.order.is_empty() {
                turn = Some(self.selection.collection.store.0.contention.turn_after_losing(&lost).await);
            }
        }
    }

    async fn modify_all(&self) -> Result<Updated> {
        let mut updated = Updated::default();
        let mut tally = |modified: Option<Modified>| {
            updated.matched += u64::from(modified.is_some());
            updated.modified += u64::from(modified.is_some_and(|modified| modified.is_changed));
        };
        let Some((meta, route)) = self.selection.meta.as_ref().zip(self.selection.route()) else {
            // A transaction has to know that it found the collection absent.
            return self.modify_first().await.map(|_| Updated::default());
        };
        if route
            .accesses
            .iter()
            .map(|access| if access.is_unique { access.fan_out() } else { 2 })
            .sum::<usize>()
            == 1
        {
            tally(self.modify_first().await?);
            return Ok(updated);
        }
        let change = self.selection.plan.operation.change.as_ref();
        let is_serial = change.is_some_and(|change| can_clash(&meta.write, change))
            || self.selection.collection.transaction.is_some();

        let (mut has_failed, began) = (false, self.selection.collection.store.host().clock.now());
        let changes = self
            .selection
            .rows()
            .await?
            .map(|row| row.and_then(|row| Ok((self.apply(row.doc.as_doc())?, row))));
        // As in MongoDB, no document after one that cannot be updated is touched.
        let changes =
            changes.take_while(|change| ready(!std::mem::replace(&mut has_failed, change.is_err())));
        let writes = changes.map(|change| self.rewrite_or_follow(change, began)).buffered(if is_serial {
            1
        } else {
            WRITE_CONCURRENCY
        });
        writes.map_ok(tally).try_collect::<()>().await?;
        Ok(updated)
    }

    async fn rewrite_or_follow(
        &self,
        change: Result<(Option<DocBuf>, Row)>,
        read_at: SystemTime,
    ) -> Result<Option<Modified>> {
        let (mut after, mut row) = change?;
        let (id, mut rerouted) = (OwnedValue::from(row.id()), None::<Box<Self>>);
        loop {
            let mutation = rerouted.as_deref().unwrap_or(self);
            if let Some(modified) = mutation.rewrite(row, after).await? {
                return Ok(Some(modified));
            }
            // The selection gives a document once, so one that has left its key has to be followed.
            rerouted = mutation.after_rekey().or(rerouted);
            let mutation = rerouted.as_deref().unwrap_or(self);
            let moved = match rerouted {
                Some(_) => Box::pin(mutation.selection.match_with_id(id.as_value())).await?,
                None => Box::pin(self.selection.follow_move(id.as_value(), read_at)).await?,
            };
            let Some(moved) = moved else { return Ok(None) };
            (after, row) = (self.apply(moved.doc.as_doc())?, moved);
        }
    }

    /// Changes one document optimistically, retrying after each lost race. `None` if another writer has deleted it,
    /// made it stop matching, or changed its place in the sort.
    async fn rewrite(&self, mut row: Row, mut after: Option<DocBuf>) -> Result<Option<Modified>> {
        let (collection, order) = (&self.selection.collection, &self.selection.plan.order);
        let Some(meta) = &self.selection.meta else { return Ok(None) };
        let reader = Reader::consistent(&collection.store.0.dynamo, meta);
        let update = self.update.as_deref().map(|(_, written)| written.as_value());
        let (mut losses, mut backoff) = (0, meta.host.random.backoff(FIRST_PAUSE, MAX_PAUSE));
        loop {
            let is_changed = after.as_ref() != Some(&row.doc);
            let sent = if is_changed {
                Box::pin(collection.write(Some((meta.definition.keying.since, &row)), after.as_ref(), update))
                    .await?
            } else {
                CommitOutcome::Applied
            };
            let is_changed = is_changed || self.rewrites(row.doc.as_doc())?;
            let current = match sent {
                CommitOutcome::Applied => {
                    return Ok(Some(Modified { before: Some(row.doc), after, is_changed }));
                }
                CommitOutcome::Duplicate(duplicate) => return Err(duplicate.error),
                CommitOutcome::Outdated(_) if let Some(rerouted) = self.after_rekey() => {
                    return rerouted.rewrite_in_new_table(row).await;
                }
                CommitOutcome::Outdated(found) if losses < 2 => reader.row(found).await?,
                // Jitter the backoff, or the losers collide again.
                CommitOutcome::Outdated(_) => {
                    backoff.wait().await;
                    reader.get(&row.key).await?
                }
            };
            let Some(current) = current else { return Ok(None) };
            let (was, is) = (row.doc.as_doc(), current.doc.as_doc());
            if current.id() != row.id()
                || !self.selection.admits(is)?
                || order.key(is, current.revision.stamp)? != order.key(was, row.revision.stamp)?
            {
                return Ok(None);
            }
            (after, row, losses) = (self.apply(is)?, current, losses + 1);
        }
    }

    /// The same statement for the collection's new table, if it has been re-keyed since this was planned.
    fn after_rekey(&self) -> Option<Box<Self>> {
        let Selection { collection, meta, .. } = &self.selection;
        let meta = meta.as_ref().filter(|_| collection.transaction.is_none())?;
        let current = collection.store.0.catalog_cache.after_rekey(meta)?;
        let selection = self.selection.rerouted(Some(current), |_| {});
        Some(Box::new(Self { selection, update: self.update.clone(), ..*self }))
    }

    fn modify_first_again(&self) -> BoxFuture<'_, Result<Option<Modified>>> {
        Box::pin(self.modify_first())
    }

    /// As [`rewrite`](Self::rewrite), for a row of the old table. `None` unless the document is still as it was.
    fn rewrite_in_new_table(&self, old: Row) -> BoxFuture<'_, Result<Option<Modified>>> {
        Box::pin(async move {
            let Some(meta) = &self.selection.meta else { return Ok(None) };
            let Ok(key) = meta.write.key_of(old.doc.as_doc()) else { return Ok(None) };
            let found = Reader::consistent(&self.selection.collection.store.0.dynamo, meta).get(&key).await?;
            let Some(row) = found.filter(|row| row.doc == old.doc) else { return Ok(None) };
            let after = self.apply(row.doc.as_doc())?;
            self.rewrite(row, after).await
        })
    }

    /// Inserts what the filter and the update describe. `None` if another writer's document now matches instead.
    async fn upsert(&self) -> Result<Option<DocBuf>> {
        let (update, _) = self.update.as_deref().expect("only an update upserts");
        let (collection, doc) = (
            &self.selection.collection,
            update.upsert(self.selection.plan.filter.matcher(), self.selection.collection.new_object_id())?,
        );
        let mut absent = None;
        loop {
            let duplicate = match collection.write(None, Some(&doc), None).await? {
                CommitOutcome::Applied => return Ok(Some(doc)),
                CommitOutcome::Outdated(_) => return Ok(None),
                CommitOutcome::Duplicate(duplicate) => duplicate,
            };
            if collection.transaction.is_some() {
                // The holder may be one that the transaction has changed, so only its own view can tell.
                let is_new = self.selection.meta.is_none();
                let may_match = is_new || self.selection.rows().await?.try_next().await?.is_some();
                return if may_match { Ok(None) } else { Err(duplicate.error) };
            }
            let permit = collection.store.0.catalog_cache.writable(&collection.namespace, false).await?;
            let meta = permit.map(|permit| permit.meta().clone());
            let Some((meta, holder)) = meta.zip(duplicate.holder) else { return Err(duplicate.error) };
            match Reader::consistent(&collection.store.0.dynamo, &meta).get(&holder).await? {
                Some(row) if self.selection.admits(row.doc.as_doc())? => return Ok(None),
                // Deleted since, so the value may be free. If it is not, the entry is stale.
                None if absent.replace(holder.clone()) != Some(holder) => {}
                _ => return Err(duplicate.error),
            }
        }
    }
}

fn upserted(doc: &DocBuf) -> Updated {
    Updated { upserted: doc.get("_id").map(OwnedValue::from), ..Updated::default() }
}
