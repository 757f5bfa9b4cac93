//! Makes a collection's tables hold given versions of some documents, whatever they held before.
//!
//! It reads what is there and writes the difference, with no condition but the fence. So it must be the
//! only writer. A document's writes may not fit in one transaction, so their order matters: see [`steps`].

mod parts;
mod steps;
mod strays;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use dynaport_catalog::Catalog;
use dynaport_dynamo::limits::MAX_BATCH_GET_KEYS;
use dynaport_dynamo::{CollectionTables, Dynamo, Write};
use dynaport_layout::index::EntrySet;
use dynaport_layout::side::{self, Overflow};
use dynaport_layout::{Item, ItemKey, Revision, Stored, Table};
use dynaport_mql::Namespace;
use dynaport_mql::raw::{Doc, OwnedValue, Value};
use futures::{StreamExt, TryStreamExt, stream};

pub(crate) use parts::sweep_loose_parts;

use crate::observations::Observations;
use crate::{Context, Error};
use steps::WriteSequence;

const REQUEST_CONCURRENCY: usize = 32;

/// Each may take 16 MB of memory.
const LARGE_DOCUMENTS_PER_BATCH: usize = 4;

pub(crate) struct Applier {
    dynamo: Dynamo,
    catalog: Catalog,
    pub table: Table,
    pub tables: CollectionTables,
    /// Whether the side table has any items. Unset until that is first asked.
    has_side_items: Cell<Option<bool>>,
    observations: RefCell<Observations>,
}

/// What one document is to become; see [`Applier::version`].
pub(crate) struct TargetVersion {
    /// See [`Table::locator`].
    locator: Option<ItemKey>,
    /// Unset if it is to be gone.
    stored: Option<Stored>,
}

/// An item that is in the table, and what belongs to it.
#[derive(Default)]
struct StoredItem {
    /// Unset if the item cannot be read.
    id: Option<OwnedValue>,
    locator: Option<ItemKey>,
    /// Whether the plan gives its document this key.
    is_in_place: bool,
    entries: EntrySet,
    overflow: Option<Overflow>,
}

impl Applier {
    /// It can write only if the catalog has a fence, as it has under a follower's or a verification's lease.
    pub fn new(context: &Context, catalog: &Catalog, table: Table) -> Self {
        let (dynamo, tables) = (context.dynamo.clone(), context.tables(table.plan()));
        let observations = Observations::new(&table).into();
        Self {
            dynamo,
            catalog: catalog.clone(),
            table,
            tables,
            has_side_items: Cell::new(None),
            observations,
        }
    }

    /// For a document and its items, or for its removal.
    pub fn version(&self, locator: Option<ItemKey>, document: Option<(&[u8], Stored)>) -> TargetVersion {
        document.iter().for_each(|(bson, _)| self.observations.borrow_mut().look_at(&self.table, bson));
        TargetVersion { locator, stored: document.map(|(_, stored)| stored) }
    }

    pub fn namespace(&self) -> &Namespace {
        &self.table.plan().namespace
    }

    pub fn locator(&self, id: Value<'_>) -> Option<ItemKey> {
        self.table.locator(id)
    }

