//! Carries back indexes, validators and views.
//!
//! MongoDB lags behind the target. So a constraint that the target has dropped is dropped from MongoDB before more
//! documents are written, and a new one is added only when the documents have caught up.

use dynaport_catalog::{CarriedView, Catalog, DeclaredSchema};
use dynaport_layout::plan::{CollectionPlan, ViewPlan};
use dynaport_mongo::{Cluster, Collection, CollectionKind, LiveSource, Replica, Selection};
use dynaport_mql::raw::{Doc, DocBuf};
use dynaport_mql::{Namespace, json};

use crate::Error;

pub(super) fn declared_in(plan: &CollectionPlan) -> DeclaredSchema {
    let indexes = plan
        .declared_indexes()
        .map(|index| (index.name.clone(), index.definition.as_in_mongodb().as_str().into()));
    DeclaredSchema { options: plan.options.clone(), indexes: indexes.collect() }
}

pub(super) fn options_of(declared: &DeclaredSchema, namespace: &Namespace) -> Result<DocBuf, Error> {
    parse(namespace, declared.options.as_deref().unwrap_or("{}"))
}

/// Removes from MongoDB, which has the `carried` definitions, what is no longer `wanted`.
pub(super) async fn remove_constraints(
    replica: &Cluster,
    namespace: &Namespace,
    carried: &mut DeclaredSchema,
    wanted: &DeclaredSchema,
) -> Result<(), Error> {
    for (name, definition) in carried.indexes.clone() {
        if wanted.indexes.get(&name) != Some(&definition) {
            replica.drop_index(namespace, &name).await?;
            carried.indexes.remove(&name);
        }
    }
    if carried.options != wanted.options && carried.options.is_some() {
        replica.set_validation(namespace, Doc::EMPTY).await?;
        carried.options = None;
    }
    Ok(())
}

/// Gives MongoDB the rest. Names a unique index that its documents do not allow yet, if there is one.
pub(super) async fn add_constraints(
    replica: &Cluster,
    namespace: &Namespace,
    carried: &mut DeclaredSchema,
    wanted: &DeclaredSchema,
) -> Result<Option<String>, Error> {
    if carried.options != wanted.options {
        replica.set_validation(namespace, options_of(wanted, namespace)?.as_doc()).await?;
        carried.options = wanted.options.clone();
    }
    let theirs = replica.collections(&Selection::of([namespace.clone()])).await?;
    for (name, definition) in &wanted.indexes {
        let is_there = theirs.iter().flat_map(index_names).any(|theirs| theirs == name);
        if !is_there && !replica.create_index(namespace, name, parse(namespace, definition)?.as_doc()).await?
        {
            return Ok(Some(name.clone()));
        }
        carried.indexes.insert(name.clone(), definition.clone());
    }
    Ok(None)
}

/// At the cut-over: notes the views that both sides have, since the application may drop one before the way back
/// first runs.
pub(crate) async fn note_views(
    catalog: &Catalog,
    replica: &Replica,
    selection: &Selection,
) -> Result<(), Error> {
    for view in catalog.contents().await?.views.keys().filter(|view| replica.offers(view, selection)) {
        catalog.update(view, |_| Some(CarriedView {})).await?;
    }
    Ok(())
}

/// Drops from MongoDB the views that the application has dropped from the target.
pub(super) async fn drop_views(
    catalog: &Catalog,
    replica: &Cluster,
    is_in_target: impl Fn(&Namespace) -> bool,
) -> Result<(), Error> {
    for namespace in catalog.all::<CarriedView>().await?.into_keys().filter(|view| !is_in_target(view)) {
        let theirs = replica.collections(&Selection::of([namespace.clone()])).await?;
        if theirs.iter().any(|theirs| theirs.kind == CollectionKind::View) {
            replica.drop_view(&namespace).await?;
        }
        catalog.update::<CarriedView>(&namespace, |_| None).await?;
    }
    Ok(())
}

/// False if MongoDB has a collection under the view's name.
pub(super) async fn carry_view(
    catalog: &Catalog,
    replica: &Cluster,
    view: &ViewPlan,
    theirs: Option<&Collection>,
) -> Result<bool, Error> {
    let options = parse(&view.namespace, &view.options)?;
    if theirs.is_some_and(|theirs| theirs.kind != CollectionKind::View) {
        return Ok(false);
    }
    // Before MongoDB gets it, so that no crash leaves a view there without this record.
    catalog.update(&view.namespace, |_| Some(CarriedView {})).await?;
    if let Some(theirs) = theirs {
        let theirs = DocBuf::parse(theirs.options.to_vec().unwrap_or_default()).unwrap_or_default();
        if ["viewOn", "pipeline", "collation"].iter().all(|name| theirs.get(name) == options.get(name)) {
            return Ok(true);
        }
        replica.drop_view(&view.namespace).await?;
    }
    Ok(replica.ensure(&view.namespace, options.as_doc()).await.map(|_| true)?)
}

pub(super) fn index_names(collection: &Collection) -> impl Iterator<Item = &str> {
    collection.indexes.iter().filter_map(|index| index.get_str("name").ok())
}

fn parse(namespace: &Namespace, text: &str) -> Result<DocBuf, Error> {
    let parsed = json::parse_document(text).ok().and_then(|bson| DocBuf::parse(bson).ok());
    parsed.ok_or_else(|| Error::InvalidPlan {
        origin: crate::planning::CATALOG_PLAN.into(),
        problems: vec![format!("{namespace}: {text} is no document")],
    })
}
