//! Sends a commit so that it is applied at most once, and says what became of it.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use dynaport_catalog::log::Log;
use dynaport_catalog::{CatalogItem, StagedParts};
use dynaport_dynamo::{Action, Change, Consistency, Deadline, Dynamo, Outcome, Refusal, Write};
use dynaport_layout::{Item, Observed, Revision};
use dynaport_mql::Namespace;
use futures::FutureExt;

use super::checked::{put_entries, remove_entries};
use super::commit::{Commit, Edit, Precondition, UniqueClaim};
use super::duplicate::Duplicate;
use crate::Result;
use crate::catalog_cache::CatalogCache;
use crate::error::{from_target, in_doubt};
use crate::maintain::build::MaintenanceError;
use crate::maintain::scrub::{ScrubMode, Scrubber};
use crate::transaction::{Lock, aborted_elsewhere};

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

pub(crate) enum Attempt {
    Done(CommitOutcome),
    /// Nothing was applied. The commit may be made again, once this is out of the way.
    Blocked(Obstacle),
}

pub(crate) enum Obstacle {
    /// It is enough to begin again: a collection was redefined, or the commit needs a later time.
    Overtaken,
    /// See [`Commit::news`].
    News(Vec<(Namespace, Observed)>),
    Lock(Lock),
    /// It takes more than one request.
    TooLarge,
    /// See [`Precondition::Fence`].
    Fenced,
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
    pub(super) async fn send(&self, edits: &[Edit], mut commit: Commit) -> Result<Attempt> {
        if let Some(claim) = &commit.clash {
            let duplicate = Duplicate::among(edits, [(claim, None)]).expect("there is one");
            return Ok(Attempt::Done(CommitOutcome::Duplicate(duplicate)));
        }
        if !commit.fits() {
            return Ok(Attempt::Blocked(Obstacle::TooLarge));
        }
        let (mut unused_entries, mut record) = (Vec::new(), None);
        if !commit.staged.is_empty() {
            record = Some(Box::pin(self.stage_parts(&commit)).await?);
        }
        if !commit.moves.is_empty() {
            Box::pin(self.flag_moves(&commit.moves)).await?;
        }
        let sent = if commit.new_parts.is_empty() && commit.new_entries.is_empty() {
            self.send_actions(edits, &mut commit).await?
        } else {
            let side_items_first = async {
                self.dynamo.write_all(&commit.new_parts).await.map_err(from_target)?;
                unused_entries = put_entries(self.dynamo, &mut commit).await.map_err(from_target)?;
                if !commit.fits() {
                    return Ok(Attempt::Blocked(Obstacle::TooLarge));
                }
                self.send_actions(edits, &mut commit).await
            };
            let sent = tokio::time::timeout(STAGED_WRITE_TIMEOUT, Box::pin(side_items_first)).await;
            sent.map_err(|_| in_doubt("DynamoDB took too long over a document's parts or entries"))??
        };
        // Cleaning up only frees storage, so a failure here does not fail the write.
        let clean_up = async {
            self.clean_up(&commit, matches!(sent, Attempt::Done(CommitOutcome::Applied)), &unused_entries)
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
    async fn flag_moves(&self, updates: &[Action]) -> Result<()> {
        for update in updates {
            self.dynamo.apply_idempotent(update.clone()).await.map_err(from_target)?;
            Deadline::note_unapplied();
        }
        Ok(())
    }

    async fn send_actions(&self, edits: &[Edit], commit: &mut Commit) -> Result<Attempt> {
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
            let Outcome::Refused(mut refusals) = outcome else {
                return Ok(Attempt::Done(CommitOutcome::Applied));
            };

            let precondition = |refusal: &Refusal| &commit.preconditions[refusal.action];
            if refusals.iter().any(|refusal| matches!(precondition(refusal), Precondition::Undecided)) {
                return Err(aborted_elsewhere());
            }
            if let Some(lock) = Lock::among(&commit.actions, &refusals).filter(|_| commit.mark.is_none()) {
                return Ok(Attempt::Blocked(Obstacle::Lock(lock)));
            }
            if let Some(at) =
                refusals.iter().position(|refusal| matches!(precondition(refusal), Precondition::Unchanged))
            {
                return Ok(Attempt::Done(CommitOutcome::Outdated(refusals.swap_remove(at).found)));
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
                return Ok(Attempt::Done(CommitOutcome::Duplicate(duplicate)));
            }
            for refusal in &refusals {
                return Ok(Attempt::Blocked(match precondition(refusal) {
                    Precondition::Fence => Obstacle::Fenced,
                    Precondition::CappedHead => Obstacle::Overtaken,
                    Precondition::FreedEarlier => {
                        refusal
                            .found
                            .iter()
                            .for_each(|found| dynamo.host().observe_micros(Log::time_freed(found)));
                        Obstacle::Overtaken
                    }
                    _ => continue,
                }));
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
        let found = match &edit.before {
            // It is safe to send again: the condition on the revision lets only one of the two succeed.
            before if before.is_some() || commit.mark.is_some() => {
                match dynamo.transact(&commit.actions).await.map_err(from_target)? {
                    Outcome::Refused(mut refusals) => refusals.remove(0).found,
                    applied => return Ok(applied),
                }
            }
            _ => {
                let key = edit.key_after()?.expect("it is an insert");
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
        match found.as_ref().and_then(|item| Revision::of(item).includes(edit.id_in(&commit.id), &before)) {
            // Nothing is left to do, whoever has deleted it.
            None if commit.mark.is_some() && edit.after.is_none() => Ok(Outcome::Applied(None)),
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
