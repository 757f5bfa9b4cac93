//! What every command that touches a target is given.

use std::path::PathBuf;
use std::sync::Arc;

use dynaport_catalog::Catalog;
use dynaport_dynamo::{CollectionTables, Dynamo, Presence};
use dynaport_layout::names::Prefix;
use dynaport_layout::plan::CollectionPlan;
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
