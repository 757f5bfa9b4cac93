//! How following begins: with a copy, or over tables that were filled some other way.

use std::collections::BTreeMap;

use dynaport_assess::survey::{live_fingerprint, uuid_fingerprint};
use dynaport_catalog::{Catalog, CatalogItem, Definition, Expiry, Lifecycle};
use dynaport_layout::Table;
use dynaport_mongo::{Collection, Replica, Selection, Source};
use dynaport_mql::Namespace;

use super::adapt::require_followable;
use super::monitor::FollowMonitor;
use super::moves;
use super::state::{
    FollowState, followed, load_state, require_covered, require_scope, selection_of, starting_at,
};
use super::turn::in_turn;
use super::{Ending, FollowOptions, Following, follow};
use crate::job::Job;
use crate::{Advice, Context, CopyOptions, Error, copy};

/// Where a copy's follower is to begin.
pub(crate) struct FollowStart(FollowState);

/// Notes the position, copies, and then [`follow`]s. Run again, it goes on wherever it was.
pub async fn migrate_live(
    context: &Context,
    source: &Source,
    copying: &CopyOptions,
    following: &FollowOptions,
    stop: impl Future<Output = ()>,
) -> Result<Following, Error> {
    let (context, mut stop) = (&context.heeding_epoch().await?, std::pin::pin!(stop));
    let replica = source.replica().await?;
    source.warnings().iter().for_each(|warning| context.observer.warn(warning));
    let saved = match Catalog::open(&context.dynamo, &context.prefix).await? {
        Some(catalog) => resumable(&catalog, &replica, copying, &following.selection).await?,
        None => None,
    };
    let (state, selection) = match saved {
        // Whatever has been created since has an event of its own.
        Some(resumed) => resumed,
        None => {
            let fresh = starting_at(&replica, &following.selection, replica.position().await?);
            (fresh, Some(following.selection.clone()))
        }
    };

    let mut copy = None;
    if let Some(selection) = selection {
        // Listed again now that the position is noted, so that nothing can change unseen.
        let (start, source) = (FollowStart(state), replica.source(&selection).await?);
        let monitor = FollowMonitor::new(context, &replica);
        let (_, catalog, report) = tokio::select! {
            biased;
            copied = crate::copy_job(context, &source, copying, Some(&start)) => copied?,
            never = monitor.keep_watching_window(&start.0.applied) => match never {},
            () = &mut stop => {
                let (source, obstacles) = (replica.describe().into(), vec!["the copy is not finished".into()]);
                return Ok(Following { source, ended: Ending::Stopped, events: 0, copy, verification: None, obstacles });
            }
        };
        // Nothing is left to copy of a collection that was dropped between two runs.
        let copies = followed(&catalog).await?;
        copy::under_setup_lease(
            &catalog,
            copy::conclude(context, &catalog, &Vec::from_iter(copies.keys()), copying),
        )
        .await?;
        copy = Some(report);
    }
    Ok(Following { copy, ..follow(context, replica, following, stop).await? })
}

/// The state to go on from, and the collections of its copy if that is not finished.
async fn resumable(
    catalog: &Catalog,
    replica: &Replica,
    copying: &CopyOptions,
    selection: &Selection,
) -> Result<Option<(FollowState, Option<Selection>)>, Error> {
    let saved = load_state(catalog).await?;
    if let Some(at) = saved.as_ref().and_then(|state| state.cut_over_at.clone()) {
        return Err(Error::AlreadyCutOver { at });
    }
    if copying.start_over || saved.is_none() {
        require_covered(replica, selection, followed(catalog).await?.keys())?;
    }
    if copying.start_over {
        return Ok(None);
    }
    let is_copying = |found: &Definition| !found.lifecycle.is_whole();
    // Not only the followed ones: a crash can come between saving the position and marking them as followed.
    let mut copies = with_copies(catalog).await?;
    let Some(state) = saved else {
        copies.retain(|namespace, _| replica.offers(namespace, selection));
        return if copies.values().all(is_copying) { Ok(None) } else { Err(Error::NotFollowing) };
    };
    require_scope(&state, replica, selection)?;
    copies.retain(|namespace, _| replica.offers(namespace, &selection_of(&state)));
    if let Some(path) = &copying.plan {
        crate::planning::resume_with(path, catalog).await?;
    }
    if !copies.values().any(is_copying) {
        return Ok(Some((state, None)));
    }
    moves::adopt_all(catalog, replica, &state).await?;
    Ok(Some((state, Some(Selection::of(copies.into_keys())))))
}

