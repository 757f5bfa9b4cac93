//! Many writes at once: shuffled, batched and sent concurrently.
//!
//! A fixed number of batches is in flight. One that is throttled keeps its place while it backs off, so
//! the writer slows down as much as DynamoDB asks it to.

mod shuffle;

use tokio::task::JoinSet;

use crate::write::batch_length;
use crate::{Dynamo, Error, Write};
use shuffle::Shuffle;

const IN_FLIGHT_BYTES: usize = 48 * 1024 * 1024;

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

/// Writes items in no particular order, so it must be given at most one write for each.
pub struct BulkWriter<Ticket> {
    dynamo: Dynamo,
    concurrency: usize,
    shuffle: Shuffle<Job<Ticket>>,
    in_flight: JoinSet<Result<Finished<Ticket>, Error>>,
    in_flight_bytes: usize,
}

struct Job<Ticket> {
    ticket: Ticket,
    first: Vec<Write>,
    write: Write,
}

struct Finished<Ticket> {
    settled: Vec<Settled<Ticket>>,
    bytes: usize,
}

impl<Ticket> Job<Ticket> {
    fn bytes(&self) -> usize {
        self.first.iter().chain([&self.write]).map(Write::bytes).sum()
    }
}

impl<Ticket: Send + Sync + 'static> BulkWriter<Ticket> {
    pub fn new(dynamo: &Dynamo, options: BulkOptions) -> Self {
        Self {
            dynamo: dynamo.clone(),
            concurrency: options.concurrency.max(1),
            shuffle: Shuffle::new(options.shuffle_length.max(1), options.seed),
            in_flight: JoinSet::new(),
            in_flight_bytes: 0,
        }
    }

    /// Memory stays bounded as long as the caller pushes only while there is room.
    pub fn has_room(&self) -> bool {
        self.shuffle.has_room()
    }

    /// Queues a write, to be sent only once everything in `first` has been written.
    pub fn push(&mut self, ticket: Ticket, first: Vec<Write>, write: Write) {
        let job = Job { ticket, first, write };
        let bytes = job.bytes();
        self.shuffle.push(job, bytes);
    }

    /// No more writes are coming.
    pub fn close(&mut self) {
        self.shuffle.close();
    }

    /// Starts what can be started, and says whether [`Self::settled`] has anything to wait for.
    pub fn dispatch(&mut self) -> bool {
        while self.in_flight.len() < self.concurrency && self.in_flight_bytes < IN_FLIGHT_BYTES {
            let ready = self.shuffle.ready();
            let length = batch_length(ready.iter().rev().map(Job::bytes));
            if length == 0 {
                break;
            }
            let jobs = ready.split_off(ready.len() - length);
            let bytes = jobs.iter().map(Job::bytes).sum();
            let dynamo = self.dynamo.clone();
            self.in_flight_bytes += bytes;
            self.in_flight.spawn(async move { Ok(Finished { settled: send(&dynamo, jobs).await?, bytes }) });
        }
        !self.in_flight.is_empty()
    }

    /// The next batch to end; none if nothing is in flight. Dropping this future loses nothing.
    pub async fn settled(&mut self) -> Result<Vec<Settled<Ticket>>, Error> {
        let Some(joined) = self.in_flight.join_next().await else { return Ok(Vec::new()) };
        let finished = joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic.into_panic()))?;
        self.in_flight_bytes -= finished.bytes;
        Ok(finished.settled)
    }
}

async fn send<Ticket>(dynamo: &Dynamo, jobs: Vec<Job<Ticket>>) -> Result<Vec<Settled<Ticket>>, Error> {
    let is_refused = refusal(write_jobs(dynamo, &jobs).await)?.is_some();
    let mut settled = Vec::with_capacity(jobs.len());
    for job in jobs {
        // One bad item fails its whole batch, and the error does not say which it was.
        let refusal =
            if is_refused { refusal(write_jobs(dynamo, std::slice::from_ref(&job)).await)? } else { None };
        settled.push(Settled { ticket: job.ticket, refusal });
    }
    Ok(settled)
}

async fn write_jobs<Ticket>(dynamo: &Dynamo, jobs: &[Job<Ticket>]) -> Result<(), Error> {
    let first: Vec<_> = jobs.iter().flat_map(|job| &job.first).collect();
    dynamo.write_all(first).await?;
    let writes: Vec<_> = jobs.iter().map(|job| &job.write).collect();
    dynamo.write_all(writes).await
}

/// Separates errors that are about an item from those that would fail any write.
fn refusal(outcome: Result<(), Error>) -> Result<Option<String>, Error> {
    match outcome {
        Err(Error::Refused { code, message, .. })
            if matches!(
                code.as_str(),
                "ValidationException" | "ItemCollectionSizeLimitExceededException"
            ) =>
        {
            Ok(Some(format!("DynamoDB refused it: {code}: {message}")))
        }
        outcome => outcome.map(|()| None),
    }
}
