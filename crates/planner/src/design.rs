//! The default plan: the table is in the order of `_id`, and every declared index gets ordered entries.

use std::collections::HashMap;

use bson::{Document, RawDocumentBuf};
use dynaport_layout::plan::{CollectionPlan, IndexPlan, KeyPart, Plan, ViewPlan};
use dynaport_mongo::{Collection, CollectionKind};
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{IndexSpec, json};

/// Plans the collections. Their tables keep clear of the names in `taken`.
pub fn design<'a>(collections: &[&Collection], taken: impl IntoIterator<Item = &'a str>) -> Plan {
    let (views, stored): (Vec<&Collection>, Vec<_>) =
        collections.iter().partition(|collection| collection.kind == CollectionKind::View);

    let mut uses = HashMap::<String, usize>::new();
    let wanted = stored.iter().map(|collection| collection.namespace.to_string());
    for name in wanted.chain(taken.into_iter().map(String::from)) {
        *uses.entry(name.to_ascii_lowercase()).or_default() += 1;
    }

    let collections = stored.iter().map(|collection| {
        let own = collection.namespace.to_string().to_ascii_lowercase();
        let is_taken = |name: &str| uses.get(name).is_some_and(|&uses| uses > usize::from(name == own));
        CollectionPlan {
            options: (!collection.options.is_empty()).then(|| to_text(&collection.options)),
            indexes: collection.indexes.iter().map(|spec| declared(spec).placed_by_default()).collect(),
            ..CollectionPlan::by_id(&collection.namespace, is_taken)
        }
        .with_default_key()
        .with_implied_expiry()
    });
    let views = views
        .iter()
        .map(|view| ViewPlan { namespace: view.namespace.clone(), options: to_text(&view.options) });
    Plan { collections: collections.collect(), views: views.collect() }
}

/// The plan with at least so many shards wherever it has any.
pub(crate) fn with_shards(mut plan: CollectionPlan, least: u32) -> CollectionPlan {
    let of_indexes = plan.indexes.iter_mut().flat_map(|index| &mut index.partition_key);
    for part in plan.partition_key.iter_mut().chain(of_indexes) {
        if let KeyPart::Shard { shards, .. } = part {
            *shards = least.max(*shards);
        }
    }
    plan
}

/// The index as the source declares it, with no storage chosen.
pub(crate) fn declared(spec: &Document) -> IndexPlan {
    let mut definition = spec.clone();
    definition.remove("name");
    IndexPlan::unplaced(spec.get_str("name").unwrap_or_default().to_owned(), to_raw(&definition).into())
}

pub(crate) fn from_text(text: &str) -> Option<Document> {
    RawDocumentBuf::from_bytes(json::parse_document(text).ok()?).ok()?.try_into().ok()
}

/// The index's parsed definition, or `None` unless its keys are values of fields, and so the planner's to choose.
pub(crate) fn meaning(index: &IndexPlan) -> Option<IndexSpec> {
    index.definition.spec().ok().filter(|spec| spec.as_computed().is_none()).cloned()
}

pub(crate) fn to_text(definition: &Document) -> String {
    json::to_text(to_raw(definition).as_doc().into())
}

fn to_raw(definition: &Document) -> DocBuf {
    let raw = RawDocumentBuf::try_from(definition)
        .expect("a definition that was read as BSON can be written as BSON");
    raw.into()
}
