//! Lists a source's collections, and decides which of them are migrated.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use dynaport_mql::Namespace;

use crate::collection::CollectionSpec;
use crate::{Collection, Error, OpenOptions, Selection};

/// How many namespaces a message lists as examples.
const EXAMPLES: usize = 5;

pub struct CollectionList {
    selection: Selection,
    pub options: OpenOptions,
    /// The application's collections, selected or not.
    offered: BTreeSet<String>,
    collections: BTreeMap<Namespace, Collection>,
    warnings: Vec<String>,
    /// Data that the source has or should have, and that is not read.
    pub unread: Vec<String>,
}

impl CollectionList {
    pub fn new(selection: Selection) -> Self {
        Self {
            selection,
            offered: BTreeSet::new(),
            collections: BTreeMap::new(),
            warnings: Vec::new(),
            unread: Vec::new(),
            options: OpenOptions::default(),
        }
    }

    /// Notes that the source has this collection, and says whether to read it.
    pub fn wants(&mut self, namespace: &Namespace) -> bool {
        !namespace.is_internal() && {
            self.offered.insert(namespace.to_string());
            self.selection.includes(namespace)
        }
    }

    /// Whether this is one of MongoDB's own collections that holds users' data, so that leaving it out calls for
    /// [`Self::warn_left_out`].
    pub fn is_system_user_data(&self, namespace: &Namespace) -> bool {
        let holds_user_data = match namespace.collection.strip_prefix("system.") {
            Some(name) => matches!(name, "js" | "users" | "roles"),
            None => namespace.database == "admin",
        };
        holds_user_data && self.selection.includes(namespace)
    }

    pub fn warn_left_out(&mut self, namespace: &Namespace) {
        let warning =
            format!("{namespace} is left out: admin, config, local and system.* belong to MongoDB itself");
        if namespace.collection.starts_with("system.") {
            self.warn(warning)
        } else {
            self.note_unread(warning)
        }
    }

    /// Records application data that is not read. Unlike a warning alone, this makes the migration incomplete.
    pub fn note_unread(&mut self, what: String) {
        self.unread.push(what.clone());
        self.warn(what);
    }

    pub fn is_selected(&self, namespace: &Namespace) -> bool {
        self.selection.includes(namespace)
    }

    /// Whether this folder, with its links resolved, is where the command writes its own files.
    pub fn is_output(&self, folder: &Path) -> bool {
        self.options.output.iter().any(|output| output.canonicalize().is_ok_and(|output| output == folder))
    }

    pub fn warn(&mut self, warning: String) {
        self.warnings.push(warning);
    }

    pub fn add(&mut self, namespace: Namespace, description: CollectionSpec) -> &mut Collection {
        let collection = Collection::new(namespace.clone(), description, &mut self.warnings);
        self.collections.entry(namespace).insert_entry(collection).into_mut()
    }

    /// As [`Self::wants`], of a collection that the source may not have.
    pub fn selects(&self, namespace: &Namespace) -> bool {
        !namespace.is_internal() && self.selection.includes(namespace)
    }

    pub fn get(&self, namespace: &Namespace) -> Option<&Collection> {
        self.collections.get(namespace)
    }

    pub fn has(&self, namespace: &Namespace) -> bool {
        self.collections.contains_key(namespace)
    }

    pub fn in_database(&self, database: &str) -> Vec<Namespace> {
        self.collections.keys().filter(|namespace| namespace.database == database).cloned().collect()
    }

    pub fn remove(&mut self, namespace: &Namespace) -> Option<CollectionSpec> {
        let Collection { options, indexes, uuid, .. } = self.collections.remove(namespace)?;
        Some(CollectionSpec { options, indexes, uuid })
    }

    /// The collections in order, even if there are none.
    pub fn into_collections(self) -> Vec<Collection> {
        self.collections.into_values().collect()
    }

    /// The collections in order, and the warnings.
    pub fn finish(self, source: &str) -> Result<(Vec<Collection>, Vec<String>), Error> {
        let offered = Vec::from_iter(self.offered);
        if offered.is_empty() {
            let problem = "there are no collections to read (admin, config, local and system.* do not count)";
            return Err(Error::at(source, problem));
        }
        if let Some(glob) = self.selection.unmatched(&offered) {
            let mut examples = offered[..offered.len().min(EXAMPLES)].join(", ");
            if offered.len() > EXAMPLES {
                examples += &format!(" and {} more", offered.len() - EXAMPLES);
            }
            return Err(Error::at(source, format!("--ns `{glob}` matches no collection; it has {examples}")));
        }
        Ok((self.collections.into_values().collect(), self.warnings))
    }
}
