//! Makes the target ready for a copy. Everything is checked before any table is changed.
//!
//! Gateways are shut out of a collection first, then its tables are created, and only then is it
//! [`Lifecycle::Copying`]. So a collection that has a copy has its tables, and nothing has been copied to any other.

use std::collections::BTreeMap;
use std::sync::Arc;

use dynaport_catalog::{Catalog, CopyInfo, Definition, Lifecycle, SourceRanges, WayBack, WriteOwner};
use dynaport_dynamo::Presence;
use dynaport_layout::plan::ViewPlan;
use dynaport_layout::{Observed, Schema};
use dynaport_mongo::Range;
use dynaport_mql::Namespace;
use futures::{StreamExt, TryStreamExt, stream};

use super::start_over::start_over;
use super::{CopyOptions, Destination, Rejects, under_setup_lease};
use crate::follow::{self, FollowStart};
use crate::job::{Job, Surveyed};
use crate::share::{self, PartId, SharedJob};
use crate::state::{RangeProgress, new_copy};
use crate::{Context, Error};

const TABLE_CONCURRENCY: usize = 8;

/// A copy whose tables are ready, and that this worker has joined.
pub(crate) struct Prepared {
    /// For each of the job's collections.
    pub(super) copies: Vec<CopyInfo>,
    /// The shared parts, each with the number of its collection.
    pub(super) ranges: Vec<(usize, Range)>,
    pub(super) share: Arc<SharedJob<RangeProgress>>,
}

impl Prepared {
    pub(super) async fn rejects(&self, context: &Context, job: &Job) -> Result<Rejects, Error> {
        let target = context.dynamo.tables().locate(&context.prefix.catalog()).await?;
        let destination = |(collection, copy): (&Arc<Surveyed>, &CopyInfo)| Destination {
            target: target.clone(),
            table: context.tables(collection.table.plan()).main.to_string(),
            copy: copy.id.clone(),
        };
        Rejects::open(&context.out, job.collections.iter().zip(&self.copies).map(destination).collect())
    }
}

pub(crate) async fn prepare(
    context: &Context,
    job: &Job,
    views: &[ViewPlan],
    catalog: Option<Catalog>,
    options: &CopyOptions,
    start: Option<&FollowStart>,
) -> Result<(Catalog, Prepared), Error> {
    context.observer.begin("Preparing tables", Some(job.collections.len() as u64), 0);
    let catalog = match catalog {
        Some(catalog) => catalog,
        None => {
            // If any of the tables belongs to someone else, not even the catalog is created.
            let tables = job.collections.iter().map(|collection| context.tables(collection.table.plan()));
            let tables = Vec::from_iter(tables.flat_map(|tables| [tables.main, tables.side]));
            for_each(&tables, async |table| {
                Ok(context.dynamo.tables().inspect(table, &context.prefix).await?)
            })
            .await?;
            Catalog::create(&context.dynamo, &context.prefix).await?
        }
    };
    let prepared = under_setup_lease(&catalog, async {
        set_up(context, job, views, &catalog, options).await?;
        follow::prepared(&catalog, job, start).await?;
        let (mut copies, mut ranges, mut parts) = (Vec::new(), Vec::new(), Vec::new());
        let definitions = catalog.definitions().await?;
        for (number, namespace) in job.collections.iter().map(|collection| collection.namespace()).enumerate()
        {
            let lifecycle = definitions.get(namespace).map(|found| &found.lifecycle);
            let copy =
                lifecycle.and_then(Lifecycle::copy).ok_or_else(|| Error::NotCopied(namespace.clone()))?;
            copies.push(copy.clone());
            let Some(Lifecycle::Copying { ranges: own, .. }) = lifecycle else { continue };
            let own: Vec<Range> = own.parse(namespace)?;
            parts.extend((0..own.len()).map(|number| PartId { namespace: namespace.clone(), number }));
            ranges.extend(own.into_iter().map(|range| (number, range)));
        }
        // Join while the lease is held, or the next process could start over and delete the tables under this one.
        Ok(Prepared { copies, ranges, share: SharedJob::join(&catalog, parts).await? })
    });
    let prepared = prepared.await?;
    Ok((catalog, prepared))
}

