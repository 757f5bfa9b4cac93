//! The order of a capped collection, in its side table.
//!
//! Each document has a [`Link`], whose sort keys rise in the order of insertion. One [`Head`] has the totals and the
//! newest link. Every insert is conditional on the head, so inserts commit in the order of their links.

use dynaport_mql::raw::{Doc, Value, View};

use crate::side::NO_SORT;
use crate::{Attribute, Expression, Item, ItemKey, KeyRange, Scalar, SortRange, Stamp, WireItem, names};

/// No entry's key begins like these, because `!` is escaped in an index's name.
const LINKS: &str = "!capped#links";
const HEAD: &str = "!capped#head";

const ITEM_PARTITION: &str = "$item_pk";
const ITEM_SORT: &str = "$item_sk";
const PREVIOUS: &str = "$previous";
const NEWEST: &str = "$newest";
const DOCUMENTS: &str = "$documents";
const BYTES: &str = "$bytes";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Head {
    /// The place of the last link that was made. Empty if none was.
    pub newest: String,
    pub documents: u64,
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    /// Its sort key.
    pub place: String,
    /// That of the link which was the newest before it.
    pub previous: String,
    pub item: ItemKey,
    pub bytes: u64,
}

/// Whether a side item is a head or a link.
pub fn is_order(key: &ItemKey) -> bool {
    [LINKS, HEAD].contains(&&*key.partition)
}

impl Head {
    pub fn key() -> ItemKey {
        ItemKey { partition: HEAD.into(), sort: Some(NO_SORT.into()) }
    }

    pub fn of(item: &Item) -> Self {
        Self { newest: text(item, NEWEST), documents: number(item, DOCUMENTS), bytes: number(item, BYTES) }
    }

    pub fn to_wire(&self) -> WireItem {
        let (documents, bytes) = (Scalar::Integer(self.documents), Scalar::Integer(self.bytes));
        WireItem::of_scalars(
            Self::key(),
            &[(NEWEST, Scalar::Text(&self.newest)), (DOCUMENTS, documents), (BYTES, bytes)],
        )
    }

    /// The least stamp that a new document may have.
    pub fn next_stamp(&self) -> Stamp {
        Stamp(self.newest.get(..16).and_then(|digits| u64::from_str_radix(digits, 16).ok()).unwrap_or(0) + 1)
    }

    /// The update that changes the totals, and with a new link makes that the newest.
    pub fn update(documents: i64, bytes: i64, link: Option<&Link>) -> Expression {
        let mut update = Expression::present();
        if let Some(link) = link {
            update = update.and_text(NEWEST, Some(&link.previous));
            update.assign(NEWEST, Attribute::Text(link.place.clone()));
        }
        for (total, change) in [(DOCUMENTS, documents), (BYTES, bytes)] {
            let (name, change) = (update.name(total), update.value(Attribute::integer(change)));
            update.set(&name, &format!("{name} + {change}"));
        }
        update
    }
}

impl Link {
    pub fn new(doc: Doc<'_>, stamp: Stamp, item: ItemKey, previous: String) -> Self {
        // A copy can give documents the same stamp, or none. The `_id` then decides, as it does for `$natural`.
        let id = doc.get("_id").unwrap_or(Value::NULL);
        let tie = match id.view() {
            View::ObjectId(bytes) => hex::encode(bytes),
            _ => format!("{:016x}", xxhash_rust::xxh3::xxh3_64(id.as_bytes())),
        };
        Self { place: format!("{:016x}{tie}", stamp.0), previous, item, bytes: doc.as_bytes().len() as u64 }
    }

    pub fn key_at(place: &str) -> ItemKey {
        ItemKey { partition: LINKS.into(), sort: Some(place.into()) }
    }

    /// The links after a place, or for an empty one all.
    pub fn after(place: &str) -> KeyRange {
        KeyRange { partition: LINKS.into(), sort: SortRange::Between(format!("{place}+"), "~".into()) }
    }

    pub fn of(link: &Item) -> Option<Self> {
        let item = ItemKey::in_attributes(link, ITEM_PARTITION, ITEM_SORT)?;
        Some(Self {
            place: text(link, names::SORT_KEY),
            previous: text(link, PREVIOUS),
            item,
            bytes: number(link, BYTES),
        })
    }

    /// The update that stores it. Unless it `is_new`, its previous link stays as it is.
    pub fn update(&self, is_new: bool) -> Expression {
        let mut update = Expression::default();
        let texts = [
            (ITEM_PARTITION, Some(&self.item.partition)),
            (ITEM_SORT, self.item.sort.as_ref()),
            (PREVIOUS, is_new.then_some(&self.previous)),
        ];
        for (name, text) in texts {
            text.into_iter().for_each(|text| update.assign(name, Attribute::Text(text.clone())));
        }
        update.assign(BYTES, Attribute::integer(self.bytes));
        update
    }
}

fn text(item: &Item, name: &str) -> String {
    item.get(name).and_then(Attribute::as_text).unwrap_or_default().into()
}

fn number(item: &Item, name: &str) -> u64 {
    item.get(name).and_then(Attribute::as_integer).unwrap_or(0)
}
