//! Many writes at once: shuffled, batched, sent concurrently, and paced by the throttling that comes back.
//!
//! A batch is sent once. What DynamoDB throttles waits with the other writes for its partition key, in
//! `throttled`, while the rest go on. `pace` bounds how much may be throttled, and how much may be written.

mod batch;
mod flight;
mod pace;
mod shuffle;
mod throttle_reason;
mod throttled;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep};

pub use throttle_reason::ThrottleReason;

use crate::limits::MAX_BATCH_WRITE_ITEMS;
use crate::write::BATCH_BYTES;
use crate::{Admission, Deadline, Dynamo, Error, Write};
use batch::{PendingWrite, SentBatch, WriteOutcome};
use flight::InFlight;
use pace::{RetryBudget, UnitCap};
use shuffle::Shuffle;
use throttle_reason::RecentThrottles;
use throttled::Throttled;

const IN_FLIGHT_BYTES: usize = 48 * 1024 * 1024;

/// The batches in flight are replaced an eighth at a time, so on average a sixteenth of the slots is empty.
const REFILLS: usize = 8;

/// How often writes that are held back are looked at again.
const TICK: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Debug)]
pub struct BulkOptions {
    /// How many batches may be in flight.
    pub concurrency: usize,
    /// How many writes are shuffled together.
    pub shuffle_length: usize,
    pub seed: u64,
}

/// The end of one write. The ticket is the caller's way to know which.
#[derive(Debug)]
pub struct Settled<Ticket> {
    pub ticket: Ticket,
    /// DynamoDB's reason, if it will never take this item.
    pub refusal: Option<String>,
}

/// Writes items in no particular order, so it must be given at most one write for each at a time.
pub struct BulkWriter<Ticket> {
    dynamo: Dynamo,
    deadline: Deadline,
    concurrency: usize,
    shuffle: Shuffle<PendingWrite<Ticket>>,
    throttled: Throttled<PendingWrite<Ticket>>,
    /// Apart, so that writes which are throttled again and again cannot hold back untried ones.
    fresh_budget: RetryBudget,
    retry_budget: RetryBudget,
    cap: UnitCap,
    /// How many native indexes a write to each table also pays for.
    indexes: HashMap<Arc<str>, usize>,
    in_flight: InFlight<Result<SentBatch<Ticket>, Error>>,
    in_flight_bytes: usize,
    last_settled: Instant,
    recent: RecentThrottles,
}

