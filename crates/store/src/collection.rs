//! A handle on one collection. Its reads, writes and indexes each have a module of their own.

use dynaport_mql::Namespace;

use crate::Store;

/// Cheap to make and to clone.
#[derive(Clone)]
pub struct Collection {
    pub(crate) store: Store,
    pub(crate) namespace: Namespace,
    pub(crate) validates: bool,
}

impl Collection {
    pub(crate) fn new(store: Store, namespace: Namespace) -> Self {
        Self { store, namespace, validates: true }
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// The same collection, with writes that skip its validator.
    pub fn unvalidated(self) -> Self {
        Self { validates: false, ..self }
    }

    /// Another collection of the same database, in the same transaction.
    pub(crate) fn sibling(&self, name: &str) -> Self {
        Self { namespace: Namespace::new(&self.namespace.database, name), ..self.clone() }
    }
}
