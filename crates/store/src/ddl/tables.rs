//! Which tables a new collection gets: those that its name had before, spare ones, or new ones.

use dynaport_catalog::{Definition, Lifecycle, Phase};
use dynaport_dynamo::{CollectionTables, Presence};
use dynaport_layout::plan::CollectionPlan;
use dynaport_layout::{Schema, Table};
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Code, Error, Namespace};

use super::create::Design;
use super::staging::owner_and_target;
use super::{refuse, write_definition};
use crate::Result;
use crate::catalog_cache::{CatalogCache, Snapshot};
use crate::error::from_target;

pub(super) struct NewCollection {
    pub definition: Definition,
    pub has_tables: bool,
    /// The dropped collection of its name, under a hidden one, if its tables do not fit.
    pub set_aside: Option<Definition>,
    /// The hidden collection whose tables it takes.
    pub spare: Option<Namespace>,
}

impl NewCollection {
    pub fn new(
        snapshot: &Snapshot,
        namespace: &Namespace,
        options: &DocBuf,
        design: Option<&Design>,
    ) -> Self {
        let default = new_plan(snapshot, namespace, options);
        let plan = design.map_or(default.clone(), |design| design.applied_to(default));
        let on = |table: &str| {
            let plan = CollectionPlan { table: table.into(), ..plan.clone() };
            let dropped =
                snapshot.definition(namespace).map(|dropped| (dropped.shelved.clone(), dropped.incarnation));
            let (shelved, incarnation) = dropped.unwrap_or_default();
            Definition { shelved, incarnation, ..Definition::new(plan, Lifecycle::CREATED) }
        };
        let kept = |definition| Self { definition, has_tables: true, set_aside: None, spare: None };
        let new = match snapshot.definition(namespace) {
            // Any other key would go on refusing documents that the new collection has no reason to.
            Some(dropped) if design.is_none() && plan.is_keyed_by_id() && dropped.plan.is_keyed_by_id() => {
                kept(Definition { lifecycle: Lifecycle::CREATED, ..dropped.clone() })
            }
            Some(dropped) if schema(&dropped.plan) == schema(&plan) => kept(on(&dropped.plan.table)),
            dropped => {
                let spare = spare_tables(snapshot, namespace, &plan);
                Self {
                    definition: on(&spare.unwrap_or(&plan).table),
                    has_tables: spare.is_some(),
                    set_aside: dropped.map(set_aside),
                    spare: spare.map(|spare| spare.namespace.clone()),
                }
            }
        };
        Self { definition: new.definition.with_options(options.as_doc()), ..new }
    }
}

/// The default design, in tables of a name that is free.
pub(super) fn new_plan(snapshot: &Snapshot, namespace: &Namespace, options: &DocBuf) -> CollectionPlan {
    let others = &snapshot.contents.collections;
    let is_taken = |table: &str| others.values().any(|other| other.plan.table.eq_ignore_ascii_case(table));
    let options = (!options.as_doc().is_empty()).then(|| write_definition(options));
    CollectionPlan { options, ..CollectionPlan::by_id(namespace, is_taken) }.with_default_key()
}

/// A dropped collection under a name that nothing lists. Once emptied, its tables are spare.
pub(crate) fn set_aside(dropped: &Definition) -> Definition {
    let (mut aside, prefix) = (dropped.clone(), Definition::STAGING_PREFIX);
    let name = &mut aside.plan.namespace.collection;
    *name = format!("{prefix}dropped-{:x}.{name}", dropped.version);
    aside
}

/// Empty tables that a collection of this name once had, and that fit the plan.
pub(super) fn spare_tables<'s>(
    snapshot: &'s Snapshot,
    namespace: &Namespace,
    plan: &CollectionPlan,
) -> Option<&'s CollectionPlan> {
    let emptied = snapshot.contents.collections.values().filter(|other| *other.phase() == Phase::Dropped);
    emptied.map(|other| &other.plan).find(|other| {
        other.namespace.database == namespace.database
            && owner_and_target(&other.namespace).is_some_and(|(_, target)| target == namespace.collection)
            && schema(other) == schema(plan)
    })
}

fn schema(plan: &CollectionPlan) -> Option<Schema> {
    Table::new(plan).ok().map(|table| table.schema())
}

impl CatalogCache {
    /// A table that is there already is a rival's, or a killed gateway's. Anything in it must be accounted for.
    pub(super) async fn require_free_tables(&self, plan: &CollectionPlan) -> Result<()> {
        let require_free = async |table: &str| {
            let presence = self.dynamo.tables().inspect(table, &self.prefix).await.map_err(from_target)?;
            if presence != Presence::Absent && !self.dynamo.is_empty(table).await.map_err(from_target)? {
                let known = self.catalog.definitions().await.map_err(from_target)?;
                if known.values().all(|known| known.plan.table != plan.table) {
                    let message =
                        format!("table {table} holds items, and the catalog knows of no collection in it");
                    return refuse(Code::OperationFailed, message);
                }
            }
            Ok(())
        };
        let tables = CollectionTables::new(&self.prefix, &plan.table);
        tokio::try_join!(require_free(&tables.main), require_free(&tables.side)).map(drop)
    }

    /// Returns once they take writes. They may exist already.
    pub async fn create_tables(&self, plan: &CollectionPlan) -> Result<()> {
        let names = CollectionTables::new(&self.prefix, &plan.table);
        let table = Table::new(plan).map_err(|cause| Error::new(Code::BadValue, cause.to_string()))?;
        let (tables, schemas) = (self.dynamo.tables(), [table.schema(), Schema::SORTED]);
        let main = tables.create_for_serving(&names.main, &schemas[0], &self.prefix);
        tokio::try_join!(main, tables.create_for_serving(&names.side, &schemas[1], &self.prefix))
            .map(drop)
            .map_err(from_target)
    }
}
