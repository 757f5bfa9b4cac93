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

use super::frames::{self, Frames};
use super::input::Input;
use super::metadata::Metadata;
use super::oplog::{Oplog, Replay};
use super::outlet::{Outlet, Stop};
use crate::catalog::Catalog;
use crate::collection::Description;
use crate::timeseries::{self, BUCKETS_PREFIX};
use crate::{CollectionKind, Error, Place};

const MAGIC: [u8; 4] = [0x6D, 0xE2, 0x99, 0x81];
const END: [u8; 4] = [0xFF; 4];

static CHECKSUM: Crc<u64, Table<16>> = Crc::<u64, Table<16>>::new(&CRC_64_XZ);

pub fn is_archive(input: &Input) -> bool {
    input.head(MAGIC.len()).is_ok_and(|head| head == MAGIC)
}

pub fn open(input: &Input, catalog: &mut Catalog) -> Result<Oplog, Error> {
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
        } else if catalog.would_miss(&namespace) {
            catalog.warn_left_out(&namespace);
        }
    }
    if has_oplog { read_oplog(archive, catalog) } else { Ok(Oplog::default()) }
}

/// It comes last, and belongs to no database.
fn read_oplog(mut archive: Archive<'_>, catalog: &mut Catalog) -> Result<Oplog, Error> {
    let input = archive.input;
    let (mut replay, mut checksum) = (Replay::new(input, catalog), CHECKSUM.digest());
    while let Some((bytes, place)) = archive.frames.next_document()? {
        let (namespace, header) = archive.parse_header(&bytes, place)?;
        let is_oplog = namespace.database.is_empty();
        while let Some((entry, place)) = archive.next_in_block()? {
            if is_oplog {
                checksum.update(&entry);
                replay.take(&entry, place)?;
            }
        }
        if is_oplog && header.get_bool("EOF").unwrap_or(false) {
            return match header.get_i64("CRC").ok() == Some(checksum.finalize().cast_signed()) {
                true => Ok(replay.finish()),
                false => Err(input.damaged(place, "the checksum of its oplog does not match")),
            };
        }
    }
    Err(input.truncated(archive.frames.place(), "it ends before its oplog does"))
}

/// Feeds every outlet in one pass over the archive.
pub fn read(input: &Input, outlets: Vec<Outlet>) -> Result<(), Stop> {
    let (mut archive, listings) = Archive::open(input)?;
    let mut unfinished: BTreeMap<Namespace, Stream> = listings
        .iter()
        .filter(|(_, description)| description.kind() != CollectionKind::View)
        .map(|(namespace, _)| {
            (namespace.clone(), Stream { outlets: Vec::new(), checksum: CHECKSUM.digest() })
        })
        .collect();
    for outlet in outlets {
        match unfinished.get_mut(&outlet.collection().namespace) {
            Some(stream) => stream.outlets.push(outlet),
            None if outlet.collection().kind == CollectionKind::View || outlet.has_overlay() => {
                outlet.finish()?
            }
            None => {
                return Err(Error::at(input.path.display(), "the archive changed while it was in use").into());
            }
        }
    }

    while let Some((bytes, place)) = archive.frames.next_document()? {
        let (mut namespace, header) = archive.parse_header(&bytes, place)?;
        if let Some(series) = namespace.collection.strip_prefix(BUCKETS_PREFIX)
            && !listings.contains_key(&namespace)
        {
            namespace.collection = series.into();
        }
        let Some(stream) = unfinished.get_mut(&namespace) else {
            // A view has a closing block and nothing else.
            if archive.next_in_block()?.is_some() {
                return Err(input.damaged(place, format!("it has stray documents for {namespace}")).into());
            }
            continue;
        };
        stream.take_block(&mut archive)?;
        if header.get_bool("EOF").unwrap_or(false)
            && let Some(stream) = unfinished.remove(&namespace)
        {
            let expected = header.get_i64("CRC").ok().map(i64::cast_unsigned);
            if !stream.outlets.is_empty() && expected != Some(stream.checksum.finalize()) {
                return Err(input
                    .damaged(place, format!("the checksum of {namespace} does not match"))
                    .into());
            }
            stream.outlets.into_iter().try_for_each(Outlet::finish)?;
        }
    }
    match unfinished.keys().next() {
        Some(namespace) => {
            Err(input.truncated(archive.frames.place(), format!("it ends before {namespace} does")).into())
        }
        None => Ok(()),
    }
}

/// The blocks of one collection, and the slices that want them.
struct Stream<'a> {
    outlets: Vec<Outlet<'a>>,
    checksum: Digest<'static, u64, Table<16>>,
}

impl Stream<'_> {
    fn take_block(&mut self, archive: &mut Archive) -> Result<(), Stop> {
        while let Some((document, place)) = archive.next_in_block()? {
            if !self.outlets.is_empty() {
                self.checksum.update(&document);
            }
            for outlet in &mut self.outlets {
                outlet.push(document.clone(), archive.input, place)?;
            }
        }
        // Records left waiting would keep chunks full of other collections in memory.
        self.outlets.iter_mut().try_for_each(Outlet::flush)
    }
}

pub struct Archive<'a> {
    input: &'a Input,
    frames: Frames<'a>,
}

impl<'a> Archive<'a> {
    /// Reads the listings, and stops before the first block.
    pub fn open(input: &'a Input) -> Result<(Self, BTreeMap<Namespace, Description>), Error> {
        let mut archive = Self { input, frames: Frames::open(input)? };
        if !archive.frames.skip_marker(MAGIC)? || archive.next_in_block()?.is_none() {
            return Err(input.damaged(Place::Byte(0), "it has no archive header"));
        }
        let mut listings = BTreeMap::new();
        while let Some((bytes, place)) = archive.next_in_block()? {
            let (namespace, listing) = archive.parse_header(&bytes, place)?;
            let metadata =
                Metadata::parse(listing.get_str("metadata").unwrap_or_default()).map_err(|problem| {
                    input.damaged(place, format!("in the metadata of {namespace}, {problem}"))
                })?;
            if listings.insert(namespace.clone(), metadata.description).is_some() {
                return Err(input.damaged(place, format!("it lists {namespace} twice")));
            }
        }
        Ok((archive, listings))
    }

    pub fn place(&self) -> Place {
        self.frames.place()
    }

    /// Visits the documents of every collection as they come, without checking their sums.
    pub fn for_each_document(
        &mut self,
        mut visit: impl FnMut(&Namespace, &[u8], Place),
    ) -> Result<(), Error> {
        while let Some((header, place)) = self.frames.next_document()? {
            let (namespace, _) = self.parse_header(&header, place)?;
            while let Some((document, place)) = self.next_in_block()? {
                visit(&namespace, &document, place);
            }
        }
        Ok(())
    }

    fn next_in_block(&mut self) -> Result<Option<(Bytes, Place)>, Error> {
        if self.frames.skip_marker(END)? {
            return Ok(None);
        }
        match self.frames.next_document()? {
            None => Err(self.input.truncated(self.frames.place(), "it ends inside a block")),
            document => Ok(document),
        }
    }

    /// Parses a listing or the header of a block.
    fn parse_header(&self, bytes: &[u8], place: Place) -> Result<(Namespace, Document), Error> {
        let header = frames::parse(bytes).map_err(|problem| self.input.damaged(place, problem))?;
        match (header.get_str("db"), header.get_str("collection")) {
            (Ok(database), Ok(collection)) => Ok((Namespace::new(database, collection), header)),
            _ => Err(self.input.damaged(place, "a header names no collection")),
        }
    }
}
