//! The fast path: one UpdateItem or DeleteItem, with no read before it.

use std::sync::Arc;

use dynaport_dynamo::{Action, Consistency, Outcome};
use dynaport_layout::index::checked;
use dynaport_layout::side;
use dynaport_layout::{Item, ItemKey, Mark, Revision, Stamp, WriteId};
use dynaport_mql::raw::DocBuf;
use dynaport_query::capacity::{WriteMethod, write_method};
use dynaport_query::in_place::{matches_in_place, update_in_place};
use dynaport_query::route::{Access, Method, Via};
use futures::FutureExt;

use super::checked::remove_entries;
use super::commit::{Edit, new_write_id};
use super::late::repair_failed;
use super::modify::{Modified, Mutation};
use super::shape_cache::CachedShape;
use crate::Result;
use crate::catalog_cache::{CollectionMeta, Covered, Permit};
use crate::error::{from_target, in_doubt};
use crate::exec::{Reader, Row};

pub(super) enum InPlace {
    Done(Modified),
    /// Nothing was written. This is the only document that could match.
    Found(Option<Row>),
    /// The write cannot be made this way.
    Unsuited,
}

/// One request, and what is needed to interpret its reply.
struct InPlaceWrite<'a> {
    mutation: &'a Mutation,
    reader: Reader,
    key: ItemKey,
    id: WriteId,
    seen: Option<Arc<CachedShape>>,
    /// What an update makes of the document that was seen.
    updated: Option<DocBuf>,
}

impl Mutation {
    pub async fn in_place(&self) -> Result<InPlace> {
        let (collection, store) = (&self.selection.collection, &self.selection.collection.store.0);
        if collection.transaction.is_some() || store.force_transactions.is_raised() || self.has_hint {
            return Ok(InPlace::Unsuited);
        }
        let Some(permit) = store.catalog_cache.writable(&collection.namespace, false).await? else {
            return Ok(InPlace::Unsuited);
        };
        let meta = permit.meta();
        // Those need the old document, and a transaction.
        if meta.is_watched || meta.cap.is_some() {
            return Ok(InPlace::Unsuited);
        }
        // The catalog may have changed since the statement was planned.
        let is_current = self.selection.meta.as_ref().is_some_and(|planned| Arc::ptr_eq(planned, meta));
        let rerouted = (!is_current).then(|| self.selection.rerouted(Some(meta.clone()), |_| {}));
        let Some(route) = rerouted.as_ref().unwrap_or(&self.selection).route() else {
            return Ok(InPlace::Unsuited);
        };
        let method = write_method(&meta.write, &self.selection.plan.operation, route).filter(|&method| {
            method == WriteMethod::DeleteInPlace
                || method == WriteMethod::UpdateInPlace && !meta.has_validator()
        });
        let (Some(method), [access @ Access { method: Method::Get(keys), .. }]) =
            (method, &route.accesses[..])
        else {
            return Ok(InPlace::Unsuited);
        };
        let key = match access.via {
            Via::Table => keys[0].clone(),
            _ => match store
                .dynamo
                .clone()
                .showing_placeholders()
                .get(&meta.tables.side, &keys[0], Consistency::Strong)
                .await
                .map_err(from_target)?
            {
                Some(entry) if Mark::on(&entry).is_some() => return Ok(InPlace::Unsuited),
                Some(entry) if let Some(owner) = side::owner(&entry) => owner,
                _ => return Ok(InPlace::Found(None)),
            },
        };
        let Some((attempt, action)) = self.prepare(meta, method, access, key) else {
            return Ok(InPlace::Unsuited);
        };
        let (key, id, mut replaced) = (attempt.key.clone(), attempt.id.clone(), None);
        let outcome = match Permit::cover(&[&permit], attempt.send(action, &mut replaced)).await? {
            Covered::InTime(outcome) => outcome?,
            Covered::Withheld => InPlace::Unsuited,
            Covered::Late(outcome) => self.mend_late(meta, &key, &id, replaced).boxed().await.and(outcome)?,
        };
        Ok(match outcome {
            // The unique value may have passed to another document since its entry was read.
            InPlace::Found(row) if access.via != Via::Table => match row {
                Some(row) if self.selection.admits(row.doc.as_doc())? => InPlace::Found(Some(row)),
                _ => InPlace::Unsuited,
            },
            outcome => outcome,
        })
    }

    /// Gives a late write its entries in newer indexes, or undoes it and fails. `replaced` is unset if the write was
    /// not applied, or its reply was lost.
    async fn mend_late(
        &self,
        meta: &Arc<CollectionMeta>,
        key: &ItemKey,
        id: &WriteId,
        replaced: Option<Item>,
    ) -> Result<()> {
        let store = &self.selection.collection.store;
        let Some(replaced) = replaced else {
            return match store.committer().reindex(meta, Some(key), None, id).await {
                Ok(None) => Ok(()),
                Ok(Some(cause)) | Err(cause) => Err(repair_failed(&cause)),
            };
        };
        let before = Reader::consistent(&store.0.dynamo, meta).preview(replaced)?;
        let after = self.apply(before.doc.as_doc())?;
        let edit = Edit::replacing(meta, before, after);
        store.committer().reindex_or_undo(&[edit], id).await?.map_or(Ok(()), Err)
    }

