//! The writes that turn what is there into what is wanted, in an order that may be cut short anywhere.
//!
//! After a crash the documents may have changed again, so the next attempt cannot count on making the same
//! writes. It has to find all that this one left, starting from `_id`. So at every point the id map leads
//! to each item, and each item accounts for the entries that name it. Things go from the leaves inwards,
//! and come from the root outwards.

use std::collections::{HashMap, HashSet};

use dynaport_dynamo::{CollectionTables, Write};
use dynaport_layout::side::{self, Overflow};
use dynaport_layout::{Item, ItemKey, WireItem};

use super::{Applier, Revision, StoredItem};

#[derive(Default)]
pub(super) struct Steps {
    /// Each list is written once the one before it has been.
    pub writes: [Vec<Write>; 5],
    /// The parts that come or go. A crash can leave those with no item that points to them.
    pub parts: Vec<Overflow>,
}

impl Steps {
    pub fn new(
        applier: &Applier,
        revisions: Vec<Revision>,
        strays: &[ItemKey],
        stored_items: &HashMap<ItemKey, StoredItem>,
        found: &HashMap<ItemKey, Item>,
    ) -> Self {
        let CollectionTables { main, side } = &applier.tables;
        let mut steps = Self::default();
        let [before, vacate, map, items, after] = &mut steps.writes;

        let stored = || revisions.iter().filter_map(|revision| Some((revision, revision.stored.as_ref()?)));
        let takers: HashMap<_, _> =
            stored().map(|(revision, stored)| (&stored.item.key, &revision.locator)).collect();
        let wanted: HashMap<&ItemKey, &WireItem> = stored()
            .flat_map(|(_, stored)| stored.entries.iter().map(|(_, entry)| entry).chain(&stored.parts))
            .map(|item| (&item.key, item))
            .collect();
        let revised: HashSet<_> = revisions.iter().filter_map(|revision| revision.locator.as_ref()).collect();
        let strays: HashSet<_> = strays.iter().collect();
        let is_right = |key: &ItemKey| {
            found.get(key).zip(wanted.get(key)).is_some_and(|(found, wanted)| *found == wanted.to_item())
        };
        let has_id_map = applier.table.id_map().is_some();
        let mut unmapped: HashSet<_> =
            revised.iter().copied().filter(|key| has_id_map && found.contains_key(key)).collect();

        for (key, stored_item) in stored_items {
            let taker = takers.get(key);
            // An id map that is out of date can lead to another document, which then stays.
            let stays = stored_item.locator.as_ref().is_some_and(|locator| !revised.contains(locator));
            if stays && taker.is_none() && !strays.contains(key) {
                continue;
            }
            // A unique value may have passed to another document already.
            let is_its_own = |entry: &&ItemKey| found.get(entry).and_then(side::owner).as_ref() == Some(key);
            for entry in stored_item.entries.iter().filter(is_its_own) {
                if stored_item.locator.as_ref() == Some(entry) {
                    unmapped.insert(entry);
                } else if !is_right(entry) {
                    before.push(Write::delete(side, entry.clone()));
                }
            }
            if taker.is_none_or(|taker| has_id_map && **taker != stored_item.locator) {
                vacate.push(Write::delete(main, key.clone()));
            }
            let parts = stored_item.overflow.iter().flat_map(Overflow::keys);
            after.extend(
                parts.filter(|part| !wanted.contains_key(part)).map(|part| Write::delete(side, part)),
            );
            steps.parts.extend(stored_item.overflow.clone());
        }
        unmapped.retain(|entry| !wanted.contains_key(entry));
        map.extend(unmapped.into_iter().map(|entry| Write::delete(side, entry.clone())));

        let right: HashSet<_> = wanted.keys().filter(|key| is_right(key)).map(|&key| key.clone()).collect();
        for Revision { locator, stored } in revisions {
            let Some(stored) = stored else { continue };
            if !stored.parts.is_empty() {
                steps.parts.extend(Overflow::of(&stored.item.to_item()).ok().flatten());
                before.extend(stored.parts.into_iter().map(|part| Write::put(side, part)));
            }
            items.push(Write::put(main, stored.item));
            for (_, entry) in stored.entries.into_iter().filter(|(_, entry)| !right.contains(&entry.key)) {
                let step = if locator.as_ref() == Some(&entry.key) { &mut *map } else { &mut *after };
                step.push(Write::put(side, entry));
            }
        }
        steps
    }
}
