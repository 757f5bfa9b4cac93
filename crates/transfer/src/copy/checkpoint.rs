//! Tracks one range's documents from reading to writing, so that its checkpoint never passes one that
//! is unwritten. Writes end in any order; the checkpoint moves only over an unbroken run of ended ones.

use std::collections::VecDeque;

use dynaport_mongo::{Position, Record};

use crate::CopyTally;
use crate::state::RangeProgress;

/// A checkpoint does not stop at a longer `_id`, which might not fit in its record.
const MAX_ID_BYTES: usize = 32 * 1024;

pub(super) struct CheckpointTracker {
    checkpoint: RangeProgress,
    /// Counts the checkpoint's documents, and those after it that it could not stop at.
    tally: CopyTally,
    /// The documents that have not been passed, in the source's order.
    open: VecDeque<PendingDocument>,
    open_bytes: usize,
    /// How many have left `open`, which makes it the number of the first one there.
    closed: u64,
    is_read: bool,
}

struct PendingDocument {
    position: Position,
    unsettled_writes: usize,
    bytes: usize,
    /// Kept while DynamoDB could still refuse it.
    record: Option<Record>,
    refusal: Option<String>,
    tally: CopyTally,
}

impl CheckpointTracker {
    pub fn new(checkpoint: RangeProgress) -> Self {
        let tally = checkpoint.tally;
        Self { checkpoint, tally, open: VecDeque::new(), open_bytes: 0, closed: 0, is_read: false }
    }

    /// Enters the next document, with the memory that its writes take, and gives its number.
    pub fn enter(&mut self, record: Record, writes: usize, bytes: usize, tally: CopyTally) -> u64 {
        let (position, bytes) =
            (record.position.clone(), bytes + record.bson.len() + size_of::<PendingDocument>());
        let record = (writes > 0).then_some(record);
        self.open.push_back(PendingDocument {
            position,
            unsettled_writes: writes,
            bytes,
            record,
            refusal: None,
            tally,
        });
        self.open_bytes += bytes;
        self.closed + self.open.len() as u64 - 1
    }

    /// The range has no more documents.
    pub fn end(&mut self) {
        self.is_read = true;
    }

    /// One of a document's writes has ended. Once all have, a document with a refusal among them becomes
    /// a reject, and is handed back with the reason.
    pub fn settle(&mut self, number: u64, refusal: Option<String>) -> Option<(Record, String)> {
        let document = self.document(number);
        document.unsettled_writes -= 1;
        document.refusal = document.refusal.take().or(refusal);
        let record = document.record.take_if(|_| document.unsettled_writes == 0)?;
        let reason = document.refusal.take()?;
        document.tally = CopyTally::REJECT;
        Some((record, reason))
    }

    /// Holds the checkpoint before a reject until so many more writes have ended, in any way.
    pub fn reopen(&mut self, number: u64, writes: usize) {
        self.document(number).unsettled_writes += writes;
    }

    /// Moves the checkpoint as far as it may go, and counts what was passed.
    pub fn advance(&mut self) -> CopyTally {
        let mut passed = CopyTally::default();
        while let Some(document) = self.open.pop_front_if(|document| document.unsettled_writes == 0) {
            self.closed += 1;
            self.open_bytes -= document.bytes;
            self.tally += document.tally;
            passed += document.tally;
            if document.position.id_bytes() <= MAX_ID_BYTES {
                self.checkpoint =
                    RangeProgress { after: Some(document.position), tally: self.tally, ..self.checkpoint };
            }
        }
        passed
    }

    /// A batch with some of its documents may have gone unanswered just now, and can land until then.
    pub fn note_unanswered(&mut self, until: u64) {
        self.checkpoint.late_until = Some(until);
    }

    pub fn is_finished(&self) -> bool {
        self.is_read && self.open.is_empty()
    }

    pub fn checkpoint(&self) -> RangeProgress {
        if self.is_finished() {
            RangeProgress { after: None, tally: self.tally, ..self.checkpoint }
        } else {
            self.checkpoint.clone()
        }
    }

    pub fn tally(&self) -> CopyTally {
        self.tally
    }

    /// The most memory that the documents past the checkpoint can be holding.
    pub fn open_bytes(&self) -> usize {
        self.open_bytes
    }

    fn document(&mut self, number: u64) -> &mut PendingDocument {
        &mut self.open[(number - self.closed) as usize]
    }
}

#[cfg(test)]
mod tests {
    use dynaport_mongo::{Id, RecordLocation};

    use super::*;

    const ONE: CopyTally = CopyTally { documents: 1, rejected: 0, ..CopyTally::REJECT };

    fn record(position: Position) -> Record {
        Record { bson: Default::default(), position, location: RecordLocation::Server, number: 0 }
    }

    #[test]
    fn a_checkpoint_never_passes_an_unsettled_write() {
        for seed in 0..50 {
            let (mut rng, mut tracker) =
                (fastrand::Rng::with_seed(seed), CheckpointTracker::new(RangeProgress::default()));
            let mut unsettled = Vec::new();
            for ordinal in 0..40 {
                let writes = rng.usize(0..4);
                let number = tracker.enter(record(Position::Ordinal(ordinal)), writes, 10, ONE);
                unsettled.extend(std::iter::repeat_n(number, writes));
            }
            tracker.end();
            while !unsettled.is_empty() {
                let number = unsettled.swap_remove(rng.usize(..unsettled.len()));
                if tracker.settle(number, (rng.u8(..10) == 0).then(String::new)).is_some() {
                    tracker.reopen(number, 1);
                    unsettled.push(number);
                }
                tracker.advance();
                let passed = unsettled.iter().copied().min().unwrap_or(40);
                assert_eq!(tracker.checkpoint().tally.read(), passed, "seed={seed}");
            }
            assert!(tracker.is_finished() && tracker.open_bytes() == 0);
        }
    }

    #[test]
    fn a_checkpoint_and_its_tally_stop_short_of_a_huge_id() {
        let id = |bytes: usize| Position::Id(Id::try_from("02".repeat(bytes)).unwrap());
        let mut tracker = CheckpointTracker::new(RangeProgress::default());
        for (bytes, after, documents) in [(9, 9, 1), (500_000, 9, 1), (7, 7, 3)] {
            tracker.enter(record(id(bytes)), 0, 0, ONE);
            tracker.advance();
            let checkpoint = tracker.checkpoint();
            assert_eq!((checkpoint.after, checkpoint.tally.documents), (Some(id(after)), documents));
        }
    }
}
