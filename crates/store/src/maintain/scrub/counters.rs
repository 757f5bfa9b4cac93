//! Counters: items that are in no counts are put into them, and the sums are checked against the items.

use dynaport_dynamo::{Action, Outcome};
use dynaport_layout::counter::{CountChanges, StoredCount};
use dynaport_layout::{Generation, ItemKey};

use super::stored::ScrubbedItem;
use super::{ScrubMode, Scrubber};
use crate::exec::read_counts;
use crate::maintain::build::MaintenanceError;

const BUCKETS: usize = 256;

/// Marking an item counts its whole size towards a transaction's limit.
const MARKED_BYTES: usize = Action::MAX_BYTES / 2;

/// The counts in constant memory: each adds to one bucket, weighted by a hash of its key.
#[derive(Clone, PartialEq)]
pub(super) struct CountChecksums(Box<[u64; BUCKETS]>);

impl Default for CountChecksums {
    fn default() -> Self {
        Self(Box::new([0; BUCKETS]))
    }
}

impl CountChecksums {
    fn add(&mut self, counter: &ItemKey, count: i64) {
        let digest = counter.digest();
        let sum = &mut self.0[(digest >> 64) as usize % BUCKETS];
        *sum = sum.wrapping_add((digest as u64 | 1).wrapping_mul(count.cast_unsigned()));
    }
}

/// What the counters held at some time.
#[derive(Default)]
pub(super) struct StoredCounts {
    counts: CountChecksums,
    changes: CountChecksums,
}

impl Scrubber<'_> {
    /// That of the counters which this scrub adds to. A writer that holds a permit cannot wait for other gateways.
    fn generation(&self) -> Option<Generation> {
        self.meta.definition.generation.filter(|_| !matches!(self.mode, ScrubMode::Reclaim))
    }

    /// Counts those of the items that are not counted yet, many in each transaction.
    pub(super) async fn count_in(&self, items: &[ScrubbedItem]) -> Result<(), MaintenanceError> {
        let Some(generation) = self.generation() else { return Ok(()) };
        let countable = items.iter().filter_map(|item| Some((item, item.counts()?)));
        let (counted, mut uncounted): (Vec<_>, Vec<_>) =
            countable.partition(|(item, _)| item.revision.counted == Some(generation));
        for (counter, step) in counted.iter().flat_map(|(_, counts)| counts.steps()) {
            self.checksums.lock().expect("no holder panics").add(counter, step);
        }
        if uncounted.is_empty() {
            return Ok(());
        }
        // A gateway that has not heard of this generation would rewrite a counted item without counting it out.
        self.catalog_cache
            .settle(self.meta.definition.observed_at)
            .await
            .map_err(MaintenanceError::Failed)?;
        // Neighbours in a scan share a partition.
        self.meta.host.random.shuffle(&mut uncounted);

        let mut changed = Vec::new();
        while !uncounted.is_empty() {
            let (mut batch, mut sum, mut bytes) = (Vec::new(), CountChanges::new(generation), 0);
            while let Some((item, counts)) = uncounted.pop_if(|(_, counts)| {
                bytes < MARKED_BYTES
                    && batch.len() + sum.steps().chain(counts.steps()).count() < Action::MAX_TRANSACT_ITEMS
            }) {
                sum.merge(counts);
                bytes += item.bytes;
                batch.push((item, counts));
            }
            let tables = &self.meta.tables;
            let marks = batch.iter().map(|(item, _)| {
                Action::update(&tables.main, item.key.clone(), item.revision.count_in(generation))
            });
            let updates = sum.updates().map(|(key, update)| Action::update(&tables.side, key, update));
            match self.transact(&Vec::from_iter(marks.chain(updates))).await? {
                Outcome::Refused(refusals) => {
                    changed.extend(refusals.iter().rev().map(|refusal| batch.remove(refusal.action).0));
                    uncounted.extend(batch);
                }
                _ => self.count(|tally| tally.counts_corrected += batch.len() as u64),
            }
        }
        // Most writes count their document. One in place does not.
        for item in changed {
            Box::pin(self.count_in(self.read(&item.key).await?.as_slice())).await?;
        }
        Ok(())
    }

    /// Removes the counters that are zero, and those of earlier generations.
    pub(super) async fn remove_unused_counters(
        &self,
        found: impl Iterator<Item = StoredCount>,
    ) -> Result<(), MaintenanceError> {
        let removal = |found: StoredCount| {
            let condition = found.removal(self.meta.definition.generation)?;
            Some(Action::delete(&self.meta.tables.side, found.key, condition))
        };
        for removal in Vec::from_iter(found.filter_map(removal)) {
            self.transact(&[removal]).await?;
        }
        Ok(())
    }

    pub(super) async fn stored_counts(&self) -> Result<StoredCounts, MaintenanceError> {
        let mut stored = StoredCounts::default();
        let Some(generation) = self.generation() else { return Ok(stored) };
        for counter in self.meta.write.counters() {
            let mut add = |found: StoredCount| {
                stored.counts.add(&found.key, found.count);
                // One that is zero may be removed at any time.
                stored
                    .changes
                    .add(&found.key, if found.count == 0 { 0 } else { found.changes.cast_signed() });
                Ok(())
            };
            let (ranges, consistency) =
                (counter.ranges(generation, None), dynaport_dynamo::Consistency::Strong);
            read_counts(&self.catalog_cache.dynamo, self.meta, ranges, consistency, &mut add)
                .await
                .map_err(MaintenanceError::Failed)?;
        }
        Ok(stored)
    }

    /// Whether a counter disagrees with the items that this scrub has read, all of them since `before` was. Only the
    /// buckets that no write has changed meanwhile can tell.
    pub(super) async fn has_wrong_counts(&self, before: &StoredCounts) -> Result<bool, MaintenanceError> {
        let after = self.stored_counts().await?;
        let expected = self.checksums.lock().expect("no holder panics");
        let is_quiet = |at: &usize| before.changes.0[*at] == after.changes.0[*at];
        Ok((0..BUCKETS).filter(is_quiet).any(|at| after.counts.0[at] != expected.0[at]))
    }
}
