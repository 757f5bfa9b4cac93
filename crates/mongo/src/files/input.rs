//! A file to read, perhaps through a decompressor.

use std::fmt::Display;
use std::io::{self, Read, Seek, SeekFrom};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::compression::Compression;
use super::foreign;
use super::names::FileName;
use super::path::FilePath;
use crate::{Error, RecordLocation};

#[derive(Clone, Debug)]
pub struct Input {
    pub path: FilePath,
    pub compression: Option<Compression>,
}

impl Input {
    /// Detects compression by the file's name. BSON needs this, since a document of 559,903 bytes begins with gzip's
    /// magic number.
    pub fn by_name(file: &FileName) -> Self {
        Self { path: file.path.clone(), compression: file.compression }
    }

    pub fn by_content(path: &FilePath) -> Result<Self, Error> {
        let mut input = Self { path: path.clone(), compression: None };
        input.compression = Compression::of_content(&input.head(Compression::MAGIC_BYTES)?);
        Ok(input)
    }

    pub fn open(&self) -> Result<Box<dyn Read>, Error> {
        self.open_at(0)
    }

    /// The byte is counted in the file as it is stored, so only zero makes sense for a compressed one.
    pub fn open_at(&self, byte: u64) -> Result<Box<dyn Read>, Error> {
        let unreadable = |cause| self.path.unreadable(cause);
        let mut file = self.path.open()?;
        file.seek(SeekFrom::Start(byte)).map_err(unreadable)?;
        let size = file.size();
        Ok(match self.compression {
            Some(compression) => Box::new(compression.decoder(file, size).map_err(unreadable)?),
            None => Box::new(file),
        })
    }

    /// The path, for a command that the user may paste into a shell.
    pub fn quoted(&self) -> String {
        shell_words::quote(&self.path.display().to_string()).into_owned()
    }

    /// The first bytes, or all of them if there are fewer.
    pub fn head(&self, most: usize) -> Result<Vec<u8>, Error> {
        let mut head = Vec::new();
        let outcome = self.open()?.take(most as u64).read_to_end(&mut head);
        outcome.map_err(|cause| self.read_error(RecordLocation::Byte(head.len() as u64), cause))?;
        Ok(head)
    }

    pub fn locate(&self, location: RecordLocation) -> String {
        let path = self.path.display();
        match location {
            RecordLocation::Byte(offset) if self.compression.is_some() => {
                format!("{path}, byte {offset} once unpacked")
            }
            RecordLocation::Byte(offset) | RecordLocation::Oplog(offset) => format!("{path}, byte {offset}"),
            RecordLocation::Line(line) => format!("{path}, line {line}"),
            RecordLocation::Server => path.to_string(),
        }
    }

    pub fn error(&self, location: RecordLocation, problem: impl Display) -> Error {
        Error::at(self.locate(location), problem)
    }

    pub fn truncated(&self, location: RecordLocation, how: impl Display) -> Error {
        self.error(location, format!("the file is truncated: {how}; copy or dump it again"))
    }

    pub fn damaged(&self, location: RecordLocation, how: impl Display) -> Error {
        self.error(location, format!("the file is damaged: {how}; copy or dump it again"))
    }

    /// As [`Self::damaged`], unless the file turns out to be in another format altogether.
    pub fn malformed(&self, location: RecordLocation, how: impl Display) -> Error {
        foreign::refusal(self).unwrap_or_else(|| self.damaged(location, how))
    }

    pub fn read_error(&self, location: RecordLocation, cause: io::Error) -> Error {
        self.error(location, problem_of(&cause))
    }

    /// For a zip or a tar, where a position would be of no use to anyone.
    pub fn unpack_error(&self, cause: io::Error) -> Error {
        Error::at(self.path.display(), problem_of(&cause))
    }
}

fn problem_of(cause: &io::Error) -> String {
    match cause.kind() {
        _ if cause.raw_os_error().is_some() => format!("cannot read on: {cause}"),
        io::ErrorKind::FileTooLarge => cause.to_string(),
        io::ErrorKind::UnexpectedEof => {
            "the file is truncated: its packed data ends early; copy or dump it again".into()
        }
        // The tar crate quotes the bytes that it stumbled on.
        _ => format!(
            "the file is damaged: {}; copy or dump it again",
            cause.to_string().replace(char::is_control, "")
        ),
    }
}

/// Windows shells write UTF-16. UTF-8 passes untouched, so that a bad byte is reported and not replaced.
pub fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}
