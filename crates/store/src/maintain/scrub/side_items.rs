//! From the side table to the items: stale entries, orphaned parts and unused counters are removed.

use std::collections::BTreeMap;
use std::time::Duration;

use dynaport_catalog::LooseParts;
use dynaport_dynamo::{Action, Consistency};
use dynaport_layout::counter::StoredCount;
use dynaport_layout::index::checked;
use dynaport_layout::names::PARTS;
use dynaport_layout::side::{self, Overflow};
use dynaport_layout::{Expression, Item, ItemKey, Revision};

use super::stored::ScrubbedItem;
use super::{ScrubMode, Scrubber};
use crate::maintain::build::MaintenanceError;

pub(super) const PART_READ_UNITS: f64 = 96.0;

impl Scrubber<'_> {
    pub(super) async fn scrub_side_items(&self, page: Vec<Item>) -> Result<(), MaintenanceError> {
        let owned = page.iter().filter_map(|item| ItemKey::of(item).zip(side::owner(item)));
        let (parts, entries): (Vec<_>, Vec<_>) = owned.partition(|(key, _)| side::is_part(key));
        self.charge(parts.len() as f64 * PART_READ_UNITS + entries.len() as f64 / 32.0);
        for (part, owner) in parts.into_iter().filter(|_| !self.awaits_replication()) {
            self.scrub_part(part, &owner).await?;
        }
        self.remove_unused_counters(page.iter().filter_map(StoredCount::of)).await?;
        self.scrub_entries(entries).await
    }

    /// Removes those of these entries, each with its owner, that are there and should not be.
    pub async fn scrub_entries(&self, entries: Vec<(ItemKey, ItemKey)>) -> Result<(), MaintenanceError> {
        let owners = Vec::from_iter(entries.iter().map(|(_, owner)| owner).filter(|owner| self.fits(owner)));
        let mut items = BTreeMap::new();
        for (key, item) in self.catalog_cache.dynamo.get_all(&self.meta.tables.main, owners).await? {
            self.charge(1.0);
            items.insert(key, self.examine(&item).await?);
        }
        for (entry, owner) in &entries {
            if self.is_stale(entry, items.get(owner)) {
                while !self.remove_if_stale(entry, owner).await? {}
            }
        }
        Ok(())
    }

    /// Frees an item's key, or the value of a unique index, whose holder has expired, is gone or has given it up.
    /// `found` is the item or entry at that key. True if the write that wants it is worth another try.
    pub async fn reclaim(&self, found: &Item, is_entry: bool) -> Result<bool, MaintenanceError> {
        let key = ItemKey::of(found).unwrap_or_default();
        let holder = match side::owner(found).filter(|_| is_entry) {
            Some(owner) => match self.read(&owner).await? {
                holder if self.is_stale(&key, holder.as_ref()) => {
                    return self.remove_if_stale(&key, &owner).await.map(|_| true);
                }
                holder => holder,
            },
            None if is_entry || !self.meta.hides_expired() => None,
            None => Some(self.examine(found).await?),
        };
        match holder.filter(ScrubbedItem::has_expired) {
            Some(expired) => self.remove(&expired).await.map(|_| true),
            None => Ok(false),
        }
    }

    /// After a forced failover, a part's item or an index's definition may still be in the Region that was lost.
    pub(super) fn awaits_replication(&self) -> bool {
        matches!(self.mode, ScrubMode::Repair { options, .. } if options.awaits_replication)
            || self.catalog_cache.awaits_replication()
    }

    fn is_stale(&self, entry: &ItemKey, owner: Option<&ScrubbedItem>) -> bool {
        match self.meta.write.entry_indexes().any(|index| side::is_entry_of(entry, &index.name)) {
            true => !owner.is_some_and(|item| item.keeps(entry)),
            false => !self.awaits_replication(),
        }
    }

    /// False if something changed meanwhile.
    async fn remove_if_stale(&self, entry: &ItemKey, owner: &ItemKey) -> Result<bool, MaintenanceError> {
        let (item, table) = (self.read(owner).await?, &self.meta.tables.side);
        let found = self.catalog_cache.dynamo.get(table, entry, Consistency::Strong).await?;
        if !self.is_stale(entry, item.as_ref())
            || found.as_ref().and_then(side::owner).as_ref() != Some(owner)
        {
            return Ok(true);
        }
        let (put_by, now) = (
            found.as_ref().map(Revision::of).unwrap_or_default(),
            Duration::from_secs(self.meta.host.clock.unix_seconds()),
        );
        let precedes_item =
            |index: &dynaport_layout::Index| !index.spec.unique && side::is_entry_of(entry, &index.name);
        if self.meta.write.entry_indexes().any(precedes_item)
            && checked::may_be_pending(&put_by, item.as_ref().map(|item| &item.revision), now)
        {
            return Ok(true);
        }
        if self.is_dry_run() && !self.is_unchanged(owner, item.as_ref()).await? {
            return Ok(false);
        }
        let removal =
            Action::delete(table, entry.clone(), checked::unchanged(side::is_owned_by(owner), &put_by));
        let actions = Vec::from_iter([removal].into_iter().chain(self.owner_unchanged(owner, item.as_ref())));
        self.apply(&actions, |tally| tally.entries_removed += 1).await
    }

    pub async fn scrub_part(&self, part: ItemKey, owner: &ItemKey) -> Result<(), MaintenanceError> {
        let (tables, made_at) = (&self.meta.tables, side::made_at(&part));
        let now = self.meta.host.clock.unix_seconds();
        // Parts are written before their item, so a young part without an item is no orphan yet.
        if !self.fits(owner)
            || made_at.is_some_and(|made_at| made_at.saturating_add(checked::LONGEST_WRITE.as_secs()) > now)
        {
            return Ok(());
        }
        let item = self.get(owner).await?;
        let is_orphan = match item.as_ref().map(Overflow::of) {
            None | Some(Ok(None)) => true,
            Some(Ok(Some(overflow))) => overflow.keys().all(|kept| kept != part),
            // Its parts may be all that is left of a damaged item's document.
            Some(Err(_)) => false,
        };
        if !is_orphan {
            return Ok(());
        }
        let mut actions = vec![Action::delete(&tables.side, part, side::is_owned_by(owner))];
        if made_at.is_none() {
            // A copy names parts by a hash of the document, so a follower or a repair may be writing these same keys
            // again. Delete them only if neither the item nor the record of loose parts says so.
            let unchanged =
                item.as_ref().map_or_else(Expression::absent, |item| Revision::of(item).unchanged());
            let parts = item.as_ref().and_then(|item| item.get(PARTS)?.as_text());
            actions.push(Action::check(&tables.main, owner.clone(), unchanged.and_text(PARTS, parts)));
            actions.push(self.catalog_cache.catalog.require_absent::<LooseParts>(&self.meta.namespace));
        }
        self.apply(&actions, |tally| tally.parts_removed += 1).await.map(drop)
    }
}