/// The collections that a copy has filled, or is filling.
async fn with_copies(catalog: &Catalog) -> Result<BTreeMap<Namespace, Definition>, Error> {
    let mut definitions = catalog.definitions().await?;
    definitions.retain(|_, found| found.lifecycle.copy().is_some());
    Ok(definitions)
}

/// Whether any of the source's collections is followed.
pub(crate) async fn is_followed(catalog: &Catalog, source: &Source) -> Result<bool, Error> {
    let followed = followed(catalog).await?;
    let is_following = |collection: &Collection| followed.contains_key(&collection.namespace);
    Ok(source.collections().iter().any(is_following) && load_state(catalog).await?.is_some())
}

/// Forgets the position, which stops any follower.
pub(crate) async fn abandon(catalog: &Catalog) -> Result<(), Error> {
    in_turn(catalog, async |catalog| {
        if let Some(at) = load_state(catalog).await?.and_then(|state| state.cut_over_at) {
            return Err(Error::AlreadyCutOver { at });
        }
        Ok(catalog.update::<FollowState>(FollowState::NAME, |_| None).await?)
    })
    .await
}

/// The layouts that a copy writes if it is to be followed.
pub(crate) fn laid_out(source: &Source, tables: Vec<Table>) -> Result<Vec<Table>, Error> {
    for table in &tables {
        let mut collections = source.collections().iter();
        collections
            .find(|collection| collection.namespace == table.plan().namespace)
            .map_or(Ok(()), |collection| require_followable(table, collection))?;
    }
    Ok(tables.iter().map(Table::with_id_map).collect())
}

/// Once a copy's tables are ready, and before it writes to them.
pub(crate) async fn prepared(catalog: &Catalog, job: &Job, start: Option<&FollowStart>) -> Result<(), Error> {
    let namespaces = || job.collections.iter().map(|collection| collection.namespace());
    let (saved, followed) = tokio::try_join!(load_state(catalog), followed(catalog))?;
    match (start, saved) {
        (Some(FollowStart(state)), None) => {
            let needs_resync = followed.keys().any(|followed| namespaces().all(|copied| copied != followed));
            let state = FollowState { needs_resync, ..state.clone() };
            catalog.swap(&mut CatalogItem::absent(FollowState::NAME), Some(state)).await?;
        }
        // A plain copy has started over, in place of one that was followed.
        (None, None) if namespaces().any(|namespace| followed.contains_key(namespace)) => {
            return Ok(catalog.transition(namespaces(), Lifecycle::unfollow).await?);
        }
        (None, _) => return Ok(()),
        // Another worker came first. Its position is earlier than any read, since those begin only after this.
        (Some(_), Some(_)) => {}
    }
    catalog.transition(namespaces(), Lifecycle::follow).await?;
    Ok(catalog.publish().await?)
}

