//! A file to read, perhaps through gzip.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::names::FileName;
use crate::{Error, RecordLocation};

const GZIP_MAGIC: [u8; 3] = [0x1F, 0x8B, 0x08];

#[derive(Clone, Debug)]
pub struct Input {
    pub path: PathBuf,
    pub is_gzip: bool,
}

impl Input {
    /// Detects gzip by the file's name. BSON needs this, since a document of 559,903 bytes begins with gzip's magic
    /// number.
    pub fn by_name(file: &FileName) -> Self {
        Self { path: file.path.clone(), is_gzip: file.is_gzip }
    }

    pub fn by_content(path: &Path) -> Result<Self, Error> {
        let mut input = Self { path: path.into(), is_gzip: false };
        input.is_gzip = input.head(GZIP_MAGIC.len())? == GZIP_MAGIC;
        Ok(input)
    }

    pub fn open(&self) -> Result<Box<dyn Read>, Error> {
        self.open_at(0)
    }

    /// The byte is counted in the file as it is stored, so only zero makes sense for gzip.
    pub fn open_at(&self, byte: u64) -> Result<Box<dyn Read>, Error> {
        let unreadable = |cause| Error::unreadable(&self.path, cause);
        let mut file = File::open(&self.path).map_err(unreadable)?;
        if byte > 0 {
            file.seek(SeekFrom::Start(byte)).map_err(unreadable)?;
        }
        Ok(if self.is_gzip { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) })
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
            RecordLocation::Byte(offset) if self.is_gzip => format!("{path}, byte {offset} once unpacked"),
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

    pub fn read_error(&self, location: RecordLocation, cause: io::Error) -> Error {
        match cause.kind() {
            io::ErrorKind::UnexpectedEof => self.truncated(location, "its gzip stream ends early"),
            io::ErrorKind::InvalidInput | io::ErrorKind::InvalidData => self.damaged(location, cause),
            _ => self.error(location, format!("cannot read on: {cause}")),
        }
    }
}

/// Windows shells write UTF-16. UTF-8 passes untouched, so that a bad byte is reported and not replaced.
pub fn decode(bytes: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}
