//! Follows one range's documents from reading to writing, so that its checkpoint never passes one that
//! is unwritten. Writes end in any order; the checkpoint moves only over an unbroken run of ended ones.

use std::collections::VecDeque;

use dynaport_mongo::{Position, Record};

use crate::Tally;
use crate::state::Checkpoint;

pub(super) struct Ledger {
    checkpoint: Checkpoint,
    /// The documents after the checkpoint, in the source's order.
    open: VecDeque<Entry>,
    /// How many have left `open`, which makes it the number of the first one there.
    closed: u64,
    is_read: bool,
}

struct Entry {
    position: Position,
    unsettled_writes: usize,
    /// Kept while DynamoDB could still refuse it.
    record: Option<Record>,
    tally: Tally,
}

impl Ledger {
    pub fn new(checkpoint: Checkpoint) -> Self {
        Self { checkpoint, open: VecDeque::new(), closed: 0, is_read: false }
    }

    /// Enters the next document, and gives its number.
    pub fn enter(&mut self, record: Record, writes: usize, tally: Tally) -> u64 {
        let position = record.position.clone();
        self.open.push_back(Entry {
            position,
            unsettled_writes: writes,
            record: (writes > 0).then_some(record),
            tally,
        });
        self.closed + self.open.len() as u64 - 1
    }

    /// The range has no more documents.
    pub fn end(&mut self) {
        self.is_read = true;
    }

    /// One of a document's writes has ended. The first refusal makes it a reject, and hands it back.
    pub fn settle(&mut self, number: u64, is_refused: bool) -> Option<Record> {
        let entry = &mut self.open[(number - self.closed) as usize];
        entry.unsettled_writes -= 1;
        if is_refused {
            entry.tally = Tally::REJECT;
        }
        entry.record.take_if(|_| is_refused || entry.unsettled_writes == 0).filter(|_| is_refused)
    }

    /// Moves the checkpoint as far as it may go, and counts what it passed.
    pub fn advance(&mut self) -> Tally {
        let mut passed = Tally::default();
        while let Some(entry) = self.open.pop_front_if(|entry| entry.unsettled_writes == 0) {
            self.checkpoint.after = Some(entry.position);
            self.closed += 1;
            passed += entry.tally;
        }
        passed
    }

    /// Where to resume, unless the range is finished.
    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        (!self.is_read || !self.open.is_empty()).then_some(&self.checkpoint)
    }

    pub fn open_documents(&self) -> usize {
        self.open.len()
    }
}
