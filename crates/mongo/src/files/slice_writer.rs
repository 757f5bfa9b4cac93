//! Turns the documents in a file into the batches of one slice.

use bytes::Bytes;

use super::input::Input;
use super::oplog::Overlay;
use crate::generated_id::ensure_id;
use crate::record::Batcher;
use crate::source::{BatchSender, SliceRead};
use crate::timeseries::Measurements;
use crate::{Batch, Collection, CollectionKind, Error, Position, Range, Record, RecordLocation};

/// Why a read ends early.
pub enum ReadStop {
    /// The receiver was dropped.
    Abandoned,
    Failed(Error),
}

impl From<Error> for ReadStop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub struct SliceWriter<'a> {
    collection: &'a Collection,
    range: &'a Range,
    overlay: Option<&'a Overlay>,
    sender: &'a BatchSender,
    batcher: Batcher,
    /// The ordinal of the next document.
    next: u64,
    /// The first ordinal that no earlier run dealt with.
    resume_at: u64,
}

impl<'a> SliceWriter<'a> {
    pub fn new(
        request: SliceRead<'a>,
        overlay: Option<&'a Overlay>,
        sender: &'a BatchSender,
    ) -> Result<Self, Error> {
        let SliceRead { index, slice, collection } = request;
        let range = &slice.range;
        let is_of_file = range.min.is_none() && range.max.is_none();
        let resume_at = match slice.after {
            None if is_of_file => range.from.map_or(0, |mark| mark.ordinal),
            Some(Position::Ordinal(last)) if is_of_file => last.saturating_add(1),
            _ => return Err(Error::foreign_checkpoint(&slice.namespace)),
        };
        Ok(Self { collection, range, overlay, sender, batcher: Batcher::new(index), next: 0, resume_at })
    }

    pub fn collection(&self) -> &'a Collection {
        self.collection
    }

    /// Whether the dump's oplog changes the collection.
    pub fn has_overlay(&self) -> bool {
        self.overlay.is_some()
    }

    /// Gives the byte at which the range begins, and expects the next document from there.
    pub fn skip_to_range(&mut self) -> u64 {
        let Some(mark) = self.range.from else { return 0 };
        self.next = mark.ordinal;
        mark.byte
    }

    #[inline]
    pub fn is_past_range(&self) -> bool {
        self.range.until.is_some_and(|until| self.next >= until)
    }

    /// Takes the next document as stored, which in a time series is a bucket.
    #[inline]
    pub fn push(&mut self, stored: Bytes, input: &Input, location: RecordLocation) -> Result<(), ReadStop> {
        let revised = match self.overlay {
            Some(overlay) => overlay
                .revise(stored)
                .map_err(|problem| input.error(location, format!("in the oplog, {problem}")))?,
            None => Some(stored),
        };
        revised
            .map_or(Ok(()), |stored| self.unpack(stored, location, |problem| input.error(location, problem)))
    }

    #[inline]
    fn unpack(
        &mut self,
        stored: Bytes,
        location: RecordLocation,
        refuse: impl Fn(String) -> Error,
    ) -> Result<(), ReadStop> {
        if self.collection.kind == CollectionKind::TimeSeries {
            for measurement in
                Measurements::new(&stored, self.collection).map_err(|cause| refuse(cause.to_string()))?
            {
                self.emit(measurement.map_err(|cause| refuse(cause.to_string()))?, location)?;
            }
            return Ok(());
        }
        self.emit(ensure_id(stored, &self.collection.namespace, &self.next.to_le_bytes()), location)
    }

    pub fn flush(&mut self) -> Result<(), ReadStop> {
        self.batcher.flush().map_or(Ok(()), |batch| send(self.sender, batch))
    }

    pub fn finish(mut self) -> Result<(), ReadStop> {
        // The documents that the oplog has whole come after the file's, and so belong to its last range.
        let namespace = &self.collection.namespace;
        for (stored, location) in
            self.overlay.filter(|_| self.range.until.is_none()).into_iter().flat_map(Overlay::written)
        {
            self.unpack(stored, location, |problem| Error::at(format!("the oplog of {namespace}"), problem))?;
        }
        if self.next < self.resume_at.max(self.range.until.unwrap_or(0)) {
            return Err(Error::foreign_checkpoint(&self.collection.namespace).into());
        }
        send(self.sender, self.batcher.finish())
    }

    #[inline]
    fn emit(&mut self, bson: Bytes, location: RecordLocation) -> Result<(), ReadStop> {
        let (ordinal, is_past_range) = (self.next, self.is_past_range());
        self.next += 1;
        if ordinal < self.resume_at || is_past_range {
            return if self.sender.is_closed() { Err(ReadStop::Abandoned) } else { Ok(()) };
        }
        let full = self.batcher.push(Record {
            bson,
            position: Position::Ordinal(ordinal),
            location,
            number: ordinal + 1,
        });
        full.map_or(Ok(()), |batch| send(self.sender, batch))
    }
}

fn send(sender: &BatchSender, batch: Batch) -> Result<(), ReadStop> {
    sender.blocking_send(Ok(batch)).map_err(|_| ReadStop::Abandoned)
}
