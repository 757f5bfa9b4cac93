//! Verification: the source and the target hold the same bytes, and nothing else.
//!
//! It first goes from the source to the target, a range at a time, and then back. Any number of workers
//! share those parts, and one that is killed loses only the work since its last checkpoint.

mod difference;
mod documents;
mod extras;
mod findings;
mod permission;
mod ranges;
mod recheck;
mod round;
mod segments;
mod verdict;

use std::collections::BTreeSet;
use std::sync::Arc;

use dynaport_catalog::{Catalog, Definition};
use dynaport_dynamo::Write;
use dynaport_layout::plan::Plan;
use dynaport_mongo::{Selection, Source};

pub use difference::{Difference, Problem};
pub(crate) use documents::compare_all;
pub(crate) use round::abandon;
pub(crate) use verdict::begin_expiry;

use crate::follow::LiveMigration;
use crate::job::Job;
use crate::{Context, CopyTally, Error, Report, VerifyTally, late_batches};
use documents::VerifiedCollection;
use extras::Extras;
use findings::VerifyFindings;
use round::{Rounds, Workers};

/// What to do about a difference.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnDifference {
    Report,
    /// Make the target as the source is, unless the application has written to it.
    Repair,
    /// The same, even if that undoes the application's writes. It too is refused after a cut-over.
    RepairDiscardingWrites,
}

impl OnDifference {
    pub(crate) fn repairs(self) -> bool {
        self != Self::Report
    }
}

struct Verifier<'a> {
    context: &'a Context,
    catalog: &'a Catalog,
    job: &'a Job,
    /// Set if the source is being followed. A difference may then be only a change that is on its way.
    live: Option<&'a LiveMigration<'a>>,
    on_difference: OnDifference,
    compared: Vec<Arc<VerifiedCollection>>,
    rounds: Rounds,
}

/// Verifies against a source that is taken to stand still.
pub(crate) async fn run(
    context: &Context,
    job: &Job,
    catalog: &Catalog,
    on_difference: OnDifference,
    report: &mut Report,
) -> Result<(), Error> {
    let compared = compared(context, job, catalog, None, on_difference).await?;
    let rounds = Rounds::begin(context, catalog, job, None).await?;
    Verifier { context, catalog, job, live: None, on_difference, compared, rounds }.run(report).await
}

/// Names the collections of the source's databases that only one side has, since no comparison covers them.
pub(crate) async fn warn_of_the_uncompared(
    context: &Context,
    catalog: &Catalog,
    source: &Source,
) -> Result<(), Error> {
    let offered = BTreeSet::from_iter(source.collections().iter().map(|collection| &collection.namespace));
    let databases = BTreeSet::from_iter(offered.iter().map(|namespace| &namespace.database));
    let Plan { collections, views } = catalog.contents().await?.existing_plan();
    let held = collections.iter().map(|plan| &plan.namespace).chain(views.iter().map(|view| &view.namespace));
    let held = BTreeSet::from_iter(held.filter(|namespace| databases.contains(&namespace.database)));
    for (lone, side) in [(&held - &offered, "target"), (&offered - &held, "source")] {
        if !lone.is_empty() {
            let names = Vec::from_iter(lone.iter().map(ToString::to_string)).join(", ");
            context.observer.warn(&format!(
                "not compared, because only the {side} has them or they are not selected: {names}"
            ));
        }
    }
    Ok(())
}

/// Verifies the selected collections of a followed target, while the source changes.
pub(crate) async fn run_live(
    live: &LiveMigration<'_>,
    selection: &Selection,
    on_difference: OnDifference,
) -> Result<Report, Error> {
    let (context, catalog) = (live.context, &live.catalog);
    // In one turn, so that a change of definition comes either before these layouts or after these rounds.
    let begun = live.turn(async |follower| {
        follower.catch_up(|_, _| {}).await?;
        let source = live.replica.source(selection).await?;
        let appliers =
            source.collections().iter().filter_map(|collection| follower.applier(&collection.namespace));
        let job = Job::live(&source, appliers.map(|applier| applier.table.clone()).collect());
        let rounds = Rounds::begin(context, catalog, &job, Some(&follower.state.applied)).await?;
        Ok((job, rounds))
    });
    let (job, rounds) = begun.await?;
    let compared = compared(context, &job, catalog, Some(live), on_difference).await?;
    let views =
        catalog.contents().await?.views.into_values().filter(|view| selection.includes(&view.namespace));
    let mut report = Report::new(context, &job, views.collect(), None);
    Verifier { context, catalog, job: &job, live: Some(live), on_difference, compared, rounds }
        .run(&mut report)
        .await?;
    Ok(report)
}

