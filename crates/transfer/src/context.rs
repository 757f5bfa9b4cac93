//! What every command that touches a target is given.

use std::path::PathBuf;
use std::sync::Arc;

use dynaport_catalog::Catalog;
use dynaport_dynamo::{CollectionTables, Dynamo, Presence};
use dynaport_layout::names::Prefix;
use dynaport_layout::plan::{CollectionPlan, Plan};
use dynaport_mql::Namespace;

use crate::{Error, Observer};

#[derive(Clone)]
pub struct Context {
    pub dynamo: Dynamo,
    pub prefix: Prefix,
    /// Takes the plan, rejects, differences, exports and scratch files.
    pub out: PathBuf,
    pub observer: Arc<dyn Observer>,
}

impl Context {
    /// For a command that writes documents, which it may do only in the active Region.
    pub(crate) async fn heeding_epoch(&self) -> Result<Self, Error> {
        let dynamo = self.dynamo.clone().heeding_epoch(&self.prefix).await?;
        dynamo.until_writable().await?;
        Ok(Self { dynamo, ..self.clone() })
    }

    /// In seconds since 1970.
    pub(crate) fn now(&self) -> u64 {
        self.dynamo.clock().unix_seconds()
    }

    pub(crate) fn tables(&self, plan: &CollectionPlan) -> CollectionTables {
        CollectionTables::new(&self.prefix, &plan.table)
    }

    /// The catalog, for a command that makes sense only after a copy.
    pub(crate) async fn catalog(&self) -> Result<Catalog, Error> {
        Catalog::open(&self.dynamo, &self.prefix).await?.ok_or(Error::NothingCopied)
    }

    /// The names of the catalog, the log and every collection's tables. Some may not exist.
    pub(crate) fn all_tables(&self, plan: &Plan) -> Vec<String> {
        let of_collections = plan
            .collections
            .iter()
            .flat_map(|plan| [self.prefix.main(&plan.table), self.prefix.side(&plan.table)]);
        [self.prefix.catalog(), self.prefix.log()].into_iter().chain(of_collections).collect()
    }

    /// Gives recovery and deletion protection to tables that have become the only copy of the data.
    pub(crate) async fn safeguard_tables(&self, catalog: &Catalog) -> Result<(), Error> {
        let tables = self.dynamo.tables();
        for table in self.all_tables(&catalog.contents().await?.existing_plan()) {
            if tables.schema(&table).await?.is_some() {
                tables.start_backups(&table).await?;
                tables.protect(&table, true).await?;
            }
        }
        Ok(())
    }

    /// Makes sure that a copied collection's tables are still there, and still dynaport's.
    pub(crate) async fn require(
        &self,
        namespace: &Namespace,
        tables: &CollectionTables,
    ) -> Result<(), Error> {
        for table in tables.both() {
            if self.dynamo.tables().inspect(table, &self.prefix).await? == Presence::Absent {
                return Err(Error::TableGone { namespace: namespace.clone(), table: table.to_string() });
            }
        }
        Ok(())
    }
}