async fn set_up(
    context: &Context,
    job: &Job,
    views: &[ViewPlan],
    catalog: &Catalog,
    options: &CopyOptions,
) -> Result<(), Error> {
    let definitions = catalog.definitions().await?;
    let is_after_cut_over =
        follow::load_state(catalog).await?.is_some_and(|state| state.cut_over_at.is_some());
    let lifecycle_of = |collection: &Surveyed| {
        definitions.get(collection.namespace()).filter(|_| !options.start_over).map(|found| &found.lifecycle)
    };
    for_each(&job.collections, async |collection| {
        let (namespace, found) = (collection.namespace(), definitions.get(collection.namespace()));
        if !options.start_over && found.is_some_and(|found| found.plan != *collection.table.plan()) {
            return Err(Error::PlannedMeanwhile(namespace.clone()));
        }
        // Its way back is still there if the application has since put another collection under that name.
        if found.is_some_and(|found| found.lifecycle.is_cut_over())
            || is_after_cut_over && catalog.get::<WayBack>(namespace).await?.is_some()
        {
            return Err(Error::CopyAfterCutover(namespace.clone()));
        }
        check_tables(context, collection, lifecycle_of(collection).and_then(Lifecycle::copy), options).await
    })
    .await?;

    // Only now, so that a copy which is refused stops nobody.
    catalog.upgrade().await?;
    if options.start_over {
        start_over(context, job, catalog, options).await?;
    }
    let collections = job.collections.iter().map(|collection| &**collection);
    let fresh = collections.filter(|collection| lifecycle_of(collection).and_then(Lifecycle::copy).is_none());
    let fresh = BTreeMap::from_iter(fresh.map(|collection| (collection.namespace(), collection)));
    shut_out_gateways(context, catalog, &fresh, options).await?;
    for view in views {
        let define = |found: Option<ViewPlan>| match found {
            Some(other) if other != *view => Err(Error::PlannedMeanwhile(view.namespace.clone())),
            _ => Ok(Some(view.clone())),
        };
        catalog.redefine_view(&view.namespace, define).await?;
    }

    let begun = for_each(&job.collections, async |collection| {
        let (namespace, mut begun) = (collection.namespace(), None);
        if fresh.contains_key(namespace) {
            let ranges = SourceRanges::new(&job.ranges(collection).await?);
            create_tables(context, collection).await?;
            share::forget::<RangeProgress>(catalog, namespace).await?;
            begun = Some((namespace.clone(), (new_copy(job, collection, context.dynamo.random()), ranges)));
        }
        let is_unfinished = !lifecycle_of(collection).is_some_and(Lifecycle::is_whole);
        if let Some(units) = options.warm_wcu.filter(|_| begun.is_some() || is_unfinished) {
            warm(context, collection, units.get()).await?;
        }
        context.observer.advance(1);
        Ok(begun)
    });
    let begun = BTreeMap::from_iter(begun.await?.into_iter().flatten());
    let begin = |namespace: &Namespace, mut found: Option<Definition>| {
        let (copy, ranges) = begun[namespace].clone();
        if let Some(found) = found.as_mut().filter(|found| found.lifecycle.copy().is_none()) {
            found.lifecycle.begin_copy(&copy, &ranges);
            if found.lifecycle.copy().is_some() {
                found.observed = Observed::of_empty(&found.plan);
            }
        }
        Ok::<_, Error>(found)
    };
    catalog.redefine(begun.keys(), begin).await?;
    if !views.is_empty() || !begun.is_empty() {
        catalog.publish().await?;
    }
    Ok(())
}

