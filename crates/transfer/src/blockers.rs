//! A plan's blockers in the catalog, where they stop the cut-over until they are removed or accepted.

use std::collections::BTreeMap;

use dynaport_catalog::Catalog;
use dynaport_mql::Namespace;
use dynaport_planner::Blocker;

use crate::follow::followed;
use crate::{Context, Error};

/// Those of one collection.
pub(crate) type Blockers = dynaport_catalog::Blockers<Blocker>;

/// What one run has learnt of the blockers of its collections.
#[derive(Debug, Default)]
pub(crate) struct BlockerUpdate {
    pub blockers: Vec<Blocker>,
    /// A plan file lists them all, so one that it lacks has been removed. A workload can only show more.
    pub is_complete: bool,
}

impl BlockerUpdate {
    pub fn of(&self, namespace: &Namespace) -> Option<Blockers> {
        let own = Vec::from_iter(self.blockers.iter().filter(|one| one.namespace == *namespace).cloned());
        (!own.is_empty()).then_some(dynaport_catalog::Blockers(own))
    }

    pub async fn save(&self, catalog: &Catalog, namespaces: &[&Namespace]) -> Result<(), Error> {
        let saved = catalog.all::<Blockers>().await?;
        for &namespace in namespaces
            .iter()
            .filter(|namespace| saved.contains_key(namespace) || self.of(namespace).is_some())
        {
            catalog.update(namespace, |before| self.applied_to(namespace, before)).await?;
        }
        Ok(())
    }

    fn applied_to(&self, namespace: &Namespace, before: Option<Blockers>) -> Option<Blockers> {
        let before = before.map(|before| before.0).unwrap_or_default();
        let mut after = if self.is_complete { Vec::new() } else { before.clone() };
        Blocker::merge(&mut after, self.of(namespace).into_iter().flat_map(|own| own.0));
        // Running the same command again must not undo an acceptance.
        for blocker in &mut after {
            blocker.accepted |= before.iter().any(|old| old.name == blocker.name && old.accepted);
        }
        (!after.is_empty()).then_some(dynaport_catalog::Blockers(after))
    }
}

/// The blockers that stand in the way of the cut-over, each with its remedy.
pub(crate) async fn obstacles(catalog: &Catalog) -> Result<Vec<String>, Error> {
    let open = of_followed(catalog).await?.into_values().flat_map(|all| all.0).filter(|one| !one.accepted);
    let obstacle = |blocker: Blocker| {
        format!(
            "{blocker}. Then delete the blocker from the plan and run `migrate --follow` with that plan again, \
             or let the query fail with `cutover --accept {}`",
            blocker.name
        )
    };
    Ok(open.map(obstacle).collect())
}

/// Notes that these queries may fail after the cut-over. An unknown name is an error, and accepts nothing.
pub async fn accept_blockers(context: &Context, names: &[String]) -> Result<(), Error> {
    if names.is_empty() {
        return Ok(());
    }
    let catalog = context.catalog().await?;
    let all = of_followed(&catalog).await?;
    let is_known = |name: &String| all.values().flat_map(|all| &all.0).any(|one| one.name == *name);
    if let Some(unknown) = names.iter().find(|name| !is_known(name)) {
        return Err(Error::UnknownBlocker(unknown.clone()));
    }
    let accept = |mut blockers: Blockers| {
        blockers.0.iter_mut().for_each(|blocker| blocker.accepted |= names.contains(&blocker.name));
        blockers
    };
    for namespace in all.keys() {
        catalog.update(namespace, |blockers| blockers.map(accept)).await?;
    }
    Ok(())
}

async fn of_followed(catalog: &Catalog) -> Result<BTreeMap<Namespace, Blockers>, Error> {
    let mut all = catalog.all::<Blockers>().await?;
    if !all.is_empty() {
        let followed = followed(catalog).await?;
        all.retain(|namespace, _| followed.contains_key(namespace));
    }
    Ok(all)
}
