//! Copies, verifies and exports collections. Each public function is one command.
//!
//! Any of them may be killed at any time and run again: all that they remember is in the catalog.

mod answers;
mod assess;
mod context;
mod copy;
mod error;
mod export;
mod job;
mod journal;
mod marks;
mod planning;
mod report;
pub mod share;
mod sorter;
mod state;
mod status;
mod survey;
mod verify;

use dynaport_dynamo::Catalog;
use dynaport_mongo::Source;

pub use answers::{Answers, DifferentAnswer, verify_answers};
pub use assess::{Assessment, rehearse};
pub use context::{Context, Observer};
pub use copy::{CopyOptions, Reject};
pub use error::{Error, Fault};
pub use export::{Export, Exported, S3Export, S3Table, export_dump, export_s3, export_source_to_s3};
pub use journal::Findings;
pub use planning::plan;
pub use report::{CollectionReport, PlanReport, PlannedCollection, Report, Verdict};
pub use state::Tally;
pub use status::{CollectionStatus, Standing, Status, status};
pub use verify::{Difference, Problem};

use job::Job;

/// Plans, creates the tables and copies every document.
pub async fn copy(context: &Context, source: &Source, options: &CopyOptions) -> Result<Report, Error> {
    copy_job(context, source, options).await.map(|(_, _, report)| report)
}

/// [`copy`], and then [`verify`].
pub async fn migrate(context: &Context, source: &Source, options: &CopyOptions) -> Result<Report, Error> {
    let (job, catalog, mut report) = copy_job(context, source, options).await?;
    verify::run(context, &job, &catalog, &mut report).await?;
    Ok(report)
}

/// Compares the source with the target, byte for byte and in both directions.
pub async fn verify(context: &Context, source: &Source) -> Result<Report, Error> {
    let catalog = context.catalog().await?;
    let planned = planning::as_copied(source, &catalog.plan().await?)?;
    let job = Job::survey(source, planned.tables, &context.out, &*context.observer).await?;
    let mut report = Report::new(context, &job, planned.views, None);
    verify::run(context, &job, &catalog, &mut report).await?;
    Ok(report)
}

/// Of workers that each planned afresh, the first to reach the catalog decides, and the rest read its plan.
async fn copy_job(
    context: &Context,
    source: &Source,
    options: &CopyOptions,
) -> Result<(Job, Catalog, Report), Error> {
    match plan_and_copy(context, source, options).await {
        Err(Error::PlannedMeanwhile(_)) => plan_and_copy(context, source, options).await,
        outcome => outcome,
    }
}

async fn plan_and_copy(
    context: &Context,
    source: &Source,
    options: &CopyOptions,
) -> Result<(Job, Catalog, Report), Error> {
    let catalog = Catalog::open(&context.dynamo, &context.prefix).await?;
    let cataloged = match &catalog {
        Some(catalog) => catalog.plan().await?,
        None => Default::default(),
    };
    let planned = planning::for_copy(&context.out, &*context.observer, source, cataloged, options).await?;
    let job = Job::survey(source, planned.tables, &context.out, &*context.observer).await?;
    let (catalog, prepared) = copy::prepare(context, &job, &planned.views, catalog, options).await?;
    let mut report = Report::new(context, &job, planned.views, planned.file).with(planned.assessment);
    copy::run(context, &job, &catalog, prepared, options, &mut report).await?;
    Ok((job, catalog, report))
}
