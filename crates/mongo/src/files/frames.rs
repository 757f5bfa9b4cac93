//! Cuts a stream of BSON into documents, looking only at their lengths.
//!
//! The file is read in large chunks and each document is a view into one, so a document costs no allocation
//! and, unless it straddles two chunks, no copy.

use std::io::Read;

use bson::Document;
use bytes::{Buf, Bytes};
use dynaport_mql::raw::{Doc, MAX_DOCUMENT_BYTES};

use super::input::Input;
use crate::{Error, RecordLocation};

const CHUNK_BYTES: usize = 512 * 1024;

const SHORTEST: usize = 5;
/// The server lets its own documents, oplog entries for one, run a little over the limit for users.
const LONGEST: usize = MAX_DOCUMENT_BYTES + 16 * 1024;

pub struct DocumentReader<'a> {
    input: &'a Input,
    reader: Box<dyn Read>,
    /// Read but not yet handed out.
    chunk: Bytes,
    /// Where `chunk` starts in the stream.
    offset: u64,
}

impl<'a> DocumentReader<'a> {
    pub fn open(input: &'a Input) -> Result<Self, Error> {
        Self::open_at(input, 0)
    }

    pub fn open_at(input: &'a Input, offset: u64) -> Result<Self, Error> {
        Ok(Self { input, reader: input.open_at(offset)?, chunk: Bytes::new(), offset })
    }

    pub fn location(&self) -> RecordLocation {
        RecordLocation::Byte(self.offset)
    }

    /// The next document, or `None` if the stream ends cleanly here.
    #[inline]
    pub fn next_document(&mut self) -> Result<Option<(Bytes, RecordLocation)>, Error> {
        let location = self.location();
        if !self.fill(4)? {
            if self.chunk.is_empty() {
                return Ok(None);
            }
            return Err(self.input.truncated(location, "it ends inside a document's length"));
        }
        let length = (&self.chunk[..]).get_u32_le() as usize;
        if !(SHORTEST..=LONGEST).contains(&length) {
            return Err(self.input.malformed(location, format!("no BSON document is {length} bytes long")));
        }
        if !self.fill(length)? {
            let how = format!("it ends {} bytes into a document of {length}", self.chunk.len());
            return Err(self.input.truncated(location, how));
        }
        if self.chunk[length - 1] != 0 {
            return Err(self.input.damaged(location, "a document does not end where its length says"));
        }
        self.offset += length as u64;
        Ok(Some((self.chunk.split_to(length), location)))
    }

    /// Steps over a marker that stands in place of a document's length, if it comes next.
    pub fn skip_marker(&mut self, marker: [u8; 4]) -> Result<bool, Error> {
        let found = self.fill(marker.len())? && self.chunk.starts_with(&marker);
        if found {
            self.chunk.advance(marker.len());
            self.offset += marker.len() as u64;
        }
        Ok(found)
    }

    /// Whether that many bytes are left in the stream. If so they are now in `chunk`.
    #[inline]
    fn fill(&mut self, needed: usize) -> Result<bool, Error> {
        if self.chunk.len() < needed {
            self.read_chunk(needed.max(CHUNK_BYTES))?;
        }
        Ok(self.chunk.len() >= needed)
    }

    #[cold]
    fn read_chunk(&mut self, size: usize) -> Result<(), Error> {
        let mut chunk = Vec::with_capacity(size);
        chunk.extend_from_slice(&self.chunk);
        let outcome = self.reader.by_ref().take((size - chunk.len()) as u64).read_to_end(&mut chunk);
        outcome.map_err(|cause| {
            self.input.read_error(RecordLocation::Byte(self.offset + chunk.len() as u64), cause)
        })?;
        // A record keeps its chunk alive, and a source may be thousands of tiny files.
        chunk.shrink_to_fit();
        self.chunk = chunk.into();
        Ok(())
    }
}

/// Parses one of the small documents that describe a dump.
pub fn parse(bytes: &[u8]) -> Result<Document, String> {
    // The `bson` crate recurses without a limit, so the depth is checked first.
    Doc::parse(bytes).map_err(|cause| cause.to_string())?;
    Document::from_reader(bytes).map_err(|cause| cause.to_string())
}
