//! Keeps what can be read only once or in order, since a source is read several times.
//!
//! All of it goes into one temporary file that has no name. So no entry of a zip or a tar can be written outside
//! its folder, and nothing is left behind, even after `kill -9`.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use crate::Error;

const STANDARD_INPUT: &str = "stdin";

#[derive(Debug)]
pub struct Spool {
    /// The zip, tar or stream. Every path in `files` begins with it.
    pub root: PathBuf,
    pub file: Arc<File>,
    /// Where in `file` each one is. A symbolic link is nowhere.
    pub files: BTreeMap<PathBuf, Option<Range<u64>>>,
    length: u64,
}

impl Spool {
    pub fn new(root: PathBuf) -> Result<Self, Error> {
        let file = tempfile::tempfile().map_err(|cause| no_room(&root, cause))?;
        Ok(Self { root, file: file.into(), files: BTreeMap::new(), length: 0 })
    }

    /// A pipe, or else standard input. Each is kept until the process ends, since it cannot be read again.
    pub fn of_stream(pipe: Option<&Path>) -> Result<Arc<Self>, Error> {
        static STREAMS: Mutex<BTreeMap<Option<PathBuf>, Arc<Spool>>> = Mutex::new(BTreeMap::new());
        let mut streams = STREAMS.lock().unwrap_or_else(PoisonError::into_inner);
        let key = pipe.map(Path::to_owned);
        if let Some(spool) = streams.get(&key) {
            return Ok(spool.clone());
        }
        let name = pipe.unwrap_or(Path::new(STANDARD_INPUT));
        let unreadable = |cause| Error::unreadable(name, cause);
        let mut stream: Box<dyn Read> = match pipe {
            Some(path) => Box::new(File::open(path).map_err(unreadable)?),
            None if io::stdin().is_terminal() => {
                return Err(Error::at("-", "standard input is a terminal; pipe the data in, or name a file"));
            }
            None => Box::new(io::stdin()),
        };
        let mut spool = Self::new(name.into())?;
        let bytes = spool.append(&mut stream, unreadable)?;
        if bytes.is_empty() {
            return Err(Error::at(
                name.display(),
                "nothing came through it; did the command before it fail?",
            ));
        }
        spool.files.insert(name.into(), Some(bytes));
        Ok(streams.entry(key).or_insert(spool.into()).clone())
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    /// Not `io::copy`, which cannot tell a damaged input from a full disk.
    pub fn append(
        &mut self,
        from: &mut dyn Read,
        unreadable: impl Fn(io::Error) -> Error,
    ) -> Result<Range<u64>, Error> {
        let (start, mut buffer) = (self.length, Vec::new());
        while from.take(256 * 1024).read_to_end(&mut buffer).map_err(&unreadable)? > 0 {
            self.file.write_all(&buffer).map_err(|cause| no_room(&self.root, cause))?;
            self.length += buffer.len() as u64;
            buffer.clear();
        }
        Ok(start..self.length)
    }
}

fn no_room(root: &Path, cause: io::Error) -> Error {
    Error::Failed(format!(
        "cannot keep a temporary copy of {} in {}: {cause}; set TMPDIR to a folder with room for it",
        root.display(),
        std::env::temp_dir().display()
    ))
}
