//! How following begins: with a copy, or over tables that were filled some other way.

use dynaport_catalog::{Catalog, WriteOwner};
use dynaport_layout::Table;
use dynaport_mongo::{Collection, Replica, Selection, Source};

use super::adapt::require_followable;
use super::monitor::Monitor;
use super::state::{FollowState, followed, require_covered};
use super::turn::in_turn;
use super::{Ending, FollowOptions, Following, follow};
use crate::job::Job;
use crate::state::{CopyState, Expiry, Stage};
use crate::survey::{live_fingerprint, uuid_fingerprint};
use crate::{Context, CopyOptions, Error, copy};

/// Where a copy's follower is to begin.
pub(crate) struct Start(FollowState);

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
            let fresh = FollowState::new(&replica, &following.selection, replica.position().await?);
            (fresh, Some(following.selection.clone()))
        }
    };

    let mut copy = None;
    if let Some(selection) = selection {
        // Listed again now that the position is noted, so that nothing can change unseen.
        let (start, source) = (Start(state), replica.source(&selection).await?);
        let monitor = Monitor::new(context, &replica);
        let (_, catalog, report) = tokio::select! {
            copied = crate::copy_job(context, &source, copying, Some(&start)) => copied?,
            never = monitor.keep_watching_window(&start.0.applied) => match never {},
            () = &mut stop => {
                let (source, obstacles) = (replica.describe().into(), vec!["the copy is not finished".into()]);
                return Ok(Following { source, ended: Ending::Stopped, events: 0, copy, verification: None, obstacles });
            }
        };
        // Nothing is left to copy of a collection that was dropped between two runs.
        let copies = followed(&catalog).await?;
        copy::alone(&catalog, copy::conclude(&catalog, &Vec::from_iter(copies.keys()))).await?;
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
    let saved = FollowState::load(catalog).await?;
    if let Some(at) = saved.as_ref().and_then(|state| state.cut_over_at.clone()) {
        return Err(Error::HandedOver { at });
    }
    if copying.start_over || saved.is_none() {
        require_covered(replica, selection, followed(catalog).await?.keys())?;
    }
    if copying.start_over {
        return Ok(None);
    }
    let is_copying = |copy: &CopyState| matches!(copy.stage, Stage::Copying { .. });
    // Not by custody: a crash can come between the noting of the position and that of the custody.
    let mut copies = catalog.all::<CopyState>().await?;
    let Some(state) = saved else {
        copies.retain(|namespace, _| replica.offers(namespace, selection));
        return if copies.values().all(is_copying) { Ok(None) } else { Err(Error::NotFollowing) };
    };
    state.require_scope(replica, selection)?;
    copies.retain(|namespace, _| replica.offers(namespace, &state.selection()));
    if let Some(path) = &copying.plan {
        crate::planning::resume_with(path, catalog).await?;
    }
    Ok(Some((state, copies.values().any(is_copying).then(|| Selection::of(copies.into_keys())))))
}

/// Whether any of the source's collections is followed.
pub(crate) async fn is_followed(catalog: &Catalog, source: &Source) -> Result<bool, Error> {
    let write_owner = catalog.all::<WriteOwner>().await?;
    let is_following =
        |collection: &Collection| write_owner.get(&collection.namespace) == Some(&WriteOwner::Following);
    Ok(source.collections().iter().any(is_following) && FollowState::load(catalog).await?.is_some())
}

