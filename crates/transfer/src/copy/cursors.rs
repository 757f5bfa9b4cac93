//! The cursors that one worker has open on the source, and which of them to take from next.
//!
//! A range whose writes are throttled falls behind, and what has been read of it piles up. A read may take
//! no more of the window than is still free, so there is always room for the ranges that keep up.

use std::future::poll_fn;
use std::task::Poll;

use dynaport_mongo::{Batch, Record};
use tokio::sync::mpsc::Receiver;

use super::open_ranges::OpenRanges;
use crate::Error;

/// The memory for documents that are past the checkpoints.
const WINDOW_BYTES: usize = 256 * 1024 * 1024;

#[derive(Default)]
pub(super) struct SourceCursors {
    open: Vec<SourceCursor>,
    /// The batch that is being taken, a document at a time as the writer has room.
    current: Option<CurrentBatch>,
}

struct SourceCursor {
    /// The part that each slice is.
    parts: Vec<usize>,
    batches: Receiver<Result<Batch, dynaport_mongo::Error>>,
    may_go_on: bool,
}

struct CurrentBatch {
    part: usize,
    records: std::vec::IntoIter<Record>,
    is_last: bool,
}

impl SourceCursors {
    pub fn add(&mut self, parts: Vec<usize>, batches: Receiver<Result<Batch, dynaport_mongo::Error>>) {
        self.open.push(SourceCursor { parts, batches, may_go_on: true });
    }

    pub fn count(&self) -> usize {
        self.open.len()
    }

    pub fn has_batch(&self) -> bool {
        self.current.is_some()
    }

    /// Whether more documents will come without any being written first.
    pub fn has_more_coming(&self) -> bool {
        self.has_batch() || self.open.iter().any(|cursor| cursor.may_go_on)
    }

    /// Hands over what the writer has room for. Says whether the window has room for another read.
    pub fn feed(&mut self, open_ranges: &mut OpenRanges) -> Result<bool, Error> {
        while let Some(current) = self.current.as_mut().filter(|_| open_ranges.writer.has_room()) {
            match current.records.next() {
                Some(record) => open_ranges.take(current.part, record)?,
                None => {
                    open_ranges.end_batch(current.part, current.is_last);
                    self.current = None;
                }
            }
        }
        let free = WINDOW_BYTES.saturating_sub(open_ranges.all_open_bytes());
        for cursor in &mut self.open {
            cursor.may_go_on =
                cursor.parts.iter().map(|&part| open_ranges.open_bytes(part)).sum::<usize>() < free;
        }
        Ok(free > WINDOW_BYTES / 16)
    }

    /// Waits for a batch, or for a read to end. Dropping this future loses nothing.
    pub async fn receive(&mut self) -> Result<(), Error> {
        let (at, batch) = poll_fn(|waker| {
            let mut ready = self.open.iter_mut().enumerate().filter(|(_, cursor)| cursor.may_go_on);
            let found = ready.find_map(|(at, cursor)| match cursor.batches.poll_recv(waker) {
                Poll::Ready(batch) => Some((at, batch)),
                Poll::Pending => None,
            });
            found.map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        let cursor = self.open.remove(at);
        if let Some(Batch { slice, records, is_last }) = batch.transpose()? {
            self.current =
                Some(CurrentBatch { part: cursor.parts[slice], records: records.into_iter(), is_last });
            // To the back, so that the reads take turns.
            self.open.push(cursor);
        }
        Ok(())
    }
}
