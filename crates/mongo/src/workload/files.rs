//! Workloads on disk. A file that begins as a workload is read as far as it can be.

use std::collections::HashMap;
use std::io::Read;
use std::path::Path;

use dynaport_workload::{EvidenceKind, Format, HEAD_BYTES, Reader, TextError, skip_hole};

use super::{PROFILE, cap_in};
use crate::files::bundle::Bundle;
use crate::files::folder::Folder;
use crate::files::frames::DocumentReader;
use crate::files::input::Input;
use crate::files::metadata::Metadata;
use crate::files::names::{FileKind, FileName};
use crate::files::path::FilePath;
use crate::files::{archive, foreign};
use crate::{Error, RecordLocation};

const NO_WORKLOAD: &str = "this is not a workload; name an export or a dump of `system.profile`, a log of \
                           MongoDB 2.6 or later, a .toml of queries, or a server's URI";
const NO_PROFILE: &str = "there is no log or dumped profile in it; mongodump leaves that out unless it is run \
                          with `--db NAME --collection system.profile`";

/// How many of the files that were passed over a message names.
const EXAMPLES: usize = 5;

/// Whether a file was a workload. That it was not is an error only if the user named it, and not just its folder.
type Verdict = Result<(), Error>;

pub fn read(path: &Path, reader: &mut Reader) -> Result<(), Error> {
    let path = FilePath::resolve(path)?;
    if path.is_dir() {
        read_folder(&path, 0, reader)?
    } else {
        read_file(&FileName::parse(&path), 0, reader)?
    }
}

/// Reads every workload at any depth, such as rotated logs. `nesting` counts the zips and tars that it lies in.
fn read_folder(path: &FilePath, nesting: usize, reader: &mut Reader) -> Result<Verdict, Error> {
    // mongod keeps its metrics beside its log.
    let folders = Folder::walk(path, &|folder| folder.name() == "diagnostic.data")?;
    let is_candidate = |file: &&FileName| match file.role {
        FileKind::Bson => file.stem == PROFILE,
        FileKind::Metadata | FileKind::Prelude => false,
        _ => file.path.size() != Some(0),
    };
    let files = Vec::from_iter(folders.iter().flat_map(|folder| &folder.files).filter(is_candidate));
    if files.len() > 1 {
        reader.expect_overlaps();
    }
    let (first, mut passed_over) = (reader.sources(), Vec::new());
    for file in files {
        if file.path.size().is_none() || read_file(file, nesting, reader)?.is_err() {
            passed_over.push(format!("`{}`", file.path.name()));
        }
    }
    if reader.sources() == first {
        return Ok(Err(Error::at(path.display(), NO_PROFILE)));
    }
    reader.join_since(first);
    if !passed_over.is_empty() {
        let (shown, rest) = passed_over.split_at(passed_over.len().min(EXAMPLES));
        let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
        reader.evidence(first).gaps.push(format!(
            "Beside it, no log or profile was found in {}{more}; give such a file to --workload by itself to see why.",
            shown.join(", ")
        ));
    }
    Ok(Ok(()))
}

fn read_file(file: &FileName, nesting: usize, reader: &mut Reader) -> Result<Verdict, Error> {
    let input =
        if file.role == FileKind::Bson { Input::by_name(file) } else { Input::by_content(&file.path)? };
    if archive::is_archive(&input) {
        return read_archive(&input, reader);
    }
    if let Some(bundle) = Bundle::of(&input) {
        return match bundle.unpack(&input, nesting) {
            Ok(root) => read_folder(&root, nesting + 1, reader),
            Err(error) if file.role != FileKind::Bundle && error.is_bad_input() => Ok(Err(error)),
            Err(error) => Err(error),
        };
    }
    let mut head = Vec::new();
    let head_read = skip_hole(input.open()?).and_then(|bytes| bytes.take(HEAD_BYTES).read_to_end(&mut head));
    let name = file.path.display().to_string();
    let format = match (Format::of(&head), head_read) {
        (Some(Format::Bson), _) => return read_bson(&input, file, reader).map(Ok),
        (Some(Format::Text(format)), _) => format,
        (None, Err(cause)) => {
            return Ok(Err(input.read_error(RecordLocation::Byte(head.len() as u64), cause)));
        }
        (None, Ok(0)) => return Ok(Err(Error::at(name, "this is not a workload: the file is empty"))),
        (None, Ok(_)) => {
            return Ok(Err(foreign::refusal(&input).unwrap_or_else(|| Error::at(name, NO_WORKLOAD))));
        }
    };
    let mut bytes =
        skip_hole(input.open()?).map_err(|cause| input.read_error(RecordLocation::Byte(0), cause))?;
    format.read(&name, &mut bytes, reader).map(Ok).map_err(|error| match error {
        TextError::Io { line, cause } => input.read_error(RecordLocation::Line(line), cause),
        TextError::Recording(problem) => Error::at(name, problem),
    })
}

fn read_bson(input: &Input, file: &FileName, reader: &mut Reader) -> Result<(), Error> {
    let source = reader.begin(file.path.display().to_string(), EvidenceKind::Profile);
    reader.set_cap(source, cap_beside(file));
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

fn cap_beside(file: &FileName) -> Option<u64> {
    let folder = Folder::list(&file.path.parent()?).ok()?;
    let metadata = folder.of_kind(FileKind::Metadata).find(|metadata| metadata.stem == file.stem)?;
    cap_in(&Metadata::read(&metadata.path).ok()?.description.options)
}

fn read_archive(input: &Input, reader: &mut Reader) -> Result<Verdict, Error> {
    let (mut archive, listings) = archive::Archive::open(input)?;
    let mut sources = HashMap::new();
    for (namespace, description) in listings.into_iter().filter(|(name, _)| name.collection == PROFILE) {
        let source = reader.begin(format!("{}, {namespace}", input.path.display()), EvidenceKind::Profile);
        reader.set_cap(source, cap_in(&description.options));
        sources.insert(namespace, source);
    }
    if sources.is_empty() {
        return Ok(Err(Error::at(input.path.display(), NO_PROFILE)));
    }
    let outcome = archive.for_each_document(|namespace, bson, location| {
        if let Some(&source) = sources.get(namespace) {
            reader.take_profiled(source, bson, location.into());
        }
    });
    if outcome.is_err() {
        sources.into_values().for_each(|source| reader.cut_off(source, archive.location().into()));
    }
    Ok(Ok(()))
}
