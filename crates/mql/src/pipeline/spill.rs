//! An external merge sort: what does not fit in memory goes to a file in sorted runs, which are merged at the end.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use futures::stream::BoxStream;
use futures::{StreamExt, stream};

use super::MemoryReservation;
use super::memory::footprint;
use crate::expression::Result;
use crate::raw::DocBuf;
use crate::{Code, Error, SortKey, work};

/// A temporary file. This crate opens none itself.
pub trait SpillFile: Read + Write + Seek + Send {}

impl<T: Read + Write + Seek + Send> SpillFile for T {}

/// What an [`ExternalSort`] sorts.
pub trait Spillable: Sized + Send + 'static {
    /// The bytes of memory that it takes.
    fn size(&self) -> usize;
    /// Frees the spare capacity of its buffers, which `size` does not count.
    fn shrink_to_fit(&mut self) {}
    fn write(&self, out: &mut Vec<u8>);
    /// `None` if `write` cannot have given these bytes.
    fn read(bytes: Vec<u8>) -> Option<Self>;
}

impl Spillable for DocBuf {
    fn size(&self) -> usize {
        footprint(self)
    }

    fn shrink_to_fit(&mut self) {
        *self = self.clone();
    }

    fn write(&self, out: &mut Vec<u8>) {
        out.extend(self.as_bytes());
    }

    fn read(bytes: Vec<u8>) -> Option<Self> {
        Self::parse(bytes).ok()
    }
}

type KeyOf<T> = Box<dyn Fn(&T) -> Result<SortKey> + Send>;

/// Stable: equal keys stay in the order in which they came.
pub struct ExternalSort<T> {
    key_of: KeyOf<T>,
    wanted: usize,
    kept: BTreeMap<(SortKey, u64), T>,
    arrivals: u64,
    held: MemoryReservation,
    spilled: Option<Runs>,
}

/// Records in one file, each after its length.
struct Runs {
    file: Box<dyn SpillFile>,
    /// What is left of each run.
    ranges: Vec<Range<u64>>,
}

impl<T: Spillable> ExternalSort<T> {
    /// Only the first `wanted` are kept.
    pub fn new(
        key_of: impl Fn(&T) -> Result<SortKey> + Send + 'static,
        wanted: usize,
        held: MemoryReservation,
    ) -> Self {
        Self { key_of: Box::new(key_of), wanted, kept: BTreeMap::new(), arrivals: 0, held, spilled: None }
    }

    pub fn push(&mut self, mut record: T) -> Result<()> {
        record.shrink_to_fit();
        let key = (self.key_of)(&record)?;
        self.held.add(key.size() + record.size());
        self.arrivals += 1;
        self.kept.insert((key, self.arrivals), record);
        if self.kept.len() > self.wanted
            && let Some(((key, _), record)) = self.kept.pop_last()
        {
            self.held.shrink(key.size() + record.size());
        }
        if self.held.must_spill(1.0)? { self.spill() } else { Ok(()) }
    }

    /// The memory is given back as each record leaves.
    pub fn finish(mut self) -> Result<BoxStream<'static, Result<T>>> {
        if self.spilled.is_some() {
            self.spill()?;
        }
        let Self { key_of, wanted, kept, mut held, spilled, .. } = self;
        let Some(runs) = spilled else {
            let release = move |((key, _), record): ((SortKey, u64), T)| {
                held.shrink(key.size() + record.size());
                Ok(record)
            };
            return Ok(stream::iter(kept).map(release).boxed());
        };
        let mut merge = Merge { runs, key_of, heads: BinaryHeap::new() };
        (0..merge.runs.ranges.len()).try_for_each(|run| merge.note_head(run))?;
        Ok(stream::iter(std::iter::from_fn(move || merge.next().transpose()).take(wanted)).boxed())
    }

    fn spill(&mut self) -> Result<()> {
        let runs = match &mut self.spilled {
            Some(runs) => runs,
            none => {
                none.insert(Runs { file: self.held.create_file().map_err(unusable)?, ranges: Vec::new() })
            }
        };
        let start = runs.ranges.last().map_or(0, |last| last.end);
        let (mut file, mut bytes, mut end) = (BufWriter::new(&mut runs.file), Vec::new(), start);
        for record in std::mem::take(&mut self.kept).into_values() {
            bytes.clear();
            record.write(&mut bytes);
            work::charge(bytes.len())?;
            let length = bytes.len() as u64;
            file.write_all(&length.to_le_bytes()).and_then(|()| file.write_all(&bytes)).map_err(unusable)?;
            end += size_of::<u64>() as u64 + length;
        }
        file.flush().map_err(unusable)?;
        runs.ranges.push(start..end);
        self.held.shrink(usize::MAX);
        Ok(())
    }
}

/// It holds only the key at the head of each run. The records themselves can be large, and are read twice.
struct Merge<T> {
    runs: Runs,
    key_of: KeyOf<T>,
    /// Of equal keys, the earlier run's came first.
    heads: BinaryHeap<Reverse<(SortKey, usize)>>,
}

impl<T: Spillable> Merge<T> {
    fn next(&mut self) -> Result<Option<T>> {
        let Some(Reverse((_, run))) = self.heads.pop() else { return Ok(None) };
        let (record, end) = self.runs.head(run).map_err(unusable)?;
        self.runs.ranges[run].start = end;
        self.note_head(run).map(|()| Some(record))
    }

    fn note_head(&mut self, run: usize) -> Result<()> {
        if !self.runs.ranges[run].is_empty() {
            let (record, _) = self.runs.head(run).map_err(unusable)?;
            self.heads.push(Reverse(((self.key_of)(&record)?, run)));
        }
        Ok(())
    }
}

impl Runs {
    /// The first record that is left of a run, and where it ends.
    fn head<T: Spillable>(&mut self, run: usize) -> io::Result<(T, u64)> {
        let (start, mut length) = (self.ranges[run].start, [0; size_of::<u64>()]);
        self.file.seek(SeekFrom::Start(start))?;
        self.file.read_exact(&mut length)?;
        let mut bytes = vec![0; u64::from_le_bytes(length) as usize];
        self.file.read_exact(&mut bytes)?;
        let end = start + (length.len() + bytes.len()) as u64;
        Ok((T::read(bytes).ok_or(io::ErrorKind::InvalidData)?, end))
    }
}

fn unusable(cause: io::Error) -> Error {
    let message =
        format!("a large sort or group needs a temporary file: {cause}; set TMPDIR to a folder with room");
    Error::new(Code::OperationFailed, message)
}
