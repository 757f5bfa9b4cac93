//! The fast path: one UpdateItem or DeleteItem, with no read before it.

use std::sync::Arc;

use dynaport_dynamo::{Action, Consistency, Outcome, Write};
use dynaport_layout::side::Overflow;
use dynaport_layout::{Item, ItemKey, Revision, WriteId};
use dynaport_mql::raw::DocBuf;
use dynaport_query::capacity::{WriteMethod, write_method};
use dynaport_query::in_place::{matches_in_place, update_in_place};
use dynaport_query::route::Method;
use futures::FutureExt;

use super::commit::new_write_id;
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
        let Some((attempt, action)) = self.prepare(permit.meta()) else { return Ok(InPlace::Unsuited) };
        let (key, id) = (attempt.key.clone(), attempt.id.clone());
        match Permit::cover(&[&permit], attempt.send(action)).await? {
            Covered::InTime(outcome) => outcome,
            Covered::Withheld => Ok(InPlace::Unsuited),
            // It did not read what it replaced, so it cannot be undone.
            Covered::Late(outcome) => {
                match collection.store.committer().reindex(permit.meta(), Some(&key), None, &id).boxed().await
                {
                    Ok(None) => outcome,
                    Ok(Some(cause)) | Err(cause) => Err(repair_failed(&cause)),
                }
            }
        }
    }

    fn prepare(&self, meta: &Arc<CollectionMeta>) -> Option<(InPlaceWrite<'_>, Action)> {
        let (selection, table) = (&self.selection, &meta.write);
        let (store, collation) = (&selection.collection.store.0, &selection.scope.collation);
        // The catalog may have changed since the statement was planned.
        let is_current = selection.meta.as_ref().is_some_and(|planned| Arc::ptr_eq(planned, meta));
        let rerouted = (!is_current).then(|| selection.rerouted(Some(meta.clone()), |_| {}));
        let route = rerouted.as_ref().unwrap_or(selection).route()?;
        let method = write_method(table, &selection.plan.operation, route)?;
        let access = route.accesses.first()?;
        let Method::Get(keys) = &access.method else { return None };
        let (key, id) = (keys.first()?.clone(), new_write_id(&meta.host.random));
        let seen = store.shape_cache.like(meta, &key);
        let sample = seen.as_ref().map(|seen| seen.doc.as_doc());

        let (action, updated) = match (method, &self.update) {
            (WriteMethod::DeleteInPlace, _) => {
                let condition = meta.unless_expired(matches_in_place(table, access, collation, sample)?);
                (Action::delete(&meta.tables.main, key.clone(), condition).returning_old(), None)
            }
            (WriteMethod::UpdateInPlace, Some((update, operators))) if !meta.has_validator() => {
                let updated = update.apply(sample?, selection.plan.filter.matcher()).ok()?;
                let (operators, versions) =
                    (operators.as_value().as_document()?, (sample?, updated.as_doc()));
                let expression = update_in_place(table, access, collation, operators, versions, &id)?;
                let action = Action::update(&meta.tables.main, key.clone(), meta.unless_expired(expression));
                (if self.returns.is_some() { action.returning_old() } else { action }, Some(updated))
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
    async fn send(self, action: Action) -> Result<InPlace> {
        let store = &self.mutation.selection.collection.store.0;
        match store.dynamo.apply(&[action]).await {
            Ok(Outcome::Applied(old)) => self.applied(old).await.map(InPlace::Done),
            Ok(Outcome::Refused(mut refusals)) => {
                self.reader.row(refusals.remove(0).found).await.map(InPlace::Found)
            }
            Ok(Outcome::Unknown { cause, has_ended }) => {
                store.force_transactions.raise();
                Box::pin(self.recover(&cause, has_ended)).await
            }
            // The item has outgrown its limit, or a map on the path is stored as bytes.
            Err(error) if error.has_code("ValidationException") => Ok(InPlace::Unsuited),
            Err(error) => Err(from_target(error)),
        }
    }

    async fn applied(mut self, old: Option<Item>) -> Result<Modified> {
        let Some(old) = old else {
            let (doc, revision) = (self.updated.take().unwrap_or_default(), Revision::default());
            self.note(doc, &revision, false);
            return Ok(Modified::UNREAD);
        };
        let mut row = self.reader.preview(old)?;
        if let Some(parts) = row.pointer.as_ref().and_then(|item| Overflow::of(item).ok()?) {
            // The item is gone, and nobody else will delete its parts.
            if self.mutation.returns.is_some() {
                row = self.reader.complete(row).await?.ok_or_else(|| in_doubt("its parts are missing"))?;
            }
            let removals: Vec<_> =
                parts.keys().map(|key| Write::delete(&self.reader.meta.tables.side, key)).collect();
            if let Err(error) = self.reader.dynamo.write_all(&removals).await {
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
        let known = seen.map_or_else(Revision::copied, |seen| seen.revision.clone());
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
        let seen =
            CachedShape { key: self.key.clone(), doc, revision: before.followed_by(&self.id), is_exact };
        self.mutation.selection.collection.store.0.shape_cache.note(&self.reader.meta, seen);
    }
}
