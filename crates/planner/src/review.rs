//! Checks a plan against its source: what it cannot do, and what it does differently from MongoDB.

use std::collections::HashMap;

use dynaport_layout::plan::{CollectionPlan, Plan, Storage};
use dynaport_layout::{InvalidPlan, Observed, Table};
use dynaport_mongo::{Collection, CollectionKind};
use dynaport_mql::raw::Doc;
use dynaport_mql::{Collation, json};

use crate::design::{declared, meaning, to_text};

pub(crate) const UNCHECKED_ID: &str =
    "`_id` has no index, so after the copy it is not checked for uniqueness";

#[derive(Debug, Default)]
pub struct Review {
    /// The layout of each collection that can be stored.
    pub tables: Vec<Table>,
    /// Reasons why the plan cannot be carried out.
    pub blockers: Vec<String>,
    pub warnings: Vec<String>,
}

/// Reviews the part of the plan that concerns these collections.
pub fn review(plan: &Plan, collections: &[Collection]) -> Review {
    let mut review = Review::default();
    let planned: HashMap<_, _> =
        plan.collections.iter().map(|planned| (&planned.namespace, planned)).collect();
    for collection in collections {
        let namespace = &collection.namespace;
        let is_view = collection.kind == CollectionKind::View;
        match planned.get(namespace).filter(|_| !is_view) {
            Some(planned) => match review_collection(planned, collection) {
                Ok((table, warnings)) => {
                    review.blockers.extend(unenforced_blocker(planned));
                    review.tables.push(table);
                    review.warnings.extend(warnings.iter().map(|warning| format!("{namespace}: {warning}")));
                }
                Err(blocker) => review.blockers.push(blocker.to_string()),
            },
            None if is_view && plan.views.iter().any(|view| view.namespace == *namespace) => {}
            None => review.blockers.push(format!(
                "{namespace}: the plan has no such {}; add it, or leave it out with --ns",
                if is_view { "view" } else { "collection" }
            )),
        }
    }
    review.blockers.extend(clashes(plan));
    review
}

/// The blocker for an option that would be dropped, if the plan has one.
pub fn unenforced_blocker(plan: &CollectionPlan) -> Option<String> {
    let blocker = plan.unenforced_blocker()?;
    Some(format!("{}: {blocker}; to give that up, remove the option from the plan", plan.namespace))
}

/// Whether a server that holds the collection already guarantees all that the table must find unique.
pub fn source_enforces(table: &Table, collection: &Collection) -> bool {
    let options = json::parse_document(&to_text(&collection.options)).unwrap_or_default();
    let collation = Doc::parse(&options).ok().and_then(|options| Collation::in_options(options).ok());
    let enforced: Vec<_> = collection.indexes.iter().filter_map(|spec| meaning(&declared(spec))).collect();
    collection.kind == CollectionKind::Ordinary
        && collation.as_ref() == Some(table.collation())
        && table.unique_indexes().all(|spec| enforced.contains(spec))
}

fn review_collection(
    plan: &CollectionPlan,
    source: &Collection,
) -> Result<(Table, Vec<String>), InvalidPlan> {
    let table = Table::new(plan)?;
    let mut warnings = differences(plan, source);
    let read_only = plan.unenforced().into_iter().filter(|(_, found)| found.leaves_read_only);
    warnings
        .extend(read_only.map(|(_, found)| format!("the gateway refuses writes to it, because of {found}")));
    for declared in source.indexes.iter().map(declared) {
        let name = &declared.name;
        let is_unique = declared.definition.is_unique();
        let is_enforced =
            || meaning(&declared).is_some_and(|spec| table.unique_indexes().any(|kept| *kept == spec));
        match (is_unique, plan.indexes.iter().any(|index| index.name == *name)) {
            (true, _) if is_enforced() => {}
            (true, true) => warnings
                .push(format!("index `{name}` is unique in MongoDB, and the plan does not enforce that")),
            (true, false) => {
                let problem = format!(
                    "the plan leaves out the unique index `{name}`; list it, with \"unique\": false if it is not to be enforced"
                );
                return Err(InvalidPlan { namespace: plan.namespace.clone(), problem });
            }
            (false, true) => {}
            (false, false) => warnings.push(format!("the plan leaves out index `{name}`")),
        }
    }
    if table.expires() && !table.clone().observing(&Observed::of_empty(plan)).suits_native_ttl() {
        warnings.push("DynamoDB's TTL stays off, because the TTL index has entries or another has exact ones, so documents expire only while a gateway runs".into());
    }
    Ok((table, warnings))
}

/// What will not behave as it does in MongoDB.
fn differences(plan: &CollectionPlan, source: &Collection) -> Vec<String> {
    let of_collection = [
        (
            source.kind == CollectionKind::TimeSeries,
            "the time series becomes a table with one item for each measurement",
        ),
        (
            source.options.get_bool("capped").unwrap_or(false),
            "it is capped: gateways keep its limits, one insert at a time, but an SDK's writes do not",
        ),
        (
            source.options.contains_key("validator"),
            "its validator applies to writes through the gateway, but not to those of an SDK",
        ),
    ];
    let of_indexes = plan.indexes.iter().filter_map(|index| match (index.definition.spec(), index.storage) {
        (Err(cause), _) => Some(format!("index `{}` is recorded but not built: {cause}", index.name)),
        (_, Storage::Gsi) => {
            Some(format!("index `{}` is a GSI, so reads through it can miss the latest writes", index.name))
        }
        _ => None,
    });
    of_collection
        .into_iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, warning)| warning.into())
        .chain(of_indexes)
        .collect()
}

/// Namespaces that are planned twice, and tables that are used twice.
fn clashes(plan: &Plan) -> Vec<String> {
    let mut blockers = Vec::new();
    let mut namespaces: Vec<_> = plan.collections.iter().map(|planned| &planned.namespace).collect();
    namespaces.extend(plan.views.iter().map(|view| &view.namespace));
    namespaces.sort();
    let repeated = namespaces.windows(2).filter(|pair| pair[0] == pair[1]);
    blockers.extend(repeated.map(|pair| format!("{}: it is in the plan twice", pair[0])));

    let mut users = HashMap::new();
    for CollectionPlan { namespace, table, .. } in &plan.collections {
        if let Some(other) =
            users.insert(table.to_ascii_lowercase(), namespace).filter(|other| *other != namespace)
        {
            blockers.push(format!("{namespace}: table `{table}` already holds {other}, letter case aside"));
        }
    }
    let unreadable =
        plan.views.iter().filter_map(|view| Some((view, json::parse_document(&view.options).err()?)));
    blockers.extend(
        unreadable.map(|(view, cause)| format!("{}: `options` is not valid JSON: {cause}", view.namespace)),
    );
    blockers
}
