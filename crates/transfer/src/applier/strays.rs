//! Checks that a collection's items and side items agree with each other. That needs no look at the source, so it
//! works however fast the source changes.

use std::collections::{BTreeMap, HashSet};

use dynaport_dynamo::Write;
use dynaport_layout::counter::is_counter;
use dynaport_layout::side::Overflow;
use dynaport_layout::{Item, ItemKey};
use dynaport_mql::raw::OwnedValue;

use super::Applier;
use crate::Error;

/// An item of the main table.
pub(crate) struct CheckedItem {
    pub key: ItemKey,
    /// Unset if the item cannot be read.
    pub id: Option<OwnedValue>,
    /// Whether its `_id` leads to it. If not, no change to the source will ever touch it.
    pub is_reachable: bool,
}

impl Applier {
    pub async fn check_items(&self, items: BTreeMap<ItemKey, Item>) -> Result<Vec<CheckedItem>, Error> {
        let stored_items = self.stored_items(items).await?;
        let locators = stored_items.values().filter_map(|stored_item| stored_item.locator.as_ref());
        let map = self.read(&self.tables.side, locators.filter(|_| self.table.id_map().is_some())).await?;
        let check_items = stored_items.into_iter().map(|(key, stored_item)| {
            let home = stored_item.locator.and_then(|locator| self.home(&locator, &map));
            CheckedItem {
                is_reachable: stored_item.is_in_place && home.as_ref() == Some(&key),
                key,
                id: stored_item.id,
            }
        });
        Ok(check_items.collect())
    }

    /// The side items that are neither an entry nor a part of the item that they name.
    pub async fn unaccounted(&self, side_items: BTreeMap<ItemKey, Item>) -> Result<Vec<ItemKey>, Error> {
        let side_items = side_items.into_iter().filter(|(key, _)| !is_counter(key));
        let owned: Vec<_> = side_items.map(|(key, item)| (key, self.owner(&item))).collect();
        let owners =
            self.read(&self.tables.main, owned.iter().filter_map(|(_, owner)| owner.as_ref())).await?;
        let mut accounted = HashSet::new();
        for (owner, stored_item) in self.stored_items(owners).await? {
            let keys = stored_item
                .entries
                .keys()
                .cloned()
                .chain(stored_item.overflow.iter().flat_map(Overflow::keys));
            accounted.extend(keys.map(|key| (key, Some(owner.clone()))));
        }
        Ok(owned.into_iter().filter(|owned| !accounted.contains(owned)).map(|(key, _)| key).collect())
    }

    /// Those of the locators at which an item or an entry of the id map exists.
    pub async fn traces(&self, locators: &[ItemKey]) -> Result<HashSet<ItemKey>, Error> {
        let table = if self.table.id_map().is_some() { &self.tables.side } else { &self.tables.main };
        Ok(self.read(table, locators).await?.into_keys().collect())
    }

    pub async fn remove_side_items(&self, keys: Vec<ItemKey>) -> Result<(), Error> {
        self.write(&Vec::from_iter(keys.into_iter().map(|key| Write::delete(&self.tables.side, key)))).await
    }
}
