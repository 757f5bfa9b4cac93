//! The parts of `plan` that do need a target: the designs in use there, and building what it proposes.

use dynaport_catalog::Catalog;
use dynaport_layout::plan::Plan;
use dynaport_planner::analysis::Comparison;
use dynaport_store::{Settings, Store};

use crate::job::Job;
use crate::{Context, Error};

/// Empty for a target that has no catalog.
pub async fn designs_in_use(context: &Context) -> Result<Plan, Error> {
    match Catalog::open(&context.dynamo, &context.prefix).await? {
        Some(catalog) => Ok(catalog.contents().await?.existing_plan()),
        None => Ok(Plan::default()),
    }
}

/// Builds the new indexes and counters of the comparisons that need no new table. It joins the gateways as one of them, so any
/// of those finishes a build that is interrupted.
pub async fn build_indexes(context: &Context, comparisons: &[Comparison]) -> Result<(), Error> {
    context.observer.begin("Building indexes", None, 0);
    let store = Store::open(context.dynamo.clone(), context.prefix.clone(), Settings::default()).await?;
    let building = async {
        for Comparison { namespace, new_indexes, new_counters, .. } in
            comparisons.iter().filter(|one| one.online.is_some())
        {
            let collection = store.collection(namespace.clone());
            collection.build_planned(new_indexes).await?;
            collection.build_counters(new_counters).await?;
        }
        Ok(())
    };
    let outcome = building.await;
    store.close().await;
    outcome
}

/// Builds the counters of the collections that have just been copied, so that the application's first counts are cheap.
pub(crate) async fn build_counters(context: &Context, catalog: &Catalog, job: &Job) -> Result<(), Error> {
    let mut waiting = catalog.definitions().await?;
    waiting.retain(|namespace, found| {
        found.awaits_counting() && job.collections.iter().any(|copied| copied.namespace() == namespace)
    });
    if waiting.is_empty() {
        return Ok(());
    }
    context.observer.begin("Counting", None, 0);
    let store = Store::open(context.dynamo.clone(), context.prefix.clone(), Settings::default()).await?;
    let building = async {
        for namespace in waiting.into_keys() {
            store.collection(namespace).build_counters(&[]).await?;
        }
        Ok(())
    };
    let outcome = Box::pin(building).await;
    store.close().await;
    outcome
}
