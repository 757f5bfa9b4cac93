//! The keys that a document has: its item's, its entries' and those in native indexes.

use dynaport_mql::raw::{Builder, Doc, Kind, MAX_DOCUMENT_BYTES, Value};
use dynaport_mql::{Collation, ID_INDEX, Path};

use super::{Key, Table, Unstorable};
use crate::index::IndexEntry;
use crate::key::{MAX_PARTITION_BYTES, MAX_SORT_BYTES, Part, fit, push_parts, push_value};
use crate::plan::Storage;
use crate::{Index, ItemKey, Stamp};

pub(super) struct DocumentKeys<'t> {
    pub key: ItemKey,
    pub entries: Vec<IndexEntry>,
    /// The names and values of the attributes that key native indexes.
    pub native: Vec<(&'t str, String)>,
}

/// A value that only one document of a collection may have: an `_id`, or a key in a unique index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UniqueValue<'t> {
    /// The name of the unique index.
    pub index: &'t str,
    pub digest: u128,
}

impl UniqueValue<'_> {
    pub fn is_on_id(&self) -> bool {
        self.index == ID_INDEX
    }
}

impl Table {
    /// What the document must not share with another: its `_id`, and its keys in unique indexes.
    ///
    /// Two documents with none of these in common have no item in common, in either table.
    pub fn unique_values(&self, bson: &[u8]) -> Result<Vec<UniqueValue<'_>>, Unstorable> {
        let (doc, id) = parse_storable(bson)?;
        let keys = self.all_keys(doc, Stamp::default())?;

        let mut id_key = ItemKey { partition: String::with_capacity(32), sort: None };
        push_value(&mut id_key.partition, id, &self.collation);
        let mut unique_values = vec![UniqueValue { index: ID_INDEX, digest: id_key.digest() }];

        let is_the_key = |index: &&Index| index.spec.unique && index.storage == Storage::Key;
        if let Some(index) = self.indexes.iter().find(is_the_key) {
            // Inverted, to keep it apart from an `_id` that is spelled like this key.
            unique_values.push(UniqueValue { index: &index.name, digest: !keys.key.digest() });
        }
        for entry in keys.entries.iter().filter(|entry| &*entry.index != ID_INDEX) {
            let index = self.index(&entry.index).filter(|index| index.spec.unique);
            unique_values
                .extend(index.map(|index| UniqueValue { index: &index.name, digest: entry.key.digest() }));
        }
        Ok(unique_values)
    }

    /// The key of a document's item.
    pub fn key_of(&self, doc: Doc<'_>) -> Result<ItemKey, Unstorable> {
        self.key
            .encode(String::new(), &self.collation, Stamp::default(), |path| single_value(doc, path, None))
    }

    /// The key that `_id` alone gives: that of the entry in the id map, or else of the item. Values that
    /// MongoDB holds to be one `_id` share it. Unset where there is no such key.
    pub fn locator(&self, id: Value<'_>) -> Option<ItemKey> {
        let bare = Builder::new().with("_id", id).finish();
        let is_keyed_by_id =
            || self.key().parts().flat_map(|part| part.inputs()).all(|path| *path == Path::id());
        match self.id_map() {
            Some(map) => map.entry_keys(bare.as_doc(), Stamp::default()).ok()?.pop(),
            None => self.key_of(bare.as_doc()).ok().filter(|_| is_keyed_by_id()),
        }
    }

    pub(super) fn all_keys(&self, doc: Doc<'_>, stamp: Stamp) -> Result<DocumentKeys<'_>, Unstorable> {
        let key = self.key_of(doc)?;
        let mut keys = DocumentKeys { key, entries: Vec::new(), native: Vec::new() };
        for index in &self.indexes {
            if index.storage == Storage::Entries {
                keys.entries.extend(index.entries(doc, &keys.key, stamp)?);
            } else if let Some(native) = &index.native
                && let Some(key) = index.native_key(doc, stamp)?
            {
                keys.native.extend(native.sort_attribute.as_deref().zip(key.sort));
                if !native.is_local {
                    keys.native.push((&native.partition_attribute, key.partition));
                }
            }
        }
        Ok(keys)
    }
}

/// The document and its `_id`, if MongoDB would store it.
pub(super) fn parse_storable(bson: &[u8]) -> Result<(Doc<'_>, Value<'_>), Unstorable> {
    if bson.len() > MAX_DOCUMENT_BYTES {
        return Err(Unstorable::TooLarge(bson.len()));
    }
    let doc = Doc::parse(bson)?;
    let id = doc.get("_id").filter(|id| !matches!(id.kind(), Kind::Array | Kind::Regex));
    Ok((doc, id.ok_or(Unstorable::InvalidId)?))
}

impl Key {
    pub(crate) fn encode<'a>(
        &self,
        prefix: String,
        collation: &Collation,
        stamp: Stamp,
        value_of: impl Fn(&Path) -> Result<Value<'a>, Unstorable>,
    ) -> Result<ItemKey, Unstorable> {
        let encode = |mut key: String, parts: &[Part], limit| {
            push_parts(&mut key, parts, collation, stamp, &value_of).map(|()| fit(key, limit))
        };
        let sort = (!self.sort.is_empty()).then(|| encode(String::new(), &self.sort, MAX_SORT_BYTES));
        Ok(ItemKey {
            partition: encode(prefix, &self.partition, MAX_PARTITION_BYTES)?,
            sort: sort.transpose()?,
        })
    }
}

/// The value of a field that must not be an array, for the key of this index or else of the table. A missing
/// field counts as null.
pub(crate) fn single_value<'a>(
    doc: Doc<'a>,
    path: &Path,
    index: Option<&str>,
) -> Result<Value<'a>, Unstorable> {
    path.single(doc).map(|value| value.unwrap_or(Value::NULL)).map_err(|_| Unstorable::ArrayInKey {
        path: path.clone(),
        key: index.map_or_else(|| "the table's key".into(), |index| format!("the key of index `{index}`")),
    })
}