/// Forgets the position, which stops any follower.
pub(crate) async fn abandon(catalog: &Catalog) -> Result<(), Error> {
    in_turn(catalog, async |catalog| FollowState::remove(catalog).await).await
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
pub(crate) async fn prepared(catalog: &Catalog, job: &Job, start: Option<&Start>) -> Result<(), Error> {
    let namespaces = || job.collections.iter().map(|collection| collection.namespace());
    let (saved, followed) = tokio::try_join!(FollowState::load(catalog), followed(catalog))?;
    match (start, saved) {
        (Some(Start(state)), None) => {
            let needs_resync = followed.keys().any(|followed| namespaces().all(|copied| copied != followed));
            FollowState { needs_resync, ..state.clone() }.establish(catalog).await?;
        }
        // A plain copy has started over, in place of one that was followed.
        (None, None) if namespaces().any(|namespace| followed.contains_key(namespace)) => {
            return Ok(catalog.set_write_owner(namespaces(), WriteOwner::Copying).await?);
        }
        (None, _) => return Ok(()),
        // Another worker came first. Its position is earlier than any read, since those begin only after this.
        (Some(_), Some(_)) => {}
    }
    Ok(catalog.set_write_owner(namespaces(), WriteOwner::Following).await?)
}

/// Follows from now on. Each collection is marked for verification, whose repairs make up for the past.
pub(super) async fn resync(
    context: &Context,
    catalog: &Catalog,
    replica: &Replica,
    FollowOptions { selection, allow_drop, .. }: &FollowOptions,
) -> Result<(), Error> {
    in_turn(catalog, async |catalog| {
        let selection = match FollowState::load(catalog).await? {
            Some(FollowState { cut_over_at: Some(at), .. }) => return Err(Error::HandedOver { at }),
            Some(saved) if selection.globs().is_empty() => saved.selection(),
            _ => selection.clone(),
        };
        let state = FollowState {
            needs_resync: true,
            ..FollowState::new(replica, &selection, replica.position().await?)
        };
        let mut copies = catalog.all::<CopyState>().await?;
        let (listed, before) = (replica.collections(&selection).await?, followed(catalog).await?);
        // The target may hold collections from elsewhere too.
        copies.retain(|namespace, _| match before.contains_key(namespace) {
            true => replica.offers(namespace, &selection),
            false => listed.iter().any(|collection| collection.namespace == *namespace),
        });
        if copies.is_empty() {
            return Err(Error::NothingSelected);
        }
        if let Some((namespace, _)) =
            copies.iter().find(|(_, copy)| matches!(copy.stage, Stage::Copying { .. }))
        {
            return Err(Error::StillCopying(namespace.clone()));
        }
        // The repair would make the target as that collection is, which may be empty, or another system's.
        let is_stranger = |collection: &&Collection| {
            copies.get(&collection.namespace).is_some_and(|copy| {
                copy.fingerprint.starts_with(&uuid_fingerprint(None)) && copy.fingerprint != live_fingerprint(collection)
            })
        };
        if let Some(stranger) = listed.iter().find(is_stranger).filter(|_| !allow_drop) {
            let problem = "it is not the collection that was copied. Check the URI; with --allow-drop the target \
                           is made equal to it all the same";
            return Err(Error::Unfollowable { namespace: stranger.namespace.clone(), problem: problem.into() });
        }
        for (namespace, copy) in &copies {
            let (write_owner, plan) = tokio::try_join!(catalog.write_owner(namespace), catalog.get(namespace))?;
            if let (WriteOwner::Target { .. }, Some(plan)) = (write_owner, plan) {
                copy::require_as_copied(context, &plan, Some(copy), WriteOwner::Following).await.map_err(
                    |error| match error {
                        Error::WrittenSince { namespace, how } => Error::Unfollowable {
                            namespace,
                            problem: format!("{how}, and following would undo that"),
                        },
                        error => error,
                    },
                )?;
            }
        }
        for (namespace, _) in copies.iter().filter(|(_, copy)| copy.expiry != Expiry::Off) {
            context.observer.warn(&format!(
                "{namespace}: DynamoDB's TTL is on, and may delete documents before MongoDB does"
            ));
        }
        // Those that are no longer selected stay read-only, but nothing keeps them up to date.
        let left: Vec<_> = before.into_keys().filter(|namespace| !copies.contains_key(namespace)).collect();
        catalog.save(left.iter().map(|namespace| (namespace, &WriteOwner::Copying))).await?;
        catalog.set_write_owner(copies.keys(), WriteOwner::Following).await?;
        state.save(catalog).await
    })
    .await
}
