//! Sending [checked](dynaport_layout::index::checked) entries: the new ones before their item, and the removals of
//! the old ones after it.

use std::sync::Arc;

use dynaport_dynamo::{Action, Deadline, Dynamo, Error, Outcome};
use dynaport_layout::index::{IndexEntry, checked};
use dynaport_layout::{Expression, Revision, side};
use futures::{StreamExt, TryStreamExt, stream};

use super::WRITE_CONCURRENCY;
use super::commit::{Commit, Precondition};

pub(crate) struct CheckedPut {
    pub table: Arc<str>,
    pub entry: IndexEntry,
    /// That of the item which is about to be written.
    pub revision: Revision,
}

enum PutOutcome {
    /// With the removal that takes it back, if no entry was there before.
    Done(Option<Action>),
    /// The entry there is another item's, and may be taken over only together with that item.
    Deferred(Action),
}

/// Puts the commit's new entries. Gives the removals to send if the commit is then refused.
pub(super) async fn put_entries(dynamo: &Dynamo, commit: &mut Commit) -> Result<Vec<Action>, Error> {
    let puts = stream::iter(std::mem::take(&mut commit.new_entries)).map(|put| put.send(dynamo));
    let outcomes: Vec<_> = puts.buffered(WRITE_CONCURRENCY).try_collect().await?;
    let mut removals = Vec::new();
    for outcome in outcomes {
        match outcome {
            PutOutcome::Done(removal) => removals.extend(removal),
            PutOutcome::Deferred(put) => commit.push(put, Precondition::None),
        }
    }
    Ok(removals)
}

/// A removal that is refused, or whose reply is lost, leaves at worst an entry that readers pass over.
pub(crate) async fn remove_entries(dynamo: &Dynamo, removals: &[Action]) -> Result<(), Error> {
    let removals = Vec::from_iter(removals.iter().map(|removal| dynamo.apply(std::slice::from_ref(removal))));
    stream::iter(removals).buffer_unordered(WRITE_CONCURRENCY).map_ok(drop).try_collect().await
}

impl CheckedPut {
    async fn send(self, dynamo: &Dynamo) -> Result<PutOutcome, Error> {
        let Self { table, entry, mut revision } = self;
        let mut is_in_doubt = false;
        loop {
            let put = |condition| Action::put(&table, entry.to_wire_at(&revision), condition);
            let put_alone = [put(checked::may_put(&entry, &revision)).returning_old()];
            // A transaction is retried until its outcome is known, or for as long as the retry policy allows.
            let outcome = if is_in_doubt {
                dynamo.transact(&put_alone).await?
            } else {
                dynamo.apply(&put_alone).await?
            };
            let found = match outcome {
                Outcome::Applied(old) => {
                    // Without its item it is no part of any answer, so the command may still be refused as a whole.
                    Deadline::note_unapplied();
                    let removal = || {
                        Action::delete(
                            &table,
                            entry.key.clone(),
                            checked::unchanged(side::is_owned_by(&entry.owner), &revision),
                        )
                    };
                    return Ok(PutOutcome::Done((old.is_none() && !is_in_doubt).then(removal)));
                }
                Outcome::Unknown { .. } => {
                    is_in_doubt = true;
                    continue;
                }
                Outcome::Refused(mut refusals) => refusals.remove(0).found.unwrap_or_default(),
            };
            let version = revision.version.max(Revision::of(&found).version) + 1;
            if side::owner(&found).as_ref() != Some(&entry.owner) {
                return Ok(PutOutcome::Deferred(put(Expression::default())));
            }
            // Whoever put it may take it back, so this write must put it too.
            revision.version = version;
        }
    }
}
