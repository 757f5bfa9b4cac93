//! Unconditional writes, in batches.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dynaport_layout::{ItemKey, WireItem};

use crate::direct::BatchReply;
use crate::limits::MAX_BATCH_WRITE_ITEMS;
use crate::request::{Operation, RequestLabel};
use crate::retry::{Retries, RetryableError};
use crate::throttling::Throttling;
use crate::{Deadline, Dynamo, Error, Event};

/// DynamoDB takes 16 MB. A batch closes once it passes 4 MB, so one more item still fits.
pub(crate) const BATCH_BYTES: usize = 4 * 1024 * 1024;

#[derive(Clone, Debug)]
pub struct Write {
    pub table: Arc<str>,
    pub change: Change,
}

#[derive(Clone, Debug)]
pub enum Change {
    Put(WireItem),
    Delete(ItemKey),
}

impl Write {
    pub fn put(table: &Arc<str>, item: WireItem) -> Self {
        Self { table: table.clone(), change: Change::Put(item) }
    }

    pub fn delete(table: &Arc<str>, key: ItemKey) -> Self {
        Self { table: table.clone(), change: Change::Delete(key) }
    }

    /// Roughly what it takes in memory and on the wire.
    pub fn bytes(&self) -> usize {
        match &self.change {
            Change::Put(item) => item.json().len(),
            Change::Delete(key) => key.attributes().map(|(_, text)| text.len()).sum(),
        }
    }

    pub fn address(&self) -> (&str, &ItemKey) {
        match &self.change {
            Change::Put(WireItem { key, .. }) | Change::Delete(key) => (&self.table, key),
        }
    }
}

/// How many of these sizes make the next batch.
fn batch_length(sizes: impl Iterator<Item = usize>) -> usize {
    let before_each = sizes.scan(0, |total, size| Some(std::mem::replace(total, *total + size)));
    before_each.take(MAX_BATCH_WRITE_ITEMS).take_while(|&total| total < BATCH_BYTES).count()
}

impl Dynamo {
    /// Applies the writes, a batch at a time. Of several to one item, the last wins.
    pub async fn write_all<'w>(&self, writes: impl IntoIterator<Item = &'w Write>) -> Result<(), Error> {
        // DynamoDB refuses a batch that names an item twice, and does not order the writes in one.
        let mut writes: Vec<&Write> = writes.into_iter().collect();
        let mut seen = HashSet::with_capacity(writes.len());
        writes.reverse();
        writes.retain(|write| seen.insert(write.address()));
        while !writes.is_empty() {
            let length = batch_length(writes.iter().rev().map(|write| write.bytes()));
            self.write_batch(writes.split_off(writes.len() - length)).await?;
        }
        Ok(())
    }

    async fn write_batch(&self, mut writes: Vec<&Write>) -> Result<(), Error> {
        let request = request_for(&writes);
        let mut retries = Retries::new(self, request);
        loop {
            let mut is_left = self.try_batch(&writes, false).await?.is_left.into_iter();
            let sent = writes.len();
            writes.retain(|_| is_left.next() == Some(true));
            if writes.is_empty() {
                return Ok(());
            }
            retries.wait_for_leftovers(writes.len(), sent).await?;
        }
    }

    /// Sends one batch, and leaves it to the caller to wait out throttling.
    pub(crate) async fn attempt_batch(&self, writes: &[&Write]) -> Result<BatchOutcome, Error> {
        let attempt = self.try_batch(writes, true).await?;
        if let left @ 1.. = attempt.is_left.iter().filter(|&&is_left| is_left).count() {
            tracing::debug!(
                "retrying {}: {left} of {} items were throttled",
                request_for(writes),
                writes.len()
            );
            self.count_throttle();
        }
        Ok(attempt)
    }

    async fn try_batch(&self, writes: &[&Write], is_bulk: bool) -> Result<BatchOutcome, Error> {
        let mut distinct = writes.to_vec();
        distinct.sort_by_key(|write| write.address());
        distinct.dedup_by_key(|write| write.address());
        let (request, body) = (request_for(writes), self.close(open_batch(&distinct)));
        for (table, key) in distinct.iter().map(|write| write.address()) {
            self.observe(Event::of_item(table, key));
        }
        let all_left = |reason| BatchOutcome { is_left: vec![true; writes.len()], reason };
        let note_unanswered = |retryable, _: &str| {
            self.unanswered_batches
                .fetch_add(u64::from(is_bulk && retryable == RetryableError::Unanswered), Relaxed);
            None
        };
        let attempt =
            || async { BatchReply::of(self.routed().direct.attempt(request, &body, self.sending).await) };
        let reply = self.send_or(request, attempt, note_unanswered).await?;
        let unprocessed = match reply {
            BatchReply::Taken { unprocessed, units } => {
                self.observe(Event::Wrote { units });
                unprocessed
            }
            BatchReply::Throttled(why) => {
                let reason = why.as_ref().map_or("ThrottlingException", |why| &why.reason);
                self.observe(Event::Throttled { reason });
                Deadline::note_unapplied();
                return Ok(all_left(why));
            }
        };

        if !unprocessed.is_empty() {
            self.observe(Event::Throttled { reason: "UnprocessedItems" });
        }
        let mut is_left = vec![false; writes.len()];
        for (table, key) in &unprocessed {
            let is_it = |write: &&Write| key.as_ref().is_some_and(|key| (&**table, key) == write.address());
            // Should a leftover not be recognised, everything is sent again: a write is never dropped.
            if !writes.iter().any(is_it) {
                return Ok(all_left(None));
            }
            writes.iter().zip(&mut is_left).for_each(|(write, is_left)| *is_left |= is_it(write));
        }
        Ok(BatchOutcome { is_left, reason: None })
    }
}

/// What became of a batch.
pub(crate) struct BatchOutcome {
    /// For each write, whether it was throttled.
    pub is_left: Vec<bool>,
    pub reason: Option<Throttling>,
}

fn request_for<'w>(writes: &[&'w Write]) -> RequestLabel<'w> {
    Operation::BatchWriteItem.on(&writes[0].table)
}

/// The request's JSON, left open. Writes to one table must stand together.
fn open_batch(writes: &[&Write]) -> Vec<u8> {
    let mut body = Vec::with_capacity(writes.iter().map(|write| write.bytes() + 64).sum::<usize>() + 512);
    body.extend(br#"{"RequestItems":{"#);
    for group in writes.chunk_by(|a, b| a.table == b.table) {
        serde_json::to_writer(&mut body, &*group[0].table).expect("writing to memory cannot fail");
        body.extend(b":[");
        for write in group {
            match &write.change {
                Change::Put(item) => {
                    body.extend(br#"{"PutRequest":{"Item":"#);
                    body.extend(item.json());
                }
                Change::Delete(key) => {
                    body.extend(br#"{"DeleteRequest":{"Key":"#);
                    body.extend(WireItem::of_text(key.clone(), &[]).json());
                }
            }
            body.extend(b"}},");
        }
        body.pop();
        body.extend(b"],");
    }
    body.pop();
    body.push(b'}');
    body
}
