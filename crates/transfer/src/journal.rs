//! Files with one JSON object on each line, for findings that may be too many to hold.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use serde::Serialize;

use crate::Error;

const SHOWN: usize = 20;

/// How many things were found, the first of them, and the file that has them all.
#[derive(Clone, Debug, Serialize)]
pub struct Findings<T> {
    pub count: u64,
    pub first: Vec<T>,
    pub file: Option<PathBuf>,
}

impl<T> Default for Findings<T> {
    fn default() -> Self {
        Self { count: 0, first: Vec::new(), file: None }
    }
}

impl<T> Findings<T> {
    pub(crate) fn note(&mut self, finding: T) {
        self.count += 1;
        if self.first.len() < SHOWN {
            self.first.push(finding);
        }
    }
}

/// Appends to its file, which is not created until there is something to say.
pub(crate) struct Journal {
    pub path: PathBuf,
    writer: Option<BufWriter<File>>,
}

impl Journal {
    pub fn continuing(path: PathBuf) -> Self {
        Self { path, writer: None }
    }

    pub fn replacing(path: PathBuf) -> Result<Self, Error> {
        match fs::remove_file(&path) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(Error::Output { path, cause }),
            _ => Ok(Self::continuing(path)),
        }
    }

    pub fn append(&mut self, line: &impl Serialize) -> Result<(), Error> {
        self.try_append(line).map_err(Error::output(&self.path))
    }

    /// Makes the lines so far outlast a crash.
    pub fn sync(&mut self) -> Result<(), Error> {
        let Some(mut writer) = self.writer.take() else { return Ok(()) };
        writer.flush().and_then(|()| writer.get_ref().sync_data()).map_err(Error::output(&self.path))
    }

    fn try_append(&mut self, line: &impl Serialize) -> io::Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => {
                self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
                none.insert(BufWriter::new(File::options().create(true).append(true).open(&self.path)?))
            }
        };
        serde_json::to_writer(&mut *writer, line)?;
        writer.write_all(b"\n")
    }
}
