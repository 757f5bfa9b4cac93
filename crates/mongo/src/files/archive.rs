//! The single file that `mongodump --archive` writes.
//!
//! ```text
//! archive  = MAGIC  header  listing*  END  block*
//! listing  = {db, collection, metadata: "<JSON>"}
//! block    = {db, collection, EOF, CRC}  document*  END
//! ```
//!
//! The blocks of different collections interleave. Each collection closes with an empty block whose `EOF` is
//! true and whose `CRC` covers all its documents.

use std::collections::BTreeMap;

use bson::Document;
use bytes::Bytes;
use crc::{CRC_64_XZ, Crc, Digest, Table};
use dynaport_mql::Namespace;

use super::frames::{self, DocumentReader};
use super::input::Input;
use super::metadata::Metadata;
use super::oplog::{Oplog, OplogReader};
use super::slice_writer::{ReadStop, SliceWriter};
use crate::catalog::CollectionList;
use crate::collection::CollectionSpec;
use crate::timeseries::{self, BUCKETS_PREFIX};
use crate::{CollectionKind, Error, RecordLocation};

const MAGIC: [u8; 4] = [0x6D, 0xE2, 0x99, 0x81];
const END: [u8; 4] = [0xFF; 4];

static CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_XZ);

pub fn is_archive(input: &Input) -> bool {
    input.head(MAGIC.len()).is_ok_and(|head| head == MAGIC)
}

pub fn open(input: &Input, catalog: &mut CollectionList) -> Result<Oplog, Error> {
    let ((archive, listings), mut has_oplog) = (Archive::open(input)?, false);
    for (namespace, description) in listings {
        if namespace.database.is_empty() {
            has_oplog = true;
        } else if let Some(series) = namespace.collection.strip_prefix(BUCKETS_PREFIX) {
            if catalog.wants(&Namespace::new(&namespace.database, series)) {
                return Err(Error::at(
                    format!("{}, {namespace}", input.path.display()),
                    timeseries::NO_METADATA,
                ));
            }
        } else if catalog.wants(&namespace) {
            catalog.add(namespace, description);
        } else if catalog.is_system_user_data(&namespace) {
            catalog.warn_left_out(&namespace);
        }
    }
    if has_oplog { read_oplog(archive, catalog) } else { Ok(Oplog::default()) }
}

/// The oplog is the last collection in the archive, and has an empty database name.
fn read_oplog(mut archive: Archive<'_>, catalog: &mut CollectionList) -> Result<Oplog, Error> {
    let input = archive.input;
    let (mut replay, mut checksum) = (OplogReader::new(input, catalog), CHECKSUM.digest());
    while let Some((bytes, location)) = archive.frames.next_document()? {
        let (namespace, header) = archive.parse_header(&bytes, location)?;
        let is_oplog = namespace.database.is_empty();
        while let Some((entry, location)) = archive.next_in_block()? {
            if is_oplog {
                checksum.update(&entry);
                replay.take(&entry, location)?;
            }
        }
        if is_oplog && header.get_bool("EOF").unwrap_or(false) {
            return match header.get_i64("CRC").ok() == Some(checksum.finalize().cast_signed()) {
                true => Ok(replay.finish()),
                false => Err(input.damaged(location, "the checksum of its oplog does not match")),
            };
        }
    }
    Err(input.truncated(archive.frames.location(), "it ends before its oplog does"))
}

/// Feeds every slice in one pass over the archive.
pub fn read(input: &Input, slice_writers: Vec<SliceWriter>) -> Result<(), ReadStop> {
    let (mut archive, listings) = Archive::open(input)?;
    let mut unfinished: BTreeMap<Namespace, CollectionBlocks> = listings
        .iter()
        .filter(|(_, description)| description.kind() != CollectionKind::View)
        .map(|(namespace, _)| {
            (namespace.clone(), CollectionBlocks { slice_writers: Vec::new(), checksum: CHECKSUM.digest() })
        })
        .collect();
    for slice_writer in slice_writers {
        match unfinished.get_mut(&slice_writer.collection().namespace) {
            Some(stream) => stream.slice_writers.push(slice_writer),
            None if slice_writer.collection().kind == CollectionKind::View || slice_writer.has_overlay() => {
                slice_writer.finish()?
            }
            None => {
                return Err(Error::at(input.path.display(), "the archive changed while it was in use").into());
            }
        }
    }

    while let Some((bytes, location)) = archive.frames.next_document()? {
        let (mut namespace, header) = archive.parse_header(&bytes, location)?;
        if let Some(series) = namespace.collection.strip_prefix(BUCKETS_PREFIX)
            && !listings.contains_key(&namespace)
        {
            namespace.collection = series.into();
        }
        let Some(stream) = unfinished.get_mut(&namespace) else {
            // A view has a closing block and nothing else.
            if archive.next_in_block()?.is_some() {
                return Err(input
                    .damaged(location, format!("it has stray documents for {namespace}"))
                    .into());
            }
            continue;
        };
        stream.take_block(&mut archive)?;
        if header.get_bool("EOF").unwrap_or(false)
            && let Some(stream) = unfinished.remove(&namespace)
        {
            let expected = header.get_i64("CRC").ok().map(i64::cast_unsigned);
            if !stream.slice_writers.is_empty() && expected != Some(stream.checksum.finalize()) {
                return Err(input
                    .damaged(location, format!("the checksum of {namespace} does not match"))
                    .into());
            }
            stream.slice_writers.into_iter().try_for_each(SliceWriter::finish)?;
        }
    }
    match unfinished.keys().next() {
        Some(namespace) => {
            Err(input.truncated(archive.frames.location(), format!("it ends before {namespace} does")).into())
        }
        None => Ok(()),
    }
}

