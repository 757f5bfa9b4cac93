//! From items to entries: each item gets the entries and the time of expiry that its document calls for.

use std::collections::BTreeMap;

use dynaport_dynamo::{Action, Consistency, Outcome};
use dynaport_layout::index::{EntryChange, EntrySet, IndexEntry, diff};
use dynaport_layout::side::Overflow;
use dynaport_layout::{Item, ItemKey, side};
use dynaport_mql::{Code, Error};
use futures::{StreamExt, TryStreamExt, stream};

use super::side_items::PART_READ_UNITS;
use super::stored::{DamagedItem, ExpectedState, ScrubbedItem};
use super::{ScrubMode, Scrubber};
use crate::exec::Reader;
use crate::maintain::build::MaintenanceError;

const ITEM_CONCURRENCY: usize = 16;

#[derive(PartialEq)]
enum ScrubStep {
    Done,
    /// An item was written concurrently, so the work has to start again from a new read.
    ReadAgain,
}

impl Scrubber<'_> {
    pub(super) async fn scrub_items(&self, page: Vec<Item>) -> Result<(), MaintenanceError> {
        self.count(|tally| tally.items += page.len() as u64);
        let mut items = Vec::with_capacity(page.len());
        for item in &page {
            items.push(self.examine(item).await?);
            if let (ScrubMode::Repair { .. }, Ok(Some(overflow))) = (self.mode, Overflow::of(item)) {
                self.claim_parts(&ItemKey::of(item).unwrap_or_default(), &overflow).await?;
            }
        }
        self.count_in(&items).await?;
        if let ScrubMode::Count = self.mode {
            return Ok(());
        }
        if !matches!(self.mode, ScrubMode::Backfill { .. }) {
            // Nearly all items have their entries, and one batch of reads rules those out.
            let wanted = items.iter().flat_map(|item| &item.wanted).flat_map(|wanted| wanted.supplied.keys());
            let found = self.read_entries(wanted.collect()).await?;
            items.retain(|item| {
                let is_right = |wanted: &ExpectedState| {
                    wanted.supplied.as_found_in(&found) == wanted.supplied
                        && self.corrected_expiry(item, wanted).is_none()
                };
                !item.wanted.as_ref().is_ok_and(is_right)
            });
        }
        // Neighbours in a scan share a partition. Shuffle them to spread the writes.
        self.meta.host.random.shuffle(&mut items);
        stream::iter(items)
            .map(Ok)
            .try_for_each_concurrent(ITEM_CONCURRENCY, |item| self.scrub(Some(item)))
            .await
    }

    /// A part that names another owner would be taken for an orphan.
    async fn claim_parts(&self, owner: &ItemKey, overflow: &Overflow) -> Result<(), MaintenanceError> {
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
    pub async fn scrub_item(&self, key: &ItemKey) -> Result<(), MaintenanceError> {
        let item = self.read(key).await?;
        self.count_in(item.as_slice()).await?;
        self.scrub(item).await
    }

    async fn scrub(&self, mut next: Option<ScrubbedItem>) -> Result<(), MaintenanceError> {
        while let Some(item) = next {
            let step = match &item.wanted {
                // Readers already hide it. Delete it, or it would reappear when its TTL index is dropped or changed.
                Ok(wanted) if wanted.has_expired && matches!(self.mode, ScrubMode::Backfill { .. }) => {
                    self.discard(&item).await?
                }
                Ok(wanted) => self.write_missing(&item, wanted).await?,
                Err(unfit) => self.handle_damage(&item, unfit).await?,
            };
            next = if step == ScrubStep::Done { None } else { self.read(&item.key).await? };
        }
        Ok(())
    }

    async fn read_entries(&self, keys: Vec<&ItemKey>) -> Result<BTreeMap<ItemKey, Item>, MaintenanceError> {
        self.charge(keys.len() as f64);
        Ok(self.catalog_cache.dynamo.get_all(&self.meta.tables.side, keys).await?)
    }

    async fn write_missing(
        &self,
        item: &ScrubbedItem,
        wanted: &ExpectedState,
    ) -> Result<ScrubStep, MaintenanceError> {
        // A backfill expects no entries, and saves the read. Its conditions catch any that are there.
        let mut found = EntrySet::default();
        if !matches!(self.mode, ScrubMode::Backfill { .. }) {
            found = wanted.supplied.as_found_in(&self.read_entries(wanted.supplied.keys().collect()).await?);
            // A dry run sends no conditions, so it has to check for itself that no writer came between its reads.
            if self.is_dry_run() && !self.is_unchanged(&item.key, Some(item)).await? {
                return Ok(ScrubStep::ReadAgain);
            }
        }
        let (mut missing, mut conflicting) = (Vec::new(), Vec::new());
        for change in diff(&found, &wanted.supplied) {
            match change {
                EntryChange::Replace { old, new } if old.owner != new.owner => conflicting.push(new),
                _ => missing.extend(change.after()),
            }
        }
        let mut correction = self.corrected_expiry(item, wanted);
        while !missing.is_empty() || correction.is_some() {
            let mut batch = missing.split_off(missing.len().saturating_sub(Action::MAX_TRANSACT_ITEMS - 1));
            let put = |entry: &&IndexEntry| {
                let ours_or_free = side::is_owned_by(&item.key).or_absent();
                Action::put(&self.meta.tables.side, self.entry_item(entry, item), ours_or_free)
            };
            let on_item = correction.clone().unwrap_or_else(|| self.unchanged(&item.key, Some(item)));
            let actions = Vec::from_iter([on_item].into_iter().chain(batch.iter().map(put)));
            match self.transact(&actions).await? {
                Outcome::Refused(refusals) if refusals[0].action == 0 => return Ok(ScrubStep::ReadAgain),
                Outcome::Refused(refusals) => {
                    conflicting.extend(refusals.iter().rev().map(|refusal| batch.remove(refusal.action - 1)));
                    missing.extend(batch);
                }
                _ => self.count(|tally| {
                    tally.entries_added += batch.len() as u64;
                    tally.expiries_corrected += u64::from(correction.take().is_some());
                }),
            }
        }
        for entry in conflicting {
            if self.resolve_conflict(item, entry).await? == ScrubStep::ReadAgain {
                return Ok(ScrubStep::ReadAgain);
            }
        }
        Ok(ScrubStep::Done)
    }

    /// Resolves an entry that this item should have and that names another item: it is stale, or a duplicate.
    async fn resolve_conflict(
        &self,
        item: &ScrubbedItem,
        wanted: &IndexEntry,
    ) -> Result<ScrubStep, MaintenanceError> {
        let (side_table, entry) = (&self.meta.tables.side, &wanted.key);
        let Some(found) = self.catalog_cache.dynamo.get(side_table, entry, Consistency::Strong).await? else {
            return Ok(ScrubStep::ReadAgain);
        };
        let Some(owner) = side::owner(&found) else {
            let problem = format!("the side table's item at {entry} is in the place of an entry; delete it");
            let error = Error::new(Code::OperationFailed, &problem);
            return self.report(&item.key, problem, error).map(|()| ScrubStep::Done);
        };
        if owner == item.key {
            return Ok(ScrubStep::Done);
        }
        let again = if self.is_dry_run() { ScrubStep::Done } else { ScrubStep::ReadAgain };
        match self.read(&owner).await? {
            Some(other_item) if other_item.keeps(entry) => match () {
                () if other_item.has_expired() || other_item.is_older_copy_of(item) => {
                    self.remove(&other_item).await.map(|_| again)
                }
                () if item.has_expired() || item.is_older_copy_of(&other_item) => self.discard(item).await,
                () => self.report_duplicate(item, &other_item, entry).await,
            },
            stale => {
                let put = Action::put(side_table, self.entry_item(wanted, item), side::is_owned_by(&owner));
                let mut actions = vec![put, self.unchanged(&item.key, Some(item))];
                actions.extend(self.owner_unchanged(&owner, stale.as_ref()));
                let is_applied = self.apply(&actions, |tally| tally.entries_added += 1).await?;
                Ok(if is_applied { ScrubStep::Done } else { again })
            }
        }
    }

    async fn report_duplicate(
        &self,
        item: &ScrubbedItem,
        other_item: &ScrubbedItem,
        entry: &ItemKey,
    ) -> Result<ScrubStep, MaintenanceError> {
        // If this item has changed since it was read, it may have given the value up before the other took it.
        let row = Reader::consistent(&self.catalog_cache.dynamo, self.meta).get(&item.key).await;
        let Some(row) = row.map_err(MaintenanceError::Failed)?.filter(|row| row.revision == item.revision)
        else {
            return Ok(ScrubStep::ReadAgain);
        };
        let mut indexes =
            self.meta.write.indexes().iter().filter(|index| side::is_entry_of(entry, &index.name));
        let Some((index, values)) =
            indexes.find_map(|index| Some((index, index.values_at(row.doc.as_doc(), entry)?)))
        else {
            return Ok(ScrubStep::ReadAgain);
        };
        let [id, other] = [item, other_item].map(|item| item.id().unwrap_or("?"));
        let problem = format!("_id {id}: it shares a unique value with _id {other}; change or delete one");
        let error = self.meta.duplicate_key(&index.name, &index.spec, &values);
        self.report(&item.key, problem, error).map(|()| ScrubStep::Done)
    }

    async fn handle_damage(
        &self,
        item: &ScrubbedItem,
        unfit: &DamagedItem,
    ) -> Result<ScrubStep, MaintenanceError> {
        match self.mode {
            // Only expiry times are being rewritten. An unreadable document has none, and must not block that.
            ScrubMode::Backfill { indexes: [] } => Ok(ScrubStep::Done),
            ScrubMode::Repair { options, .. } if options.discard_incomplete && unfit.lacks_parts => {
                self.discard(item).await
            }
            _ if !self.is_unchanged(&item.key, Some(item)).await? => Ok(ScrubStep::ReadAgain),
            _ => {
                let advice =
                    if unfit.lacks_parts { "; it may arrive when the other Region returns" } else { "" };
                self.report(&item.key, format!("{}{advice}", unfit.error), unfit.error.clone())
                    .map(|()| ScrubStep::Done)
            }
        }
    }

    async fn discard(&self, item: &ScrubbedItem) -> Result<ScrubStep, MaintenanceError> {
        Ok(if self.remove(item).await? { ScrubStep::Done } else { ScrubStep::ReadAgain })
    }
}
