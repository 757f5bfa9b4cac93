//! An item as the scrubber read it, with the entries and the expiry time that it should have.

use dynaport_dynamo::{Action, Consistency};
use dynaport_layout::capacity::READ_UNIT_BYTES;
use dynaport_layout::codec::Undecodable;
use dynaport_layout::counter::CountChanges;
use dynaport_layout::index::{EntrySet, IndexEntry};
use dynaport_layout::names::{EXPIRY, STAMP};
use dynaport_layout::{
    Attribute, Expression, Item, ItemKey, Observed, Revision, Stamp, WireItem, expiry, side,
};
use dynaport_mql::raw::{Doc, Value};
use dynaport_mql::{Code, Error, json};

use super::{ScrubMode, Scrubber};
use crate::error::unstorable;
use crate::maintain::build::MaintenanceError;

/// It keeps no document, since a page of large ones would not fit in memory.
pub(super) struct ScrubbedItem {
    pub key: ItemKey,
    pub revision: Revision,
    /// At least the size of the item.
    pub bytes: usize,
    expiry: Option<Attribute>,
    pub wanted: Result<ExpectedState, DamagedItem>,
}

pub(super) struct ExpectedState {
    /// As JSON.
    pub id: String,
    /// All of its entries.
    pub entries: EntrySet,
    /// Those of them that this scrub writes where they are missing.
    pub supplied: EntrySet,
    expiry: Option<Attribute>,
    /// Unset if the collection keeps no counters.
    counts: Option<CountChanges>,
    /// Whether readers already treat it as deleted.
    pub has_expired: bool,
}

/// The document cannot be read, or cannot be stored under the plan.
pub(super) struct DamagedItem {
    pub error: Error,
    pub lacks_parts: bool,
}

