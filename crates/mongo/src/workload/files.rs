//! Workloads on disk. A file that begins as a workload is read as far as it can be.

use std::collections::HashMap;
use std::fs;
use std::io::{self, Read};
use std::path::Path;

use dynaport_mql::json::{Documents, ReadError};

use super::format::{Format, HEAD_BYTES};
use super::reader::Reader;
use super::tally::cap_in;
use super::{EvidenceKind, PROFILE, json_log, lines, recording};
use crate::files::frames::Frames;
use crate::files::input::{Input, decode};
use crate::files::metadata::Metadata;
use crate::files::names::{FileName, Role};
use crate::files::{archive, dumped_files};
use crate::{Error, Place};

const NO_WORKLOAD: &str = "this is not a workload; name an export or a dump of `system.profile`, a log of \
                           MongoDB 2.6 or later, or a server's URI";
const NO_PROFILE: &str = "there is no dumped profile in it; mongodump leaves that out unless it is run with \
                          `--db NAME --collection system.profile`";

pub fn read(path: &Path, reader: &mut Reader) -> Result<(), Error> {
    let kind = fs::metadata(path).map_err(|cause| Error::unreadable(path, cause))?;
    if kind.is_dir() {
        read_folder(path, reader)
    } else if kind.is_file() {
        read_file(&FileName::parse(path), reader)
    } else {
        Err(Error::at(
            path.display(),
            "a workload is opened more than once, so save this stream to a file first",
        ))
    }
}

fn read_folder(path: &Path, reader: &mut Reader) -> Result<(), Error> {
    let profiles = dumped_files(path, PROFILE)?;
    if profiles.is_empty() {
        return Err(Error::at(path.display(), NO_PROFILE));
    }
    profiles.iter().try_for_each(|file| read_bson(&Input::by_name(file), file, reader))
}

fn read_file(file: &FileName, reader: &mut Reader) -> Result<(), Error> {
    let input = if file.role == Role::Bson { Input::by_name(file) } else { Input::by_content(&file.path)? };
    if archive::is_archive(&input) {
        return read_archive(&input, reader);
    }
    let mut head = Vec::new();
    let head_read = input.open()?.take(HEAD_BYTES).read_to_end(&mut head);
    let name = file.path.display().to_string();
    let (source, outcome) = match (Format::of(&head), head_read) {
        (None, Err(cause)) => return Err(input.read_error(Place::Byte(head.len() as u64), cause)),
        (None, Ok(0)) => return Err(Error::at(name, "this is not a workload: the file is empty")),
        (None, Ok(_)) => return Err(Error::at(name, NO_WORKLOAD)),
        (Some(Format::Bson), _) => return read_bson(&input, file, reader),
        (Some(Format::Lines(EvidenceKind::Recording) | Format::Documents(EvidenceKind::Recording)), _) => {
            return recording::read(decode(input.open()?), name, reader);
        }
        (Some(Format::Lines(kind)), _) => {
            let source = reader.begin(name, kind);
            (source, lines::read(decode(input.open()?), source, reader))
        }
        (Some(Format::Documents(kind)), _) => {
            let source = reader.begin(name, kind);
            (source, read_documents(decode(input.open()?), source, reader))
        }
    };
    match outcome {
        Ok(()) => {}
        Err((place, cause)) if cause.raw_os_error().is_some() => return Err(input.read_error(place, cause)),
        Err((place, _)) => reader.tally(source).cut_off(place),
    }
    Ok(())
}

fn read_documents(text: impl Read, source: usize, reader: &mut Reader) -> Result<(), (Place, io::Error)> {
    let is_profile = reader.tally(source).evidence.kind == EvidenceKind::Profile;
    let mut documents = Documents::new(text);
    let mut place = Place::Line(1);
    while let Some(parsed) = documents.next() {
        match parsed {
            Ok(parsed) => {
                place = Place::Line(parsed.line);
                if is_profile {
                    reader.take_profiled(source, &parsed.bson, place);
                } else {
                    json_log::take_record(&parsed.bson, source, place, reader);
                }
            }
            Err(ReadError::Io(cause)) => return Err((place, cause)),
            Err(ReadError::Syntax(error)) if documents.resume() => {
                reader.tally(source).unreadable(Place::Line(error.line), "it is not a whole JSON document");
            }
            Err(ReadError::Syntax(error)) => reader.tally(source).cut_off(Place::Line(error.line)),
        }
    }
    Ok(())
}

fn read_bson(input: &Input, file: &FileName, reader: &mut Reader) -> Result<(), Error> {
    let source = reader.begin(file.path.display().to_string(), EvidenceKind::Profile);
    let suffix = if file.is_gzip { ".gz" } else { "" };
    let metadata = Metadata::read(&file.path.with_file_name(format!("{}.metadata.json{suffix}", file.stem)));
    reader.tally(source).cap = metadata.ok().and_then(|metadata| cap_in(&metadata.description.options));
    let mut frames = Frames::open(input)?;
    while let Some(frame) = frames.next_document().transpose() {
        let Ok((bson, place)) = frame else {
            reader.tally(source).cut_off(frames.place());
            break;
        };
        reader.take_profiled(source, &bson, place);
    }
    Ok(())
}

fn read_archive(input: &Input, reader: &mut Reader) -> Result<(), Error> {
    let (mut archive, listings) = archive::Archive::open(input)?;
    let mut sources = HashMap::new();
    for (namespace, description) in listings.into_iter().filter(|(name, _)| name.collection == PROFILE) {
        let source = reader.begin(format!("{}, {namespace}", input.path.display()), EvidenceKind::Profile);
        reader.tally(source).cap = cap_in(&description.options);
        sources.insert(namespace, source);
    }
    if sources.is_empty() {
        return Err(Error::at(input.path.display(), NO_PROFILE));
    }
    let outcome = archive.for_each_document(|namespace, bson, place| {
        if let Some(&source) = sources.get(namespace) {
            reader.take_profiled(source, bson, place);
        }
    });
    if outcome.is_err() {
        sources.into_values().for_each(|source| reader.tally(source).cut_off(archive.place()));
    }
    Ok(())
}
