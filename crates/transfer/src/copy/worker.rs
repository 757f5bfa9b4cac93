//! One worker's loop. Requests to the catalog run as separate tasks, so that writing never waits for them.

use std::time::Duration;

use dynaport_dynamo::{BulkOptions, BulkWriter, Dynamo};
use dynaport_mongo::ReadScope;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use super::cursors::SourceCursors;
use super::open_ranges::OpenRanges;
use super::{CopyOptions, Prepared, Rejects};
use crate::job::Job;
use crate::observations::Observations;
use crate::share::{ClaimedPart, JobStatus};
use crate::state::{Checkpoint, RangeProgress};
use crate::{Context, Error};

const TICK: Duration = Duration::from_millis(100);

/// Checkpoints are saved this often, and sooner whenever they have passed a shuffle's worth of documents.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);

/// All workers together read the catalog's ranges no more often than this.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// How many ranges are read side by side. Each cursor may hold a reply of 16 MB.
const SERVER_READS: usize = 4;
const FILE_READS: usize = 2;

/// Other ranges of a sorted file have other keys, which may reach partitions that are idle.
const FILE_READS_WHEN_THROTTLED: usize = 16;

pub(super) struct Worker<'a> {
    context: &'a Context,
    job: &'a Job,
    prepared: &'a Prepared,
    options: &'a CopyOptions,
    open_ranges: OpenRanges<'a>,
    cursors: SourceCursors,
    tasks: JoinSet<Result<CatalogTask, Error>>,
    /// Unset while the catalog is being read.
    next_poll: Option<Instant>,
    job_status: Option<JobStatus>,
    is_claiming: bool,
    shuffle_length: u64,
    unsaved_documents: u64,
    /// How many documents the observer has been told of.
    shown: u64,
    last_checkpoint: Instant,
}

enum CatalogTask {
    Polled(JobStatus, Vec<RangeProgress>),
    Claimed(Vec<ClaimedPart<RangeProgress>>),
    Saved { claim: Box<ClaimedPart<RangeProgress>>, is_done: bool, observations: Box<Observations> },
}

impl<'a> Worker<'a> {
    pub fn new(
        context: &'a Context,
        job: &'a Job,
        prepared: &'a Prepared,
        rejects: &'a mut Rejects,
        options: &'a CopyOptions,
    ) -> Self {
        // A longer shuffle spreads better, but a crash repeats a few of them.
        let shuffle_length = (job.expected_documents().unwrap_or(u64::MAX) / 32).clamp(250, 32_000);
        let (concurrency, seed) = (options.concurrency, context.dynamo.random().u64());
        let bulk = BulkOptions { concurrency, shuffle_length: shuffle_length as usize, seed };
        let writer = BulkWriter::new(&context.dynamo, bulk);
        Self {
            context,
            job,
            prepared,
            options,
            open_ranges: OpenRanges::new(context, job, writer, rejects),
            cursors: SourceCursors::default(),
            tasks: JoinSet::new(),
            next_poll: Some(Instant::now()),
            job_status: None,
            is_claiming: false,
            shuffle_length,
            unsaved_documents: 0,
            shown: 0,
            last_checkpoint: Instant::now(),
        }
    }

    /// Works until every range is finished. Gives how many documents of each collection it wrote.
    pub async fn run(mut self) -> Result<Vec<u64>, Error> {
        let outcome = self.copy_ranges().await;
        // The work since the last checkpoint can be kept only if neither the target nor the rejects failed.
        if matches!(outcome, Err(Error::Source(_))) {
            self.finish_tasks().await?;
            self.save(true)?;
            self.finish_tasks().await?;
        }
        if !matches!(outcome, Err(Error::Target(_))) {
            self.open_ranges.writer.stop().await;
        }
        outcome.map(|()| self.open_ranges.written)
    }

