//! The default plan: `_id` is the key, and every declared index gets entries.

use std::collections::HashMap;

use bson::{Document, RawDocumentBuf};
use dynaport_layout::names;
use dynaport_layout::plan::{CollectionPlan, IndexPlan, KeyPart, Plan, Storage, ViewPlan};
use dynaport_mongo::{Collection, CollectionKind};
use dynaport_mql::raw::Doc;
use dynaport_mql::{IndexField, IndexSpec, Path, json};

/// Expiry times only rise, and DynamoDB cannot split a partition whose writes all land at one end.
const EXPIRY_SHARDS: u32 = 8;

/// Plans the collections. Their tables keep clear of the names in `taken`.
pub fn design<'a>(collections: &[&Collection], taken: impl IntoIterator<Item = &'a str>) -> Plan {
    let (views, stored): (Vec<&Collection>, Vec<_>) =
        collections.iter().partition(|collection| collection.kind == CollectionKind::View);

    // Tables that differ only in case are legal, but one slip of the shift key away from disaster.
    let mut uses = HashMap::<String, usize>::new();
    let wanted = stored.iter().map(|collection| collection.namespace.to_string());
    for name in wanted.chain(taken.into_iter().map(String::from)) {
        *uses.entry(name.to_ascii_lowercase()).or_default() += 1;
    }
    let table_for = |name: String| {
        let is_usable = names::is_valid_table(&name) && uses[&name.to_ascii_lowercase()] == 1;
        if is_usable { name } else { names::escaped(&name) }
    };

    let collections = stored.iter().map(|collection| CollectionPlan {
        namespace: collection.namespace.clone(),
        table: table_for(collection.namespace.to_string()),
        options: (!collection.options.is_empty()).then(|| to_text(&collection.options)),
        partition_key: vec![KeyPart::field("_id")],
        sort_key: Vec::new(),
        index_id: true,
        indexes: collection.indexes.iter().map(design_index).collect(),
        sizing: None,
    });
    let views = views
        .iter()
        .map(|view| ViewPlan { namespace: view.namespace.clone(), options: to_text(&view.options) });
    Plan { collections: collections.collect(), views: views.collect() }
}

/// The index as the source declares it, with no storage chosen.
pub(crate) fn declared(spec: &Document) -> IndexPlan {
    let mut definition = spec.clone();
    definition.remove("name");
    IndexPlan {
        name: spec.get_str("name").unwrap_or_default().to_owned(),
        definition: to_text(&definition),
        storage: Storage::None,
        partition_key: Vec::new(),
        sort_key: Vec::new(),
        projection: None,
        proposed: false,
        eventual: false,
        scalar: Vec::new(),
    }
}

fn design_index(spec: &Document) -> IndexPlan {
    let unplaced = declared(spec);
    let Ok((_, Ok(spec))) = unplaced.parse_definition() else { return unplaced };
    let (partition_key, sort_key) = match &spec {
        IndexSpec { fields, unique: false, .. } if fields.iter().all(|field| field.path == Path::id()) => {
            return IndexPlan { storage: Storage::Key, ..unplaced };
        }
        // Expiry reads by time alone.
        IndexSpec { fields, unique: false, expire_after_seconds: Some(_), .. } => {
            (vec![KeyPart::shards(EXPIRY_SHARDS)], sort_parts(fields))
        }
        IndexSpec { fields, .. } => {
            (vec![KeyPart::field(fields[0].path.to_string())], sort_parts(&fields[1..]))
        }
    };
    IndexPlan { storage: Storage::Entries, partition_key, sort_key, ..unplaced }
}

/// A query can read a sort key backwards, so only a change of direction has to be stored.
pub(crate) fn sort_parts(fields: &[IndexField]) -> Vec<KeyPart> {
    let part = |field: &IndexField| KeyPart::Field {
        field: field.path.to_string(),
        bucket: None,
        descending: field.descending != fields[0].descending,
    };
    fields.iter().map(part).collect()
}

pub(crate) fn from_text(text: &str) -> Option<Document> {
    RawDocumentBuf::from_bytes(json::parse_document(text).ok()?).ok()?.try_into().ok()
}

/// What an index means, if DynamoDB has an equivalent.
pub(crate) fn meaning(index: &IndexPlan) -> Option<IndexSpec> {
    index.parse_definition().ok()?.1.ok()
}

pub(crate) fn to_text(definition: &Document) -> String {
    let raw = RawDocumentBuf::try_from(definition)
        .expect("a definition that was read as BSON can be written as BSON");
    json::to_text(Doc::parse(raw.as_bytes()).expect("the bson crate writes valid BSON").into())
}
