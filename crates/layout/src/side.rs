//! What lives in a side table: index entries, and the parts of large documents.

use sha2::{Digest, Sha256};

use crate::codec::{Undecodable, write_fields};
use crate::index::IndexEntry;
use crate::key::{SEPARATOR, push_text};
use crate::wire::ItemWriter;
use crate::{Attribute, Expression, Item, ItemKey, Revision, WireItem, names};

/// Entries and parts both name the item that they belong to.
const OWNER_PARTITION: &str = "$owner_pk";
const OWNER_SORT: &str = "$owner_sk";
const DATA: &str = "$data";

/// No entry's key begins like this, because `!` is escaped in an index's name.
const PART: &str = "!part#";

/// The sort key of a side item that has no use for one. The side table requires it.
pub const NO_SORT: &str = "#";

/// Leaves room in a 400 KB item for the longest keys.
const PART_BYTES: usize = 384 * 1024;
const MAX_PARTS: usize = dynaport_mql::raw::MAX_DOCUMENT_BYTES / PART_BYTES + 1;

/// The key of the item that an entry or a part belongs to.
pub fn owner(side_item: &Item) -> Option<ItemKey> {
    ItemKey::in_attributes(side_item, OWNER_PARTITION, OWNER_SORT)
}

/// Requires that a side item belongs to this item.
pub fn is_owned_by(owner: &ItemKey) -> Expression {
    Expression::default()
        .and_text(OWNER_PARTITION, Some(&owner.partition))
        .and_text(OWNER_SORT, owner.sort.as_deref())
}

/// The update that gives a side item to this item.
pub fn reassignment(owner: &ItemKey) -> Expression {
    let mut update = Expression::present();
    for (attribute, text) in [(OWNER_PARTITION, Some(&owner.partition)), (OWNER_SORT, owner.sort.as_ref())] {
        if let Some(text) = text {
            let (name, text) = (update.name(attribute), update.text(text));
            update.set(&name, &text);
        }
    }
    update
}

/// Whether a side item is an entry of the index with this name.
pub fn is_entry_of(key: &ItemKey, index: &str) -> bool {
    let mut name = String::new();
    push_text(&mut name, index.as_bytes());
    key.partition.strip_prefix(&name).is_some_and(|rest| rest.is_empty() || rest.starts_with(SEPARATOR))
}

/// Whether a side item is a part of a large document, and so no entry.
pub fn is_part(key: &ItemKey) -> bool {
    key.partition.starts_with(PART)
}

/// When a gateway made the part with this key, in seconds since 1970. `None` for a copy's part, or an entry.
pub fn made_at(key: &ItemKey) -> Option<u64> {
    let (seconds, _) = key.partition.strip_prefix(PART)?.split_once('-')?;
    u64::from_str_radix(seconds, 16).ok()
}

pub(crate) fn entry(entry: &IndexEntry, revision: &Revision) -> WireItem {
    let mut item = owned_by(&entry.key, &entry.owner, 0);
    revision.write_order(&mut item);
    if let Some(fields) = &entry.carried {
        write_fields(fields.as_doc(), |_, _| true, &mut item)
            .expect("only fields that have a shape are carried");
    }
    item.finish(entry.key.clone())
}

fn owned_by(key: &ItemKey, owner: &ItemKey, payload: usize) -> ItemWriter {
    let mut item = ItemWriter::new(key, 256 + payload);
    item.name(OWNER_PARTITION).text(&owner.partition);
    owner.sort.iter().for_each(|sort| item.name(OWNER_SORT).text(sort));
    item
}

/// Where to find a document that does not fit in its item: its BSON, cut into parts that never change.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Overflow {
    write_id: String,
    count: usize,
}

impl Overflow {
    /// Cuts a document. Without a write id it takes a hash of it, so that copying it again leaves no orphans.
    pub(crate) fn split(bson: &[u8], owner: &ItemKey, write_id: Option<&str>) -> (Self, Vec<WireItem>) {
        let write_id = write_id.map_or_else(|| hex::encode(&Sha256::digest(bson)[..16]), String::from);
        let overflow = Self { write_id, count: bson.len().div_ceil(PART_BYTES) };
        let parts = overflow.keys().zip(bson.chunks(PART_BYTES)).map(|(key, data)| {
            let mut part = owned_by(&key, owner, data.len().div_ceil(3) * 4);
            part.name(DATA).binary(data);
            part.finish(key)
        });
        let parts = parts.collect();
        (overflow, parts)
    }

    pub(crate) fn write(&self, item: &mut ItemWriter) {
        item.name(names::PARTS).text(&format!("{}#{}", self.write_id, self.count));
    }

    /// The overflow that an item points to, if it does not hold its document itself.
    pub fn of(item: &Item) -> Result<Option<Self>, Undecodable> {
        let parse = |attribute: &Attribute| {
            let (write_id, count) = attribute.as_text()?.split_once('#').filter(|(id, _)| id.len() <= 64)?;
            let count = count.parse().ok().filter(|count| (1..=MAX_PARTS).contains(count))?;
            Some(Self { write_id: write_id.to_owned(), count })
        };
        item.get(names::PARTS).map(|parts| parse(parts).ok_or(Undecodable::Damaged(names::PARTS))).transpose()
    }

    /// Each part has a partition key of its own, so one document does not heat one partition.
    pub fn keys(&self) -> impl Iterator<Item = ItemKey> {
        (0..self.count).map(|number| ItemKey {
            partition: format!("{PART}{}#{number}", self.write_id),
            sort: Some(NO_SORT.into()),
        })
    }

    /// The document's BSON. `parts` are the items at [`Self::keys`], in that order.
    pub fn join(parts: &[Option<Item>]) -> Result<Vec<u8>, Undecodable> {
        let mut bson = Vec::with_capacity(parts.len() * PART_BYTES);
        for (number, part) in parts.iter().enumerate() {
            match part.as_ref().ok_or(Undecodable::MissingPart(number))?.get(DATA) {
                Some(Attribute::Binary(data)) => bson.extend(data),
                _ => return Err(Undecodable::Damaged(DATA)),
            }
        }
        dynaport_mql::raw::Doc::parse(&bson).map_err(|_| Undecodable::Damaged(DATA))?;
        Ok(bson)
    }
}
