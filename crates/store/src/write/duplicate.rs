//! Error 11000, as applications expect it.

use dynaport_layout::plan::Storage;
use dynaport_layout::{Index, Item, ItemKey, codec, side};
use dynaport_mql::raw::{Doc, DocBuf, Value};
use dynaport_mql::{Error, IndexSpec, order};

use super::commit::{Claim, Edit};
use crate::directory::Layout;

const ID_INDEX: &str = "_id_";

pub(crate) struct Duplicate {
    pub error: Error,
    /// The key of the document that has the value.
    pub holder: Option<ItemKey>,
}

impl Duplicate {
    /// Of the claims that are taken, each with the item in its place, the one that MongoDB would report:
    /// it tries the indexes in the order in which they were made.
    pub fn among<'a>(
        edits: &[Edit],
        taken: impl IntoIterator<Item = (&'a Claim, Option<&'a Item>)>,
    ) -> Option<Box<Self>> {
        let ranked = taken.into_iter().map(|(claim, found)| {
            let Edit { layout, after, .. } = &edits[claim.edit];
            let doc = after.as_ref().map_or(Doc::EMPTY, DocBuf::as_doc);
            let (index, values) = violated(layout, doc, claim, found);
            let name = index.map_or(ID_INDEX, |index| &index.name);
            let rank =
                layout.write.indexes().iter().position(|index| &*index.name == name && name != ID_INDEX);
            let holder =
                if claim.index.is_some() { found.and_then(side::owner) } else { Some(claim.key.clone()) };
            let on_id = IndexSpec::on_id(layout.write.collation().clone());
            let error = layout.duplicate_key(name, index.map_or(&on_id, |index| &index.spec), &values);
            ((claim.edit, rank), Self { error, holder })
        });
        ranked.min_by_key(|(rank, _)| *rank).map(|(_, duplicate)| Box::new(duplicate))
    }
}

/// The index that a claim stands for, unless it is the one on `_id`, and the document's values in it.
fn violated<'l, 'd>(
    layout: &'l Layout,
    doc: Doc<'d>,
    claim: &Claim,
    found: Option<&Item>,
) -> (Option<&'l Index>, Vec<Value<'d>>) {
    let (mut indexes, id) = (layout.write.indexes().iter(), doc.get("_id").unwrap_or(Value::NULL));
    let has_same_id = |item: &Item| {
        let holder = codec::decode(item).ok().and_then(|bson| DocBuf::parse(bson).ok()).unwrap_or_default();
        holder.get("_id").is_some_and(|other| order::compare(id, other, layout.write.collation()).is_eq())
    };
    let violated = match &claim.index {
        Some(name) => indexes
            .find(|index| index.name == *name)
            .and_then(|index| Some((index, index.values_at(doc, &claim.key)?))),
        None if found.is_some_and(has_same_id) => None,
        None => indexes
            .find(|index| index.storage == Storage::Key && index.spec.unique)
            .and_then(|index| Some((index, index.spec.keys(doc).ok()?.pop()?))),
    };
    violated.map_or((None, vec![id]), |(index, values)| (Some(index), values))
}
