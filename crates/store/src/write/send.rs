//! Sends a commit so that it is applied at most once, and says what became of it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use dynaport_catalog::{CatalogItem, StagedParts};
use dynaport_dynamo::{Action, Change, Consistency, Deadline, Dynamo, Outcome, Refusal, Write};
use dynaport_layout::{Item, Revision};
use futures::FutureExt;

use super::checked::{put_entries, remove_entries};
use super::commit::{Commit, Edit, Precondition, UniqueClaim};
use super::duplicate::Duplicate;
use crate::Result;
use crate::catalog_cache::CatalogCache;
use crate::error::{from_target, in_doubt, unstorable};
use crate::maintain::build::MaintenanceError;
use crate::maintain::scrub::{ScrubMode, Scrubber};

/// The time allowed for writing parts or checked entries, and then their item. The scrubber relies on it to recognise
/// orphans.
const STAGED_WRITE_TIMEOUT: Duration = Duration::from_secs(600);

/// Sends commits. It borrows what it needs of the store.
#[derive(Clone, Copy)]
pub(crate) struct Committer<'s> {
    pub dynamo: &'s Dynamo,
    pub catalog_cache: &'s CatalogCache,
    pub force_transactions: &'s ForceTransactions,
}

pub(crate) enum CommitOutcome {
    Applied,
    /// Not applied, because an item was written after it was read. With what is there now.
    Outdated(Option<Item>),
    Duplicate(Box<Duplicate>),
}

/// A single PutItem, UpdateItem or DeleteItem has no idempotency token, so after a lost reply its outcome can be
/// unknown. One lost reply suggests that more will follow, so the next writes are sent as transactions, which cost
/// double and can be retried safely.
#[derive(Default)]
pub(crate) struct ForceTransactions(AtomicU32);

impl ForceTransactions {
    const WRITES: u32 = 200;

    pub fn raise(&self) {
        self.0.store(Self::WRITES, Relaxed);
    }

    pub fn is_raised(&self) -> bool {
        self.0.load(Relaxed) > 0
    }

    fn take_one(&self) -> bool {
        self.0.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }
}

