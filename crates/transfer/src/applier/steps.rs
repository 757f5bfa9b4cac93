//! The writes that turn what is stored into what is wanted, in an order that is safe to interrupt anywhere.
//!
//! After a crash the documents may have changed again, so the next attempt need not make the same writes. It has
//! to find everything that this one left, starting from `_id` alone. Two invariants hold between any two steps:
//!
//! - Where the table has an id map, it leads to every item.
//! - Every entry that names an item is one that the item's stored document calls for.
//!
//! So the entries are deleted first, then the item, then its entry in the id map. They are written in the reverse order.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use dynaport_dynamo::{CollectionTables, Write};
use dynaport_layout::index::{EntrySet, diff};
use dynaport_layout::side::Overflow;
use dynaport_layout::{Item, ItemKey};
use dynaport_mql::ID_INDEX;

use super::{Applier, StoredItem, TargetVersion};

#[derive(Default)]
pub(super) struct WriteSequence {
    /// Each list is written once the one before it has been.
    pub writes: [Vec<Write>; 5],
    /// The parts that are written or deleted. A crash can leave those with no item that points to them.
    pub parts: Vec<Overflow>,
}

impl WriteSequence {
    /// `side_items` has whatever the side table holds at the keys of the old and the new entries.
    pub fn new(
        applier: &Applier,
        versions: Vec<TargetVersion>,
        strays: &[ItemKey],
        stored_items: &BTreeMap<ItemKey, StoredItem>,
        side_items: &BTreeMap<ItemKey, Item>,
    ) -> Self {
        let CollectionTables { main, side } = &applier.tables;
        let has_id_map = applier.table.id_map().is_some();
        let mut steps = Self::default();
        let [before_items, delete_items, id_map, put_items, after_items] = &mut steps.writes;

        let stored = || versions.iter().filter_map(|version| Some((version, version.stored.as_ref()?)));
        let new_holders: BTreeMap<_, _> =
            stored().map(|(version, stored)| (&stored.item.key, &version.locator)).collect();
        let new_parts: HashSet<_> =
            stored().flat_map(|(_, stored)| &stored.parts).map(|part| &part.key).collect();
        let revised: BTreeSet<_> = versions.iter().filter_map(|version| version.locator.as_ref()).collect();
        let strays: HashSet<_> = strays.iter().collect();

        // The entries that belong to the items that are replaced or deleted.
        let mut outgoing = EntrySet::default();
        let mut stored_items = Vec::from_iter(stored_items);
        stored_items.sort_by_key(|(key, _)| *key);
        for (key, stored_item) in stored_items {
            let new_holder = new_holders.get(key);
            // An id map that is out of date can lead to another document, which then stays.
            let stays = stored_item.locator.as_ref().is_some_and(|locator| !revised.contains(locator));
            if stays && new_holder.is_none() && !strays.contains(key) {
                continue;
            }
            // A unique value may have passed to another document already, and that entry is not this item's to delete.
            let found = stored_item.entries.as_found_in(side_items);
            outgoing.extend(found.into_iter().filter(|entry| entry.owner == *key));
            if new_holder.is_none_or(|holder| has_id_map && **holder != stored_item.locator) {
                delete_items.push(Write::delete(main, key.clone()));
            }
            let old_parts = stored_item.overflow.iter().flat_map(Overflow::keys);
            let old_parts = old_parts.filter(|part| !new_parts.contains(part));
            after_items.extend(old_parts.map(|part| Write::delete(side, part)));
            steps.parts.extend(stored_item.overflow.clone());
        }

        let wanted: EntrySet = stored().flat_map(|(_, stored)| stored.entry_set()).collect();
        let mut found = wanted.as_found_in(side_items);
        found.extend(outgoing.iter().cloned());
        // The id map may have an entry for a deleted document even though no item has been found for it.
        let mut unmapped: BTreeSet<_> =
            revised.into_iter().filter(|locator| has_id_map && side_items.contains_key(locator)).collect();
        for change in diff(&found, &wanted) {
            match change.before().filter(|old| outgoing.contains(&old.key)) {
                Some(old) if &*old.index == ID_INDEX => drop(unmapped.insert(&old.key)),
                Some(old) => before_items.push(Write::delete(side, old.key.clone())),
                None => {}
            }
            if let Some(new) = change.after() {
                let step = if &*new.index == ID_INDEX { &mut *id_map } else { &mut *after_items };
                step.push(Write::put(side, new.to_wire()));
            }
        }
        let unmapped = unmapped.into_iter().filter(|locator| !wanted.contains(locator));
        id_map.extend(unmapped.map(|locator| Write::delete(side, locator.clone())));

        for stored in versions.into_iter().filter_map(|version| version.stored) {
            if !stored.parts.is_empty() {
                steps.parts.extend(Overflow::of(&stored.item.to_item()).ok().flatten());
                before_items.extend(stored.parts.into_iter().map(|part| Write::put(side, part)));
            }
            put_items.push(Write::put(main, stored.item));
        }
        steps
    }
}