/// Follows from now on. Each collection is marked for verification, whose repairs make up for the past.
pub(super) async fn resync(
    context: &Context,
    catalog: &Catalog,
    replica: &Replica,
    FollowOptions { selection, allow_drop, .. }: &FollowOptions,
) -> Result<(), Error> {
    in_turn(catalog, async |catalog| {
        let selection = match load_state(catalog).await? {
            Some(FollowState { cut_over_at: Some(at), .. }) => return Err(Error::AlreadyCutOver { at }),
            Some(saved) if selection.globs().is_empty() => selection_of(&saved),
            _ => selection.clone(),
        };
        let state =
            FollowState { needs_resync: true, ..starting_at(replica, &selection, replica.position().await?) };
        let mut copies = with_copies(catalog).await?;
        let (listed, before) = (replica.collections(&selection).await?, followed(catalog).await?);
        // The target may hold collections from elsewhere too.
        copies.retain(|namespace, _| match before.contains_key(namespace) {
            true => replica.offers(namespace, &selection),
            false => listed.iter().any(|collection| collection.namespace == *namespace),
        });
        if copies.is_empty() {
            return Err(Error::NothingSelected);
        }
        if let Some((namespace, _)) = copies.iter().find(|(_, found)| !found.lifecycle.is_whole()) {
            return Err(Error::StillCopying(namespace.clone()));
        }
        // The repair would make the target as that collection is, which may be empty, or another system's.
        let is_other_collection = |collection: &&Collection| {
            copies.get(&collection.namespace).and_then(|found| found.lifecycle.copy()).is_some_and(|copy| {
                copy.fingerprint.starts_with(&uuid_fingerprint(None))
                    && copy.fingerprint != live_fingerprint(collection)
            })
        };
        if let Some(other) = listed.iter().find(is_other_collection).filter(|_| !allow_drop) {
            let (namespace, problem) =
                (other.namespace.clone(), "it is not the collection that was copied".into());
            return Err(Error::Unfollowable { namespace, problem }.advise(Advice::AllowDrop));
        }
        take_from_gateways(context, catalog, &copies).await.map_err(|error| match error {
            Error::WrittenSince { namespace, how } => {
                Error::Unfollowable { namespace, problem: format!("{how}, and following would undo that") }
            }
            error => error,
        })?;
        for (namespace, _) in copies
            .iter()
            .filter(|(_, found)| found.lifecycle.copy().is_some_and(|copy| copy.expiry >= Expiry::Starting))
        {
            context.observer.warn(&format!(
                "{namespace}: DynamoDB's TTL is on, and may delete documents before MongoDB does"
            ));
        }
        // Those that are no longer selected stay read-only, but nothing keeps them up to date.
        let left: Vec<_> = before.into_keys().filter(|namespace| !copies.contains_key(namespace)).collect();
        catalog.transition(&left, Lifecycle::unfollow).await?;
        catalog.transition(copies.keys(), Lifecycle::follow).await?;
        catalog.publish().await?;
        Ok(catalog.update(FollowState::NAME, |_| Some(state.clone())).await?)
    })
    .await
}

/// Shuts gateways out of those of the copies that they serve, unless the application has changed one.
async fn take_from_gateways(
    context: &Context,
    catalog: &Catalog,
    copies: &BTreeMap<Namespace, Definition>,
) -> Result<(), Error> {
    let is_served =
        |found: &&Definition| matches!(found.lifecycle, Lifecycle::Serving(_) | Lifecycle::Suspended(_));
    let served = Vec::from_iter(copies.values().filter(is_served));
    // A gateway stores a record before its first write, so only that need be read again once it has stopped.
    let require_untouched = async || {
        let definitions = catalog.definitions().await?;
        for namespace in served.iter().map(|found| &found.plan.namespace) {
            match definitions.get(namespace) {
                Some(found) if !found.is_at_rest() => return Err(Error::BeingRedefined(namespace.clone())),
                Some(found) if found.exists() && found.lifecycle.copy().is_some() => {
                    copy::require_unwritten(catalog, namespace).await?
                }
                _ => {
                    let how = "the application has dropped or renamed it".into();
                    return Err(Error::WrittenSince { namespace: namespace.clone(), how });
                }
            }
        }
        Ok(())
    };
    require_untouched().await?;
    let open = Vec::from_iter(served.iter().filter(|found| matches!(found.lifecycle, Lifecycle::Serving(_))));
    for found in &open {
        copy::require_as_copied(context, found, true).await?;
    }
    let names = || open.iter().map(|found| &found.plan.namespace);
    catalog.transition(names(), Lifecycle::suspend).await?;
    catalog.publish().await?;
    let outcome = require_untouched().await;
    if outcome.is_err() {
        catalog.transition(names(), Lifecycle::resume).await?;
        catalog.publish().await?;
    }
    outcome
}
