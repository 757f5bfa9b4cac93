//! One version of the catalog, compiled.

use std::collections::HashMap;
use std::sync::Arc;

use dynaport_dynamo::{Contents, Custody, Definition, Phase};
use dynaport_layout::Index;
use dynaport_layout::names::Prefix;
use dynaport_mql::{IndexSpec, Namespace};

use super::{Entry, Layout, View};
use crate::Result;
use crate::expiry::Deleter;

/// A definition that cannot be compiled fails the commands on its own namespace, and no others.
pub(crate) struct Snapshot {
    pub contents: Contents,
    /// Those of dropped collections too.
    layouts: HashMap<Namespace, Result<Arc<Layout>>>,
    views: HashMap<Namespace, Result<Arc<View>>>,
}

impl Snapshot {
    /// A collection that is as it was in `previous` keeps the very same layout.
    pub(super) fn new(contents: Contents, prefix: &Prefix, has_lease: bool, previous: Option<&Self>) -> Self {
        let layouts = contents.collections.iter().map(|(namespace, definition)| {
            let deleter = Deleter::of(&contents, definition, has_lease);
            let unchanged = previous.filter(|previous| {
                previous.definition(namespace) == Some(definition)
                    && previous.contents.custody.get(namespace) == contents.custody.get(namespace)
                    && Deleter::of(&previous.contents, definition, has_lease) == deleter
            });
            let layout = match unchanged {
                Some(previous) => previous.layouts[namespace].clone(),
                None => Layout::new(definition, prefix, deleter).map(Arc::new),
            };
            (namespace.clone(), layout)
        });
        let views =
            contents.views.iter().map(|(namespace, plan)| (namespace.clone(), View::new(plan).map(Arc::new)));
        Self { layouts: layouts.collect(), views: views.collect(), contents }
    }

    pub fn entry(&self, namespace: &Namespace) -> Result<Option<Entry>> {
        if let Some(view) = self.views.get(namespace) {
            return Ok(Some(Entry::View(view.clone()?)));
        }
        Ok(self
            .existing(namespace)
            .and(self.layouts.get(namespace).cloned())
            .transpose()?
            .map(Entry::Collection))
    }

    /// That of a dropped collection too.
    pub fn definition(&self, namespace: &Namespace) -> Option<&Definition> {
        self.contents.collections.get(namespace)
    }

    pub fn existing(&self, namespace: &Namespace) -> Option<&Definition> {
        self.definition(namespace).filter(|definition| definition.exists())
    }

    /// That of a dropped collection too.
    pub fn layout(&self, namespace: &Namespace) -> Result<Option<Arc<Layout>>> {
        self.layouts.get(namespace).cloned().transpose()
    }

    /// Those of the collections that exist, and of the views.
    pub fn namespaces(&self) -> impl Iterator<Item = &Namespace> {
        let collections =
            self.contents.collections.iter().filter(|(_, found)| found.exists() && !found.is_staging());
        collections.map(|(namespace, _)| namespace).chain(self.contents.views.keys())
    }

    pub fn layouts(&self) -> impl Iterator<Item = &Arc<Layout>> {
        self.layouts.values().flatten()
    }

    pub fn custody(&self, namespace: &Namespace) -> Custody {
        self.contents.custody.get(namespace).copied().unwrap_or_default()
    }

    pub fn has(&self, layout: &Arc<Layout>) -> bool {
        matches!(self.layouts.get(&layout.namespace), Some(Ok(current)) if Arc::ptr_eq(current, layout))
    }

    /// Whether the collection is still the one that this layout is of, with all the entries of these indexes.
    pub fn still_serves(&self, layout: &Layout, indexes: &[String]) -> bool {
        let Some(Ok(current)) = self.layouts.get(&layout.namespace) else { return false };
        if std::ptr::eq(&**current, layout) {
            return true;
        }
        let is_retiring = matches!(current.definition.state.phase, Phase::Retiring { .. });
        let whole = if is_retiring { current.write.indexes() } else { current.read.indexes() };
        let is_read = |index: &&Index| indexes.iter().any(|name| **name == *index.name);
        let shape = |index: &Index| IndexSpec { expire_after_seconds: None, ..index.spec.clone() };
        let is_kept = |old: &Index| {
            whole
                .iter()
                .any(|index| index.name == old.name && index.key == old.key && shape(index) == shape(old))
        };
        current.definition.exists()
            && current.definition.state.incarnation == layout.definition.state.incarnation
            && current.tables.main == layout.tables.main
            && layout.read.indexes().iter().filter(is_read).all(is_kept)
    }
}
