//! Shuffles any number of lines in bounded memory, every order being as likely as any other.
//!
//! What does not fit is dealt at random into piles on disk, and then each pile is shuffled in the same way.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Seek, Write};
use std::path::{Path, PathBuf};

use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

const MEMORY_BYTES: usize = 64 * 1024 * 1024;
const PILES: usize = 32;

pub(super) struct Shuffler {
    folder: PathBuf,
    memory: usize,
    chance: fastrand::Rng,
    whole: Vec<Vec<u8>>,
    held_bytes: usize,
    /// The files have no names, so not even a crash leaves them behind.
    piles: Vec<GzEncoder<File>>,
}

impl Shuffler {
    pub fn new(folder: &Path) -> Self {
        Self::with(folder, MEMORY_BYTES, dynaport_dynamo::Random::system().rng())
    }

    fn with(folder: &Path, memory: usize, chance: fastrand::Rng) -> Self {
        Self { folder: folder.into(), memory, chance, whole: Vec::new(), held_bytes: 0, piles: Vec::new() }
    }

    /// The line has no line break.
    pub fn push(&mut self, line: Vec<u8>) -> io::Result<()> {
        if self.held_bytes >= self.memory {
            self.deal()?;
        }
        self.held_bytes += line.capacity() + size_of::<Vec<u8>>();
        self.whole.push(line);
        Ok(())
    }

    pub fn drain(mut self, emit: &mut impl FnMut(&[u8]) -> io::Result<()>) -> io::Result<()> {
        if self.piles.is_empty() {
            self.chance.shuffle(&mut self.whole);
            return self.whole.iter().try_for_each(|line| emit(line));
        }
        self.deal()?;
        for mut pile in self.piles.into_iter().map(GzEncoder::finish).collect::<io::Result<Vec<_>>>()? {
            let mut smaller = Self::with(&self.folder, self.memory, self.chance.fork());
            pile.rewind()?;
            BufReader::new(GzDecoder::new(pile)).split(b'\n').try_for_each(|line| smaller.push(line?))?;
            smaller.drain(emit)?;
        }
        Ok(())
    }

    fn deal(&mut self) -> io::Result<()> {
        while self.piles.len() < PILES {
            self.piles.push(GzEncoder::new(tempfile::tempfile_in(&self.folder)?, Compression::fast()));
        }
        self.held_bytes = 0;
        for mut line in std::mem::take(&mut self.whole) {
            line.push(b'\n');
            self.piles[self.chance.usize(..PILES)].write_all(&line)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_line_comes_out_once_and_anywhere_however_little_fits() {
        let folder = tempfile::tempdir().unwrap();
        for memory in [1000, 20_000, usize::MAX] {
            let mut shuffler = Shuffler::with(folder.path(), memory, fastrand::Rng::with_seed(1));
            (0..1000).for_each(|number: usize| shuffler.push(number.to_string().into()).unwrap());
            let mut order = Vec::<usize>::new();
            let mut note = |line: &[u8]| {
                order.push(str::from_utf8(line).unwrap().parse().unwrap());
                Ok(())
            };
            shuffler.drain(&mut note).unwrap();

            let means = order.chunks(100).map(|chunk| chunk.iter().sum::<usize>() / 100);
            assert!(means.into_iter().all(|mean| (390..610).contains(&mean)), "{memory}");
            assert!((450..550).contains(&order.windows(2).filter(|pair| pair[0] < pair[1]).count()));
            order.sort_unstable();
            assert_eq!(order, Vec::from_iter(0..1000));
        }
    }
}
