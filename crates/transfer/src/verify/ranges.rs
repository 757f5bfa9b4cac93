//! From the source to the target: reads ranges, has their documents checked, and saves checkpoints.

use std::collections::VecDeque;
use std::time::Duration;

use dynaport_catalog::Catalog;
use dynaport_mongo::{Position, ReadScope, Record, Slice};
use dynaport_mql::raw::OwnedValue;
use tokio::task::JoinHandle;
use tokio::time::Instant;

use super::documents::{CHUNK_DOCUMENTS, Checked};
use super::extras::Extras;
use super::findings::VerifyFindings;
use super::recheck::{MAX_SUSPECTS, Suspects};
use super::round::{VerifyTask, Workers};
use super::{OnDifference, Problem, Verifier};
use crate::applier::Applier;
use crate::job::id_in;
use crate::observations::Observations;
use crate::{Error, Reject};

/// Chunks are checked side by side, up to this much of the source. Each counts as at least 1 MB.
const MEGABYTES_PER_BATCH: usize = 16;

/// A worker takes so many ranges at a time, except from an archive, which is read in one pass.
const RANGE_CONCURRENCY: usize = 4;

const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(500);

/// A checkpoint waits until the suspected differences before it are rechecked, and a recheck pauses the follower.
const RECHECK_INTERVAL: Duration = Duration::from_secs(10);

/// Some documents of one task, being checked.
struct CheckingChunk {
    task: usize,
    last: Option<Position>,
    ends_range: bool,
    megabytes: usize,
    check: JoinHandle<Result<Checked, Error>>,
}

/// The claimed tasks, and what has come of them since the last checkpoint.
struct RangeBatch<'w> {
    workers: &'w mut Workers,
    findings: &'w mut VerifyFindings,
    tasks: Vec<VerifyTask>,
    suspects: Vec<Suspects>,
    /// Set for a task that has moved, to whether it has ended.
    unsaved: Vec<Option<bool>>,
    saved_at: Instant,
}

