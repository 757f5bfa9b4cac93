//! Writes to a capped collection. An insert deletes the oldest documents in its own commit; see [`dynaport_layout::capped`].

use std::sync::Arc;

use dynaport_dynamo::{Action, Consistency, Query, Segment};
pub(super) use dynaport_layout::capped::Head;
use dynaport_layout::capped::Link;
use dynaport_layout::{Expression, Revision};
use dynaport_mql::Cap;
use dynaport_mql::raw::Value;
use futures::TryStreamExt;

use super::CommitOutcome;
use super::commit::{Commit, Edit, Precondition};
use crate::catalog_cache::{CollectionMeta, Permit};
use crate::error::from_target;
use crate::exec::Reader;
use crate::{Collection, Result};

/// In one commit, with their links and entries. Any more follow in further commits.
const MAX_EVICTIONS: u32 = 8;

/// Adds the changes of links and totals. `head` is needed for an insert.
pub(super) fn keep_order(commit: &mut Commit, edits: &[Edit], head: Option<&Head>) -> Result<()> {
    let Some(side) = edits.first().filter(|edit| edit.meta.cap.is_some()).map(|edit| &edit.meta.tables.side)
    else {
        return Ok(());
    };
    let (mut documents, mut bytes, mut inserted) = (0, 0, None);
    for edit in edits {
        let previous = head.map(|head| head.newest.clone()).unwrap_or_default();
        let old = edit
            .before
            .as_ref()
            .map(|row| Link::new(row.doc.as_doc(), edit.stamp, row.key.clone(), String::new()));
        let new = edit
            .after
            .as_ref()
            .zip(edit.key_after()?)
            .map(|(doc, key)| Link::new(doc.as_doc(), edit.stamp, key, previous));
        for (link, sign) in old.iter().map(|link| (link, -1)).chain(new.iter().map(|link| (link, 1))) {
            (documents, bytes) = (documents + sign, bytes + sign * link.bytes.cast_signed());
        }
        let action = match (&old, &new) {
            (_, Some(new)) => Action::update(side, Link::key_at(&new.place), new.update(old.is_none())),
            (Some(old), None) => Action::delete(side, Link::key_at(&old.place), Expression::default()),
            (None, None) => continue,
        };
        commit.push(action, Precondition::None);
        inserted = inserted.or(new.filter(|_| old.is_none()));
    }
    commit.push(
        Action::update(side, Head::key(), Head::update(documents, bytes, inserted.as_ref())),
        Precondition::CappedHead,
    );
    Ok(())
}

impl Collection {
    pub(super) async fn write_capped(
        &self,
        permit: Permit,
        cap: Cap,
        edit: &Edit,
        update: Option<Value<'_>>,
    ) -> Result<Option<CommitOutcome>> {
        let meta = permit.meta().clone();
        let turn = self.store.0.write_queues.turn(&meta.tables.side, &Head::key()).await;
        let head = self.capped_head(&meta).await?;
        let (None, Some(doc)) = (&edit.before, &edit.after) else {
            return self.attempt(permit, std::slice::from_ref(edit), update, None).await;
        };
        let mut totals = Head {
            documents: head.documents + 1,
            bytes: head.bytes + doc.as_bytes().len() as u64,
            ..head.clone()
        };
        let mut edits = self.evictions(&meta, cap, &mut totals).await?;
        // The insert must be refused as a duplicate, even of a document that it would push out.
        edits.retain(|eviction| eviction.before.as_ref().map(|row| row.id()) != doc.get("_id"));
        edits.insert(0, Edit { stamp: edit.stamp.max(head.next_stamp()), ..edit.clone() });
        let outcome = self.attempt(permit, &edits, None, Some(&head)).await?;
        drop(turn);
        if matches!(outcome, Some(CommitOutcome::Applied)) && cap.is_exceeded(totals.documents, totals.bytes)
        {
            self.trim().await?;
        }
        // It is an evicted document that has changed.
        Ok(outcome.filter(|outcome| !matches!(outcome, CommitOutcome::Outdated(_))))
    }