    async fn copy_ranges(&mut self) -> Result<(), Error> {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !self.job_status.is_some_and(JobStatus::is_finished) {
            if self.cursors.feed(&mut self.open_ranges)? {
                self.claim_more_if_needed();
            }
            if !self.cursors.has_more_coming() && !self.is_claiming {
                self.open_ranges.writer.flush();
            }
            let is_writing = self.open_ranges.writer.dispatch();
            self.run_due_tasks()?;
            if self.cursors.has_batch() && self.open_ranges.writer.has_room() {
                continue;
            }
            tokio::select! {
                biased;
                _ = ticks.tick() => {}
                Some(task) = self.tasks.join_next() => self.complete(task)?,
                settled = self.open_ranges.writer.settled(), if is_writing => self.open_ranges.settle(settled?)?,
                received = self.cursors.receive(), if !self.cursors.has_batch() => received?,
            }
        }
        Ok(())
    }

    fn claim_more_if_needed(&mut self) {
        let wanted = match (self.job.source.is_live(), self.open_ranges.writer.is_throttled()) {
            (true, _) => SERVER_READS,
            (false, true) => FILE_READS_WHEN_THROTTLED,
            (false, false) => FILE_READS,
        };
        let has_work_waiting = self.job_status.is_some_and(|job_status| job_status.free > 0);
        if self.is_claiming
            || !has_work_waiting
            || self.cursors.count() >= wanted
            || !self.open_ranges.writer.has_room()
        {
            return;
        }
        let is_one_pass = |collection: &crate::job::Surveyed| {
            self.job.source.reach(collection.namespace()).is_ok_and(|reach| reach == ReadScope::WholeSource)
        };
        let most = if self.job.collections.iter().any(|collection| is_one_pass(collection)) {
            usize::MAX
        } else {
            1
        };
        let share = self.prepared.share.clone();
        self.is_claiming = true;
        self.tasks.spawn(async move {
            let mut claims = Vec::new();
            while claims.len() < most
                && let Some(claim) = share.claim().await?
            {
                claims.push(claim);
            }
            Ok(CatalogTask::Claimed(claims))
        });
    }

    /// Reports progress, saves checkpoints and polls the other workers' progress, each when it is due.
    fn run_due_tasks(&mut self) -> Result<(), Error> {
        let (now, passed) = (Instant::now(), std::mem::take(&mut self.open_ranges.passed));
        self.show(self.shown + passed);
        self.unsaved_documents += passed;
        let is_due = now - self.last_checkpoint >= CHECKPOINT_INTERVAL;
        if is_due {
            self.report_throughput(now - self.last_checkpoint);
            self.last_checkpoint = now;
            // A slow source must not keep documents waiting for a full shuffle.
            self.open_ranges.writer.flush();
        }
        self.save(is_due || self.unsaved_documents >= self.shuffle_length)?;
        if self.next_poll.take_if(|at| *at <= now).is_some() {
            let share = self.prepared.share.clone();
            self.tasks.spawn(async move {
                let (job_status, all) = share.poll().await?;
                Ok(CatalogTask::Polled(job_status, all))
            });
        }
        Ok(())
    }

    /// Saves the ranges that are finished, and on request all that have moved.
    fn save(&mut self, is_for_all: bool) -> Result<(), Error> {
        if is_for_all {
            self.unsaved_documents = 0;
        }
        for open_range in self
            .open_ranges
            .open
            .values_mut()
            .filter(|open_range| is_for_all || open_range.tracker.is_finished())
        {
            let (checkpoint, is_done) = (open_range.tracker.checkpoint(), open_range.tracker.is_finished());
            if let Some(mut claim) =
                open_range.claim.take_if(|claim| is_done || *claim.progress() != checkpoint)
            {
                // Sync the rejects first: once a checkpoint has passed a rejected document, only that file records it.
                self.open_ranges.rejects.sync()?;
                let mut observations = Box::new(self.open_ranges.observations[open_range.collection].clone());
                let catalog = self.prepared.share.catalog().clone();
                self.tasks.spawn(async move {
                    // No later run looks at the documents that a checkpoint has passed.
                    observations.record(&catalog).await?;
                    claim.save(checkpoint, is_done).await?;
                    Ok(CatalogTask::Saved { claim: claim.into(), is_done, observations })
                });
            }
        }
        Ok(())
    }

