//! The copy: read, lay out, shuffle, write, and save checkpoints behind the writes.
//!
//! Every write is a whole item that depends only on its document, so writing one twice does no harm.
//! That is all it takes to resume after a crash or a lost reply, or to take over from a dead worker.
//!
//! Workers `prepare` and conclude one at a time, under a lease. In between, each is a `worker` on the
//! ranges that it claims, and keeps them in `lanes`.

mod lanes;
mod ledger;
mod prepare;
mod readings;
mod recheck;
mod rejects;
mod snapshot;
mod start_over;
mod worker;

use std::num::NonZeroU32;
use std::path::PathBuf;

use dynaport_catalog::{Catalog, Lease, WriteOwner};
use dynaport_mql::Namespace;

pub(crate) use prepare::{Prepared, for_each, prepare, prepare_empty};
pub use rejects::Reject;
pub(crate) use rejects::{Destination, Rejects};
pub(crate) use snapshot::{Beginning, changed_since};
pub(crate) use start_over::{erase, require_as_copied, require_copied_revisions};

use crate::job::Job;
use crate::state::{Copied, CopyState, Stage};
use crate::{Context, Error, Report, Tally, late_batches, share};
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
    let work = async { Worker::new(context, job, &prepared, &mut rejects, options).run().await };
    let written = match prepared.share.lease().guard(Box::pin(work)).await? {
        Ok(written) => written,
        Err(error @ Error::Target(_)) => return Err(error),
        Err(error) => return prepared.share.lease().release().await.map_err(Error::from).and(Err(error)),
    };
    let namespaces = Vec::from_iter(job.collections.iter().map(|collection| collection.namespace()));
    let concluded = alone(catalog, async {
        recheck::recheck_ranges(context, job, catalog, &prepared).await?;
        conclude(catalog, &namespaces).await
    });
    let tallies = concluded.await?;
    prepared.share.lease().release().await?;
    late_batches::warn(context, catalog).await?;

    let rejected = tallies.iter().map(|tally| tally.rejected).sum();
    for ((collection, tally), written) in report.collections.iter_mut().zip(tallies).zip(written) {
        (collection.tally, collection.written) = (tally, written);
    }
    report.rejects = rejects.finish(rejected, &*context.observer)?;
    report.retries = context.dynamo.retry_counts();
    Ok(())
}

/// Does work that no two processes may do at once, and drops it if the lease for that is lost.
pub(crate) async fn alone<T>(
    catalog: &Catalog,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let lease = Lease::acquire(catalog, SETUP).await?;
    let outcome = lease.guard(work).await?;
    if !matches!(outcome, Err(Error::Target(dynaport_dynamo::Error::Unreachable { .. }))) {
        lease.release().await?;
    }
    outcome
}

/// Records that the collections are copied, unless another worker has, and opens them to gateways' writes.
pub(crate) async fn conclude(catalog: &Catalog, namespaces: &[&Namespace]) -> Result<Vec<Tally>, Error> {
    let (mut states, write_owner) = (catalog.all::<CopyState>().await?, catalog.all::<WriteOwner>().await?);
    let mut tallies = Vec::new();
    for &namespace in namespaces {
        let mut state = states.remove(namespace).ok_or_else(|| Error::NotCopied(namespace.clone()))?;
        if matches!(state.stage, Stage::Copying { .. }) {
            (state.tally, state.stage) = (tally_so_far(catalog, namespace).await?, Stage::Copied);
            catalog.save([(namespace, &state)]).await?;
        }
        tallies.push(state.tally);
    }
    let is_held = |namespace: &&Namespace| write_owner.get(*namespace) == Some(&WriteOwner::Copying);
    // Even with none held: a worker may have died before it told the gateways.
    catalog
        .set_write_owner(Vec::from_iter(namespaces.iter().copied().filter(is_held)), WriteOwner::default())
        .await?;
    Ok(tallies)
}

/// What lies before the checkpoints of an unfinished copy.
pub(crate) async fn tally_so_far(catalog: &Catalog, namespace: &Namespace) -> Result<Tally, Error> {
    let mut tally = Tally::default();
    share::progress::<Copied>(catalog, namespace).await?.iter().for_each(|range| tally += range.tally);
    Ok(tally)
}
