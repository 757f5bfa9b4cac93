//! Makes the new tables, at given keys, as the old table is now.
//!
//! It does not apply a change, but reads what the change touched. So changes can come in any order and any number of
//! times. Only one process may do this at a time: one that read earlier could otherwise write later.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dynaport_catalog::{Place, WriteFence};
use dynaport_dynamo::limits::MAX_BATCH_GET_KEYS;
use dynaport_dynamo::{Dynamo, Write};
use dynaport_layout::codec::decode;
use dynaport_layout::side::{self, Overflow};
use dynaport_layout::{Item, ItemKey, Observed, Table, WireItem, names};
use dynaport_mql::raw::Doc;
use dynaport_mql::{Code, json};
use futures::{StreamExt, TryStreamExt, stream};

use super::{Pair, RekeyError, Result, Unfit};
use crate::catalog_cache::CollectionMeta;
use crate::exec::{Reader, Row};

const READ_CONCURRENCY: usize = 16;

pub(super) type Keys = BTreeSet<(Place, ItemKey)>;

pub(super) struct Mirror {
    pub dynamo: Dynamo,
    pub old: Reader,
    pub new: Reader,
}

/// A document of the old table, as the new ones must have it. It keeps its revision and its stamp, so retryable writes
/// and the order of insertion carry over.
pub(super) struct Wanted {
    pub row: Row,
    pub item: WireItem,
    /// Its entries and parts, each with whether no other document may have that key.
    pub side: Vec<(WireItem, bool)>,
}

/// All that has been read, by key. Whatever any of it leads to has been read too.
#[derive(Default)]
struct Found {
    wanted: Vec<Wanted>,
    items: BTreeMap<ItemKey, Item>,
    side: BTreeMap<ItemKey, Item>,
}

impl Wanted {
    pub fn new(table: &Table, row: Row) -> Result<Self> {
        let stored = table.store_as(row.doc.as_bytes(), &row.revision.uncounted(), None);
        let stored = stored.map_err(|cause| unfit(&row, cause.to_string()))?;
        let is_unique = |index: &str| table.index(index).is_some_and(|index| index.spec.unique);
        let entries = stored.entries.iter().map(|entry| (entry.to_wire(), is_unique(&entry.index)));
        let side = entries.chain(stored.parts.into_iter().map(|part| (part, false))).collect();
        Ok(Self { row, item: stored.item, side })
    }
}

impl Mirror {
    pub fn new(dynamo: &Dynamo, pair: &Pair) -> Self {
        let reader = |meta: &Arc<CollectionMeta>| Reader::consistent(dynamo, meta);
        Self { dynamo: dynamo.clone(), old: reader(&pair.live), new: reader(&pair.shadow) }
    }

    pub fn table(&self) -> &Table {
        &self.new.meta.write
    }

    /// Adds the keys that a version of a document has in both tables.
    pub fn locate(&self, doc: Doc<'_>, keys: &mut Keys) {
        keys.extend(self.old.meta.write.key_of(doc).map(|key| (Place::Old, key)));
        keys.extend(self.table().key_of(doc).map(|key| (Place::New, key)));
    }

    /// The documents at keys of the old table. It waits for those that a large transaction has yet to write.
    pub async fn old_rows(&self, keys: &[ItemKey]) -> Result<Vec<Row>> {
        let table = &self.old.meta.tables.main;
        let reads = Vec::from_iter(
            keys.chunks(MAX_BATCH_GET_KEYS).map(|keys| self.old.items(table, keys.iter().collect())),
        );
        let found: Vec<_> = stream::iter(reads).buffer_unordered(READ_CONCURRENCY).try_collect().await?;
        let mut rows = Vec::new();
        for item in found.into_iter().flat_map(BTreeMap::into_values) {
            rows.extend(old_row(&self.old, item).await?);
        }
        Ok(rows)
    }

