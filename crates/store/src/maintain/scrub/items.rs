//! From items to entries: each item gets the entries and the time of expiry that its document calls for.

use std::collections::HashMap;

use dynaport_dynamo::{Action, Consistency, Outcome};
use dynaport_layout::index::{EntryChange, EntrySet, IndexEntry, diff};
use dynaport_layout::side::Overflow;
use dynaport_layout::{Item, ItemKey, side};
use dynaport_mql::{Code, Error};
use futures::{StreamExt, TryStreamExt, stream};

use super::side_items::PART_READ_UNITS;
use super::stored::{StoredItem, Unfit, Wanted};
use super::{Purpose, Scrubber};
use crate::maintain::build::Stop;
use crate::read::Reader;

const ITEM_CONCURRENCY: usize = 16;

#[derive(PartialEq)]
enum Step {
    Done,
    /// Something changed under it.
    ReadAgain,
}

impl Scrubber<'_> {
    pub(super) async fn scrub_items(&self, page: Vec<Item>) -> Result<(), Stop> {
        self.count(|tally| tally.items += page.len() as u64);
        let mut items = Vec::with_capacity(page.len());
        for item in &page {
            items.push(self.examine(item).await?);
            if let (Purpose::Repair { .. }, Ok(Some(overflow))) = (self.purpose, Overflow::of(item)) {
                self.claim_parts(&ItemKey::of(item).unwrap_or_default(), &overflow).await?;
            }
        }
        if !matches!(self.purpose, Purpose::Backfill { .. }) {
            // Nearly all are right, and one batch of reads shows that.
            let wanted = items.iter().flat_map(|item| &item.wanted).flat_map(|wanted| wanted.supplied.keys());
            let found = self.read_entries(wanted.collect()).await?;
            items.retain(|item| {
                let is_right = |wanted: &Wanted| {
                    wanted.supplied.as_found_in(&found) == wanted.supplied
                        && self.corrected_expiry(item, wanted).is_none()
                };
                !item.wanted.as_ref().is_ok_and(is_right)
            });
        }
        // Neighbours in a scan share a partition.
        fastrand::shuffle(&mut items);
        stream::iter(items)
            .map(Ok)
            .try_for_each_concurrent(ITEM_CONCURRENCY, |item| self.scrub(Some(item)))
            .await
    }

    /// A part that names another owner would be taken for an orphan.
    async fn claim_parts(&self, owner: &ItemKey, overflow: &Overflow) -> Result<(), Stop> {
        let parts = Vec::from_iter(overflow.keys());
        self.charge(parts.len() as f64 * PART_READ_UNITS);
        let found = self.catalog_cache.dynamo.get_all(&self.meta.tables.side, &parts).await?;
        for (part, _) in found.into_iter().filter(|(_, part)| side::owner(part).as_ref() != Some(owner)) {
            let update = Action::update(&self.meta.tables.side, part, side::reassignment(owner));
            self.apply(&[update], |tally| tally.parts_corrected += 1).await?;
        }
        Ok(())
    }

    /// Gives the item at this key, if there is one, all that it lacks.
    pub async fn scrub_item(&self, key: &ItemKey) -> Result<(), Stop> {
        self.scrub(self.read(key).await?).await
    }

    async fn scrub(&self, mut next: Option<StoredItem>) -> Result<(), Stop> {
        while let Some(item) = next {
            let step = match &item.wanted {
                // It must not come back when its index is dropped or given a longer lifetime.
                Ok(wanted) if wanted.has_expired && matches!(self.purpose, Purpose::Backfill { .. }) => {
                    self.discard(&item).await?
                }
                Ok(wanted) => self.supply(&item, wanted).await?,
                Err(unfit) => self.deal_with_unfit(&item, unfit).await?,
            };
            next = if step == Step::Done { None } else { self.read(&item.key).await? };
        }
        Ok(())
    }

    async fn read_entries(&self, keys: Vec<&ItemKey>) -> Result<HashMap<ItemKey, Item>, Stop> {
        self.charge(keys.len() as f64);
        Ok(self.catalog_cache.dynamo.get_all(&self.meta.tables.side, keys).await?)
    }

    async fn supply(&self, item: &StoredItem, wanted: &Wanted) -> Result<Step, Stop> {
        // A backfill expects no entries, and saves the read. Its conditions catch any that are there.
        let mut found = EntrySet::default();
        if !matches!(self.purpose, Purpose::Backfill { .. }) {
            found = wanted.supplied.as_found_in(&self.read_entries(wanted.supplied.keys().collect()).await?);
            // A dry run sends no conditions, so it has to check for itself that no writer came between its reads.
            if self.is_dry_run() && !self.is_unchanged(&item.key, Some(item)).await? {
                return Ok(Step::ReadAgain);
            }
        }
        let (mut missing, mut contested) = (Vec::new(), Vec::new());
        for change in diff(&found, &wanted.supplied) {
            match change {
                EntryChange::Replace { old, new } if old.owner != new.owner => contested.push(new),
                _ => missing.extend(change.after()),
            }
        }
        let mut correction = self.corrected_expiry(item, wanted);
        while !missing.is_empty() || correction.is_some() {
            let mut batch = missing.split_off(missing.len().saturating_sub(Action::MAX_TRANSACT_ITEMS - 1));
            let put = |entry: &&IndexEntry| {
                let ours_or_free = side::is_owned_by(&item.key).or_absent();
                Action::put(&self.meta.tables.side, entry.to_wire(), ours_or_free)
            };
            let on_item = correction.clone().unwrap_or_else(|| self.unchanged(&item.key, Some(item)));
            let actions = Vec::from_iter([on_item].into_iter().chain(batch.iter().map(put)));
            match self.transact(&actions).await? {
                Outcome::Refused(refusals) if refusals[0].action == 0 => return Ok(Step::ReadAgain),
                Outcome::Refused(refusals) => {
                    contested.extend(refusals.iter().rev().map(|refusal| batch.remove(refusal.action - 1)));
                    missing.extend(batch);
                }
                _ => self.count(|tally| {
                    tally.entries_added += batch.len() as u64;
                    tally.expiries_corrected += u64::from(correction.take().is_some());
                }),
            }
        }
        for entry in contested {
            if self.contest(item, &entry.key).await? == Step::ReadAgain {
                return Ok(Step::ReadAgain);
            }
        }
        Ok(Step::Done)
    }

    /// Settles who gets an entry that names another item.
    async fn contest(&self, item: &StoredItem, entry: &ItemKey) -> Result<Step, Stop> {
        let side_table = &self.meta.tables.side;
        let Some(found) = self.catalog_cache.dynamo.get(side_table, entry, Consistency::Strong).await? else {
            return Ok(Step::ReadAgain);
        };
        let Some(owner) = side::owner(&found) else {
            let problem = format!("the side table's item at {entry} is in the place of an entry; delete it");
            let error = Error::new(Code::OperationFailed, &problem);
            return self.report(&item.key, problem, error).map(|()| Step::Done);
        };
        if owner == item.key {
            return Ok(Step::Done);
        }
        let again = if self.is_dry_run() { Step::Done } else { Step::ReadAgain };
        match self.read(&owner).await? {
            Some(rival) if rival.keeps(entry) => match () {
                () if rival.has_expired() || rival.is_older_copy_of(item) => {
                    self.remove(&rival).await.map(|_| again)
                }
                () if item.has_expired() || item.is_older_copy_of(&rival) => self.discard(item).await,
                () => self.report_duplicate(item, &rival, entry).await,
            },
            stale => {
                let put =
                    Action::put(side_table, side::entry(entry.clone(), &item.key), side::is_owned_by(&owner));
                let mut actions = vec![put, self.unchanged(&item.key, Some(item))];
                actions.extend(self.owner_unchanged(&owner, stale.as_ref()));
                let is_applied = self.apply(&actions, |tally| tally.entries_added += 1).await?;
                Ok(if is_applied { Step::Done } else { again })
            }
        }
    }

    async fn report_duplicate(
        &self,
        item: &StoredItem,
        rival: &StoredItem,
        entry: &ItemKey,
    ) -> Result<Step, Stop> {
        // Unless it is unchanged, it may have given the value up before the rival took it.
        let row = Reader::consistent(&self.catalog_cache.dynamo, self.meta).get(&item.key).await;
        let Some(row) = row.map_err(Stop::Failed)?.filter(|row| row.revision == item.revision) else {
            return Ok(Step::ReadAgain);
        };
        let mut indexes =
            self.meta.write.indexes().iter().filter(|index| side::is_entry_of(entry, &index.name));
        let Some((index, values)) =
            indexes.find_map(|index| Some((index, index.values_at(row.doc.as_doc(), entry)?)))
        else {
            return Ok(Step::ReadAgain);
        };
        let [id, other] = [item, rival].map(|item| item.id().unwrap_or("?"));
        let problem = format!("_id {id}: it shares a unique value with _id {other}; change or delete one");
        let error = self.meta.duplicate_key(&index.name, &index.spec, &values);
        self.report(&item.key, problem, error).map(|()| Step::Done)
    }

    async fn deal_with_unfit(&self, item: &StoredItem, unfit: &Unfit) -> Result<Step, Stop> {
        match self.purpose {
            // It expires at no known time, and must not keep an index from going.
            Purpose::Backfill { indexes: [] } => Ok(Step::Done),
            Purpose::Repair { options, .. } if options.discard_incomplete && unfit.lacks_parts => {
                self.discard(item).await
            }
            _ if !self.is_unchanged(&item.key, Some(item)).await? => Ok(Step::ReadAgain),
            _ => {
                let advice =
                    if unfit.lacks_parts { "; it may arrive when the other Region returns" } else { "" };
                self.report(&item.key, format!("{}{advice}", unfit.error), unfit.error.clone())
                    .map(|()| Step::Done)
            }
        }
    }

    async fn discard(&self, item: &StoredItem) -> Result<Step, Stop> {
        Ok(if self.remove(item).await? { Step::Done } else { Step::ReadAgain })
    }
}