impl Verifier<'_> {
    pub(super) async fn check_ranges(
        &self,
        workers: &mut Workers,
        findings: &mut VerifyFindings,
        extras: &mut Extras<'_>,
    ) -> Result<(), Error> {
        let done_before = workers.totals(self.compared.len()).0.iter().map(|tally| tally.read()).sum();
        self.context.observer.begin("Verifying", self.job.expected_documents(), done_before);
        let is_one_pass =
            |(namespace, _): &(_, _)| matches!(self.job.source.reach(namespace), Ok(ReadScope::WholeSource));
        let most = if self.rounds.each.iter().any(is_one_pass) { usize::MAX } else { RANGE_CONCURRENCY };
        while let Some(tasks) = workers.claim(most).await? {
            let (suspects, unsaved) = (vec![Suspects::default(); tasks.len()], vec![None; tasks.len()]);
            self.check_batch(
                RangeBatch { workers, findings, tasks, suspects, unsaved, saved_at: Instant::now() },
                extras,
            )
            .await?;
        }
        Ok(())
    }

    async fn check_batch(&self, mut claimed: RangeBatch<'_>, extras: &mut Extras<'_>) -> Result<(), Error> {
        let slice = |task: &VerifyTask| {
            let (namespace, round) = &self.rounds.each[task.collection];
            Slice {
                namespace: namespace.clone(),
                range: round.ranges[task.place].clone(),
                after: task.progress.after.clone(),
            }
        };
        let mut batches = self.job.source.read(claimed.tasks.iter().map(slice).collect());
        let mut chunks = VecDeque::new();
        let tables =
            Vec::from_iter(claimed.tasks.iter().map(|task| &self.job.collections[task.collection].table));
        let mut observations = Vec::from_iter(tables.iter().map(|table| Observations::new(table)));
        while let Some(batch) = batches.recv().await.transpose()? {
            // A new index may find its entries in place, left by one of the same name, so that no repair shows it
            // anything.
            if self.live.is_some() {
                batch
                    .records
                    .iter()
                    .for_each(|record| observations[batch.slice].look_at(tables[batch.slice], &record.bson));
                observations[batch.slice].record(self.catalog).await?;
            }
            let end = batch.is_last.then_some(&[][..]);
            for records in batch.records.chunks(CHUNK_DOCUMENTS).chain(end) {
                let (subject, dynamo) = (
                    self.compared[claimed.tasks[batch.slice].collection].clone(),
                    self.context.dynamo.clone(),
                );
                let owned = records.to_vec();
                chunks.push_back(CheckingChunk {
                    task: batch.slice,
                    last: records.last().map(|record| record.position.clone()),
                    ends_range: records.is_empty(),
                    megabytes: (records.iter().map(|record| record.bson.len()).sum::<usize>() >> 20).max(1),
                    check: tokio::spawn(async move { subject.check(&dynamo, owned).await }),
                });
                while chunks.iter().map(|chunk| chunk.megabytes).sum::<usize>() >= MEGABYTES_PER_BATCH
                    && let Some(oldest) = chunks.pop_front()
                {
                    self.enter(&mut claimed, oldest, extras).await?;
                }
            }
        }
        for chunk in chunks {
            self.enter(&mut claimed, chunk, extras).await?;
        }
        self.checkpoint(&mut claimed).await
    }

    /// Chunks come here in the order in which they were read, so a checkpoint passes none that has not been compared.
    async fn enter(
        &self,
        claimed: &mut RangeBatch<'_>,
        chunk: CheckingChunk,
        extras: &mut Extras<'_>,
    ) -> Result<(), Error> {
        let mut checked =
            chunk.check.await.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))?;
        let VerifyTask { collection, progress, .. } = &mut claimed.tasks[chunk.task];
        let subject = &self.compared[*collection];
        if self.live.is_some() {
            let records = checked.differing.iter().map(|(record, _)| record);
            claimed.suspects[chunk.task].ids.extend(records.filter_map(id_of));
            claimed.suspects[chunk.task]
                .rejected
                .extend(checked.rejects.iter().filter_map(|(record, _)| id_of(record)));
        } else {
            let mut differing = std::mem::take(&mut checked.differing);
            if self.on_difference.repairs() && !differing.is_empty() {
                let again = self.repair(*collection, &differing).await?;
                differing.retain(|(record, _)| {
                    again.differing.iter().all(|(left, _)| left.position != record.position)
                });
                for (record, problem) in flatten(&differing) {
                    claimed.findings.enter(
                        &mut progress.verdict,
                        subject.difference(&record.bson, problem),
                        OnDifference::Repair,
                    )?;
                }
                checked.verdict += again.verdict;
                checked.keys.extend(again.keys);
                differing = again.differing;
            }
            for (record, problem) in flatten(&differing) {
                claimed.findings.enter(
                    &mut progress.verdict,
                    subject.difference(&record.bson, problem),
                    OnDifference::Report,
                )?;
            }
            checked
                .keys
                .into_iter()
                .try_for_each(|(side, digest)| extras.expect(*collection, side, digest))?;
        }
        for (record, reason) in checked.rejects {
            claimed.findings.rejects.note(Reject::new(
                &self.job.source,
                subject.collection.namespace(),
                &record,
                reason,
            ));
        }
        self.context.observer.advance(checked.tally.read());
        claimed.findings.read[*collection] += checked.tally.read();
        progress.tally += checked.tally;
        progress.verdict += checked.verdict;
        progress.after = chunk.last.or(progress.after.take());
        claimed.unsaved[chunk.task] = Some(chunk.ends_range);

        let suspects: usize = claimed.suspects.iter().map(Suspects::count).sum();
        let interval = if suspects == 0 { CHECKPOINT_INTERVAL } else { RECHECK_INTERVAL };
        if suspects >= MAX_SUSPECTS || claimed.saved_at.elapsed() >= interval {
            self.checkpoint(claimed).await?;
        }
        Ok(())
    }

    async fn checkpoint(&self, claimed: &mut RangeBatch<'_>) -> Result<(), Error> {
        self.recheck_suspects(&mut claimed.tasks, &mut claimed.suspects, claimed.findings).await?;
        claimed.findings.sync()?;
        for (task, unsaved) in claimed.tasks.iter_mut().zip(&mut claimed.unsaved) {
            if let Some(is_done) = unsaved.take() {
                claimed.workers.save(task, is_done).await?;
            }
        }
        claimed.saved_at = Instant::now();
        Ok(())
    }

    /// Writes the documents as they were read, and checks them again.
    async fn repair(
        &self,
        collection: usize,
        differing: &[(Record, Vec<Problem>)],
    ) -> Result<Checked, Error> {
        let subject = &self.compared[collection];
        let table = &subject.collection.table;
        let records: Vec<_> = differing.iter().map(|(record, _)| record.clone()).collect();
        let write = async |catalog: &Catalog| {
            let applier = Applier::new(self.context, catalog, table.clone());
            let version = |record: &Record| {
                let locator = id_of(record).and_then(|id| table.locator(id.as_value()));
                applier.version(
                    locator,
                    subject.collection.store(record).ok().map(|stored| (&record.bson[..], stored)),
                )
            };
            applier.apply(records.iter().map(version).collect(), &[]).await
        };
        self.repairing(collection, write).await?;
        subject.check(&self.context.dynamo, records).await
    }
}

fn id_of(record: &Record) -> Option<OwnedValue> {
    id_in(&record.bson)
}

fn flatten(differing: &[(Record, Vec<Problem>)]) -> impl Iterator<Item = (&Record, Problem)> {
    differing
        .iter()
        .flat_map(|(record, problems)| problems.iter().map(move |problem| (record, problem.clone())))
}
