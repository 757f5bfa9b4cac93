//! A document as the items that hold it.

use dynaport_mql::raw::{Doc, Value};

use super::keys::{DocumentKeys, parse_storable};
use super::{Table, Unstorable};
use crate::codec::{Irregular, write_fields};
use crate::index::{EntrySet, IndexEntry};
use crate::plan::Storage;
use crate::side::Overflow;
use crate::wire::ItemWriter;
use crate::{ItemKey, Revision, Stamp, WireItem, expiry, names};

/// DynamoDB's 400 KB, less room for the revision to grow.
const ITEM_BUDGET: usize = 399 * 1024;

/// BSON can be several times the size of its item. Past this, it is not worth encoding to find out.
const SURELY_OVERFLOWS: usize = 2 * 1024 * 1024;

/// An overflowed document's item keeps copies of its small fields, so that an SDK can see what it is.
const PREVIEW_FIELD_BYTES: usize = 1024;
const PREVIEW_BYTES: usize = 8 * 1024;

/// Everything that one document puts into DynamoDB.
#[derive(Clone, Debug)]
pub struct Stored {
    /// For the collection's table.
    pub item: WireItem,
    /// For the side table, none twice.
    pub entries: Vec<IndexEntry>,
    /// For the side table. They must be written before the item, which points to them.
    pub parts: Vec<WireItem>,
    pub stamp: Stamp,
}

impl Stored {
    pub fn entry_set(&self) -> EntrySet {
        self.entries.iter().cloned().collect()
    }
}

impl Table {
    /// The items as a copy writes them: the same every time.
    pub fn store(&self, bson: &[u8], stamp: Stamp) -> Result<Stored, Unstorable> {
        self.store_as(bson, &Revision::copied(stamp), None)
    }

    /// `parts_id` names the parts, if there are any. It must be new, or they could be deleted under a reader.
    pub fn store_as(
        &self,
        bson: &[u8],
        revision: &Revision,
        parts_id: Option<&str>,
    ) -> Result<Stored, Unstorable> {
        let (doc, _) = parse_storable(bson)?;
        let keys = self.all_keys(doc, revision.stamp)?;
        let begin = |capacity| self.begin_item(doc, &keys, revision, capacity);
        let (item, parts) = match self.whole_item(doc, &keys.key, begin) {
            Some(item) => (item, Vec::new()),
            None => Self::overflowed_item(doc, &keys.key, begin(0), parts_id),
        };
        Ok(Stored { item, entries: keys.entries, parts, stamp: revision.stamp })
    }

    fn whole_item(
        &self,
        doc: Doc<'_>,
        key: &ItemKey,
        begin: impl Fn(usize) -> ItemWriter,
    ) -> Option<WireItem> {
        let length = Some(doc.as_bytes().len()).filter(|&length| length < SURELY_OVERFLOWS)?;
        let mut item = begin(2 * length);
        write_fields(doc, |_, _| true, &mut item).ok()?;
        // An item and its entries in LSIs share one limit.
        let copies = 1 + self.indexes.iter().filter(|index| index.storage == Storage::Lsi).count();
        Some(item.finish(key.clone())).filter(|item| item.size + item.doubt <= ITEM_BUDGET / copies)
    }

    fn overflowed_item(
        doc: Doc<'_>,
        key: &ItemKey,
        mut item: ItemWriter,
        parts_id: Option<&str>,
    ) -> (WireItem, Vec<WireItem>) {
        let (overflow, parts) = Overflow::split(doc.as_bytes(), key, parts_id);
        overflow.write(&mut item);

        let mut room = PREVIEW_BYTES;
        let is_previewed = |name: &[u8], value: Value<'_>| {
            let size = name.len() + value.as_bytes().len() + 2;
            let fits = size <= PREVIEW_FIELD_BYTES && (size <= room || name == b"_id");
            room = room.saturating_sub(if fits { size } else { 0 });
            fits
        };
        if let Err(Irregular) = write_fields(doc, is_previewed, &mut item) {
            // The shape still has to be there, to carry the format's version.
            write_fields(Doc::EMPTY, |_, _| true, &mut item)
                .expect("an empty document has no names that could clash");
        }
        (item.finish(key.clone()), parts)
    }

    /// Starts an item with the attributes that are dynaport's own.
    fn begin_item(
        &self,
        doc: Doc<'_>,
        keys: &DocumentKeys<'_>,
        revision: &Revision,
        capacity: usize,
    ) -> ItemWriter {
        let mut item = ItemWriter::new(&keys.key, 256 + capacity);
        revision.write(&mut item);
        keys.native.iter().for_each(|(name, key)| item.name(name).text(key));
        if let Some(millis) = self.indexes.iter().filter_map(|index| index.spec.expiry(doc)).min() {
            item.name(names::EXPIRY).integer(expiry::seconds(millis));
        }
        item
    }
}
