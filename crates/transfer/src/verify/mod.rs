//! Verification: the source and the target hold the same bytes, and nothing else.

mod difference;
mod documents;
mod extras;

use std::sync::Arc;

use dynaport_dynamo::Catalog;
use dynaport_mongo::Record;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

pub use difference::{Difference, Problem};

use crate::job::Job;
use crate::journal::{Findings, Journal};
use crate::state::{CopyState, Expiry, Stage};
use crate::{Context, Error, Reject, Report, Tally, Verdict};
use documents::{Checked, Subject};
use extras::Extras;

/// As many as one BatchGetItem takes.
const CHUNK_DOCUMENTS: usize = 100;

/// Chunks are checked side by side, up to this much of the source. Each counts as at least 1 MB.
const MEGABYTES_AT_ONCE: usize = 16;

/// Everything found so far.
struct Account {
    tallies: Vec<Tally>,
    verdicts: Vec<Verdict>,
    rejects: Findings<Reject>,
    differences: Findings<Difference>,
    journal: Journal,
}

impl Account {
    fn differ(&mut self, collection: usize, difference: Difference) -> Result<(), Error> {
        self.verdicts[collection].differences += 1;
        self.journal.append(&difference)?;
        self.differences.note(difference);
        Ok(())
    }
}

pub(crate) async fn run(
    context: &Context,
    job: &Job,
    catalog: &Catalog,
    report: &mut Report,
) -> Result<(), Error> {
    let mut states = catalog.all::<CopyState>().await?;
    let mut subjects = Vec::new();
    for collection in &job.collections {
        let state = states
            .get(collection.namespace())
            .ok_or_else(|| Error::NotCopied(collection.namespace().clone()))?;
        let tables = context.tables(collection.table.plan());
        context.require(collection.namespace(), &tables).await?;
        subjects.push(Arc::new(Subject {
            collection: collection.clone(),
            tables,
            is_expiring: state.expiry != Expiry::Off,
        }));
    }

    let mut account = Account {
        tallies: vec![Tally::default(); subjects.len()],
        verdicts: vec![Verdict::default(); subjects.len()],
        rejects: Findings::default(),
        differences: Findings::default(),
        journal: Journal::replacing(context.out.join("differences.jsonl"))?,
    };
    let mut extras = Extras::new(context, &subjects);
    check_documents(context, job, &subjects, &mut account, &mut extras).await?;
    let tallies = account.tallies.clone();
    extras.find(&tallies, |collection, difference| account.differ(collection, difference)).await?;
    account.journal.sync()?;

    for (((subject, collection), tally), verdict) in
        subjects.iter().zip(&mut report.collections).zip(tallies).zip(account.verdicts)
    {
        (collection.tally, collection.verdict) = (tally, Some(verdict));
        let state = states.remove(&collection.namespace).expect("every subject has a state");
        // The verdict stands even for someone who may only read the target.
        if let Err(error) = record(context, catalog, subject, state, verdict).await {
            context.observer.warn(&format!("{}: the result was not recorded: {error}", collection.namespace));
        }
    }
    if report.rejects.count == 0 {
        report.rejects = account.rejects;
    }
    let file = (account.differences.count > 0).then_some(account.journal.path);
    report.differences = Some(Findings { file, ..account.differences });
    report.retries = context.dynamo.setbacks();
    Ok(())
}

async fn check_documents(
    context: &Context,
    job: &Job,
    subjects: &[Arc<Subject>],
    account: &mut Account,
    extras: &mut Extras<'_>,
) -> Result<(), Error> {
    context.observer.begin("Verifying", job.expected_documents(), 0);
    let (mut slices, mut owners) = (Vec::new(), Vec::new());
    for (number, collection) in job.collections.iter().enumerate() {
        slices.extend(job.split(collection).await?.into_iter().map(|range| collection.slice(range)));
        owners.resize(slices.len(), number);
    }

    let mut enter = |joined: Result<(usize, Result<Checked, Error>), tokio::task::JoinError>| {
        let (number, checked) = joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()));
        let checked = checked?;
        context.observer.advance(checked.tally.read());
        account.tallies[number] += checked.tally;
        account.verdicts[number].verified += checked.verdict.verified;
        account.verdicts[number].expired += checked.verdict.expired;
        for (record, reason) in checked.rejects {
            account.rejects.note(Reject::new(
                &job.source,
                job.collections[number].namespace(),
                &record,
                reason,
            ));
        }
        checked.keys.into_iter().try_for_each(|(side, digest)| extras.expect(number, side, digest))?;
        checked.differences.into_iter().try_for_each(|difference| account.differ(number, difference))
    };

    let room = Arc::new(Semaphore::new(MEGABYTES_AT_ONCE));
    let mut checks = JoinSet::new();
    let mut batches = job.source.read(slices);
    while let Some(batch) = batches.recv().await.transpose()? {
        for chunk in batch.records.chunks(CHUNK_DOCUMENTS).map(<[Record]>::to_vec) {
            let megabytes = (chunk.iter().map(|record| record.bson.len()).sum::<usize>() >> 20)
                .clamp(1, MEGABYTES_AT_ONCE);
            let permit =
                room.clone().acquire_many_owned(megabytes as u32).await.expect("the semaphore stays open");
            let number = owners[batch.slice];
            let (subject, dynamo) = (subjects[number].clone(), context.dynamo.clone());
            checks.spawn(async move {
                let _permit = permit;
                (number, subject.check(&dynamo, chunk).await)
            });
            std::iter::from_fn(|| checks.try_join_next()).try_for_each(&mut enter)?;
        }
    }
    while let Some(joined) = checks.join_next().await {
        enter(joined)?;
    }
    Ok(())
}

/// Notes the verdict in the catalog, if it is about a finished copy of this very source.
async fn record(
    context: &Context,
    catalog: &Catalog,
    subject: &Subject,
    mut state: CopyState,
    verdict: Verdict,
) -> Result<(), Error> {
    let collection = &subject.collection;
    if matches!(state.stage, Stage::Copying { .. }) || state.fingerprint != collection.survey.fingerprint {
        return Ok(());
    }
    let at = jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string();
    state.stage = Stage::Verified { at, differences: verdict.differences };

    let namespace = collection.namespace();
    catalog.save([(namespace, &state)]).await?;

    // DynamoDB's TTL deletes an item and nothing else, so it is safe only where there is nothing else.
    let may_expire =
        verdict.differences == 0 && collection.table.expires() && !collection.table.has_entries();
    if may_expire
        && state.expiry != Expiry::Started
        && let Err(error) = start_expiry(context, catalog, subject, state).await
    {
        context
            .observer
            .warn(&format!("{namespace}: DynamoDB's TTL may still be off; verify again: {error}"));
    }
    Ok(())
}

async fn start_expiry(
    context: &Context,
    catalog: &Catalog,
    subject: &Subject,
    state: CopyState,
) -> Result<(), Error> {
    let namespace = subject.collection.namespace();
    if !context.dynamo.is_empty(&subject.tables.side).await? {
        context.observer.warn(&format!(
            "{namespace}: DynamoDB's TTL stays off, because it would leave large documents' parts behind"
        ));
        return Ok(());
    }
    catalog.save([(namespace, &CopyState { expiry: Expiry::Starting, ..state.clone() })]).await?;
    context.dynamo.start_expiry(&subject.tables.main).await?;
    Ok(catalog.save([(namespace, &CopyState { expiry: Expiry::Started, ..state })]).await?)
}
