//! Unpacks a zip or a tar into a [`Spool`], where it reads as a folder.

use std::io::{self, BufReader, Read};
use std::ops::Range;
use std::path::PathBuf;

use zip::ZipArchive;
use zip::result::ZipError;

use super::compression::{Limited, allowance};
use super::foreign;
use super::input::Input;
use super::path::FilePath;
use super::spool::Spool;
use crate::Error;

const MAX_FILES: usize = 200_000;
/// Such as a tar in the zip that a CI system made of it.
const MAX_NESTING: usize = 2;
const MAX_NAME_BYTES: usize = 4096;
const MAX_FOLDER_DEPTH: usize = 64;

#[derive(Clone, Copy)]
pub enum Bundle {
    Zip,
    Tar,
}

impl Bundle {
    pub fn of(input: &Input) -> Option<Self> {
        let head = input.head(512).ok()?;
        if input.compression.is_none() && matches!(head[..], [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..])
        {
            return Some(Self::Zip);
        }
        matches!(head.get(257..265)?, b"ustar\x0000" | b"ustar  \0").then_some(Self::Tar)
    }

    /// `nesting` counts the bundles that this one lies in.
    pub fn unpack(self, input: &Input, nesting: usize) -> Result<FilePath, Error> {
        if nesting >= MAX_NESTING {
            let problem =
                format!("it lies within {MAX_NESTING} other zip or tar files; unpack the outer one first");
            return Err(Error::at(input.path.display(), problem));
        }
        let allowance = allowance(input.path.size().unwrap_or(0));
        let mut unpacker = Unpacker { input, spool: Spool::new(input.path.key())?, allowance };
        match self {
            Self::Zip => unpacker.zip()?,
            Self::Tar => unpacker.tar()?,
        }
        let paths = Vec::from_iter(unpacker.spool.files.keys());
        if let Some([file, _]) = paths.array_windows().find(|[first, next]| next.starts_with(first)) {
            return Err(Error::at(file.display(), "this is both a file and a folder; pack it again"));
        }
        Ok(FilePath::root_of(unpacker.spool.into()))
    }
}

struct Unpacker<'a> {
    input: &'a Input,
    spool: Spool,
    allowance: u64,
}

impl Unpacker<'_> {
    fn zip(&mut self) -> Result<(), Error> {
        let input = self.input;
        let refuse = |cause| match cause {
            ZipError::Io(cause) => input.unpack_error(cause),
            ZipError::InvalidArchive(_) => input.unpack_error(io::Error::other(cause)),
            // Encryption, or a rare method of compression.
            _ => {
                Error::at(input.path.display(), format!("{cause}; unpack it with `7z x {}`", input.quoted()))
            }
        };
        let mut zip = ZipArchive::new(BufReader::new(input.path.open()?)).map_err(refuse)?;
        if let Some(error) = foreign::of_zip(input, zip.file_names()) {
            return Err(error);
        }
        for index in 0..zip.len() {
            let mut entry = zip.by_index(index).map_err(refuse)?;
            if !entry.is_dir() {
                let (path, size) = (self.path_of(entry.name())?, entry.size());
                let bytes = (!entry.is_symlink()).then(|| self.append(&mut entry, size)).transpose()?;
                self.add(path, bytes)?;
            }
        }
        Ok(())
    }

    fn tar(&mut self) -> Result<(), Error> {
        let input = self.input;
        let refuse = |cause| input.unpack_error(cause);
        let mut tar = tar::Archive::new(BufReader::new(input.open()?));
        for entry in tar.entries().map_err(refuse)? {
            let mut entry = entry.map_err(refuse)?;
            let (kind, size) = (entry.header().entry_type(), entry.size());
            if kind.is_dir() || kind.is_pax_global_extensions() {
                continue;
            }
            let path = self.path_of(&String::from_utf8_lossy(&entry.path_bytes()))?;
            let bytes = match entry.link_name_bytes().map(|name| String::from_utf8_lossy(&name).into_owned())
            {
                Some(first) if kind.is_hard_link() => {
                    self.spool.files.get(&self.path_of(&first)?).cloned().flatten()
                }
                _ if kind.is_symlink() => None,
                _ => Some(self.append(&mut entry, size)?),
            };
            self.add(path, bytes)?;
        }
        // The crate stops at the first of the two blocks of zeros that close a tar, or where a cut one ends.
        // Reading on tells these apart, and has the decompressor check its sum.
        let mut rest = tar.into_inner().bytes().peekable();
        if rest.peek().is_none() {
            return Err(refuse(io::ErrorKind::UnexpectedEof.into()));
        }
        match rest.find(|byte| !matches!(byte, Ok(0))).transpose().map_err(refuse)? {
            None => Ok(()),
            Some(_) => Err(Error::at(
                input.path.display(),
                format!("more follows the end of this tar; unpack it with `tar -xif {}`", input.quoted()),
            )),
        }
    }

    /// A leading `/` is dropped, as tar does. PowerShell writes `\` between folders.
    fn path_of(&self, name: &str) -> Result<PathBuf, Error> {
        let parts = Vec::from_iter(name.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")));
        let problem = if parts.is_empty() || parts.contains(&"..") {
            "leads out of its folder"
        } else if name.len() > MAX_NAME_BYTES || parts.len() > MAX_FOLDER_DEPTH {
            "has too long a path"
        } else {
            return Ok(self.spool.root.join(parts.join("/")));
        };
        let problem =
            format!("its entry `{name:.200}` {problem}; pack it again from the folder that holds the data");
        Err(Error::at(self.input.path.display(), problem))
    }

    fn append(&mut self, entry: &mut dyn Read, size: u64) -> Result<Range<u64>, Error> {
        let refuse = |cause| self.input.unpack_error(cause);
        let mut entry = Limited { inner: entry, left: self.allowance - self.spool.length() };
        let bytes = self.spool.append(&mut entry, refuse)?;
        if bytes.end - bytes.start < size {
            Err(refuse(io::ErrorKind::UnexpectedEof.into()))
        } else {
            Ok(bytes)
        }
    }

    fn add(&mut self, path: PathBuf, bytes: Option<Range<u64>>) -> Result<(), Error> {
        if self.spool.files.len() == MAX_FILES {
            return Err(Error::at(
                self.input.path.display(),
                format!("it holds over {MAX_FILES} files; unpack it first"),
            ));
        }
        match self.spool.files.insert(path.clone(), bytes.clone()) {
            // Of a file that was named twice, tar makes the second a hard link to the first.
            Some(earlier) if earlier != bytes => {
                Err(Error::at(path.display(), "it is packed twice; unpack the one that you want"))
            }
            _ => Ok(()),
        }
    }
}