    /// Applies revisions of which no two want the same key, and removes the items at `strays`.
    ///
    /// A revision displaces any other document that has its key or one of its unique values.
    pub async fn apply(&self, versions: Vec<TargetVersion>, strays: &[ItemKey]) -> Result<(), Error> {
        let stored = || versions.iter().filter_map(|version| version.stored.as_ref());
        let locators = || versions.iter().filter_map(|version| version.locator.as_ref());
        if stored().any(|stored| !stored.parts.is_empty() || !stored.entries.is_empty()) {
            self.has_side_items.set(Some(true));
        }
        let (mut side, mut stored_items) = (BTreeMap::new(), BTreeMap::new());
        if !strays.is_empty() || self.has_side_items().await? {
            let entries = stored().flat_map(|stored| &stored.entries).map(|entry| &entry.key);
            let mapped = locators().filter(|_| self.table.id_map().is_some());
            let asked: BTreeSet<_> = entries.chain(mapped).collect();
            side = self.read(&self.tables.side, asked.iter().copied()).await?;

            let homes: Vec<_> = locators().filter_map(|locator| self.home(locator, &side)).collect();
            let keys = stored().map(|stored| &stored.item.key).chain(&homes).chain(strays);
            stored_items = self.stored_items(self.read(&self.tables.main, keys).await?).await?;

            let theirs = stored_items.values().flat_map(|stored_item| stored_item.entries.keys());
            side.extend(self.read(&self.tables.side, theirs.filter(|key| !asked.contains(key))).await?);
        } else {
            // With no entries or parts to keep up, each document is a single item, so nothing need be read first.
            let deleted = versions.iter().filter(|version| version.stored.is_none());
            for key in deleted.filter_map(|version| version.locator.clone()) {
                stored_items.insert(key.clone(), StoredItem { locator: Some(key), ..StoredItem::default() });
            }
        }
        self.record_observations().await?;
        let steps = WriteSequence::new(self, versions, strays, &stored_items, &side);
        self.guarding_parts(steps.parts, async {
            for writes in &steps.writes {
                self.write(writes).await?;
            }
            Ok(())
        })
        .await
    }

    /// Returns once gateways know what the versions so far show.
    async fn record_observations(&self) -> Result<(), Error> {
        let mut observations = self.observations.borrow().clone();
        if observations.record(&self.catalog).await? {
            self.catalog.publish().await?;
        }
        self.observations.borrow_mut().recorded_by(&observations);
        Ok(())
    }

    /// The key of the item that a locator leads to.
    fn home(&self, locator: &ItemKey, side: &BTreeMap<ItemKey, Item>) -> Option<ItemKey> {
        match self.table.id_map() {
            Some(_) => self.owner(side.get(locator)?),
            None => Some(locator.clone()),
        }
    }

    /// The key of the item that a side item names. `None` if that cannot be a key of this table.
    fn owner(&self, side_item: &Item) -> Option<ItemKey> {
        side::owner(side_item)
            .filter(|owner| owner.is_valid() && owner.sort.is_none() == self.table.key().sort.is_empty())
    }

    async fn has_side_items(&self) -> Result<bool, Error> {
        let has_any = match self.has_side_items.get() {
            Some(has_any) => has_any,
            None => self.table.has_entries() || !self.dynamo.is_empty(&self.tables.side).await?,
        };
        self.has_side_items.set(Some(has_any));
        Ok(has_any)
    }

    async fn stored_items(
        &self,
        items: BTreeMap<ItemKey, Item>,
    ) -> Result<BTreeMap<ItemKey, StoredItem>, Error> {
        let describe = async |(key, item): (ItemKey, Item)| {
            let mut stored_item =
                StoredItem { overflow: Overflow::of(&item).ok().flatten(), ..StoredItem::default() };
            let bson =
                self.dynamo.document(&self.tables, &item).await?.and_then(Result::ok).unwrap_or_default();
            if let Ok(document) = Doc::parse(&bson) {
                stored_item.id = document.get("_id").map(OwnedValue::from);
                stored_item.locator = document.get("_id").and_then(|id| self.locator(id));
                stored_item.is_in_place = self.table.key_of(document).is_ok_and(|planned| planned == key);
                stored_item.entries = self.table.entries(document, &key, Revision::of(&item).stamp);
            }
            Ok((key, stored_item))
        };
        stream::iter(items).map(describe).buffer_unordered(LARGE_DOCUMENTS_PER_BATCH).try_collect().await
    }

    pub async fn read<'k>(
        &self,
        table: &str,
        keys: impl IntoIterator<Item = &'k ItemKey>,
    ) -> Result<BTreeMap<ItemKey, Item>, Error> {
        let keys = Vec::from_iter(BTreeSet::from_iter(keys));
        let reads =
            keys.chunks(MAX_BATCH_GET_KEYS).map(|keys| self.dynamo.get_all(table, keys.iter().copied()));
        let found: Vec<_> = stream::iter(reads).buffer_unordered(REQUEST_CONCURRENCY).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }

    async fn write(&self, writes: &[Write]) -> Result<(), Error> {
        Ok(self.catalog.fence().expect("an applier that writes has a fence").write(writes).await?)
    }
}
