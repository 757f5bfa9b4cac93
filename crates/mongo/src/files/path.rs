//! A path that leads to the disk, or into a zip, a tar or a stream that has been spooled.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{self, Path, PathBuf};
use std::sync::Arc;

use super::spool::Spool;
use crate::Error;

#[derive(Clone, Debug)]
pub struct FilePath {
    /// As messages show it. Within a spool that is `dump.zip/dump/shop/orders.bson`.
    path: PathBuf,
    spool: Option<Arc<Spool>>,
}

impl FilePath {
    /// What the user named: a file, a folder, a pipe, or `-` for standard input.
    pub fn resolve(path: &Path) -> Result<Self, Error> {
        if path == "-" {
            return Spool::of_stream(None).map(Self::root_of);
        }
        let kind = fs::metadata(path).map_err(|cause| Error::unreadable(path, cause))?;
        if kind.is_dir() || kind.is_file() {
            Ok(Self { path: path.into(), spool: None })
        } else {
            Spool::of_stream(Some(path)).map(Self::root_of)
        }
    }

    pub fn root_of(spool: Arc<Spool>) -> Self {
        Self { path: spool.root.clone(), spool: Some(spool) }
    }

    pub fn key(&self) -> PathBuf {
        self.path.clone()
    }

    pub fn display(&self) -> path::Display<'_> {
        self.path.display()
    }

    /// `.` and `..` have a name only once resolved. A link keeps the name that the user gave it.
    pub fn name(&self) -> String {
        let name =
            self.path.file_name().map(Into::into).or_else(|| Some(self.on_disk()?.file_name()?.to_owned()));
        name.unwrap_or_default().to_string_lossy().into_owned()
    }

    /// With its links resolved. `None` within a spool.
    pub fn on_disk(&self) -> Option<PathBuf> {
        self.spool.is_none().then(|| self.path.canonicalize().ok()).flatten()
    }

    /// Whether this is a whole zip, tar or stream, and not something in one.
    pub fn is_spool_root(&self) -> bool {
        self.spool.as_ref().is_some_and(|spool| spool.root == self.path)
    }

    pub fn is_dir(&self) -> bool {
        match &self.spool {
            Some(spool) => !spool.files.contains_key(&self.path),
            None => self.path.is_dir(),
        }
    }

    /// `None` unless it is an ordinary file. Opening a pipe would wait for a writer.
    pub fn size(&self) -> Option<u64> {
        match &self.spool {
            Some(spool) => spool.files.get(&self.path)?.as_ref().map(|bytes| bytes.end - bytes.start),
            None => self.path.metadata().ok().filter(|found| found.is_file()).map(|found| found.len()),
        }
    }

    pub fn join(&self, name: impl AsRef<Path>) -> Self {
        Self { path: self.path.join(name), spool: self.spool.clone() }
    }

    pub fn parent(&self) -> Option<Self> {
        let path = match self.path.parent() {
            _ if self.is_spool_root() => return None,
            _ if self.path.file_name().is_none() => self.path.join(".."),
            Some(parent) if parent != "" => parent.into(),
            _ => ".".into(),
        };
        Some(Self { path, spool: self.spool.clone() })
    }

    /// What a folder holds, sorted by name.
    pub fn children(&self) -> Result<Vec<Self>, Error> {
        let names: BTreeSet<_> = match &self.spool {
            Some(spool) => {
                let later = spool.files.range(self.key()..).map(|(path, _)| path);
                later
                    .map_while(|path| Some(path.strip_prefix(&self.path).ok()?.iter().next()?.to_owned()))
                    .collect()
            }
            None => fs::read_dir(&self.path)
                .and_then(|entries| entries.map(|entry| Ok(entry?.file_name())).collect())
                .map_err(|cause| self.unreadable(cause))?,
        };
        Ok(names.into_iter().map(|name| self.join(name)).collect())
    }

    pub fn open(&self) -> Result<Section, Error> {
        let Some(spool) = &self.spool else {
            let opened = File::open(&self.path).and_then(|file| Ok((file.metadata()?.len(), file)));
            let (length, file) = opened.map_err(|cause| self.unreadable(cause))?;
            return Ok(Section { file: file.into(), bytes: 0..length, at: 0 });
        };
        match spool.files.get(&self.path) {
            Some(Some(bytes)) => Ok(Section { file: spool.file.clone(), bytes: bytes.clone(), at: 0 }),
            Some(None) => {
                Err(self.unreadable(io::Error::other("it is a link; pack the file that it leads to")))
            }
            None => Err(self.unreadable(io::ErrorKind::NotFound.into())),
        }
    }

    pub fn unreadable(&self, cause: io::Error) -> Error {
        Error::unreadable(&self.path, cause)
    }
}

/// Some bytes of an open file. It keeps its own position, since the readers of a spool share one file.
pub struct Section {
    file: Arc<File>,
    bytes: Range<u64>,
    at: u64,
}

impl Section {
    pub fn size(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }
}

impl Read for Section {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = self.size().saturating_sub(self.at).min(buffer.len() as u64) as usize;
        if most == 0 {
            return Ok(0);
        }
        let count = self.file.read_at(&mut buffer[..most], self.bytes.start + self.at)?;
        self.at += count as u64;
        Ok(count)
    }
}

impl Seek for Section {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let at = match to {
            SeekFrom::Start(at) => Some(at),
            SeekFrom::End(offset) => self.size().checked_add_signed(offset),
            SeekFrom::Current(offset) => self.at.checked_add_signed(offset),
        };
        self.at = at.ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.at)
    }
}
