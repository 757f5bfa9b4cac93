//! What a read asks for, and what it yields.

use std::mem;

use bytes::Bytes;
use dynaport_mql::Namespace;

use crate::{Position, Range};

/// A batch is handed over at whichever of these it reaches first.
const BATCH_BYTES: usize = 512 * 1024;
const BATCH_RECORDS: usize = 8192;

/// A part of a collection to read.
#[derive(Clone, Debug)]
pub struct Slice {
    pub namespace: Namespace,
    pub range: Range,
    /// The last record that an earlier read of this range dealt with.
    pub after: Option<Position>,
}

/// Consecutive records of one slice.
#[derive(Clone, Debug)]
pub struct Batch {
    /// An index into the slices that were asked for.
    pub slice: usize,
    pub records: Vec<Record>,
    /// Every slice ends with exactly one such batch, which may be empty.
    pub is_last: bool,
}

/// One document. Only its length and closing byte have been checked.
#[derive(Clone, Debug)]
pub struct Record {
    /// May share its allocation with its neighbours: copy it to keep it for long.
    pub bson: Bytes,
    pub position: Position,
    pub location: RecordLocation,
    /// Rises in the collection's natural order: a server's record id, or a file's count. Zero if it is not known.
    pub number: u64,
}

/// Where a person would look for a record; see [`Source::locate`](crate::Source::locate).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RecordLocation {
    /// Counted after any decompression.
    Byte(u64),
    Line(u64),
    /// A byte of a dump's oplog.
    Oplog(u64),
    Server,
}

/// Gathers the records of one slice into batches.
pub(crate) struct Batcher {
    slice: usize,
    records: Vec<Record>,
    bytes: usize,
}

impl Batcher {
    pub fn new(slice: usize) -> Self {
        Self { slice, records: Vec::new(), bytes: 0 }
    }

    /// Returns the batch once it is full.
    #[inline]
    pub fn push(&mut self, record: Record) -> Option<Batch> {
        self.bytes += record.bson.len();
        self.records.push(record);
        if self.bytes >= BATCH_BYTES || self.records.len() >= BATCH_RECORDS { self.flush() } else { None }
    }

    pub fn flush(&mut self) -> Option<Batch> {
        self.bytes = 0;
        let records = mem::take(&mut self.records);
        (!records.is_empty()).then_some(Batch { slice: self.slice, records, is_last: false })
    }

    pub fn finish(self) -> Batch {
        Batch { slice: self.slice, records: self.records, is_last: true }
    }
}
