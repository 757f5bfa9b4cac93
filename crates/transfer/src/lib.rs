//! Copies, verifies, follows and exports collections. Each public function is one command.
//!
//! Any of them may be killed at any time and run again: all that they remember is in the catalog.

#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

mod advice;
mod answers;
mod applier;
mod blockers;
mod context;
mod copy;
mod cutover;
mod doctor;
mod error;
mod export;
mod failover;
mod follow;
mod job;
mod journal;
mod late_batches;
mod observations;
mod planning;
mod redesign;
mod rekey;
mod repair;
mod report;
mod restore;
mod reverse;
mod share;
mod state;
mod status;
mod transactions;
mod verify;

use dynaport_catalog::Catalog;
use dynaport_layout::Table;
use dynaport_mongo::{Selection, Source};

pub use advice::Advice;
pub use answers::{Answers, DifferentAnswer, verify_answers};
pub use blockers::accept_blockers;
pub use context::Context;
pub use copy::{CopyOptions, Reject};
pub use cutover::{Cutover, cutover};
pub use doctor::{Check, Checkup, Verdict, check_target};
pub use dynaport_assess::Observer;
pub use dynaport_catalog::{CopyTally, VerifyTally};
pub use error::{Error, ErrorClass};
pub use export::{Export, Exported, S3Export, S3Table, export_dump, export_s3, export_source_to_s3};
pub use failover::{Failover, FailoverOptions, Switched, failover};
pub use follow::{Ending, FollowOptions, Following, follow, migrate_live};
pub use journal::Findings;
pub use late_batches::accept_late_batches;
pub use redesign::{build_indexes, designs_in_use};
pub use rekey::{
    Design, Rekey, RekeyOptions, RekeyStatus, Rekeyed, Step, Trial, end_rekey, rekey, try_rekey,
};
pub use repair::{Damage, Repair, RepairOptions, Skipped, repair};
pub use report::{CollectionReport, Report};
pub use restore::{Restore, restore};
pub use reverse::{Reversal, follow_back};
pub use status::{CollectionState, CollectionStatus, HotKeyStatus, LiveStatus, Status, status};
pub use verify::{Difference, OnDifference, Problem};

use follow::{FollowStart, LiveMigration};
use job::Job;

/// Plans, creates the tables and copies every document.
pub async fn copy(context: &Context, source: &Source, options: &CopyOptions) -> Result<Report, Error> {
    let (context, start_position) = (&context.heeding_epoch().await?, copy::SourcePosition::of(source).await);
    let (_, catalog, mut report) = copy_job(context, source, options, None).await?;
    if source.is_live() && !follow::is_followed(&catalog, source).await? {
        let copied = Selection::of(report.collections.iter().map(|row| row.namespace.clone()));
        let is_all_ours = report.collections.iter().all(|row| row.written >= row.tally.documents);
        report.changed = copy::changed_since(start_position, &copied, is_all_ours, &*context.observer).await;
    }
    Ok(report)
}

/// [`copy`], and then [`verify`].
pub async fn migrate(context: &Context, source: &Source, options: &CopyOptions) -> Result<Report, Error> {
    let context = &context.heeding_epoch().await?;
    let (job, catalog, mut report) = copy_job(context, source, options, None).await?;
    if follow::is_followed(&catalog, source).await? {
        context.observer.warn("the target follows this source, and `dynaport follow` is what verifies it");
    } else {
        verify::run(context, &job, &catalog, OnDifference::Report, &mut report).await?;
        crate::redesign::build_counters(context, &catalog, &job).await?;
    }
    Ok(report)
}

/// Compares the source with the target, byte for byte and in both directions. A source that is followed may
/// change meanwhile.
pub async fn verify(
    context: &Context,
    source: &Source,
    on_difference: OnDifference,
) -> Result<Report, Error> {
    let catalog = context.catalog().await?;
    Box::pin(context.finish_transactions()).await?;
    verify::warn_of_the_uncompared(context, &catalog, source).await?;
    let is_followed = follow::is_followed(&catalog, source).await?;
    // One that only compares may do so in either Region.
    let heeding;
    let (context, catalog) = if on_difference.repairs() || is_followed && source.is_live() {
        heeding = context.heeding_epoch().await?;
        (&heeding, heeding.catalog().await?)
    } else {
        (context, catalog)
    };
    if is_followed && source.is_live() {
        let live = LiveMigration::open(context, catalog, source.replica().await?, false).await?;
        let namespaces = source.collections().iter().map(|collection| collection.namespace.clone());
        return verify::run_live(&live, &Selection::of(namespaces), on_difference).await;
    }
    let mut planned = planning::as_copied(source, &catalog.contents().await?.whole_plan())?;
    if is_followed {
        planned.tables = planned.tables.iter().map(Table::with_id_map).collect();
    }
    let job = Job::survey(source, planned.tables, &context.out, &*context.observer).await?;
    let mut report = Report::new(context, &job, planned.views, None);
    verify::run(context, &job, &catalog, on_difference, &mut report).await?;
    Ok(report)
}

/// Of workers that each planned afresh, the first to reach the catalog decides, and the rest read its plan.
async fn copy_job(
    context: &Context,
    source: &Source,
    options: &CopyOptions,
    start: Option<&FollowStart>,
) -> Result<(Job, Catalog, Report), Error> {
    match plan_and_copy(context, source, options, start).await {
        Err(Error::PlannedMeanwhile(_)) => plan_and_copy(context, source, options, start).await,
        outcome => outcome,
    }
}

async fn plan_and_copy(
    context: &Context,
    source: &Source,
    options: &CopyOptions,
    start: Option<&FollowStart>,
) -> Result<(Job, Catalog, Report), Error> {
    let catalog = Catalog::open(&context.dynamo, &context.prefix).await?;
    let cataloged = match &catalog {
        Some(catalog) => catalog.contents().await?.whole_plan(),
        None => Default::default(),
    };
    let mut planned =
        planning::for_copy(&context.out, &*context.observer, source, cataloged, options).await?;
    let joins_following = match &catalog {
        Some(catalog) if !options.start_over => follow::is_followed(catalog, source).await?,
        _ => false,
    };
    if start.is_some() || joins_following {
        planned.tables = follow::laid_out(source, planned.tables)?;
    }
    let job = Job::survey(source, planned.tables, &context.out, &*context.observer).await?;
    let (catalog, prepared) = copy::prepare(context, &job, &planned.views, catalog, options, start).await?;
    let namespaces = Vec::from_iter(job.collections.iter().map(|collection| collection.namespace()));
    planned.refused_queries.save(&catalog, &namespaces).await?;
    let mut report = Report::new(context, &job, planned.views, planned.file).with(planned.assessment);
    let open = planned.refused_queries.blockers.iter().filter(|blocker| !blocker.accepted);
    report.blockers = open.map(ToString::to_string).collect();
    copy::run(context, &job, &catalog, prepared, options, &mut report).await?;
    Ok((job, catalog, report))
}
