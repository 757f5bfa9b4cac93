//! A plan's blockers in the catalog, where they stop the cut-over until they are removed or accepted.

use std::collections::BTreeMap;

use dynaport_catalog::{Catalog, Record};
use dynaport_mql::Namespace;
use dynaport_planner::Blocker;
use serde::{Deserialize, Serialize};

use crate::follow::followed;
use crate::{Context, Error};

/// Those of one collection.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Blockers(Vec<Blocker>);

impl Record for Blockers {
    const KIND: &'static str = "blockers";
}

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
        (!own.is_empty()).then_some(Blockers(own))
    }

    pub async fn save(&self, catalog: &Catalog, namespaces: &[&Namespace]) -> Result<(), Error> {
        let mut saved = catalog.all::<Blockers>().await?;
        for &namespace in namespaces {
            let Blockers(before) = saved.remove(namespace).unwrap_or_default();
            let mut after = if self.is_complete { Vec::new() } else { before.clone() };
            Blocker::merge(&mut after, self.of(namespace).unwrap_or_default().0);
            // Running the same command again must not undo `cutover --accept`.
            for blocker in &mut after {
                blocker.accepted |= before.iter().any(|old| old.name == blocker.name && old.accepted);
            }
            if after.is_empty() && !before.is_empty() {
                catalog.remove::<Blockers>(namespace).await?;
            } else if after != before {
                catalog.save([(namespace, &Blockers(after))]).await?;
            }
        }
        Ok(())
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
    let mut all = of_followed(&catalog).await?;
    let is_known = |name: &String| all.values().flat_map(|all| &all.0).any(|one| one.name == *name);
    if let Some(unknown) = names.iter().find(|name| !is_known(name)) {
        return Err(Error::UnknownBlocker(unknown.clone()));
    }
    for blocker in all.values_mut().flat_map(|all| &mut all.0) {
        blocker.accepted |= names.contains(&blocker.name);
    }
    Ok(catalog.save(&all).await?)
}

async fn of_followed(catalog: &Catalog) -> Result<BTreeMap<Namespace, Blockers>, Error> {
    let mut all = catalog.all::<Blockers>().await?;
    if !all.is_empty() {
        let followed = followed(catalog).await?;
        all.retain(|namespace, _| followed.contains_key(namespace));
    }
    Ok(all)
}