    /// `None` if it cannot be read, as when its parts are on their way.
    pub async fn new_row(&self, item: Item) -> Result<Option<Row>> {
        match self.new.row(Some(item)).await {
            Err(error) if error.code == Code::InvalidBSON => Ok(None),
            row => Ok(row?),
        }
    }

    /// The keys of the entries and parts that belong to a document of the new table.
    pub fn side_keys(&self, row: &Row) -> Vec<ItemKey> {
        let entries = self.table().entries(row.doc.as_doc(), &row.key, row.revision.stamp);
        let parts = row.pointer.as_deref().and_then(|item| Overflow::of(item).ok()?);
        entries.into_iter().map(|entry| entry.key).chain(parts.iter().flat_map(Overflow::keys)).collect()
    }

    pub async fn apply(&self, keys: &Keys, fence: &WriteFence, observed: &mut Observed) -> Result<()> {
        let found = loop {
            let found = self.read(keys.clone()).await?;
            match found.clash() {
                None => break found,
                Some(rows) => self.refuse_if_real(rows).await?,
            }
        };
        found.wanted.iter().for_each(|wanted| observed.learn(self.table(), wanted.row.doc.as_doc()));
        let tables = &self.new.meta.tables;
        let items = changes(&tables.main, found.wanted.iter().map(|wanted| &wanted.item), &found.items);
        let side = found.wanted.iter().flat_map(|wanted| &wanted.side).map(|(item, _)| item);
        let [side_puts, side_deletes] = changes(&tables.side, side, &found.side);
        let by_kind = |writes: Vec<Write>| {
            writes.into_iter().partition::<Vec<_>, _>(|write| side::is_part(write.address().1))
        };
        let ((new_parts, new_entries), (old_parts, old_entries)) =
            (by_kind(side_puts), by_kind(side_deletes));
        // In this order an item always leads to all that it has in the side table, wherever this is cut short.
        for writes in [[new_parts, old_entries].concat(), items.concat(), [new_entries, old_parts].concat()] {
            fence.write(&writes).await?;
        }
        self.read_back(&found, &items[0]).await
    }

    async fn read(&self, mut pending: Keys) -> Result<Found> {
        let (mut seen, mut found, tables) = (Keys::new(), Found::default(), &self.new.meta.tables);
        while !pending.is_empty() {
            let of = |place| {
                Vec::from_iter(pending.iter().filter(|(at, _)| *at == place).map(|(_, key)| key.clone()))
            };
            let [old, new, side] = [Place::Old, Place::New, Place::NewSide].map(of);
            seen.append(&mut pending);
            let (rows, items, side) = tokio::join!(
                self.old_rows(&old),
                self.dynamo.get_many(&tables.main, &new),
                self.dynamo.get_many(&tables.side, &side)
            );
            for row in rows? {
                let wanted = Wanted::new(self.table(), row)?;
                pending.insert((Place::New, wanted.item.key.clone()));
                pending.extend(wanted.side.iter().map(|(item, _)| (Place::NewSide, item.key.clone())));
                found.wanted.push(wanted);
            }
            for (key, item) in items? {
                if let Some(row) = self.new_row(item.clone()).await? {
                    self.locate(row.doc.as_doc(), &mut pending);
                    pending.extend(self.side_keys(&row).into_iter().map(|key| (Place::NewSide, key)));
                }
                found.items.insert(key, item);
            }
            for (key, item) in side? {
                pending.extend(self.owner_of(&item).map(|owner| (Place::New, owner)));
                found.side.insert(key, item);
            }
            pending.retain(|key| !seen.contains(key));
        }
        Ok(found)
    }

    /// The key in the new table that a side item names, if it can be one.
    pub fn owner_of(&self, side_item: &Item) -> Option<ItemKey> {
        side::owner(side_item)
            .filter(|key| key.is_valid() && key.sort.is_none() == self.table().key().sort.is_empty())
    }

