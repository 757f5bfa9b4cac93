//! One worker's loop. Requests to the catalog are errands beside it, so that writing never waits for them.

use std::time::Duration;

use dynaport_dynamo::{BulkOptions, BulkWriter, Dynamo};
use dynaport_mongo::Reach;
use tokio::task::JoinSet;
use tokio::time::{Instant, MissedTickBehavior};

use super::lanes::Lanes;
use super::readings::Readings;
use super::{CopyOptions, Prepared, Rejects};
use crate::job::Job;
use crate::share::{Claim, Outlook};
use crate::state::{Checkpoint, RangeProgress};
use crate::{Context, Error};

const TICK: Duration = Duration::from_millis(100);

/// Checkpoints are saved this often, and sooner whenever they have passed a shuffle's worth of documents.
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(1);

/// All workers together read the catalog's ranges no more often than this.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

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
    lanes: Lanes<'a>,
    readings: Readings,
    tasks: JoinSet<Result<CatalogTask, Error>>,
    /// Unset while the catalog is being read.
    next_look: Option<Instant>,
    outlook: Option<Outlook>,
    is_claiming: bool,
    shuffle_length: u64,
    unsaved_documents: u64,
    /// How many documents the observer has been told of.
    shown: u64,
    last_checkpoint: Instant,
}

