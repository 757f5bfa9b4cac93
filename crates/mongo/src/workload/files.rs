//! Workloads on disk. A file that begins as a workload is read as far as it can be.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::path::Path;

use dynaport_workload::{EvidenceKind, Format, HEAD_BYTES, Reader, TextError};

use super::{PROFILE, cap_in};
use crate::files::frames::DocumentReader;
use crate::files::input::Input;
use crate::files::metadata::Metadata;
use crate::files::names::{FileKind, FileName};
use crate::files::{archive, dumped_files};
use crate::{Error, RecordLocation};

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
    let input =
        if file.role == FileKind::Bson { Input::by_name(file) } else { Input::by_content(&file.path)? };
    if archive::is_archive(&input) {
        return read_archive(&input, reader);
    }
    let mut head = Vec::new();
    let head_read = input.open()?.take(HEAD_BYTES).read_to_end(&mut head);
    let name = file.path.display().to_string();
    match (Format::of(&head), head_read) {
        (None, Err(cause)) => Err(input.read_error(RecordLocation::Byte(head.len() as u64), cause)),
        (None, Ok(0)) => Err(Error::at(name, "this is not a workload: the file is empty")),
        (None, Ok(_)) => Err(Error::at(name, NO_WORKLOAD)),
        (Some(Format::Bson), _) => read_bson(&input, file, reader),
        (Some(Format::Text(format)), _) => {
            format.read(&name, &mut input.open()?, reader).map_err(|error| match error {
                TextError::Io { line, cause } => input.read_error(RecordLocation::Line(line), cause),
                TextError::Recording(problem) => Error::at(name, problem),
            })
        }
    }
}

fn read_bson(input: &Input, file: &FileName, reader: &mut Reader) -> Result<(), Error> {
    let source = reader.begin(file.path.display().to_string(), EvidenceKind::Profile);
    let suffix = if file.is_gzip { ".gz" } else { "" };
    let metadata = Metadata::read(&file.path.with_file_name(format!("{}.metadata.json{suffix}", file.stem)));
    reader.set_cap(source, metadata.ok().and_then(|metadata| cap_in(&metadata.description.options)));
    let mut frames = DocumentReader::open(input)?;
    while let Some(frame) = frames.next_document().transpose() {
        let Ok((bson, location)) = frame else {
            reader.cut_off(source, frames.location().into());
            break;
        };
        reader.take_profiled(source, &bson, location.into());
    }
    Ok(())
}

fn read_archive(input: &Input, reader: &mut Reader) -> Result<(), Error> {
    let (mut archive, listings) = archive::Archive::open(input)?;
    let mut sources = HashMap::new();
    for (namespace, description) in listings.into_iter().filter(|(name, _)| name.collection == PROFILE) {
        let source = reader.begin(format!("{}, {namespace}", input.path.display()), EvidenceKind::Profile);
        reader.set_cap(source, cap_in(&description.options));
        sources.insert(namespace, source);
    }
    if sources.is_empty() {
        return Err(Error::at(input.path.display(), NO_PROFILE));
    }
    let outcome = archive.for_each_document(|namespace, bson, location| {
        if let Some(&source) = sources.get(namespace) {
            reader.take_profiled(source, bson, location.into());
        }
    });
    if outcome.is_err() {
        sources.into_values().for_each(|source| reader.cut_off(source, archive.location().into()));
    }
    Ok(())
}
