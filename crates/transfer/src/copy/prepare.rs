//! Makes the target ready for a copy. Everything is checked before any table is changed.
//!
//! Gateways are shut out of a collection first. Then its plan is recorded and its tables are created, and
//! its copy state comes last. So a state vouches for its tables, and tables without one have had nothing
//! copied to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use dynaport_catalog::{Catalog, WriteOwner};
use dynaport_dynamo::Presence;
use dynaport_layout::Schema;
use dynaport_layout::plan::{CollectionPlan, ViewPlan};
use dynaport_mongo::Range;
use futures::{StreamExt, TryStreamExt, stream};

use super::start_over::start_over;
use super::{CopyOptions, Destination, Rejects, alone};
use crate::follow::{self, Start};
use crate::job::{Job, Surveyed};
use crate::share::{self, Part, Share};
use crate::state::{Copied, CopyState, Stage};
use crate::{Context, Error};

const TABLE_CONCURRENCY: usize = 8;

/// A worker's place in a copy whose tables are ready.
pub(crate) struct Prepared {
    /// For each of the job's collections.
    pub(super) states: Vec<CopyState>,
    /// The shared parts, each with the number of its collection.
    pub(super) ranges: Vec<(usize, Range)>,
    pub(super) share: Arc<Share<Copied>>,
}

impl Prepared {
    pub(super) async fn rejects(&self, context: &Context, job: &Job) -> Result<Rejects, Error> {
        let target = context.dynamo.locate(&context.prefix.catalog()).await?;
        let destination = |(collection, state): (&Arc<Surveyed>, &CopyState)| Destination {
            target: target.clone(),
            table: context.tables(collection.table.plan()).main.to_string(),
            copy: state.id.clone(),
        };
        Rejects::open(&context.out, job.collections.iter().zip(&self.states).map(destination).collect())
    }
}