enum CatalogTask {
    Looked(Outlook, Vec<RangeProgress>),
    Claimed(Vec<Claim<RangeProgress>>),
    Saved { claim: Box<Claim<RangeProgress>>, is_done: bool },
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
            lanes: Lanes::new(context, job, writer, rejects),
            readings: Readings::default(),
            tasks: JoinSet::new(),
            next_look: Some(Instant::now()),
            outlook: None,
            is_claiming: false,
            shuffle_length,
            unsaved_documents: 0,
            shown: 0,
            last_checkpoint: Instant::now(),
        }
    }

    /// Works until every range is finished. Gives how many documents of each collection it wrote.
    pub async fn run(mut self) -> Result<Vec<u64>, Error> {
        let outcome = self.pump().await;
        // The work since the last checkpoint can be kept only if neither the target nor the rejects failed.
        if matches!(outcome, Err(Error::Source(_))) {
            self.finish_tasks().await?;
            self.save(true)?;
            self.finish_tasks().await?;
        }
        if !matches!(outcome, Err(Error::Target(_))) {
            self.lanes.writer.stop().await;
        }
        outcome.map(|()| self.lanes.written)
    }

    async fn pump(&mut self) -> Result<(), Error> {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        while !self.outlook.is_some_and(Outlook::is_finished) {
            if self.readings.feed(&mut self.lanes)? {
                self.claim_if_short();
            }
            if !self.readings.is_flowing() && !self.is_claiming {
                self.lanes.writer.flush();
            }
            let is_writing = self.lanes.writer.dispatch();
            self.keep_books()?;
            if self.readings.has_batch() && self.lanes.writer.has_room() {
                continue;
            }
            tokio::select! {
                received = self.readings.receive(), if !self.readings.has_batch() => received?,
                settled = self.lanes.writer.settled(), if is_writing => self.lanes.settle(settled?)?,
                Some(task) = self.tasks.join_next() => self.complete(task)?,
                _ = ticks.tick() => {}
            }
        }
        Ok(())
    }

    fn claim_if_short(&mut self) {
        let wanted = match (self.job.source.is_live(), self.lanes.writer.is_throttled()) {
            (true, _) => SERVER_READS,
            (false, true) => FILE_READS_WHEN_THROTTLED,
            (false, false) => FILE_READS,
        };
        let has_work_waiting = self.outlook.is_some_and(|outlook| outlook.free > 0);
        if self.is_claiming
            || !has_work_waiting
            || self.readings.count() >= wanted
            || !self.lanes.writer.has_room()
        {
            return;
        }
        let is_one_pass = |collection: &crate::job::Surveyed| {
            self.job.source.reach(collection.namespace()).is_ok_and(|reach| reach == Reach::WholeSource)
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

    /// Reports progress, saves checkpoints and looks at the other workers, each when it is due.
    fn keep_books(&mut self) -> Result<(), Error> {
        let (now, passed) = (Instant::now(), std::mem::take(&mut self.lanes.passed));
        self.show(self.shown + passed);
        self.unsaved_documents += passed;
        let is_due = now - self.last_checkpoint >= CHECKPOINT_INTERVAL;
        if is_due {
            self.explain_pace(now - self.last_checkpoint);
            self.last_checkpoint = now;
            // A slow source must not keep documents waiting for a full shuffle.
            self.lanes.writer.flush();
        }
        self.save(is_due || self.unsaved_documents >= self.shuffle_length)?;
        if self.next_look.take_if(|at| *at <= now).is_some() {
            let share = self.prepared.share.clone();
            self.tasks.spawn(async move {
                share.look().await.map(|(outlook, all)| CatalogTask::Looked(outlook, all))
            });
        }
        Ok(())
    }

    /// Saves the ranges that are finished, and on request all that have moved.
    fn save(&mut self, is_for_all: bool) -> Result<(), Error> {
        if is_for_all {
            self.unsaved_documents = 0;
        }
        for lane in self.lanes.open.values_mut().filter(|lane| is_for_all || lane.ledger.is_finished()) {
            let (checkpoint, is_done) = (lane.ledger.checkpoint(), lane.ledger.is_finished());
            if let Some(mut claim) = lane.claim.take_if(|claim| is_done || *claim.progress() != checkpoint) {
                // Rejects first: once a checkpoint has passed one, their file is the only word of it.
                self.lanes.rejects.sync()?;
                self.tasks.spawn(async move {
                    claim.save(checkpoint, is_done).await?;
                    Ok(CatalogTask::Saved { claim: claim.into(), is_done })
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
            CatalogTask::Looked(outlook, progress) => self.take_stock(outlook, &progress),
            CatalogTask::Claimed(claims) => self.begin(claims),
            CatalogTask::Saved { claim, is_done: false } => {
                let lane = self.lanes.lane(claim.part);
                lane.claim = Some(*claim);
            }
            CatalogTask::Saved { claim, is_done: true } => {
                self.lanes.open.remove(&claim.part);
                if self.lanes.open.is_empty() {
                    self.next_look = self.next_look.map(|_| Instant::now());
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

    fn begin(&mut self, claims: Vec<Claim<RangeProgress>>) {
        self.is_claiming = false;
        if claims.is_empty() {
            return self.outlook =
                self.outlook.map(|outlook| Outlook { free: 0, busy_workers: outlook.busy_workers.max(1) });
        }
        let (mut parts, mut slices) = (Vec::new(), Vec::new());
        for claim in claims {
            let (collection, range) = self.prepared.ranges[claim.part].clone();
            let after = claim.progress().after.clone();
            slices.push(self.job.collections[collection].slice(Checkpoint { range, after }));
            parts.push(claim.part);
            self.lanes.add(collection, claim);
        }
        self.readings.add(parts, self.job.source.read(slices));
    }

    fn take_stock(&mut self, outlook: Outlook, progress: &[RangeProgress]) {
        let tally = |(part, saved): (usize, &RangeProgress)| {
            self.lanes.open.get(&part).map_or(saved.tally, |lane| lane.ledger.tally())
        };
        let ranges = progress.iter().enumerate().map(tally);
        let done =
            ranges.chain(self.prepared.copies.iter().map(|copy| copy.tally)).map(|tally| tally.read()).sum();
        if self.outlook.replace(outlook).is_none() {
            self.context.observer.begin("Copying", self.job.expected_documents(), done);
            self.shown = done;
        }
        self.show(done);

        let workers = outlook.busy_workers.max(1);
        self.lanes.writer.cap_units(self.options.max_wcu.map(|most| f64::from(most.get()) / workers as f64));
        let is_idle = self.lanes.open.is_empty() && outlook.free == 0;
        let pause = if is_idle {
            Duration::ZERO
        } else {
            self.context.dynamo.lease_length().min(Dynamo::DEFAULT_LEASE_LENGTH) / 5
        };
        self.next_look = Some(Instant::now() + pause.max(LOOK_INTERVAL * workers as u32));
    }

    fn show(&mut self, done: u64) {
        if done > self.shown {
            self.context.observer.advance(done - std::mem::replace(&mut self.shown, done));
        }
    }

    fn explain_pace(&mut self, elapsed: Duration) {
        let (units, throttle_reason) = self.lanes.writer.report();
        let workers = self.outlook.map_or(0, |outlook| outlook.busy_workers);
        let reason = match throttle_reason {
            Some(dynaport_dynamo::ThrottleReason::Capped) => "held to --max-wcu".into(),
            Some(throttle_reason) => throttle_reason.to_string(),
            None if self.lanes.open.is_empty() => "waiting for other workers".into(),
            None if self.lanes.writer.has_room() => "waiting for the source".into(),
            None => "waiting for replies; --concurrency sends more at once".into(),
        };
        let workers = if workers > 1 { format!(" here, {workers} workers") } else { String::new() };
        let rate = units / elapsed.as_secs_f64();
        self.context.observer.throttle_reason(&format!("{rate:.0} WCU/s{workers} | {reason}"));
    }
}
