//! The copy: read, lay out, shuffle, write, and save checkpoints behind the writes.
//!
//! Every write is a whole item that depends only on its document, so writing one twice does no harm.
//! That is all it takes to resume after a crash or a lost reply, or to take over from a dead worker.
//!
//! Workers `prepare` and conclude one at a time, under a lease. In between, each `worker` copies the
//! ranges that it claims.

mod checkpoint;
mod cursors;
mod open_ranges;
mod prepare;
mod recheck;
mod rejects;
mod snapshot;
mod start_over;
mod worker;

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::path::PathBuf;

use dynaport_catalog::{Catalog, Definition, Lease, Lifecycle};
use dynaport_mql::Namespace;

pub(crate) use prepare::{Prepared, create_empty_tables, for_each, prepare};
pub use rejects::Reject;
pub(crate) use rejects::{Destination, Rejects};
pub(crate) use snapshot::{SourcePosition, changed_since};
pub(crate) use start_over::{erase, require_as_copied, require_copied_revisions, require_unwritten};

use crate::job::Job;
use crate::state::RangeProgress;
use crate::{Context, CopyTally, Error, Report, late_batches, share};
use worker::Worker;

/// The lease under which a copy's tables and records are made or removed.
const SETUP: &str = "setup";

#[derive(Clone, Debug)]
pub struct CopyOptions {
    /// A plan file, for the collections that the catalog has no plan for.
    pub plan: Option<PathBuf>,
    /// What the planner is told. Unset, a fresh plan is the default one, and there is no report.
    pub study: Option<dynaport_planner::Settings>,
    /// Delete the tables of an earlier copy of these collections first.
    pub start_over: bool,
    /// Start over even if the application has written to them since.
    pub discard_writes: bool,
    /// Let the collections take writes even while a batch of a stalled worker could overwrite those.
    pub accept_late_batches: bool,
    /// How many batches of writes may be in flight.
    pub concurrency: usize,
    /// The most write units a second, for all workers together.
    pub max_wcu: Option<NonZeroU32>,
    /// The warm throughput to buy for each on-demand table, in write units a second.
    pub warm_wcu: Option<NonZeroU32>,
}

impl Default for CopyOptions {
    fn default() -> Self {
        Self {
            plan: None,
            study: None,
            start_over: false,
            discard_writes: false,
            accept_late_batches: false,
            concurrency: 32,
            max_wcu: None,
            warm_wcu: None,
        }
    }
}

/// Returns once every range is copied, by this worker or another.
pub(crate) async fn run(
    context: &Context,
    job: &Job,
    catalog: &Catalog,
    prepared: Prepared,
    options: &CopyOptions,
    report: &mut Report,
) -> Result<(), Error> {
    let mut rejects = prepared.rejects(context, job).await?;
    let namespaces = Vec::from_iter(job.collections.iter().map(|collection| collection.namespace()));
    let work = prepared.share.lease().run(async {
        let written = Worker::new(context, job, &prepared, &mut rejects, options).run().await?;
        let concluded = under_setup_lease(catalog, async {
            recheck::recheck_ranges(context, job, catalog, &prepared).await?;
            conclude(context, catalog, &namespaces, options).await
        });
        Ok::<_, Error>((written, concluded.await?))
    });
    let (written, tallies) = work.await?;
    late_batches::warn(context, catalog).await?;

    let rejected = tallies.iter().map(|tally| tally.rejected).sum();
    for ((collection, tally), written) in report.collections.iter_mut().zip(tallies).zip(written) {
        (collection.tally, collection.written) = (tally, written);
    }
    report.rejects = rejects.finish(rejected, &*context.observer)?;
    report.retries = context.dynamo.retry_counts();
    Ok(())
}

/// Does work that no two processes may do at once.
pub(crate) async fn under_setup_lease<T>(
    catalog: &Catalog,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    Lease::acquire(catalog, SETUP).await?.run(work).await
}

/// Records that the collections are copied, unless another worker has. Those that are not followed then take
/// gateways' writes, once no stalled worker's batch can land.
pub(crate) async fn conclude(
    context: &Context,
    catalog: &Catalog,
    namespaces: &[&Namespace],
    options: &CopyOptions,
) -> Result<Vec<CopyTally>, Error> {
    let (definitions, mut totals) = (catalog.definitions().await?, BTreeMap::new());
    for &namespace in namespaces {
        let lifecycle = definitions.get(namespace).map(|found| &found.lifecycle);
        let copy = lifecycle.and_then(Lifecycle::copy).ok_or_else(|| Error::NotCopied(namespace.clone()))?;
        let total = match lifecycle {
            Some(Lifecycle::Copying { .. }) => total_progress(catalog, namespace).await?,
            _ => RangeProgress { tally: copy.tally, ..RangeProgress::default() },
        };
        totals.insert(namespace, (&copy.id, total));
    }
    let conclude = |namespace: &Namespace, mut found: Option<Definition>| {
        if let Some(Definition { lifecycle, .. }) = &mut found {
            let (id, total) = &totals[namespace];
            lifecycle.finish_copy(id, total.tally, total.stalled_until);
            if options.accept_late_batches {
                late_batches::accept(lifecycle);
            }
            lifecycle.resume();
            lifecycle.end_wait(context.now());
        }
        Ok::<_, Error>(found)
    };
    catalog.redefine(namespaces.iter().copied(), conclude).await?;
    // Even if nothing changed: a worker may have died before it had waited for the gateways.
    catalog.publish().await?;
    Ok(namespaces.iter().map(|namespace| totals[namespace].1.tally).collect())
}

/// All the ranges of an unfinished copy together, up to their checkpoints.
pub(crate) async fn total_progress(catalog: &Catalog, namespace: &Namespace) -> Result<RangeProgress, Error> {
    let mut total = RangeProgress::default();
    for range in share::progress::<RangeProgress>(catalog, namespace).await? {
        total.tally += range.tally;
        total.stalled_until = total.stalled_until.max(range.stalled_until);
    }
    Ok(total)
}