impl Scrubber<'_> {
    /// Whether the table could have an item with this key. A damaged side item may name any.
    pub(super) fn fits(&self, key: &ItemKey) -> bool {
        key.is_valid() && key.sort.is_some() != self.meta.write.key().sort.is_empty()
    }

    pub(super) async fn get(&self, key: &ItemKey) -> Result<Option<Item>, MaintenanceError> {
        if !self.fits(key) {
            return Ok(None);
        }
        self.charge(1.0);
        Ok(self.catalog_cache.dynamo.get(&self.meta.tables.main, key, Consistency::Strong).await?)
    }

    pub(super) async fn read(&self, key: &ItemKey) -> Result<Option<ScrubbedItem>, MaintenanceError> {
        match self.get(key).await? {
            Some(item) => self.examine(&item).await.map(Some),
            None => Ok(None),
        }
    }

    /// If a large document is replaced or deleted meanwhile, the revision is out of date, and conditions fail.
    pub(super) async fn examine(&self, item: &Item) -> Result<ScrubbedItem, MaintenanceError> {
        let key = ItemKey::of(item).expect("every item has its table's key");
        let document = self.catalog_cache.dynamo.document(&self.meta.tables, item).await?;
        let mut bytes = 0;
        let wanted = match document.unwrap_or(Err(Undecodable::MissingPart(0))) {
            Ok(bson) => {
                self.charge(bson.len() as f64 / READ_UNIT_BYTES);
                self.record_news(&bson).await?;
                bytes = (2 * bson.len() + 1024).min(400 * 1024);
                self.wanted_for(&key, &bson, Revision::of(item).stamp)
                    .map_err(|error| DamagedItem { error, lacks_parts: false })
            }
            Err(cause) => Err(DamagedItem {
                lacks_parts: matches!(cause, Undecodable::MissingPart(_)),
                error: Error::new(
                    Code::OperationFailed,
                    format!("the item at {key} cannot be read: {cause}"),
                ),
            }),
        };
        Ok(ScrubbedItem {
            key,
            revision: Revision::of(item),
            bytes,
            expiry: item.get(EXPIRY).cloned(),
            wanted,
        })
    }

    /// The catalog must know what a document shows of its collection before the document has any entries. That makes
    /// a new definition, under which the work begins again. It happens at most a few times for each index.
    async fn record_news(&self, bson: &[u8]) -> Result<(), MaintenanceError> {
        let (table, mut news) = (&self.meta.write, Observed::default());
        Doc::parse(bson).into_iter().for_each(|doc| table.observed().look_at(table, doc, &mut news));
        if news.is_empty() || self.is_dry_run() || matches!(self.mode, ScrubMode::Reclaim) {
            return Ok(());
        }
        Box::pin(self.catalog_cache.observe(&self.meta.namespace, &news))
            .await
            .map_err(MaintenanceError::Failed)?;
        Err(MaintenanceError::Superseded)
    }

    /// The item to put for one of a document's entries.
    pub(super) fn entry_item(&self, entry: &IndexEntry, item: &ScrubbedItem) -> WireItem {
        match self.meta.write.index(&entry.index).is_some_and(|index| index.is_checked) {
            true => entry.to_wire_at(&item.revision),
            false => entry.to_wire(),
        }
    }

    fn wanted_for(&self, key: &ItemKey, bson: &[u8], stamp: Stamp) -> Result<ExpectedState, Error> {
        let stored = self.meta.write.store(bson, stamp).map_err(unstorable)?;
        if stored.item.key != *key {
            let message = format!(
                "the item at {key} belongs at {}, since a field of its key was edited",
                stored.item.key
            );
            return Err(Error::new(Code::OperationFailed, message));
        }
        let doc = Doc::parse(bson).expect("it has just been stored");
        if let ScrubMode::Backfill { indexes: built } = self.mode {
            built
                .iter()
                .filter_map(|name| self.meta.write.index(name))
                .try_for_each(|index| index.validate(doc))?;
        }
        let entries = stored.entry_set();
        let mut counts = self.meta.definition.generation.map(CountChanges::new);
        counts.iter_mut().for_each(|counts| counts.count(self.meta.write.counters(), doc, 1));
        Ok(ExpectedState {
            counts,
            supplied: entries.iter().filter(|entry| self.supplies(&entry.index)).cloned().collect(),
            id: json::to_text(doc.get("_id").unwrap_or(Value::NULL)),
            entries,
            expiry: self.meta.write.expires().then(|| stored.item.to_item().remove(EXPIRY)).flatten(),
            has_expired: self.meta.has_expired(doc),
        })
    }

    fn supplies(&self, index: &str) -> bool {
        match self.mode {
            ScrubMode::Backfill { indexes } => indexes.iter().any(|built| built == index),
            _ => self.meta.adds_to(index),
        }
    }

    pub(super) async fn is_unchanged(
        &self,
        key: &ItemKey,
        item: Option<&ScrubbedItem>,
    ) -> Result<bool, MaintenanceError> {
        Ok(self.get(key).await?.as_ref().map(Revision::of).as_ref() == item.map(|item| &item.revision))
    }

    /// Requires that the item is as it was read, or still absent.
    pub(super) fn unchanged(&self, key: &ItemKey, item: Option<&ScrubbedItem>) -> Action {
        let condition = item.map_or_else(Expression::absent, |item| item.revision.unchanged());
        Action::check(&self.meta.tables.main, key.clone(), condition)
    }

    /// As [`unchanged`](Self::unchanged), for the key that a side item names.
    pub(super) fn owner_unchanged(&self, key: &ItemKey, item: Option<&ScrubbedItem>) -> Option<Action> {
        self.fits(key).then(|| self.unchanged(key, item))
    }

    /// Corrects the time of expiry, if it is wrong. That leaves the document, and so the revision, as it is.
    pub(super) fn corrected_expiry(&self, item: &ScrubbedItem, wanted: &ExpectedState) -> Option<Action> {
        let found = item.expiry.as_ref();
        if expiry::agree(wanted.expiry.as_ref(), found) && !expiry::is_too_old(found) {
            return None;
        }
        let mut update = item.revision.unchanged();
        match wanted.expiry.clone() {
            Some(expiry) => update.assign(EXPIRY, expiry),
            None => update.remove(EXPIRY),
        }
        Some(Action::update(&self.meta.tables.main, item.key.clone(), update))
    }

    /// Deletes an item, and then those of its entries that are its own. False if it has changed.
    pub(super) async fn remove(&self, item: &ScrubbedItem) -> Result<bool, MaintenanceError> {
        let removal = Action::delete(&self.meta.tables.main, item.key.clone(), item.revision.unchanged());
        if !self.apply(&[removal], |tally| tally.items_removed += 1).await? {
            return Ok(false);
        }
        for entry in item.wanted.iter().flat_map(|wanted| wanted.entries.keys()) {
            // A checked entry of the same key may already be that of the next document with this `_id`.
            let mut condition = side::is_owned_by(&item.key);
            let (name, stamp) = (
                condition.name(STAMP),
                condition.value(Attribute::Number(item.revision.stamp.0.to_string())),
            );
            condition.require(format!("(attribute_not_exists({name}) OR {name} = {stamp})"));
            let removal = Action::delete(&self.meta.tables.side, entry.clone(), condition);
            self.transact(&[removal, self.unchanged(&item.key, None)]).await?;
        }
        Ok(true)
    }
}

impl ScrubbedItem {
    /// Whether the item should have this entry. A damaged item keeps whatever entries it has.
    pub fn keeps(&self, entry: &ItemKey) -> bool {
        self.wanted.as_ref().map_or(true, |wanted| wanted.entries.contains(entry))
    }

    pub fn has_expired(&self) -> bool {
        self.wanted.as_ref().is_ok_and(|wanted| wanted.has_expired)
    }

    /// `None` for a damaged item too. More counts than a transaction takes are news, which only a dry run gets past.
    pub fn counts(&self) -> Option<&CountChanges> {
        let counts = self.wanted.as_ref().ok()?.counts.as_ref();
        counts.filter(|counts| counts.steps().count() <= dynaport_layout::counter::MAX_COUNTS)
    }

    pub fn id(&self) -> Option<&str> {
        self.wanted.as_ref().ok().map(|wanted| &*wanted.id)
    }

    /// Whether `other` is a later version of the same document. Both exist if a move to another key was replicated
    /// to this Region only in part.
    pub fn is_older_copy_of(&self, other: &Self) -> bool {
        self.id().is_some() && self.id() == other.id() && other.revision.descends_from(&self.revision)
    }
}