impl<Ticket: Send + Sync + 'static> BulkWriter<Ticket> {
    /// Its batches are tasks of their own, and keep to the [`Deadline`] within which this is called.
    pub fn new(dynamo: &Dynamo, options: BulkOptions) -> Self {
        let concurrency = options.concurrency.max(1);
        Self {
            dynamo: dynamo.clone(),
            deadline: Deadline::new(|| Admission::Open),
            concurrency,
            shuffle: Shuffle::new(options.shuffle_length.max(1), options.seed),
            throttled: Throttled::new(dynamo.random().rng()),
            fresh_budget: RetryBudget::new(concurrency * MAX_BATCH_WRITE_ITEMS),
            retry_budget: RetryBudget::new(concurrency * MAX_BATCH_WRITE_ITEMS),
            cap: UnitCap::default(),
            indexes: HashMap::new(),
            in_flight: InFlight::new(),
            in_flight_bytes: 0,
            last_settled: Instant::now(),
            recent: RecentThrottles::new(dynamo),
        }
    }

    /// The most write units to use in a second, from now on.
    pub fn cap_units(&mut self, per_second: Option<f64>) {
        self.cap.per_second = per_second;
    }

    /// Counts each write to the table once more for each of its native indexes.
    pub fn count_indexes(&mut self, table: &Arc<str>, indexes: usize) {
        self.indexes.insert(table.clone(), indexes);
    }

    /// Whether it wants more. Throttled writes take up no room, so the caller must also bound how many
    /// it leaves unsettled.
    pub fn has_room(&self) -> bool {
        self.shuffle.has_room()
    }

    /// How many batches on its connection went unanswered and were sent again. Each may yet land.
    pub fn unanswered(&self) -> u64 {
        self.dynamo.unanswered_batches.load(Relaxed)
    }

    pub fn is_throttled(&self) -> bool {
        !self.throttled.is_empty()
    }

    /// Queues a write, to be sent only once everything in `first` has been written.
    pub fn push(&mut self, ticket: Ticket, first: Vec<Write>, write: Write) {
        let copies = 1 + self.indexes.get(&write.table).unwrap_or(&0);
        let job = PendingWrite::new(ticket, first, write, copies);
        let bytes = job.bytes();
        self.shuffle.push(job, bytes);
    }

    /// Nothing more is coming for now, so what has been pushed need not wait for a full shuffle.
    pub fn flush(&mut self) {
        self.shuffle.flush();
    }

    /// Starts what can be started, and says whether [`Self::settled`] has anything to wait for.
    pub fn dispatch(&mut self) -> bool {
        let now = Instant::now();
        self.fresh_budget.accrue(now);
        self.retry_budget.accrue(now);
        while self.has_free_slot() && self.cap.may_begin(now) {
            let jobs = self.next_batch(now);
            if jobs.is_empty() {
                break;
            }
            self.in_flight_bytes += jobs.iter().map(|job| job.next().bytes()).sum::<usize>();
            self.in_flight.launch(self.deadline.within(batch::send(self.dynamo.clone(), jobs)));
        }
        self.recent.was_capped |= self.is_holding_back() && !self.cap.may_begin(now);
        let is_busy = !self.in_flight.is_empty() || self.is_holding_back();
        if !is_busy {
            self.last_settled = now;
        }
        is_busy
    }

    /// Waits until there is reason to dispatch again, and gives the writes that have ended, which may be
    /// none. Dropping this future loses nothing.
    pub async fn settled(&mut self) -> Result<Vec<Settled<Ticket>>, Error> {
        let is_waiting_for_time = self.is_holding_back() && self.has_free_slot();
        let wanted = if self.in_flight.len() == self.concurrency { self.concurrency / REFILLS } else { 1 };
        let batches = tokio::select! {
            biased;
            Some(batches) = self.in_flight.collect(wanted as u32, TICK) => batches,
            () = sleep(TICK), if is_waiting_for_time => return Ok(Vec::new()),
            else => return Ok(Vec::new()),
        };
        let (now, mut settled) = (Instant::now(), Vec::new());
        for sent in batches {
            let SentBatch { jobs, reason } = sent?;
            self.recent.reason = reason.or(self.recent.reason.take());
            settled.extend(jobs.into_iter().filter_map(|(job, fate)| self.settle(job, fate, now)));
        }
        let limit = self.dynamo.retry_policy.throttled;
        if now - self.last_settled > limit {
            let (request, cause) = ("BatchWriteItem".into(), "every write was throttled".into());
            return Err(Error::GaveUp { request, seconds: limit.as_secs(), cause });
        }
        Ok(settled)
    }

    /// Sends no more, and waits for the batches in flight, however they end.
    pub async fn stop(self) {
        self.in_flight.drain().await;
    }

    fn has_free_slot(&self) -> bool {
        self.in_flight.len() < self.concurrency && self.in_flight_bytes < IN_FLIGHT_BYTES
    }

    fn is_holding_back(&self) -> bool {
        self.is_throttled() || self.shuffle.has_ready()
    }

    fn next_batch(&mut self, now: Instant) -> Vec<PendingWrite<Ticket>> {
        let (mut jobs, mut bytes) = (Vec::new(), 0);
        while jobs.len() < MAX_BATCH_WRITE_ITEMS && bytes < BATCH_BYTES && self.cap.may_go_on(now) {
            let Some(job) = self.next_retry(now).or_else(|| self.next_fresh(now)) else { break };
            bytes += job.next().bytes();
            self.cap.spend(job.units(), now);
            jobs.push(job);
        }
        jobs
    }

    fn next_retry(&mut self, now: Instant) -> Option<PendingWrite<Ticket>> {
        let job = self.retry_budget.has_one().then(|| self.throttled.take(now))??;
        self.retry_budget.spend();
        Some(PendingWrite { is_retry: true, ..job })
    }

    fn next_fresh(&mut self, now: Instant) -> Option<PendingWrite<Ticket>> {
        while self.fresh_budget.has_one() {
            let job = self.shuffle.ready().pop()?;
            if self.is_throttled() && self.throttled.has(job.key()) {
                self.throttled.queue(job.key(), job, now);
            } else {
                self.fresh_budget.spend();
                return Some(PendingWrite { is_retry: false, ..job });
            }
        }
        None
    }

    fn settle(
        &mut self,
        mut job: PendingWrite<Ticket>,
        fate: WriteOutcome,
        now: Instant,
    ) -> Option<Settled<Ticket>> {
        self.in_flight_bytes -= job.next().bytes();
        let refusal = match fate {
            WriteOutcome::Written => None,
            WriteOutcome::Refused(reason) => Some(reason),
            WriteOutcome::Throttled => {
                self.cap.spend(-job.units(), now);
                self.recent.throttled_on = Some(job.next().table.clone());
                self.throttled.back_off(job.key(), job.is_retry, job, now);
                return None;
            }
        };
        self.last_settled = now;
        self.recent.units += job.units();
        self.retry_budget.credit_success(job.is_retry);
        if job.is_retry {
            self.throttled.succeed(job.key(), now);
        } else {
            self.fresh_budget.credit_success(true);
        }
        if refusal.is_none() && job.advance() {
            self.shuffle.push_ready(job);
            return None;
        }
        Some(Settled { ticket: job.ticket, refusal })
    }
}
