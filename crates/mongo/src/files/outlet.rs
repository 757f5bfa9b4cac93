//! Turns the documents in a file into the batches of one slice.

use bytes::Bytes;

use super::input::Input;
use super::oplog::Overlay;
use crate::generated_id::ensure_id;
use crate::record::Batcher;
use crate::source::{BatchSender, SliceRead};
use crate::timeseries::Measurements;
use crate::{Batch, Collection, CollectionKind, Error, Place, Position, Range, Record};

/// Why a read ends early.
pub enum Stop {
    /// The receiver was dropped.
    Abandoned,
    Failed(Error),
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub struct Outlet<'a> {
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

impl<'a> Outlet<'a> {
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

    /// Whether the dump's oplog bears on the collection.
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
    pub fn push(&mut self, stored: Bytes, input: &Input, place: Place) -> Result<(), Stop> {
        let revised = match self.overlay {
            Some(overlay) => overlay
                .revise(stored)
                .map_err(|problem| input.error(place, format!("in the oplog, {problem}")))?,
            None => Some(stored),
        };
        revised.map_or(Ok(()), |stored| self.unpack(stored, place, |problem| input.error(place, problem)))
    }

    #[inline]
    fn unpack(&mut self, stored: Bytes, place: Place, refuse: impl Fn(String) -> Error) -> Result<(), Stop> {
        if self.collection.kind == CollectionKind::TimeSeries {
            for measurement in
                Measurements::new(&stored, self.collection).map_err(|cause| refuse(cause.to_string()))?
            {
                self.emit(measurement.map_err(|cause| refuse(cause.to_string()))?, place)?;
            }
            return Ok(());
        }
        self.emit(ensure_id(stored, &self.collection.namespace, &self.next.to_le_bytes()), place)
    }

    pub fn flush(&mut self) -> Result<(), Stop> {
        self.batcher.flush().map_or(Ok(()), |batch| send(self.sender, batch))
    }

    pub fn finish(mut self) -> Result<(), Stop> {
        // The documents that the oplog has whole come after the file's, and so belong to its last range.
        let namespace = &self.collection.namespace;
        for (stored, place) in
            self.overlay.filter(|_| self.range.until.is_none()).into_iter().flat_map(Overlay::written)
        {
            self.unpack(stored, place, |problem| Error::at(format!("the oplog of {namespace}"), problem))?;
        }
        if self.next < self.resume_at.max(self.range.until.unwrap_or(0)) {
            return Err(Error::foreign_checkpoint(&self.collection.namespace).into());
        }
        send(self.sender, self.batcher.finish())
    }

    #[inline]
    fn emit(&mut self, bson: Bytes, place: Place) -> Result<(), Stop> {
        let (ordinal, is_past_range) = (self.next, self.is_past_range());
        self.next += 1;
        if ordinal < self.resume_at || is_past_range {
            return if self.sender.is_closed() { Err(Stop::Abandoned) } else { Ok(()) };
        }
        let full = self.batcher.push(Record { bson, position: Position::Ordinal(ordinal), place });
        full.map_or(Ok(()), |batch| send(self.sender, batch))
    }
}

fn send(sender: &BatchSender, batch: Batch) -> Result<(), Stop> {
    sender.blocking_send(Ok(batch)).map_err(|_| Stop::Abandoned)
}
