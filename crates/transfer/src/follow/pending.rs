//! An index that arrives while following has no entries for the documents that are already there.
//!
//! So the follower writes by a plan of its own, and the catalog's plan, by which gateways read, gets the index
//! only when a verification has found every entry in place.

use dynaport_catalog::{Catalog, Record};
use dynaport_layout::plan::{CollectionPlan, IndexPlan, Storage};
use dynaport_mql::{IndexSpec, Namespace};
use serde::{Deserialize, Serialize};

use crate::Error;

/// There only while it has an index that the catalog's plan lacks.
#[derive(Serialize, Deserialize)]
pub(crate) struct PendingPlan(pub CollectionPlan);

impl Record for PendingPlan {
    const KIND: &'static str = "pending plan";
}

impl PendingPlan {
    /// Makes this the plan that the follower writes by. The caller publishes the change.
    pub async fn adopt(catalog: &Catalog, plan: &CollectionPlan) -> Result<(), Error> {
        let namespace = &plan.namespace;
        let served = catalog.get::<CollectionPlan>(namespace).await?.map(|served| served.indexes);
        let is_complete = |index: &IndexPlan| {
            let is_same = |old: &IndexPlan| {
                (&old.name, old.storage, layout(old)) == (&index.name, index.storage, layout(index))
            };
            index.storage != Storage::Entries || served.iter().flatten().any(is_same)
        };
        let mut ready = plan.clone();
        ready.indexes.retain(is_complete);
        // In this order, so that after a crash gateways still read no index that the follower has left.
        catalog.save([(namespace, &ready)]).await?;
        match ready == *plan {
            true => Ok(catalog.remove::<Self>(namespace).await?),
            false => Ok(catalog.save([(namespace, &Self(plan.clone()))]).await?),
        }
    }

    /// Lets gateways read by the follower's plan, under which the collection has just been verified.
    pub async fn promote(catalog: &Catalog, namespace: &Namespace) -> Result<(), Error> {
        let Some(Self(plan)) = catalog.get(namespace).await? else { return Ok(()) };
        catalog.save([(namespace, &plan)]).await?;
        catalog.publish().await?;
        Ok(catalog.remove::<Self>(namespace).await?)
    }
}

pub(super) fn meaning(index: &IndexPlan) -> Option<IndexSpec> {
    index.definition.spec().ok().cloned()
}

/// What decides an index's entries. Only a lifetime can change without them.
pub(super) fn layout(index: &IndexPlan) -> Option<IndexSpec> {
    index.definition.key_spec()
}
