//! One attempt at one batch.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use crate::throttling::Throttling;
use crate::write::BatchOutcome;
use crate::{Change, Dynamo, Error, Write};

/// A write, and those that must come before it. They are sent one at a time.
pub(super) struct PendingWrite<Ticket> {
    pub ticket: Ticket,
    pub first: Vec<Write>,
    pub write: Write,
    /// How many times DynamoDB stores `write`: in the table, and in each native index.
    pub copies: usize,
    pub is_retry: bool,
}

#[derive(Clone)]
pub(super) enum WriteOutcome {
    Written,
    Throttled,
    Refused(String),
}

pub(super) struct SentBatch<Ticket> {
    pub jobs: Vec<(PendingWrite<Ticket>, WriteOutcome)>,
    pub reason: Option<Throttling>,
}

impl<Ticket> PendingWrite<Ticket> {
    pub fn new(ticket: Ticket, first: Vec<Write>, write: Write, copies: usize) -> Self {
        Self { ticket, first, write, copies, is_retry: false }
    }

    pub fn next(&self) -> &Write {
        self.first.last().unwrap_or(&self.write)
    }

    /// The next write is done. Says whether another follows.
    pub fn advance(&mut self) -> bool {
        self.first.pop().is_some()
    }

    pub fn bytes(&self) -> usize {
        self.first.iter().chain([&self.write]).map(Write::bytes).sum()
    }

    /// The most that the next write can cost, if it replaces nothing larger.
    pub fn units(&self) -> f64 {
        let kilobytes = match &self.next().change {
            Change::Put(item) => item.size.div_ceil(1024),
            Change::Delete(_) => 1,
        };
        (kilobytes * if self.first.is_empty() { self.copies } else { 1 }) as f64
    }

    /// Stands for the next write's table and partition key. Two that collide merely wait together.
    pub fn key(&self) -> u64 {
        let (table, key) = self.next().address();
        BuildHasherDefault::<DefaultHasher>::new().hash_one((table, &key.partition))
    }
}

pub(super) async fn send<Ticket>(
    dynamo: Dynamo,
    jobs: Vec<PendingWrite<Ticket>>,
) -> Result<SentBatch<Ticket>, Error> {
    let writes: Vec<_> = jobs.iter().map(PendingWrite::next).collect();
    let (mut fates, mut reason) = attempt(&dynamo, &writes).await?;
    // One bad item fails its whole batch, and the error does not say which it was.
    if matches!(fates[..], [WriteOutcome::Refused(_), _, ..]) {
        for (write, fate) in writes.iter().zip(&mut fates) {
            let (mut alone, why) = attempt(&dynamo, &[write]).await?;
            (*fate, reason) = (alone.remove(0), why.or(reason));
        }
    }
    Ok(SentBatch { jobs: jobs.into_iter().zip(fates).collect(), reason })
}

async fn attempt(
    dynamo: &Dynamo,
    writes: &[&Write],
) -> Result<(Vec<WriteOutcome>, Option<Throttling>), Error> {
    match dynamo.attempt_batch(writes).await {
        Ok(BatchOutcome { is_left, reason }) => {
            let fate = |is_left| if is_left { WriteOutcome::Throttled } else { WriteOutcome::Written };
            Ok((is_left.into_iter().map(fate).collect(), reason))
        }
        // These are about an item. Any other error would fail every write.
        Err(Error::Refused { code, message, .. })
            if matches!(
                code.as_str(),
                "ValidationException" | "ItemCollectionSizeLimitExceededException"
            ) =>
        {
            Ok((
                vec![WriteOutcome::Refused(format!("DynamoDB refused it: {code}: {message}")); writes.len()],
                None,
            ))
        }
        Err(error) => Err(error),
    }
}
