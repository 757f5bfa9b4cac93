//! What a command has seen of a collection's documents, and how much of that it has told the catalog.
//!
//! Gateways rely on the absence of a fact; see [`Observed`]. So it is recorded before a gateway can read the document.

use dynaport_catalog::Catalog;
use dynaport_layout::{Observed, Table};
use dynaport_mql::Namespace;
use dynaport_mql::raw::Doc;

use crate::Error;

#[derive(Clone)]
pub(crate) struct Observations {
    namespace: Namespace,
    pub seen: Observed,
    recorded: Observed,
}

impl Observations {
    pub fn new(table: &Table) -> Self {
        let seen = Observed::of_empty(table.plan());
        Self { namespace: table.plan().namespace.clone(), recorded: seen.clone(), seen }
    }

    pub fn look_at(&mut self, table: &Table, bson: &[u8]) {
        Doc::parse(bson).into_iter().for_each(|doc| self.seen.learn(table, doc));
    }

    /// Says whether the catalog lacked any of it.
    pub async fn record(&mut self, catalog: &Catalog) -> Result<bool, Error> {
        let is_new = self.seen != self.recorded && catalog.observe(&self.namespace, &self.seen).await?;
        self.recorded.clone_from(&self.seen);
        Ok(is_new)
    }

    /// Takes note of what a clone has recorded.
    pub fn recorded_by(&mut self, clone: &Self) {
        self.recorded.merge(&clone.recorded);
    }
}