    /// Two documents that were read at different moments may never have existed together.
    async fn refuse_if_real(&self, rows: [&Row; 2]) -> Result<()> {
        let table = &*self.old.meta.tables.main;
        let now = self.old.settled(&rows.map(|row| (table, &row.key))).await?;
        for (row, item) in rows.iter().zip(now) {
            if self.old.row(item).await?.is_none_or(|now| now.doc != row.doc) {
                return Ok(());
            }
        }
        Err(unfit(rows[1], format!("it has the key or a unique value of {}", json::to_text(rows[0].id()))))
    }

    async fn read_back(&self, found: &Found, puts: &[Write]) -> Result<()> {
        let keys = BTreeSet::from_iter(puts.iter().map(|put| put.address().1));
        let stored = self.dynamo.get_many(&self.new.meta.tables.main, keys.iter().copied()).await?;
        let mut written = found.wanted.iter().filter(|wanted| keys.contains(&wanted.item.key));
        match written.find(|wanted| !is_stored(&wanted.item, stored.get(&wanted.item.key))) {
            // DynamoDB's TTL is still on in a table that the collection returns to.
            Some(wanted) if stored.contains_key(&wanted.item.key) || !self.table().expires() => {
                Err(unfit(&wanted.row, "it does not read back as it was written".into()))
            }
            _ => Ok(()),
        }
    }
}

impl Found {
    fn clash(&self) -> Option<[&Row; 2]> {
        let mut holders = BTreeMap::new();
        self.wanted.iter().find_map(|wanted| {
            let unique = wanted
                .side
                .iter()
                .filter(|(_, is_unique)| *is_unique)
                .map(|(item, _)| (Place::NewSide, &item.key));
            let holder = unique
                .chain([(Place::New, &wanted.item.key)])
                .find_map(|key| holders.insert(key, &wanted.row))?;
            Some([holder, &wanted.row])
        })
    }
}

/// The puts and the deletes that turn what was found in a table into what is wanted there.
fn changes<'w>(
    table: &Arc<str>,
    wanted: impl Iterator<Item = &'w WireItem>,
    found: &BTreeMap<ItemKey, Item>,
) -> [Vec<Write>; 2] {
    let wanted = BTreeMap::from_iter(wanted.map(|item| (&item.key, item)));
    let lacking = wanted.values().filter(|item| !is_stored(item, found.get(&item.key)));
    let stray = found.keys().filter(|key| !wanted.contains_key(key));
    [
        lacking.map(|item| Write::put(table, (*item).clone())).collect(),
        stray.map(|key| Write::delete(table, key.clone())).collect(),
    ]
}

/// Whether an item has dynaport's own attributes as they were written, and every byte of the document or its fields.
pub(super) fn is_stored(wanted: &WireItem, found: Option<&Item>) -> bool {
    let (Some(found), wanted) = (found, wanted.to_item()) else { return false };
    // A checked entry may say which write put it there. A count of another generation is not kept up.
    let is_entry = side::owner(found).is_some();
    let own = |item: &'_ Item| {
        let is_note =
            |name: &str| name == names::COUNTED || is_entry && [names::STAMP, names::VERSION].contains(&name);
        let own = item
            .iter()
            .filter(|(name, _)| name.starts_with('$') && !name.starts_with("$$") && !is_note(name));
        Vec::from_iter(own.map(|(name, value)| (name.clone(), value.clone())))
    };
    // DynamoDB may spell a number in another way.
    *found == wanted || own(found) == own(&wanted) && decode(found).ok() == decode(&wanted).ok()
}

/// `None` if it has been deleted meanwhile.
pub(super) async fn old_row(reader: &Reader, item: Item) -> Result<Option<Row>> {
    let key = ItemKey::of(&item).unwrap_or_default();
    match reader.row(Some(item)).await {
        Err(error) if error.code == Code::InvalidBSON => {
            Err(RekeyError::Unfit(Unfit { id: format!("at {key}"), reason: error.message }))
        }
        row => Ok(row?),
    }
}

pub(super) fn unfit(row: &Row, reason: String) -> RekeyError {
    RekeyError::Unfit(Unfit { id: json::to_text(row.id()), reason })
}
