//! The parts of `plan` that do need a target: the designs in use there, and building the indexes that it proposes.

use dynaport_catalog::Catalog;
use dynaport_layout::plan::Plan;
use dynaport_planner::analysis::Comparison;
use dynaport_store::{Settings, Store};

use crate::{Context, Error};

/// Empty for a target that has no catalog.
pub async fn designs_in_use(context: &Context) -> Result<Plan, Error> {
    match Catalog::open(&context.dynamo, &context.prefix).await? {
        Some(catalog) => Ok(catalog.contents().await?.existing_plan()),
        None => Ok(Plan::default()),
    }
}

/// Builds the new indexes of the comparisons that need no new table. It joins the gateways as one of them, so any
/// of those finishes a build that is interrupted.
pub async fn build_indexes(context: &Context, comparisons: &[Comparison]) -> Result<(), Error> {
    context.observer.begin("Building indexes", None, 0);
    let store = Store::open(context.dynamo.clone(), context.prefix.clone(), Settings::default()).await?;
    let building = async {
        for Comparison { namespace, new_indexes, .. } in comparisons.iter().filter(|one| one.online.is_some())
        {
            store.collection(namespace.clone()).build_planned(new_indexes).await?;
        }
        Ok(())
    };
    let outcome = building.await;
    store.close().await;
    outcome
}