async fn compared(
    context: &Context,
    job: &Job,
    catalog: &Catalog,
    live: Option<&LiveMigration<'_>>,
    on_difference: OnDifference,
) -> Result<Vec<Arc<VerifiedCollection>>, Error> {
    let (definitions, mut compared) = (catalog.definitions().await?, Vec::new());
    for collection in &job.collections {
        let namespace = collection.namespace();
        // A collection that a gateway made holds no copy, but can still be compared with an export of it.
        let is_comparable =
            |found: &&Definition| found.lifecycle.copy().is_some() || found.lifecycle.is_created();
        let found = definitions.get(namespace).filter(is_comparable);
        let found = found.ok_or_else(|| Error::NotCopied(namespace.clone()))?;
        if !found.is_at_rest() {
            return Err(Error::BeingRedefined(namespace.clone()));
        }
        let tables = context.tables(collection.table.plan());
        context.require(namespace, &tables).await?;
        if on_difference.repairs() && live.is_none() {
            permission::require_repairable(context, catalog, collection, found, on_difference).await?;
        }
        let is_expiring = found.lifecycle.may_expire() && live.is_none();
        let table = collection.table.clone().observing(&found.observed);
        compared.push(Arc::new(VerifiedCollection {
            collection: collection.clone(),
            table,
            tables,
            is_expiring,
        }));
    }
    Ok(compared)
}

impl Verifier<'_> {
    async fn run(&self, report: &mut Report) -> Result<(), Error> {
        let mut findings = VerifyFindings::open(self.context, self.compared.len())?;
        let mut extras = Extras::new(self.context, &self.compared);
        let mut forward = Workers::join(self.catalog, &self.rounds, self.rounds.ranges()).await?;
        self.check_ranges(&mut forward, &mut findings, &mut extras).await?;
        let (tallies, mut verdicts) = forward.totals(self.compared.len());

        let mut back = Workers::join(self.catalog, &self.rounds, self.rounds.scans()).await?;
        match self.live {
            Some(live) => self.check_segments(live, &mut back, &tallies, &mut findings).await?,
            None => self.check_extras(&mut back, &tallies, &mut findings, extras).await?,
        }
        verdicts
            .iter_mut()
            .zip(back.totals(self.compared.len()).1)
            .for_each(|(verdict, more)| *verdict += more);

        for (subject, verdict) in self.compared.iter().zip(&mut verdicts).filter(|_| self.live.is_none()) {
            let undone =
                late_batches::undone_writes(self.context, self.catalog, subject.collection.table.plan());
            for difference in Box::pin(undone).await? {
                findings.enter(verdict, difference, OnDifference::Report)?;
            }
        }

        self.record(&verdicts).await?;
        forward.leave().await?;
        back.leave().await?;
        for ((collection, tally), verdict) in report.collections.iter_mut().zip(tallies).zip(verdicts) {
            (collection.tally, collection.verdict) = (tally, Some(verdict));
        }
        report.retries = self.context.dynamo.retry_counts();
        findings.close(report, self.on_difference, &*self.context.observer)
    }

    /// Each collection is one part here, since its expected keys must all be in one place.
    async fn check_extras(
        &self,
        workers: &mut Workers,
        tallies: &[CopyTally],
        findings: &mut VerifyFindings,
        extras: Extras<'_>,
    ) -> Result<(), Error> {
        let mut first = Some(extras);
        while let Some(mut tasks) = workers.claim(usize::MAX).await? {
            let collections: Vec<_> = tasks.iter().map(|task| task.collection).collect();
            let is_seen =
                |&number: &usize| first.is_some() && findings.read[number] == tallies[number].read();
            let unseen: Vec<_> = collections.iter().copied().filter(|number| !is_seen(number)).collect();
            let mut extras = first.take().unwrap_or_else(|| Extras::new(self.context, &self.compared));
            if !unseen.is_empty() {
                extras.expect_again(self.job, &unseen).await?;
            }
            let mut verdicts = vec![VerifyTally::default(); self.compared.len()];
            let enter = |number: usize, difference| {
                findings.enter(&mut verdicts[number], difference, self.on_difference)
            };
            let remove = async |number: usize, deletes: Vec<Write>| {
                if !self.on_difference.repairs() {
                    return Ok(());
                }
                let write = async |catalog: &Catalog| {
                    Ok(catalog.fence().expect("a turn has one").write(&deletes).await?)
                };
                self.repairing(number, write).await
            };
            extras.find(&collections, tallies, remove, enter).await?;
            findings.sync()?;
            for task in &mut tasks {
                task.progress.verdict = verdicts[task.collection];
                workers.save(task, true).await?;
            }
        }
        Ok(())
    }
}