    fn complete(
        &mut self,
        task: Result<Result<CatalogTask, Error>, tokio::task::JoinError>,
    ) -> Result<(), Error> {
        match task.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))? {
            CatalogTask::Polled(job_status, progress) => self.update_progress(job_status, &progress),
            CatalogTask::Claimed(claims) => self.begin(claims),
            CatalogTask::Saved { claim, is_done, observations } => {
                let collection = self.open_ranges.open_range(claim.part).collection;
                self.open_ranges.observations[collection].recorded_by(&observations);
                if !is_done {
                    let open_range = self.open_ranges.open_range(claim.part);
                    open_range.claim = Some(*claim);
                    return Ok(());
                }
                self.open_ranges.open.remove(&claim.part);
                if self.open_ranges.open.is_empty() {
                    self.next_poll = self.next_poll.map(|_| Instant::now());
                }
            }
        }
        Ok(())
    }

    async fn finish_tasks(&mut self) -> Result<(), Error> {
        while let Some(task) = self.tasks.join_next().await {
            self.complete(task)?;
        }
        Ok(())
    }

    fn begin(&mut self, claims: Vec<ClaimedPart<RangeProgress>>) {
        self.is_claiming = false;
        if claims.is_empty() {
            return self.job_status = self
                .job_status
                .map(|job_status| JobStatus { free: 0, busy_workers: job_status.busy_workers.max(1) });
        }
        let (mut parts, mut slices) = (Vec::new(), Vec::new());
        for claim in claims {
            let (collection, range) = self.prepared.ranges[claim.part].clone();
            let after = claim.progress().after.clone();
            slices.push(self.job.collections[collection].slice(Checkpoint { range, after }));
            parts.push(claim.part);
            self.open_ranges.add(collection, claim);
        }
        self.cursors.add(parts, self.job.source.read(slices));
    }

    fn update_progress(&mut self, job_status: JobStatus, progress: &[RangeProgress]) {
        let tally = |(part, saved): (usize, &RangeProgress)| {
            self.open_ranges.open.get(&part).map_or(saved.tally, |open_range| open_range.tracker.tally())
        };
        let ranges = progress.iter().enumerate().map(tally);
        let done =
            ranges.chain(self.prepared.copies.iter().map(|copy| copy.tally)).map(|tally| tally.read()).sum();
        if self.job_status.replace(job_status).is_none() {
            self.context.observer.begin("Copying", self.job.expected_documents(), done);
            self.shown = done;
        }
        self.show(done);

        let workers = job_status.busy_workers.max(1);
        self.open_ranges
            .writer
            .cap_units(self.options.max_wcu.map(|most| f64::from(most.get()) / workers as f64));
        let is_idle = self.open_ranges.open.is_empty() && job_status.free == 0;
        let pause = if is_idle {
            Duration::ZERO
        } else {
            self.context.dynamo.lease_length().min(Dynamo::DEFAULT_LEASE_LENGTH) / 5
        };
        self.next_poll = Some(Instant::now() + pause.max(POLL_INTERVAL * workers as u32));
    }

    fn show(&mut self, done: u64) {
        if done > self.shown {
            self.context.observer.advance(done - std::mem::replace(&mut self.shown, done));
        }
    }

    fn report_throughput(&mut self, elapsed: Duration) {
        let (units, throttle_reason) = self.open_ranges.writer.report();
        let workers = self.job_status.map_or(0, |job_status| job_status.busy_workers);
        let reason = match throttle_reason {
            Some(dynaport_dynamo::ThrottleReason::Capped) => "held to --max-wcu".into(),
            Some(throttle_reason) => throttle_reason.to_string(),
            None if self.open_ranges.open.is_empty() => "waiting for other workers".into(),
            None if self.open_ranges.writer.has_room() => "waiting for the source".into(),
            None => "waiting for replies; --concurrency sends more at once".into(),
        };
        let workers = if workers > 1 { format!(" here, {workers} workers") } else { String::new() };
        let rate = units / elapsed.as_secs_f64();
        self.context.observer.throttle_reason(&format!("{rate:.0} WCU/s{workers} | {reason}"));
    }
}