/// Takes the names of collections that hold no copy, and returns once no gateway can write to them.
async fn shut_out_gateways(
    context: &Context,
    catalog: &Catalog,
    fresh: &BTreeMap<&Namespace, &Surveyed>,
    options: &CopyOptions,
) -> Result<(), Error> {
    if fresh.is_empty() {
        return Ok(());
    }
    let mut before = BTreeMap::new();
    let take = |namespace: &Namespace, found: Option<Definition>| {
        let plan = fresh[namespace].table.plan().clone();
        before.insert(namespace.clone(), found.as_ref().map(|found| found.lifecycle.write_owner()));
        let mut found =
            found.unwrap_or(Definition::new(plan.clone(), Lifecycle::Preparing { stalled_until: None }));
        match found.lifecycle {
            Lifecycle::Preparing { .. } => found.plan = plan,
            Lifecycle::Deleting => found.lifecycle = Lifecycle::Preparing { stalled_until: None },
            _ if found.lifecycle.is_created() && found.plan == plan => found.lifecycle.suspend(),
            _ => return Err(Error::PlannedMeanwhile(namespace.clone())),
        }
        Ok(Some(found))
    };
    catalog.redefine(fresh.keys().copied(), take).await?;
    catalog.publish().await?;

    // A gateway may have written between the first check and now.
    before.retain(|_, owner| matches!(owner, None | Some(WriteOwner::Target { .. })));
    let opened = Vec::from_iter(before.keys().map(|namespace| fresh[namespace]));
    let checked = for_each(&opened, |collection| check_tables(context, collection, None, options)).await;
    if checked.is_err() {
        let give_back = |namespace: &Namespace, mut found: Option<Definition>| {
            found.iter_mut().for_each(|found| found.lifecycle.resume());
            Ok::<_, Error>(found.filter(|_| before[namespace].is_some()))
        };
        catalog.redefine(before.keys(), give_back).await?;
        catalog.publish().await?;
    }
    checked.map(drop)
}

/// For a collection that is to be filled otherwise than by a copy.
pub(crate) async fn create_empty_tables(context: &Context, collection: &Surveyed) -> Result<(), Error> {
    check_tables(context, collection, None, &CopyOptions::default()).await?;
    create_tables(context, collection).await
}

async fn check_tables(
    context: &Context,
    collection: &Surveyed,
    copy: Option<&CopyInfo>,
    options: &CopyOptions,
) -> Result<(), Error> {
    let occupied = |conflict| Err(Error::Occupied { namespace: collection.namespace().clone(), conflict });
    let tables = context.tables(collection.table.plan());
    for (table, schema) in tables.both().into_iter().zip([collection.table.schema(), Schema::SORTED]) {
        match (context.dynamo.tables().inspect(table, &context.prefix).await?, copy) {
            _ if options.start_over => context.dynamo.tables().require_deletable(table).await?,
            (Presence::Absent, Some(_)) => {
                return Err(Error::TableGone {
                    namespace: collection.namespace().clone(),
                    table: table.to_string(),
                });
            }
            (Presence::Ours(found), _) if found != schema => {
                return occupied(format!("table {table} has other keys or indexes than the plan asks for"));
            }
            (Presence::Ours(_), None) if !context.dynamo.is_empty(table).await? => {
                return occupied(format!(
                    "table {table} holds items, and the catalog knows of no copy into it"
                ));
            }
            (Presence::Ours(_), None) if context.dynamo.tables().expiry_attribute(table).await?.is_some() => {
                return occupied(format!(
                    "table {table} has its TTL on, which could delete documents before they are verified"
                ));
            }
            _ => {}
        }
    }
    match copy {
        Some(copy) if copy.fingerprint != collection.survey.fingerprint => occupied(format!(
            "the target holds a copy of other documents than these, made from {}",
            copy.source
        )),
        _ => Ok(()),
    }
}

async fn create_tables(context: &Context, collection: &Surveyed) -> Result<(), Error> {
    let (tables, schema, side_schema) =
        (context.tables(collection.table.plan()), collection.table.schema(), Schema::SORTED);
    tokio::try_join!(
        context.dynamo.tables().create(&tables.main, &schema, &context.prefix),
        context.dynamo.tables().create(&tables.side, &side_schema, &context.prefix),
    )?;
    Ok(())
}

async fn warm(context: &Context, collection: &Surveyed, units: u32) -> Result<(), Error> {
    let tables = context.tables(collection.table.plan());
    for table in [&tables.main].into_iter().chain(collection.table.has_entries().then_some(&tables.side)) {
        if !context.dynamo.tables().warm(table, units).await? {
            context.observer.warn(&format!("table {table} is provisioned, so --warm-wcu leaves it as it is"));
        }
    }
    Ok(())
}

/// Works on a few collections at a time, since creating a table takes AWS several seconds.
pub(crate) async fn for_each<'a, T, R, Work: Future<Output = Result<R, Error>>>(
    collections: &'a [T],
    work: impl FnMut(&'a T) -> Work,
) -> Result<Vec<R>, Error> {
    stream::iter(collections).map(work).buffered(TABLE_CONCURRENCY).try_collect().await
}
