//! Keeps up with collections that a sharded cluster gives a new UUID, by resharding or moving them.
//!
//! A copy knows its source by that UUID. Such a collection has the same documents, and every change to them still has
//! its event, so the copy takes the new UUID and keeps its verification.

use std::collections::BTreeSet;

use dynaport_assess::survey::uuid_fingerprint;
use dynaport_catalog::{Catalog, Lifecycle};
use dynaport_mongo::Replica;
use dynaport_mql::Namespace;

use super::adapt::Redefinition;
use super::follower::Follower;
use super::state::{FollowState, followed};
use crate::Error;

impl Follower<'_> {
    /// No event marks the moment at which a move takes effect, so the UUIDs are compared from time to time.
    pub(super) async fn adapt_to_moves(&mut self) -> Result<(), Error> {
        for (namespace, _) in changed_uuids(&self.catalog, &self.live.replica, self.appliers.keys()).await? {
            Box::pin(self.adapt(&namespace, Redefinition::default())).await?;
        }
        Ok(())
    }
}

/// Before an unfinished copy goes on. Its ranges are of `_id`s, which no move changes.
pub(super) async fn adopt_all(
    catalog: &Catalog,
    replica: &Replica,
    state: &FollowState,
) -> Result<(), Error> {
    for (namespace, uuid) in changed_uuids(catalog, replica, followed(catalog).await?.keys()).await? {
        catalog.upgrade().await?;
        adopt(catalog, replica, state, &namespace, &uuid).await?;
    }
    Ok(())
}

/// Gives a copy the UUID that the source now lists for it, if the collection has only moved.
pub(super) async fn adopt(
    catalog: &Catalog,
    replica: &Replica,
    state: &FollowState,
    namespace: &Namespace,
    uuid: &str,
) -> Result<(), Error> {
    let (found, fingerprint) = (catalog.definition(namespace).await?, uuid_fingerprint(Some(uuid)));
    let copy = found.as_ref().and_then(|found| found.lifecycle.copy());
    // After a resync, a drop may lie before the position.
    if copy.is_none_or(|copy| copy.fingerprint == fingerprint)
        || state.needs_resync
        || !replica.has_moved(namespace, uuid, &state.applied).await?
    {
        return Ok(());
    }
    let take_over = |lifecycle: &mut Lifecycle| {
        lifecycle.copy_mut().into_iter().for_each(|copy| copy.fingerprint.clone_from(&fingerprint));
    };
    Ok(catalog.transition([namespace], take_over).await?)
}

/// Those of the collections whose UUID is not their copy's, each with the source's.
async fn changed_uuids<'n>(
    catalog: &Catalog,
    replica: &Replica,
    namespaces: impl Iterator<Item = &'n Namespace>,
) -> Result<Vec<(Namespace, String)>, Error> {
    let databases = BTreeSet::from_iter(namespaces.map(|namespace| namespace.database.clone()));
    let mut listed = replica.movable_uuids(&databases).await?;
    if !listed.is_empty() {
        let copies = followed(catalog).await?;
        listed.retain(|namespace, uuid| {
            let copy = copies.get(namespace).and_then(|found| found.lifecycle.copy());
            copy.is_some_and(|copy| copy.fingerprint != uuid_fingerprint(Some(uuid)))
        });
    }
    Ok(listed.into_iter().collect())
}
