//! From a followed target back to its source: does any item belong to no document?
//!
//! The source keeps changing, so a list of its keys would be stale. Each item is looked up there as it is scanned.

use std::collections::{BTreeMap, HashSet};

use dynaport_dynamo::Segment;
use dynaport_layout::{Item, ItemKey};
use futures::{StreamExt, TryStreamExt, stream};

use super::Verifier;
use super::findings::VerifyFindings;
use super::recheck::{MAX_SUSPECTS, Suspects};
use super::round::{VerifyTask, Workers};
use crate::applier::Applier;
use crate::follow::LiveMigration;
use crate::{CopyTally, Error};

const SEGMENT_CONCURRENCY: usize = 8;

impl Verifier<'_> {
    pub(super) async fn check_segments(
        &self,
        live: &LiveMigration<'_>,
        workers: &mut Workers,
        tallies: &[CopyTally],
        findings: &mut VerifyFindings,
    ) -> Result<(), Error> {
        let items = tallies.iter().map(|tally| tally.documents + tally.entries).sum();
        self.context.observer.begin("Checking for extras", Some(items), 0);
        let appliers: Vec<_> = self
            .job
            .collections
            .iter()
            .map(|collection| Applier::new(self.context, self.catalog, collection.table.clone()))
            .collect();
        while let Some(mut tasks) = workers.claim(SEGMENT_CONCURRENCY).await? {
            let scan = |(number, task): (usize, &VerifyTask)| {
                let (applier, (_, round)) = (&appliers[task.collection], &self.rounds.each[task.collection]);
                let place = task.place - round.ranges.len();
                let is_side = place % 2 == 1;
                let table = if is_side { &applier.tables.side } else { &applier.tables.main };
                let pages = self.context.dynamo.scan(table, Segment::new((place / 2) as u16, round.segments));
                let sift = move |page: Vec<Item>| async move {
                    self.context.observer.advance(page.len() as u64);
                    let items =
                        page.into_iter().filter_map(|item| Some((ItemKey::of(&item)?, item))).collect();
                    Ok((
                        number,
                        is_side,
                        if is_side {
                            applier.unaccounted(items).await?
                        } else {
                            unwanted(live, applier, items).await?
                        },
                    ))
                };
                pages.err_into::<Error>().and_then(sift).boxed_local()
            };
            let mut pages = stream::select_all(tasks.iter().enumerate().map(scan));
            let mut suspects = vec![Suspects::default(); tasks.len()];
            while let Some((number, is_side, keys)) = pages.try_next().await? {
                let Suspects { items, side_items, .. } = &mut suspects[number];
                if is_side { side_items } else { items }.extend(keys);
                if suspects.iter().map(Suspects::count).sum::<usize>() >= MAX_SUSPECTS {
                    self.recheck_suspects(&mut tasks, &mut suspects, findings).await?;
                }
            }
            self.recheck_suspects(&mut tasks, &mut suspects, findings).await?;
            findings.sync()?;
            for task in &mut tasks {
                workers.save(task, true).await?;
            }
        }
        Ok(())
    }
}

/// The items that their `_id` does not lead to, or whose `_id` the source lacks.
async fn unwanted(
    live: &LiveMigration<'_>,
    applier: &Applier,
    items: BTreeMap<ItemKey, Item>,
) -> Result<Vec<ItemKey>, Error> {
    let mut check_items = applier.check_items(items).await?;
    let ids: Vec<_> = check_items
        .iter()
        .filter(|checked_item| checked_item.is_reachable)
        .filter_map(|checked_item| checked_item.id.clone())
        .collect();
    let found = live.replica.existing(applier.namespace(), &ids).await?;
    let existing: HashSet<_> =
        found.documents.iter().filter_map(|document| applier.locator(document.get("_id")?)).collect();
    check_items.retain(|checked_item| {
        let locator = checked_item.id.as_ref().and_then(|id| applier.locator(id.as_value()));
        !checked_item.is_reachable || locator.is_none_or(|locator| !existing.contains(&locator))
    });
    Ok(check_items.into_iter().map(|checked_item| checked_item.key).collect())
}