/// The blocks of one collection, and the slices that want them.
struct CollectionBlocks<'a> {
    slice_writers: Vec<SliceWriter<'a>>,
    checksum: Digest<'static, u64, Table<16>>,
}

impl CollectionBlocks<'_> {
    fn take_block(&mut self, archive: &mut Archive) -> Result<(), ReadStop> {
        while let Some((document, location)) = archive.next_in_block()? {
            if !self.slice_writers.is_empty() {
                self.checksum.update(&document);
            }
            for slice_writer in &mut self.slice_writers {
                slice_writer.push(document.clone(), archive.input, location)?;
            }
        }
        // Flush after each block: a waiting record would keep its whole chunk, with other collections' data, in
        // memory.
        self.slice_writers.iter_mut().try_for_each(SliceWriter::flush)
    }
}

pub struct Archive<'a> {
    input: &'a Input,
    frames: DocumentReader<'a>,
}

impl<'a> Archive<'a> {
    /// Reads the listings, and stops before the first block.
    pub fn open(input: &'a Input) -> Result<(Self, BTreeMap<Namespace, CollectionSpec>), Error> {
        let mut archive = Self { input, frames: DocumentReader::open(input)? };
        if !archive.frames.skip_marker(MAGIC)? || archive.next_in_block()?.is_none() {
            return Err(input.damaged(RecordLocation::Byte(0), "it has no archive header"));
        }
        let mut listings = BTreeMap::new();
        while let Some((bytes, location)) = archive.next_in_block()? {
            let (namespace, listing) = archive.parse_header(&bytes, location)?;
            let metadata =
                Metadata::parse(listing.get_str("metadata").unwrap_or_default()).map_err(|problem| {
                    input.damaged(location, format!("in the metadata of {namespace}, {problem}"))
                })?;
            if listings.insert(namespace.clone(), metadata.description).is_some() {
                return Err(input.damaged(location, format!("it lists {namespace} twice")));
            }
        }
        Ok((archive, listings))
    }

    pub fn location(&self) -> RecordLocation {
        self.frames.location()
    }

    /// Visits the documents of every collection as they come, without checking their sums.
    pub fn for_each_document(
        &mut self,
        mut visit: impl FnMut(&Namespace, &[u8], RecordLocation),
    ) -> Result<(), Error> {
        while let Some((header, location)) = self.frames.next_document()? {
            let (namespace, _) = self.parse_header(&header, location)?;
            while let Some((document, location)) = self.next_in_block()? {
                visit(&namespace, &document, location);
            }
        }
        Ok(())
    }

    fn next_in_block(&mut self) -> Result<Option<(Bytes, RecordLocation)>, Error> {
        if self.frames.skip_marker(END)? {
            return Ok(None);
        }
        match self.frames.next_document()? {
            None => Err(self.input.truncated(self.frames.location(), "it ends inside a block")),
            document => Ok(document),
        }
    }

    /// Parses a listing or the header of a block.
    fn parse_header(&self, bytes: &[u8], location: RecordLocation) -> Result<(Namespace, Document), Error> {
        let header = frames::parse(bytes).map_err(|problem| self.input.damaged(location, problem))?;
        match (header.get_str("db"), header.get_str("collection")) {
            (Ok(database), Ok(collection)) => Ok((Namespace::new(database, collection), header)),
            _ => Err(self.input.damaged(location, "a header names no collection")),
        }
    }
}