    /// Deletes the oldest documents until the rest are within the cap.
    pub(crate) async fn trim(&self) -> Result<()> {
        while let Some(permit) = self.store.0.catalog_cache.writable(&self.namespace, false).await?
            && let Some(cap) = permit.meta().cap
        {
            let mut totals = self.capped_head(permit.meta()).await?;
            let before = totals.clone();
            let edits = self.evictions(permit.meta(), cap, &mut totals).await?;
            if totals == before {
                break;
            } else if !edits.is_empty() {
                self.attempt(permit, &edits, None, None).await?;
            }
        }
        Ok(())
    }

    /// The first deletes that bring these totals within the cap. It takes them off the totals.
    async fn evictions(&self, meta: &Arc<CollectionMeta>, cap: Cap, totals: &mut Head) -> Result<Vec<Edit>> {
        let (dynamo, mut edits) = (&self.store.0.dynamo, Vec::new());
        if !cap.is_exceeded(totals.documents, totals.bytes) {
            return Ok(edits);
        }
        let oldest = Query::new(&meta.tables.side, Some(Link::after("")));
        let oldest = dynamo.query(&oldest, None, MAX_EVICTIONS).await.map_err(from_target)?;
        for link in oldest.items.iter().filter_map(Link::of) {
            if !cap.is_exceeded(totals.documents, totals.bytes) {
                break;
            }
            (totals.documents, totals.bytes) =
                (totals.documents - 1, totals.bytes.saturating_sub(link.bytes));
            match Reader::consistent(dynamo, meta).get(&link.item).await?.filter(|row| row.is_at(&link)) {
                Some(row) => edits.push(Edit::replacing(meta, row, None)),
                None => self.drop_link(meta, &link).await?,
            }
        }
        Ok(edits)
    }

    /// Removes a link whose item has gone without it, as when an SDK deletes that.
    async fn drop_link(&self, meta: &CollectionMeta, link: &Link) -> Result<()> {
        let (dynamo, tables) = (&self.store.0.dynamo, &meta.tables);
        let item =
            dynamo.get_settled(&[(&tables.main, &link.item)]).await.map_err(from_target)?.pop().flatten();
        if item
            .as_ref()
            .is_some_and(|item| link.place.starts_with(&format!("{:016x}", Revision::of(item).stamp.0)))
        {
            return Ok(());
        }
        let removal = [
            Action::delete(&tables.side, Link::key_at(&link.place), Expression::present()),
            Action::update(&tables.side, Head::key(), Head::update(-1, -link.bytes.cast_signed(), None)),
        ];
        dynamo.transact(&removal).await.map(drop).map_err(from_target)
    }

    /// A collection that was migrated or converted gets its links here. It takes no write until it has a head.
    pub(crate) async fn capped_head(&self, meta: &Arc<CollectionMeta>) -> Result<Head> {
        let (dynamo, side) = (&self.store.0.dynamo, &meta.tables.side);
        loop {
            if let Some(head) =
                dynamo.get(side, &Head::key(), Consistency::Strong).await.map_err(from_target)?
            {
                return Ok(Head::of(&head));
            }
            let (reader, mut links) = (Reader::consistent(dynamo, meta), Vec::new());
            let mut pages = dynamo.scan(&meta.tables.main, Segment::WHOLE);
            while let Some(page) = pages.try_next().await.map_err(from_target)? {
                for item in page {
                    let row = reader.row(Some(item)).await?;
                    links.extend(
                        row.map(|row| {
                            Link::new(row.doc.as_doc(), row.revision.stamp, row.key, String::new())
                        }),
                    );
                }
            }
            links.sort_by(|a, b| a.place.cmp(&b.place));
            let mut head = Head::default();
            for link in &mut links {
                link.previous = std::mem::replace(&mut head.newest, link.place.clone());
                (head.documents, head.bytes) = (head.documents + 1, head.bytes + link.bytes);
            }
            // Each on condition that no head is there, or a slower gateway would bring back links that have gone since.
            for links in links.chunks(Action::MAX_TRANSACT_ITEMS - 1) {
                let puts = links
                    .iter()
                    .map(|link| Action::update(side, Link::key_at(&link.place), link.update(true)));
                let actions =
                    Vec::from_iter(puts.chain([Action::check(side, Head::key(), Expression::absent())]));
                dynamo.transact(&actions).await.map_err(from_target)?;
            }
            dynamo
                .transact(&[Action::put(side, head.to_wire(), Expression::absent())])
                .await
                .map_err(from_target)?;
        }
    }
}
