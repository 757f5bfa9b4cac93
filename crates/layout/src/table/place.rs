//! The keys that a document has: its item's, its entries' and those in native indexes.

use dynaport_mql::raw::{Builder, Doc, Kind, MAX_DOCUMENT_BYTES, Value};
use dynaport_mql::{Collation, IndexKey, Path};

use super::compile::ID_INDEX;
use super::{Index, Key, Table, Unstorable};
use crate::key::{MAX_PARTITION_BYTES, MAX_SORT_BYTES, Part, fit, push_parts, push_text, push_value};
use crate::plan::Storage;
use crate::{ItemKey, side};

pub(super) struct Placement<'t> {
    pub key: ItemKey,
    /// Keys in the side table, none twice.
    pub entries: Vec<(&'t Index, ItemKey)>,
    /// The names and values of the attributes that key native indexes.
    pub native: Vec<(&'t str, String)>,
}

/// Something that only one document of a collection may have.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Claim<'t> {
    /// The unique index that says so.
    pub index: &'t str,
    pub digest: u128,
}

impl Claim<'_> {
    pub fn is_on_id(&self) -> bool {
        self.index == ID_INDEX
    }
}

impl Table {
    /// What the document must not share with another: its `_id`, and its keys in unique indexes.
    ///
    /// Two documents with no claim in common have no item in common, in either table.
    pub fn claims(&self, bson: &[u8]) -> Result<Vec<Claim<'_>>, Unstorable> {
        let (doc, id) = admit(bson)?;
        let placement = self.place(doc)?;

        let mut id_key = ItemKey { partition: String::with_capacity(32), sort: None };
        push_value(&mut id_key.partition, id, &self.collation);
        let mut claims = vec![Claim { index: ID_INDEX, digest: id_key.digest() }];

        let is_the_key = |index: &&Index| index.spec.unique && index.storage == Storage::Key;
        if let Some(index) = self.indexes.iter().find(is_the_key) {
            // Inverted, to keep it apart from an `_id` that is spelled like this key.
            claims.push(Claim { index: &index.name, digest: !placement.key.digest() });
        }
        let entries =
            placement.entries.iter().filter(|(index, _)| index.spec.unique && &*index.name != ID_INDEX);
        claims.extend(entries.map(|(index, key)| Claim { index: &index.name, digest: key.digest() }));
        Ok(claims)
    }

    /// The key of a document's item.
    pub fn key_of(&self, doc: Doc<'_>) -> Result<ItemKey, Unstorable> {
        self.key.encode(String::new(), &self.collation, |path| single(doc, path, None))
    }

    /// The key that `_id` alone gives: that of the entry in the id map, or else of the item. Values that
    /// MongoDB holds to be one `_id` share it. Unset where there is no such key.
    pub fn locator(&self, id: Value<'_>) -> Option<ItemKey> {
        let bare = Builder::new().with("_id", id).finish();
        let is_keyed_by_id =
            || self.key().parts().flat_map(|part| part.inputs()).all(|path| *path == Path::id());
        match self.id_map() {
            Some(map) => map.entries(bare.as_doc()).ok()?.pop(),
            None => self.key_of(bare.as_doc()).ok().filter(|_| is_keyed_by_id()),
        }
    }

    pub(super) fn place(&self, doc: Doc<'_>) -> Result<Placement<'_>, Unstorable> {
        let key = self.key_of(doc)?;
        let mut placement = Placement { key, entries: Vec::new(), native: Vec::new() };
        for index in &self.indexes {
            if index.storage == Storage::Entries {
                placement.entries.extend(index.entries(doc)?.into_iter().map(|key| (index, key)));
            } else if let Some(native) = &index.native
                && !index.keys(doc)?.is_empty()
            {
                let value_of = |path: &Path| single(doc, path, Some(index));
                let key = index.key.encode(String::new(), &index.spec.collation, value_of)?;
                placement.native.extend(native.sort_attribute.as_deref().zip(key.sort));
                if !native.is_local {
                    placement.native.push((&native.partition_attribute, key.partition));
                }
            }
        }
        Ok(placement)
    }
}

/// The document and its `_id`, if MongoDB would store it.
pub(super) fn admit(bson: &[u8]) -> Result<(Doc<'_>, Value<'_>), Unstorable> {
    if bson.len() > MAX_DOCUMENT_BYTES {
        return Err(Unstorable::TooLarge(bson.len()));
    }
    let doc = Doc::parse(bson)?;
    let id = doc.get("_id").filter(|id| !matches!(id.kind(), Kind::Array | Kind::Regex));
    Ok((doc, id.ok_or(Unstorable::InvalidId)?))
}

impl Index {
    fn keys<'a>(&self, doc: Doc<'a>) -> Result<Vec<IndexKey<'a>>, Unstorable> {
        self.spec
            .keys(doc)
            .map_err(|cause| Unstorable::ParallelArrays { index: self.name.to_string(), cause })
    }

    /// The keys of a document's entries, sorted and none twice.
    pub fn entries(&self, doc: Doc<'_>) -> Result<Vec<ItemKey>, Unstorable> {
        let mut entries =
            self.keys(doc)?.iter().map(|values| self.entry(doc, values)).collect::<Result<Vec<_>, _>>()?;
        entries.sort_unstable();
        entries.dedup();
        Ok(entries)
    }

    /// The values that give a document this entry.
    pub fn values_at<'a>(&self, doc: Doc<'a>, entry: &ItemKey) -> Option<IndexKey<'a>> {
        self.keys(doc).ok()?.into_iter().find(|values| self.entry(doc, values).as_ref() == Ok(entry))
    }

    /// All indexes share the side table, so each entry's partition key starts with its index's name.
    fn entry(&self, doc: Doc<'_>, values: &[Value<'_>]) -> Result<ItemKey, Unstorable> {
        dynaport_mql::work::count(doc.as_bytes().len());
        self.scalar.iter().try_for_each(|path| single(doc, path, Some(self)).map(drop))?;
        let mut name = String::with_capacity(64);
        push_text(&mut name, self.name.as_bytes());
        let mut key = self.key.encode(name, &self.spec.collation, |path| {
            let position = self.spec.fields.iter().position(|field| field.path == *path);
            position.map_or_else(|| single(doc, path, Some(self)), |position| Ok(values[position]))
        })?;
        key.sort.get_or_insert_with(|| side::NO_SORT.into());
        Ok(key)
    }
}

impl Key {
    fn encode<'a>(
        &self,
        opening: String,
        collation: &Collation,
        value_of: impl Fn(&Path) -> Result<Value<'a>, Unstorable>,
    ) -> Result<ItemKey, Unstorable> {
        let encode = |mut key: String, parts: &[Part], limit| {
            push_parts(&mut key, parts, collation, &value_of).map(|()| fit(key, limit))
        };
        let sort = (!self.sort.is_empty()).then(|| encode(String::new(), &self.sort, MAX_SORT_BYTES));
        Ok(ItemKey {
            partition: encode(opening, &self.partition, MAX_PARTITION_BYTES)?,
            sort: sort.transpose()?,
        })
    }
}

/// A field of which a key needs exactly one value. Missing counts as null.
fn single<'a>(doc: Doc<'a>, path: &Path, index: Option<&Index>) -> Result<Value<'a>, Unstorable> {
    path.single(doc).map(|value| value.unwrap_or(Value::NULL)).map_err(|_| Unstorable::ArrayInKey {
        path: path.clone(),
        key: index
            .map_or_else(|| "the table's key".into(), |index| format!("the key of index `{}`", index.name)),
    })
}