pub(crate) async fn prepare(
    context: &Context,
    job: &Job,
    views: &[ViewPlan],
    catalog: Option<Catalog>,
    options: &CopyOptions,
    start: Option<&Start>,
) -> Result<(Catalog, Prepared), Error> {
    context.observer.begin("Preparing tables", Some(job.collections.len() as u64), 0);
    let catalog = match catalog {
        Some(catalog) => catalog,
        None => {
            // Among a stranger's tables, not even the catalog is created.
            let tables = job.collections.iter().map(|collection| context.tables(collection.table.plan()));
            let tables = Vec::from_iter(tables.flat_map(|tables| [tables.main, tables.side]));
            for_each(&tables, async |table| Ok(context.dynamo.inspect(table, &context.prefix).await?))
                .await?;
            Catalog::create(&context.dynamo, &context.prefix).await?
        }
    };
    let prepared = alone(&catalog, async {
        let states = set_up(context, job, views, &catalog, options).await?;
        follow::prepared(&catalog, job, start).await?;
        let (mut ranges, mut parts) = (Vec::new(), Vec::new());
        for (collection, state) in states.iter().enumerate() {
            let Stage::Copying { ranges: own } = &state.stage else { continue };
            let namespace = job.collections[collection].namespace();
            parts.extend((0..own.len()).map(|number| Part { namespace: namespace.clone(), number }));
            ranges.extend(own.iter().map(|range| (collection, range.clone())));
        }
        // Joined before the next process comes in, which might otherwise start over beneath this one.
        Ok(Prepared { states, ranges, share: Share::join(&catalog, parts).await? })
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
) -> Result<Vec<CopyState>, Error> {
    let (plans, write_owner) = (catalog.all::<CollectionPlan>().await?, catalog.all::<WriteOwner>().await?);
    let states = if options.start_over { BTreeMap::new() } else { catalog.all::<CopyState>().await? };
    let write_owner =
        |collection: &Surveyed| write_owner.get(collection.namespace()).copied().unwrap_or_default();
    for_each(&job.collections, async |collection| {
        let namespace = collection.namespace();
        if !options.start_over && plans.get(namespace).is_some_and(|plan| plan != collection.table.plan()) {
            return Err(Error::PlannedMeanwhile(namespace.clone()));
        }
        check_write_owner(collection, states.get(namespace), write_owner(collection))?;
        check_tables(context, collection, states.get(namespace), options).await
    })
    .await?;

    // Only now, so that a copy which is refused stops nobody.
    catalog.upgrade().await?;
    if options.start_over {
        start_over(context, job, catalog, options.discard_writes).await?;
    }
    let fresh = job.collections.iter().filter(|collection| !states.contains_key(collection.namespace()));
    let unheld = Vec::from_iter(fresh.filter(|collection| write_owner(collection) == WriteOwner::default()));
    if !unheld.is_empty() {
        catalog
            .set_write_owner(unheld.iter().map(|collection| collection.namespace()), WriteOwner::Copying)
            .await?;
        // A gateway may have written between the check and now.
        if let Err(error) =
            for_each(&unheld, |collection| check_tables(context, collection, None, options)).await
        {
            catalog
                .set_write_owner(
                    unheld.iter().map(|collection| collection.namespace()),
                    WriteOwner::default(),
                )
                .await?;
            return Err(error);
        }
    }
    for view in views {
        catalog.establish(&view.namespace, view).await?;
    }
    let ready = for_each(&job.collections, async |collection| {
        let state = match states.get(collection.namespace()) {
            Some(state) => state.clone(),
            None => {
                let ranges = job.ranges(collection).await?;
                begin(context, job, catalog, collection, Stage::Copying { ranges }).await?
            }
        };
        if let Some(units) = options.warm_wcu.filter(|_| matches!(state.stage, Stage::Copying { .. })) {
            warm(context, collection, units.get()).await?;
        }
        context.observer.advance(1);
        Ok(state)
    });
    let ready = ready.await?;
    if !views.is_empty() || states.len() < ready.len() || !unheld.is_empty() {
        catalog.publish().await?;
    }
    Ok(ready)
}

/// Makes the tables of collections that are to be filled otherwise than by a copy.
pub(crate) async fn prepare_empty(context: &Context, job: &Job, catalog: &Catalog) -> Result<(), Error> {
    for collection in &job.collections {
        check_tables(context, collection, None, &CopyOptions::default()).await?;
        begin(context, job, catalog, collection, Stage::Copied).await?;
    }
    Ok(())
}

fn check_write_owner(
    collection: &Surveyed,
    state: Option<&CopyState>,
    write_owner: WriteOwner,
) -> Result<(), Error> {
    let namespace = collection.namespace().clone();
    match (write_owner, state.map(|state| &state.stage)) {
        (WriteOwner::Target { cut_over: true }, _) => Err(Error::CopyAfterCutover(namespace)),
        (WriteOwner::Target { .. }, Some(Stage::Copying { .. })) => Err(Error::Occupied {
            namespace,
            conflict:
                "its copy is unfinished, yet gateways may write to it, and going on could undo their writes"
                    .into(),
        }),
        _ => Ok(()),
    }
}

async fn check_tables(
    context: &Context,
    collection: &Surveyed,
    state: Option<&CopyState>,
    options: &CopyOptions,
) -> Result<(), Error> {
    let occupied = |conflict| Err(Error::Occupied { namespace: collection.namespace().clone(), conflict });
    let tables = context.tables(collection.table.plan());
    for (table, schema) in tables.both().into_iter().zip([collection.table.schema(), Schema::SORTED]) {
        match (context.dynamo.inspect(table, &context.prefix).await?, state) {
            _ if options.start_over => context.dynamo.require_deletable(table).await?,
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
            (Presence::Ours(_), None) if context.dynamo.expiry_attribute(table).await?.is_some() => {
                return occupied(format!(
                    "table {table} has its TTL on, which could delete documents before they are verified"
                ));
            }
            _ => {}
        }
    }
    match state {
        Some(state) if state.fingerprint != collection.survey.fingerprint => occupied(format!(
            "the target holds a copy of other documents than these, made from {}",
            state.source
        )),
        _ => Ok(()),
    }
}

async fn begin(
    context: &Context,
    job: &Job,
    catalog: &Catalog,
    collection: &Surveyed,
    stage: Stage,
) -> Result<CopyState, Error> {
    let plan = collection.table.plan();
    catalog.establish(&plan.namespace, plan).await?;
    let (tables, schema, side_schema) = (context.tables(plan), collection.table.schema(), Schema::SORTED);
    tokio::try_join!(
        context.dynamo.create_table(&tables.main, &schema, &context.prefix),
        context.dynamo.create_table(&tables.side, &side_schema, &context.prefix),
    )?;
    share::forget::<Copied>(catalog, &plan.namespace).await?;
    let state = CopyState::new(job, collection, stage);
    catalog.establish(&plan.namespace, &state).await?;
    Ok(state)
}

async fn warm(context: &Context, collection: &Surveyed, units: u32) -> Result<(), Error> {
    let tables = context.tables(collection.table.plan());
    for table in [&tables.main].into_iter().chain(collection.table.has_entries().then_some(&tables.side)) {
        if !context.dynamo.warm(table, units).await? {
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
