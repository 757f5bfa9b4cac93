//! Tells a real difference from a change that the follower has not applied yet.
//!
//! The verification takes a turn as the follower, catches up, and looks again while nothing writes to the
//! target. Then it catches up once more. A document that differed and has no event in that span is wrong.

use std::collections::{BTreeMap, HashSet};

use dynaport_assess::id::value_text;
use dynaport_layout::ItemKey;
use dynaport_mongo::Change;
use dynaport_mql::Namespace;
use dynaport_mql::raw::OwnedValue;

use super::findings::VerifyFindings;
use super::round::VerifyTask;
use super::{Difference, OnDifference, Problem, Verifier};
use crate::Error;
use crate::follow::Follower;

/// So many are rechecked in one turn.
pub(super) const MAX_SUSPECTS: usize = 10_000;

/// A document that changes during each of so many looks is left to the follower, which reads it back later.
const LOOKS: usize = 3;

/// What differed in the first comparison.
#[derive(Clone, Default)]
pub(super) struct Suspects {
    /// Documents of the source.
    pub ids: Vec<OwnedValue>,
    /// Those that the plan has no place for.
    pub rejected: Vec<OwnedValue>,
    pub items: Vec<ItemKey>,
    pub side_items: Vec<ItemKey>,
}

#[derive(Default)]
struct Judgement {
    differences: Vec<Difference>,
    /// How many documents have them.
    wrong: u64,
    changing: u64,
}

impl Suspects {
    pub fn count(&self) -> usize {
        self.ids.len() + self.rejected.len() + self.items.len() + self.side_items.len()
    }
}

impl Verifier<'_> {
    /// Takes each task's suspects, and enters what comes of them in its verdict.
    pub(super) async fn recheck_suspects(
        &self,
        tasks: &mut [VerifyTask],
        suspects: &mut [Suspects],
        findings: &mut VerifyFindings,
    ) -> Result<(), Error> {
        let Some(live) = self.live.filter(|_| suspects.iter().any(|suspects| suspects.count() > 0)) else {
            return Ok(());
        };
        live.turn(async |follower| {
            follower.catch_up(|_, _| {}).await?;
            for (task, suspects) in
                tasks.iter_mut().zip(suspects).filter(|(_, suspects)| suspects.count() > 0)
            {
                let Suspects { mut ids, rejected, items, side_items } = std::mem::take(suspects);
                let (namespace, documents) = (&self.rounds.each[task.collection].0, ids.len() as u64);
                let mut judgement = Judgement::default();
                ids.extend(
                    judge_items(follower, namespace, &items, &side_items, self.on_difference, &mut judgement)
                        .await?,
                );
                judge_documents(follower, namespace, ids, self.on_difference, &mut judgement).await?;
                // The follower keeps track of these from here on.
                follower.mend(namespace, rejected).await?;

                let verdict = &mut task.progress.verdict;
                if documents > 0 {
                    let left_wrong = if self.on_difference.repairs() { 0 } else { judgement.wrong };
                    verdict.verified += documents - left_wrong - judgement.changing;
                    verdict.changing += judgement.changing;
                }
                judgement
                    .differences
                    .into_iter()
                    .try_for_each(|difference| findings.enter(verdict, difference, self.on_difference))?;
            }
            Ok(())
        })
        .await
    }
}

/// Between two of the follower's batches, entries and parts must agree with the items, whatever the source does.
/// Gives the `_id`s of the items that must still be looked up in the source.
async fn judge_items(
    follower: &Follower<'_>,
    namespace: &Namespace,
    items: &[ItemKey],
    side_items: &[ItemKey],
    on_difference: OnDifference,
    judgement: &mut Judgement,
) -> Result<Vec<OwnedValue>, Error> {
    let Some(applier) = follower.applier(namespace) else { return Ok(Vec::new()) };
    let check_items = applier.check_items(applier.read(&applier.tables.main, items).await?).await?;
    let (reachable, strays): (Vec<_>, Vec<_>) =
        check_items.into_iter().partition(|checked_item| checked_item.is_reachable);
    let unaccounted = applier.unaccounted(applier.read(&applier.tables.side, side_items).await?).await?;

    let difference = |id: Option<&OwnedValue>, problem| Difference {
        namespace: namespace.clone(),
        id: id.map(|id| value_text(id.as_value())),
        problem,
    };
    let differences = &mut judgement.differences;
    differences.extend(
        strays
            .iter()
            .map(|stray| difference(stray.id.as_ref(), Problem::Extra { key: stray.key.to_string() })),
    );
    differences
        .extend(unaccounted.iter().map(|key| difference(None, Problem::ExtraEntry { key: key.to_string() })));
    if on_difference.repairs() {
        applier.remove_side_items(unaccounted).await?;
        applier.apply(Vec::new(), &Vec::from_iter(strays.into_iter().map(|stray| stray.key))).await?;
    }
    Ok(reachable.into_iter().filter_map(|checked_item| checked_item.id).collect())
}

async fn judge_documents(
    follower: &mut Follower<'_>,
    namespace: &Namespace,
    mut ids: Vec<OwnedValue>,
    on_difference: OnDifference,
    judgement: &mut Judgement,
) -> Result<(), Error> {
    for _ in 0..LOOKS {
        let Some(applier) = follower.applier(namespace) else { return Ok(()) };
        let mut differing = BTreeMap::<_, (OwnedValue, Vec<Difference>)>::new();
        for (id, difference) in follower.live.examine(applier, std::mem::take(&mut ids)).await? {
            differing.entry(applier.locator(id.as_value())).or_insert((id, Vec::new())).1.push(difference);
        }
        if differing.is_empty() {
            return Ok(());
        }
        let mut changed = HashSet::new();
        let caught_up = follower.catch_up(|follower, event| {
            if let (Change::Document(id), Some(applier)) = (&event.change, follower.applier(namespace))
                && event.namespace == *namespace
            {
                changed.extend(
                    Some(applier.locator(id.as_value())).filter(|locator| differing.contains_key(locator)),
                );
            }
        });
        caught_up.await?;

        let mut wrong = Vec::new();
        for (locator, (id, differences)) in differing {
            if changed.contains(&locator) {
                ids.push(id);
            } else {
                wrong.push(id);
                judgement.differences.extend(differences);
            }
        }
        judgement.wrong += wrong.len() as u64;
        if on_difference.repairs() {
            follower.mend(namespace, wrong).await?;
        }
    }
    judgement.changing = ids.len() as u64;
    Ok(())
}
