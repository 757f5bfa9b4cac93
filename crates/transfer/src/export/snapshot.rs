//! A Scan is no snapshot: under writes it can miss a document, or give it twice. So an export scans again.
//!
//! If both scans give the same items, none of them changed in between, and the export is the table as it was
//! when the first ended.

use std::hash::{Hash, Hasher};

use dynaport_dynamo::Segment;
use dynaport_layout::{Attribute, Item};
use futures::{StreamExt, TryStreamExt, stream};
use xxhash_rust::xxh3::Xxh3Default;

use crate::{Context, Error};

/// Of a table's items, in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Checksum(u128);

impl Checksum {
    pub fn add(&mut self, items: &[Item]) {
        for item in items {
            let mut hasher = Xxh3Default::new();
            hash_item(item, &mut hasher);
            self.0 = self.0.wrapping_add(hasher.digest128());
        }
    }

    /// Whether the table, which has about so many items, still has this checksum.
    pub async fn holds(self, context: &Context, table: &str, items: u64) -> Result<bool, Error> {
        let scans = Segment::covering(items).map(|segment| context.dynamo.scan(table, segment));
        let (mut pages, mut again) = (stream::iter(scans).flatten_unordered(None), Self::default());
        while let Some(page) = pages.try_next().await? {
            again.add(&page);
            context.observer.advance(page.len() as u64);
        }
        Ok(again == self)
    }
}

fn hash_item(item: &Item, hasher: &mut impl Hasher) {
    item.len().hash(hasher);
    for (name, value) in item {
        name.hash(hasher);
        hash_attribute(value, hasher);
    }
}

fn hash_attribute(attribute: &Attribute, hasher: &mut impl Hasher) {
    std::mem::discriminant(attribute).hash(hasher);
    match attribute {
        Attribute::Text(text) | Attribute::Number(text) => text.hash(hasher),
        Attribute::Binary(data) => data.hash(hasher),
        Attribute::Bool(flag) | Attribute::Null(flag) => flag.hash(hasher),
        Attribute::Map(members) => hash_item(members, hasher),
        Attribute::List(members) | Attribute::Set(members) => {
            members.len().hash(hasher);
            members.iter().for_each(|member| hash_attribute(member, hasher));
        }
    }
}
