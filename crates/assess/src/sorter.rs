//! Sorts any number of digests in bounded memory.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::fs::File;
use std::io::{self, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::Error;

const DIGEST_BYTES: usize = size_of::<u128>();

/// 16 MB of them.
const RUN_LENGTH: usize = 1 << 20;

pub struct Sorter {
    folder: PathBuf,
    run_length: usize,
    latest: Vec<u128>,
    /// Full runs, each sorted, end to end. The file has no name, so not even a crash leaves it behind.
    spilled: Option<File>,
    runs: usize,
}

impl Sorter {
    /// The folder should be on a disk: the system's temporary one is often in memory.
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), run_length: RUN_LENGTH, latest: Vec::new(), spilled: None, runs: 0 }
    }

    pub fn push(&mut self, digest: u128) -> Result<(), Error> {
        if self.latest.len() == self.run_length {
            self.spill().map_err(Error::output(&self.folder))?;
        }
        self.latest.push(digest);
        Ok(())
    }

    pub fn into_sorted(mut self) -> Result<impl Iterator<Item = Result<u128, Error>>, Error> {
        self.latest.sort_unstable();
        // The runs on disk share as much memory as one of them took.
        let chunk = (self.run_length / self.runs.max(1)).max(1);
        let on_disk = (0..self.runs).map(|run| SortedRun {
            buffered: Vec::new().into_iter(),
            unread: run * self.run_length..(run + 1) * self.run_length,
        });
        let runs = on_disk.chain([SortedRun { buffered: self.latest.into_iter(), unread: 0..0 }]).collect();
        let mut merge = Merge::new(self.spilled, runs, chunk).map_err(Error::output(&self.folder))?;
        Ok(std::iter::from_fn(move || merge.next().map_err(Error::output(&self.folder)).transpose()))
    }

    fn spill(&mut self) -> io::Result<()> {
        std::fs::create_dir_all(&self.folder)?;
        let file = match &mut self.spilled {
            Some(file) => file,
            none => none.insert(tempfile::tempfile_in(&self.folder)?),
        };
        self.latest.sort_unstable();
        let mut writer = BufWriter::with_capacity(1 << 20, file);
        self.latest.drain(..).try_for_each(|digest| writer.write_all(&digest.to_le_bytes()))?;
        self.runs += 1;
        writer.flush()
    }
}

struct SortedRun {
    buffered: std::vec::IntoIter<u128>,
    /// Counted in digests from the start of the file.
    unread: std::ops::Range<usize>,
}

impl SortedRun {
    fn next(&mut self, file: Option<&File>, chunk: usize) -> io::Result<Option<u128>> {
        if let Some(mut file) = file.filter(|_| self.buffered.len() == 0) {
            let count = chunk.min(self.unread.len());
            let mut digests = vec![[0; DIGEST_BYTES]; count];
            file.seek(SeekFrom::Start((self.unread.start * DIGEST_BYTES) as u64))?;
            file.read_exact(digests.as_flattened_mut())?;
            self.unread.start += count;
            self.buffered = Vec::from_iter(digests.into_iter().map(u128::from_le_bytes)).into_iter();
        }
        Ok(self.buffered.next())
    }
}

struct Merge {
    file: Option<File>,
    runs: Vec<SortedRun>,
    chunk: usize,
    /// The least unmerged digest of each run.
    heads: BinaryHeap<Reverse<(u128, usize)>>,
}

impl Merge {
    fn new(file: Option<File>, mut runs: Vec<SortedRun>, chunk: usize) -> io::Result<Self> {
        let mut heads = BinaryHeap::new();
        for (number, run) in runs.iter_mut().enumerate() {
            heads.extend(run.next(file.as_ref(), chunk)?.map(|head| Reverse((head, number))));
        }
        Ok(Self { file, runs, chunk, heads })
    }

    fn next(&mut self) -> io::Result<Option<u128>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        let Reverse((least, number)) = *head;
        match self.runs[number].next(self.file.as_ref(), self.chunk)? {
            Some(next) => *head = Reverse((next, number)),
            None => drop(PeekMut::pop(head)),
        }
        Ok(Some(least))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sorts_across_any_number_of_runs() {
        let folder = tempfile::tempdir().unwrap();
        let mut chance = fastrand::Rng::with_seed(1);
        for count in [0, 1, 63, 64, 65, 128, 1000, 5000] {
            let mut digests: Vec<_> =
                (0..count).map(|_| chance.u128(..) % 3000 * (u128::MAX / 3000)).collect();
            let mut sorter = Sorter { run_length: 64, ..Sorter::new(folder.path()) };
            digests.iter().for_each(|&digest| sorter.push(digest).unwrap());
            digests.sort_unstable();
            assert_eq!(sorter.into_sorted().unwrap().collect::<Result<Vec<_>, _>>().unwrap(), digests);
        }
    }
}
