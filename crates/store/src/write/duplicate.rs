//! Error 11000, as applications expect it.

use std::cmp::Ordering;

use dynaport_dynamo::{Action, Consistency, Dynamo};
use dynaport_layout::plan::Storage;
use dynaport_layout::{Index, Item, ItemKey, codec, side};
use dynaport_mql::raw::{Doc, DocBuf, Value};
use dynaport_mql::{Error, ID_INDEX, IndexSpec, order};

use super::commit::{Edit, UniqueClaim};
use crate::Result;
use crate::catalog_cache::CollectionMeta;
use crate::error::from_target;

pub(crate) struct Duplicate {
    pub error: Error,
    /// The key of the document that has the value.
    pub holder: Option<ItemKey>,
    /// Where the index comes in the order in which they were made. Unset for `_id`, which is first.
    rank: Option<usize>,
}

impl Duplicate {
    pub fn without_holder(error: Error) -> Box<Self> {
        Box::new(Self { error, holder: None, rank: None })
    }

    /// Picks the duplicate that MongoDB would report, which checks indexes in the order of their creation,
    /// and an array's values in the index's order.
    /// `taken` has the claims that failed, each with the item that was found at its key.
    pub fn among<'a>(
        edits: &[Edit],
        taken: impl IntoIterator<Item = (&'a UniqueClaim, Option<&'a Item>)>,
    ) -> Option<Box<Self>> {
        let ranked = taken.into_iter().map(|(claim, found)| {
            let Edit { meta, after, .. } = &edits[claim.edit];
            let doc = after.as_ref().map_or(Doc::EMPTY, DocBuf::as_doc);
            let (index, values) = violated(meta, doc, claim, found);
            let name = index.map_or(ID_INDEX, |index| &index.name);
            let rank = meta.write.indexes().iter().position(|index| &*index.name == name && name != ID_INDEX);
            let on_id = IndexSpec::on_id(meta.write.collation().clone());
            let error = meta.duplicate_key(name, index.map_or(&on_id, |index| &index.spec), &values);
            (claim.edit, Self { error, holder: claim.holder(found), rank }, index, values)
        });
        let first =
            ranked.min_by(|(edit, duplicate, index, values), (other_edit, other, _, other_values)| {
                let by_value = || {
                    index.map_or(Ordering::Equal, |index| in_index_order(&index.spec, values, other_values))
                };
                (edit, duplicate.rank).cmp(&(other_edit, other.rank)).then_with(by_value)
            });
        first.map(|(_, first, ..)| Box::new(first))
    }

    /// For a document with parallel arrays in some index: the duplicate that MongoDB would meet before it
    /// got to that index. Nothing is written either way, but callers ignore 11000 and not other errors.
    pub async fn before_parallel_arrays(dynamo: &Dynamo, edits: &[Edit; 1]) -> Result<Option<Box<Self>>> {
        let [Edit { meta, before, after: Some(doc), .. }] = edits else { return Ok(None) };
        let (indexes, own_key) = (meta.write.indexes(), before.as_ref().map(|row| &row.key));
        let claim = |index, key| UniqueClaim { edit: 0, index, key, is_new: true };
        let Ok(key) = meta.write.key_of(doc.as_doc()) else { return Ok(None) };
        let entries = meta.write.entries(doc.as_doc(), &key, edits[0].stamp).into_iter();
        let unique =
            entries.filter(|entry| meta.write.index(&entry.index).is_some_and(|index| index.spec.unique));
        let mut claims = vec![claim(None, key)];
        claims.extend(unique.map(|entry| claim(Some(entry.index), entry.key)));
        let mut taken = Vec::new();
        for claim in claims.iter().take(Action::MAX_TRANSACT_ITEMS) {
            let table = if claim.index.is_some() { &meta.tables.side } else { &meta.tables.main };
            let found = dynamo.get(table, &claim.key, Consistency::Strong).await.map_err(from_target)?;
            let is_anothers = |item: &Item| claim.holder(Some(item)).as_ref() != own_key;
            taken.extend(found.filter(is_anothers).map(|item| (claim, item)));
        }
        let unfit = indexes.iter().position(|index| index.spec.keys(doc.as_doc()).is_err());
        let first = Self::among(edits, taken.iter().map(|(claim, item)| (*claim, Some(item))));
        Ok(first.filter(|duplicate| duplicate.rank < unfit))
    }
}

impl UniqueClaim {
    /// The key of the document that holds the claimed key or value. `found` is the item at the claim's key.
    fn holder(&self, found: Option<&Item>) -> Option<ItemKey> {
        if self.index.is_some() { found.and_then(side::owner) } else { Some(self.key.clone()) }
    }
}

/// The index that a claim stands for, unless it is the one on `_id`, and the document's values in it.
fn violated<'l, 'd>(
    meta: &'l CollectionMeta,
    doc: Doc<'d>,
    claim: &UniqueClaim,
    found: Option<&Item>,
) -> (Option<&'l Index>, Vec<Value<'d>>) {
    let (mut indexes, id) = (meta.write.indexes().iter(), doc.get("_id").unwrap_or(Value::NULL));
    let has_same_id = |item: &Item| {
        let holder = codec::decode(item).ok().and_then(|bson| DocBuf::parse(bson).ok()).unwrap_or_default();
        holder.get("_id").is_some_and(|other| order::compare(id, other, meta.write.collation()).is_eq())
    };
    let violated = match &claim.index {
        Some(name) => {
            meta.write.index(name).and_then(|index| Some((index, index.values_at(doc, &claim.key)?)))
        }
        None if found.is_some_and(has_same_id) => None,
        None => indexes
            .find(|index| index.storage == Storage::Key && index.spec.unique)
            .and_then(|index| Some((index, index.spec.keys(doc).ok()?.pop()?))),
    };
    violated.map_or((None, vec![id]), |(index, values)| (Some(index), values))
}

fn in_index_order(spec: &IndexSpec, one: &[Value<'_>], other: &[Value<'_>]) -> Ordering {
    let mut orders = spec.fields.iter().zip(one.iter().zip(other)).map(|(field, (one, other))| {
        let order = order::compare(*one, *other, &spec.collation);
        if field.descending { order.reverse() } else { order }
    });
    orders.find(|order| order.is_ne()).unwrap_or(Ordering::Equal)
}
