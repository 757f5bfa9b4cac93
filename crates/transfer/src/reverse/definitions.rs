//! Carries back indexes, validators and views.
//!
//! MongoDB lags, so a constraint that the target has given up goes before more documents are written, and a new
//! one comes only when the documents have caught up.

use std::collections::BTreeMap;

use dynaport_layout::plan::{CollectionPlan, ViewPlan};
use dynaport_mongo::{Collection, CollectionKind, Replica, Selection};
use dynaport_mql::raw::{Doc, DocBuf};
use dynaport_mql::{Namespace, json};
use serde::{Deserialize, Serialize};

use crate::Error;

/// What the application has declared of a collection, as Extended JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Declared {
    options: Option<String>,
    indexes: BTreeMap<String, String>,
}

impl Declared {
    pub fn of(plan: &CollectionPlan) -> Self {
        let indexes = plan.indexes.iter().filter(|index| !index.proposed);
        let indexes = indexes.map(|index| (index.name.clone(), index.definition.as_str().into())).collect();
        Self { options: plan.options.clone(), indexes }
    }

    pub fn options(&self, namespace: &Namespace) -> Result<DocBuf, Error> {
        parse(namespace, self.options.as_deref().unwrap_or("{}"))
    }

    pub fn has_index(&self, name: &str) -> bool {
        self.indexes.contains_key(name)
    }

    /// Removes from MongoDB, which has these definitions, what is no longer `wanted`.
    pub async fn remove_constraints(
        &mut self,
        replica: &Replica,
        namespace: &Namespace,
        wanted: &Self,
    ) -> Result<(), Error> {
        for (name, definition) in self.indexes.clone() {
            if wanted.indexes.get(&name) != Some(&definition) {
                replica.drop_index(namespace, &name).await?;
                self.indexes.remove(&name);
            }
        }
        if self.options != wanted.options && self.options.is_some() {
            replica.set_validation(namespace, Doc::EMPTY).await?;
            self.options = None;
        }
        Ok(())
    }

    /// Gives MongoDB the rest. Names a unique index that its documents do not allow yet, if there is one.
    pub async fn add_constraints(
        &mut self,
        replica: &Replica,
        namespace: &Namespace,
        wanted: &Self,
    ) -> Result<Option<String>, Error> {
        if self.options != wanted.options {
            replica.set_validation(namespace, wanted.options(namespace)?.as_doc()).await?;
            self.options = wanted.options.clone();
        }
        let theirs = replica.collections(&Selection::of([namespace.clone()])).await?;
        for (name, definition) in &wanted.indexes {
            let is_there = theirs.iter().flat_map(index_names).any(|theirs| theirs == name);
            if !is_there
                && !replica.create_index(namespace, name, parse(namespace, definition)?.as_doc()).await?
            {
                return Ok(Some(name.clone()));
            }
            self.indexes.insert(name.clone(), definition.clone());
        }
        Ok(None)
    }
}

/// False if MongoDB has a collection under the view's name.
pub(super) async fn carry_view(
    replica: &Replica,
    view: &ViewPlan,
    theirs: Option<&Collection>,
) -> Result<bool, Error> {
    let options = parse(&view.namespace, &view.options)?;
    if let Some(theirs) = theirs {
        if theirs.kind != CollectionKind::View {
            return Ok(false);
        }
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
