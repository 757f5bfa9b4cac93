//! Makes the target ready for a copy. Everything is checked before anything is changed.
//!
//! A collection's plan is recorded first, then its tables are created, and its copy state comes last.
//! So a state vouches for its tables, and tables without one have had nothing written to them.

use std::collections::BTreeMap;

use dynaport_dynamo::{Catalog, Presence};
use dynaport_layout::Schema;
use dynaport_layout::plan::{CollectionPlan, ViewPlan};
use dynaport_mql::Namespace;
use futures::{StreamExt, TryStreamExt, stream};

use super::CopyOptions;
use crate::job::{Job, Surveyed};
use crate::state::{CopyState, Expiry, Stage};
use crate::{Context, Error, Tally};

const TABLES_AT_ONCE: usize = 8;

/// Gives the state that each of the job's collections starts from.
pub(crate) async fn prepare(
    context: &Context,
    job: &Job,
    views: &[ViewPlan],
    catalog: Option<Catalog>,
    options: &CopyOptions,
) -> Result<(Catalog, Vec<CopyState>), Error> {
    context.observer.begin("Preparing tables", Some(job.collections.len() as u64), 0);
    let states = match &catalog {
        Some(catalog) if !options.start_over => catalog.all::<CopyState>().await?,
        _ => BTreeMap::new(),
    };
    for_each(&job.collections, |collection| {
        check(context, collection, states.get(collection.namespace()), options)
    })
    .await?;

    let catalog = match catalog {
        Some(catalog) => catalog,
        None => Catalog::create(&context.dynamo, &context.prefix).await?,
    };
    if options.start_over {
        let plans = catalog.all::<CollectionPlan>().await?;
        let erase = async |namespace| forget(context, &catalog, namespace, plans.get(namespace)).await;
        for_each(job.source.collections(), |collection| erase(&collection.namespace)).await?;
    }
    for view in views {
        catalog.establish(&view.namespace, view).await?;
    }
    let ready = for_each(&job.collections, async |collection| {
        let state = match states.get(collection.namespace()) {
            Some(state) => state.clone(),
            None => begin(context, job, &catalog, collection, options).await?,
        };
        context.observer.advance(1);
        Ok(state)
    });
    let ready = ready.await?;
    Ok((catalog, ready))
}

async fn check(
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

async fn forget(
    context: &Context,
    catalog: &Catalog,
    namespace: &Namespace,
    plan: Option<&CollectionPlan>,
) -> Result<(), Error> {
    catalog.remove::<CopyState>(namespace).await?;
    if let Some(plan) = plan {
        delete_tables(context, plan).await?;
    }
    catalog.remove::<CollectionPlan>(namespace).await?;
    Ok(catalog.remove::<ViewPlan>(namespace).await?)
}

async fn delete_tables(context: &Context, plan: &CollectionPlan) -> Result<(), Error> {
    for table in context.tables(plan).both() {
        context.dynamo.delete_table(table, &context.prefix).await?;
    }
    Ok(())
}

async fn begin(
    context: &Context,
    job: &Job,
    catalog: &Catalog,
    collection: &Surveyed,
    options: &CopyOptions,
) -> Result<CopyState, Error> {
    let plan = collection.table.plan();
    if options.start_over {
        delete_tables(context, plan).await?;
    }
    catalog.establish(&plan.namespace, plan).await?;
    let (tables, schema, side_schema) = (context.tables(plan), collection.table.schema(), Schema::SORTED);
    tokio::try_join!(
        context.dynamo.create_table(&tables.main, &schema, &context.prefix),
        context.dynamo.create_table(&tables.side, &side_schema, &context.prefix),
    )?;
    let state = CopyState {
        source: job.source.describe().into(),
        fingerprint: collection.survey.fingerprint.clone(),
        expected_documents: collection.survey.documents,
        tally: Tally::default(),
        stage: Stage::Copying { checkpoints: job.split(collection).await? },
        expiry: Expiry::Off,
    };
    catalog.establish(&plan.namespace, &state).await?;
    Ok(state)
}

/// Works on a few collections at a time, since creating a table takes AWS several seconds.
async fn for_each<'a, T, R, Work: Future<Output = Result<R, Error>>>(
    collections: &'a [T],
    work: impl FnMut(&'a T) -> Work,
) -> Result<Vec<R>, Error> {
    stream::iter(collections).map(work).buffered(TABLES_AT_ONCE).try_collect().await
}