impl Committer<'_> {
    /// The caller holds a permit for each collection that the edits write to.
    pub(super) async fn send(&self, edits: &[Edit], mut commit: Commit) -> Result<CommitOutcome> {
        if let Some(claim) = &commit.clash {
            return Ok(CommitOutcome::Duplicate(
                Duplicate::among(edits, [(claim, None)]).expect("there is one"),
            ));
        }
        let (mut unused_entries, mut record) = (Vec::new(), None);
        if !commit.staged.is_empty() {
            record = Some(Box::pin(self.stage_parts(&commit)).await?);
        }
        if !commit.marks.is_empty() {
            Box::pin(self.mark(&commit.marks)).await?;
        }
        let sent = if commit.new_parts.is_empty() && commit.new_entries.is_empty() {
            self.send_actions(edits, &mut commit).await?
        } else {
            let side_items_first = async {
                self.dynamo.write_all(&commit.new_parts).await.map_err(from_target)?;
                unused_entries = put_entries(self.dynamo, &mut commit).await.map_err(from_target)?;
                commit.check_size()?;
                self.send_actions(edits, &mut commit).await
            };
            let sent = tokio::time::timeout(STAGED_WRITE_TIMEOUT, Box::pin(side_items_first)).await;
            sent.map_err(|_| in_doubt("DynamoDB took too long over a document's parts or entries"))??
        };
        // Cleaning up only frees storage, so a failure here does not fail the write.
        let clean_up = async {
            self.clean_up(&commit, matches!(sent, CommitOutcome::Applied), &unused_entries)
                .await
                .map_err(from_target)?;
            match &mut record {
                Some(record) => {
                    self.catalog_cache.catalog.swap(record, None).await.map(drop).map_err(from_target)
                }
                None => Ok(()),
            }
        };
        if let Err(error) = Box::pin(clean_up).await {
            tracing::warn!("a write left unused items in the side table: {error}");
        }
        Ok(sent)
    }

    /// Notes the parts that the commit would orphan if it were cut short, so that no Scan has to look for them.
    async fn stage_parts(&self, commit: &Commit) -> Result<CatalogItem<StagedParts>> {
        let staged = StagedParts { at: self.dynamo.clock().unix_seconds(), documents: commit.staged.clone() };
        let mut record = CatalogItem::absent(&commit.id);
        self.catalog_cache.catalog.swap(&mut record, Some(staged)).await.map_err(from_target)?;
        Deadline::note_unapplied();
        Ok(record)
    }

    /// If one is refused, its item has changed and the commit will be refused too.
    async fn mark(&self, marks: &[Action]) -> Result<()> {
        for mark in marks.chunks(1) {
            if let Outcome::Unknown { .. } = self.dynamo.apply(mark).await.map_err(from_target)? {
                self.dynamo.transact(mark).await.map_err(from_target)?;
            }
            Deadline::note_unapplied();
        }
        Ok(())
    }

    async fn send_actions(&self, edits: &[Edit], commit: &mut Commit) -> Result<CommitOutcome> {
        let dynamo = self.dynamo;
        loop {
            let outcome = match commit.needs_token || self.force_transactions.take_one() {
                true if commit.needs_token => dynamo.transact_or_conflict(&commit.actions).await,
                true => dynamo.transact(&commit.actions).await,
                false => dynamo.apply(&commit.actions).await,
            };
            let outcome = match outcome.map_err(from_target)? {
                Outcome::Unknown { cause, has_ended } => {
                    Box::pin(self.recover(edits, commit, &cause, has_ended)).await?
                }
                known => known,
            };
            let Outcome::Refused(mut refusals) = outcome else { return Ok(CommitOutcome::Applied) };

            let precondition = |refusal: &Refusal| &commit.preconditions[refusal.action];
            if let Some(at) =
                refusals.iter().position(|refusal| matches!(precondition(refusal), Precondition::Unchanged))
            {
                return Ok(CommitOutcome::Outdated(refusals.swap_remove(at).found));
            }
            let taken = refusals.iter().filter_map(|refusal| match precondition(refusal) {
                Precondition::Free(claim) => Some((claim, refusal.found.as_ref())),
                _ => None,
            });
            let taken = Vec::from_iter(taken);
            if self.reclaim(edits, &taken).await? {
                continue;
            }
            if let Some(duplicate) = Duplicate::among(edits, taken) {
                return Ok(CommitOutcome::Duplicate(duplicate));
            }
            // Only removals of entries that are not ours are left, and they need not be made.
            for refusal in refusals.iter().rev() {
                commit.actions.remove(refusal.action);
                commit.preconditions.remove(refusal.action);
            }
        }
    }

    /// Frees the claimed keys and values whose holder has expired or is gone, and says whether there were any.
    /// `taken` has the claims that failed, each with the item that was found at its key.
    pub(crate) async fn reclaim(
        &self,
        edits: &[Edit],
        taken: &[(&UniqueClaim, Option<&Item>)],
    ) -> Result<bool> {
        let mut has_freed = false;
        for (claim, found) in taken {
            let scrubber = Scrubber::new(self.catalog_cache, &edits[claim.edit].meta, ScrubMode::Reclaim);
            let Some(found) = found else { continue };
            match scrubber.reclaim(found, claim.index.is_some()).boxed().await {
                Ok(is_free) => has_freed |= is_free,
                Err(MaintenanceError::Superseded) => has_freed = true,
                Err(MaintenanceError::Impossible(error) | MaintenanceError::Failed(error)) => {
                    return Err(error);
                }
            }
        }
        Ok(has_freed)
    }

    /// Finds out what became of a lone put or delete, and finishes it if that is safe.
    async fn recover(
        &self,
        edits: &[Edit],
        commit: &Commit,
        cause: &str,
        has_ended: bool,
    ) -> Result<Outcome> {
        self.force_transactions.raise();
        let (dynamo, edit) = (self.dynamo, &edits[0]);
        let found = match (&edit.before, &edit.after) {
            // It is safe to send again: the condition on the revision lets only one of the two succeed.
            (Some(_), _) => match dynamo.transact(&commit.actions).await.map_err(from_target)? {
                Outcome::Refused(mut refusals) => refusals.remove(0).found,
                applied => return Ok(applied),
            },
            (None, after) => {
                let key = edit
                    .meta
                    .write
                    .key_of(after.as_ref().expect("an insert").as_doc())
                    .map_err(unstorable)?;
                match dynamo
                    .get(&edit.meta.tables.main, &key, Consistency::Strong)
                    .await
                    .map_err(from_target)?
                {
                    None if has_ended => return dynamo.transact(&commit.actions).await.map_err(from_target),
                    found => found,
                }
            }
        };
        let before = edit.before.as_ref().map(|row| row.revision.clone()).unwrap_or_default();
        match found.as_ref().and_then(|item| Revision::of(item).includes(&commit.id, &before)) {
            Some(true) => Ok(Outcome::Applied(None)),
            Some(false) => Ok(Outcome::Refused(vec![Refusal { action: 0, found }])),
            None => Err(in_doubt(cause)),
        }
    }

    async fn clean_up(
        &self,
        commit: &Commit,
        is_applied: bool,
        unused_entries: &[Action],
    ) -> Result<(), dynaport_dynamo::Error> {
        let dynamo = self.dynamo;
        if !is_applied {
            remove_entries(dynamo, unused_entries).await?;
            let removal = |part: &Write| {
                let (Change::Put(dynaport_layout::WireItem { key, .. }) | Change::Delete(key)) = &part.change;
                Write::delete(&part.table, key.clone())
            };
            return dynamo.write_all(&Vec::from_iter(commit.new_parts.iter().map(removal))).await;
        }
        remove_entries(dynamo, &commit.old_entries).await?;
        dynamo.write_all(&commit.old_parts).await
    }
}
