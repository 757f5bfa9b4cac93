//! One version of the catalog, compiled.

use std::collections::BTreeMap;
use std::sync::Arc;

use dynaport_catalog::{Contents, Definition, Phase, WriteOwner};
use dynaport_layout::Index;
use dynaport_mql::{IndexSpec, Namespace};

use super::{CollectionMeta, NamespaceEntry, Target, View};
use crate::Result;
use crate::maintain::expiry::Deleter;

/// A definition that cannot be compiled fails the commands on its own namespace, and no others.
pub(crate) struct Snapshot {
    pub contents: Contents,
    /// Those of dropped collections too.
    metas: BTreeMap<Namespace, Result<Arc<CollectionMeta>>>,
    views: BTreeMap<Namespace, Result<Arc<View>>>,
}

impl Snapshot {
    /// A collection that is as it was in `previous` keeps the very same definition.
    pub(super) fn new(contents: Contents, target: &Target, has_lease: bool, previous: Option<&Self>) -> Self {
        let metas = contents.collections.iter().map(|(namespace, definition)| {
            let (deleter, is_watched) = (Deleter::of(definition, has_lease), contents.is_watched(namespace));
            let unchanged = previous.filter(|previous| {
                previous.definition(namespace) == Some(definition)
                    && previous.contents.is_watched(namespace) == is_watched
            });
            let meta = match unchanged {
                Some(previous) => previous.metas[namespace].clone(),
                None => CollectionMeta::new(definition, target, deleter, is_watched).map(|mut meta| {
                    if let Some(Ok(old)) = previous.and_then(|previous| previous.metas.get(namespace))
                        && old.definition.incarnation == definition.incarnation
                    {
                        meta.index_uses.carry_on(&old.index_uses);
                    }
                    Arc::new(meta)
                }),
            };
            (namespace.clone(), meta)
        });
        let views =
            contents.views.iter().map(|(namespace, plan)| (namespace.clone(), View::new(plan).map(Arc::new)));
        Self { metas: metas.collect(), views: views.collect(), contents }
    }

    pub fn entry(&self, namespace: &Namespace) -> Result<Option<NamespaceEntry>> {
        if let Some(view) = self.views.get(namespace) {
            return Ok(Some(NamespaceEntry::View(view.clone()?)));
        }
        Ok(self
            .existing(namespace)
            .and(self.metas.get(namespace).cloned())
            .transpose()?
            .map(NamespaceEntry::Collection))
    }

    /// That of a dropped collection too.
    pub fn definition(&self, namespace: &Namespace) -> Option<&Definition> {
        self.contents.collections.get(namespace)
    }

    pub fn existing(&self, namespace: &Namespace) -> Option<&Definition> {
        self.definition(namespace).filter(|definition| definition.exists())
    }

    /// That of a dropped collection too.
    pub fn meta(&self, namespace: &Namespace) -> Result<Option<Arc<CollectionMeta>>> {
        self.metas.get(namespace).cloned().transpose()
    }

    /// Those of the collections that exist, and of the views.
    pub fn namespaces(&self) -> impl Iterator<Item = &Namespace> {
        self.contents.existing().map(|found| &found.plan.namespace).chain(self.contents.views.keys())
    }

    /// Of the collections that have tables, dropped or not.
    pub fn metas(&self) -> impl Iterator<Item = &Arc<CollectionMeta>> {
        self.metas.values().flatten().filter(|meta| meta.definition.has_tables())
    }

    /// The collection that has this main table now, under whatever name. `None` if it was dropped.
    pub fn with_table(&self, table: &str) -> Option<&Arc<CollectionMeta>> {
        self.metas().find(|meta| *meta.tables.main == *table && meta.definition.exists())
    }

    /// The application may create a collection under any name that is free.
    pub fn write_owner(&self, namespace: &Namespace) -> WriteOwner {
        let found = self.definition(namespace);
        found.map_or(WriteOwner::Target { cut_over: false }, |found| found.lifecycle.write_owner())
    }

    pub fn has(&self, meta: &Arc<CollectionMeta>) -> bool {
        matches!(self.metas.get(&meta.namespace), Some(Ok(current)) if Arc::ptr_eq(current, meta))
    }

    /// Whether a re-key has moved the collection since it had this definition, and has left the tables as they were.
    /// A read that began before the switch can end there.
    pub fn has_retired(&self, meta: &CollectionMeta) -> bool {
        self.existing(&meta.namespace).is_some_and(|current| {
            current.incarnation == meta.definition.incarnation
                && current.keying.retired == Some(meta.definition.keying.since)
        })
    }

    /// Whether the collection is still the one that this definition is of, with all the entries of these indexes.
    pub fn still_serves(&self, meta: &CollectionMeta, indexes: &[String]) -> bool {
        let Some(Ok(current)) = self.metas.get(&meta.namespace) else { return false };
        if std::ptr::eq(&**current, meta) {
            return true;
        }
        let is_retiring = matches!(current.definition.phase(), Phase::Retiring { .. });
        let whole = if is_retiring { current.write.indexes() } else { current.read.indexes() };
        let is_read = |index: &&Index| indexes.iter().any(|name| **name == *index.name);
        let shape = |index: &Index| IndexSpec { expire_after_seconds: None, ..index.spec.clone() };
        let is_kept = |old: &Index| {
            whole
                .iter()
                .any(|index| index.name == old.name && index.key == old.key && shape(index) == shape(old))
        };
        current.definition.exists()
            && current.definition.incarnation == meta.definition.incarnation
            && current.tables.main == meta.tables.main
            && current.definition.keying.since == meta.definition.keying.since
            && meta.read.indexes().iter().filter(is_read).all(is_kept)
    }
}