    fn prepare(
        &self,
        meta: &Arc<CollectionMeta>,
        method: WriteMethod,
        access: &Access,
        key: ItemKey,
    ) -> Option<(InPlaceWrite<'_>, Action)> {
        let (selection, table) = (&self.selection, &meta.write);
        let (store, collation) = (&selection.collection.store.0, &selection.scope.collation);
        let id = selection.collection.write_id().unwrap_or_else(|| new_write_id(&meta.host.random));
        let seen = store.shape_cache.like(meta, &key);
        let sample = seen.as_ref().map(|seen| seen.doc.as_doc());

        let guarded = |condition| {
            Revision::unless_counted_elsewhere(
                Mark::require_none(meta.unless_expired(condition)),
                meta.definition.generation,
            )
        };
        let (action, updated) = match (method, self.update.as_deref()) {
            (WriteMethod::DeleteInPlace, _) => {
                let condition = guarded(matches_in_place(table, access, collation, sample)?);
                (Action::delete(&meta.tables.main, key.clone(), condition).returning_old(), None)
            }
            (WriteMethod::UpdateInPlace, Some((update, operators))) => {
                let updated = update.apply(sample?, selection.plan.filter.matcher()).ok()?;
                let (operators, versions) =
                    (operators.as_value().as_document()?, (sample?, updated.as_doc()));
                let expression = update_in_place(table, access, collation, operators, versions, &id)?;
                let action = Action::update(&meta.tables.main, key.clone(), guarded(expression));
                (action.returning_old(), Some(updated))
            }
            _ => return None,
        };
        Some((
            InPlaceWrite {
                mutation: self,
                reader: Reader::consistent(&store.dynamo, meta),
                key,
                id,
                seen,
                updated,
            },
            action,
        ))
    }
}

impl InPlaceWrite<'_> {
    /// Leaves what it has overwritten in `replaced`.
    async fn send(self, action: Action, replaced: &mut Option<Item>) -> Result<InPlace> {
        let store = &self.mutation.selection.collection.store.0;
        match store.dynamo.apply(&[action]).await {
            Ok(Outcome::Applied(old)) => {
                *replaced = old;
                self.applied(replaced.as_ref()).await.map(InPlace::Done)
            }
            Ok(Outcome::Refused(mut refusals)) => match refusals.remove(0).found {
                Some(found) if Mark::on(&found).is_some() => Ok(InPlace::Unsuited),
                found => self.reader.row(found).await.map(InPlace::Found),
            },
            Ok(Outcome::Unknown { cause, has_ended }) => {
                store.force_transactions.raise();
                Box::pin(self.recover(&cause, has_ended)).await
            }
            // The item has outgrown its limit, or a map on the path is stored as bytes.
            Err(error) if error.has_code("ValidationException") => Ok(InPlace::Unsuited),
            Err(error) => Err(from_target(error)),
        }
    }

    async fn applied(mut self, old: Option<&Item>) -> Result<Modified> {
        let is_delete = self.mutation.update.is_none();
        let Some(old) = old.filter(|_| is_delete || self.mutation.returns.is_some()) else {
            let doc = self.updated.take().unwrap_or_default();
            self.note(doc, &Revision::default(), false);
            return Ok(Modified::UNREAD);
        };
        let (row, meta) = (self.reader.preview(old.clone())?, &self.reader.meta);
        if is_delete {
            let mut last = row.revision.clone();
            last.version = meta.host.next_micros().max(last.version + 1);
            let entries = meta.write.entries(row.doc.as_doc(), &row.key, last.stamp).into_iter();
            let removals = Vec::from_iter(entries.map(|entry| {
                Action::delete(&meta.tables.side, entry.key.clone(), checked::may_remove(&entry, &last))
            }));
            if let Err(error) = remove_entries(&self.reader.dynamo, &removals).await {
                tracing::warn!("a delete left unused items in the side table: {error}");
            }
        }
        let after = self.mutation.apply(row.doc.as_doc())?;
        after.iter().for_each(|after| self.note(after.clone(), &row.revision, true));
        Ok(Modified { before: Some(row.doc), after, is_changed: true })
    }

    /// After a lost reply. The request had no condition on the revision, so it is repeated only if it is known to
    /// have ended without being applied.
    async fn recover(self, cause: &str, has_ended: bool) -> Result<InPlace> {
        let item =
            self.reader.dynamo.get(&self.reader.meta.tables.main, &self.key, Consistency::Strong).await;
        let Some(row) = self.reader.row(item.map_err(from_target)?).await? else {
            return Err(in_doubt(cause));
        };
        let seen = self.seen.as_ref().filter(|seen| seen.key == self.key);
        let known = seen.map_or(Revision::copied(Stamp::default()), |seen| seen.revision.clone());
        match row.revision.includes(&self.id, &known) {
            Some(false) if has_ended => Ok(InPlace::Found(Some(row))),
            Some(true) if self.mutation.returns.is_none() => Ok(InPlace::Done(Modified::UNREAD)),
            Some(true)
                if let Some(seen) =
                    seen.filter(|seen| seen.is_exact && row.revision.has_step(&known, &self.id)) =>
            {
                Ok(InPlace::Done(Modified {
                    before: Some(seen.doc.clone()),
                    after: self.updated,
                    is_changed: true,
                }))
            }
            Some(true)
                if self.mutation.returns == Some(crate::Return::After)
                    && row.revision.ends_with(&self.id) =>
            {
                Ok(InPlace::Done(Modified { before: None, after: Some(row.doc), is_changed: true }))
            }
            _ => Err(in_doubt(cause)),
        }
    }

    fn note(&self, doc: DocBuf, before: &Revision, is_exact: bool) {
        let cache = &self.mutation.selection.collection.store.0.shape_cache;
        cache.note(&self.reader.meta, self.key.clone(), doc, before.followed_by(&self.id), is_exact);
    }
}
