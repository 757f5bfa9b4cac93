//! Sources on disk: dump folders, archives and JSON exports.

pub mod archive;
mod dump;
mod export;
pub mod frames;
pub mod input;
pub mod metadata;
pub mod names;
mod oplog;
mod slice_writer;
mod unread;

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use dynaport_mql::Namespace;

use self::export::Exports;
use self::frames::DocumentReader;
use self::input::Input;
use self::names::{FileKind, FileName};
use self::oplog::Oplog;
use self::slice_writer::{ReadStop, SliceWriter};
use crate::catalog::CollectionList;
use crate::source::{BatchSender, SliceRead};
use crate::{Collection, CollectionKind, Error, ReadScope, RecordLocation};

pub enum Files {
    /// One file holds every collection.
    Archive(Input, Oplog),
    /// A collection has a file of its own, or none if it is empty or a view.
    Dump(Inputs, Oplog),
    Exports(Exports),
}

type Inputs = HashMap<Namespace, Input>;

impl Files {
    pub fn open(path: &Path, catalog: &mut CollectionList) -> Result<Self, Error> {
        let kind = fs::metadata(path).map_err(|cause| Error::unreadable(path, cause))?;
        if kind.is_dir() {
            Self::open_folder(path, catalog)
        } else if kind.is_file() {
            Self::open_file(path, catalog)
        } else {
            Err(Error::at(
                path.display(),
                "a source is read more than once, so save this stream to a file first",
            ))
        }
    }

    fn open_folder(path: &Path, catalog: &mut CollectionList) -> Result<Self, Error> {
        let (folder, mut claimed) = (Folder::list(path)?, HashSet::new());
        if let Some((inputs, oplog)) = dump::open_folder(&folder, catalog, &mut claimed)? {
            unread::note_all(&folder, &claimed, catalog)?;
            return Ok(Self::Dump(inputs, oplog));
        }
        let exports = Vec::from_iter(folder.of_kind(FileKind::Json));
        if exports.is_empty() {
            if let Some(file) = folder.of_kind(FileKind::Csv).next() {
                return Err(Error::at(file.path.display(), export::NO_CSV));
            }
            let problem = "there is no dump or JSON export in this folder; name the folder that mongodump \
                           wrote, one of its database folders, or an archive file";
            return Err(Error::at(path.display(), problem));
        }
        claimed.extend(exports.iter().map(|file| file.path.clone()));
        unread::note_all(&folder, &claimed, catalog)?;
        Exports::open(&exports, catalog).map(Self::Exports)
    }

    fn open_file(path: &Path, catalog: &mut CollectionList) -> Result<Self, Error> {
        let input = Input::by_content(path)?;
        let file = FileName::parse(path);
        match file.role {
            _ if archive::is_archive(&input) => {
                archive::open(&input, catalog).map(|oplog| Self::Archive(input, oplog))
            }
            FileKind::Bson | FileKind::Metadata => {
                dump::open_file(&file, catalog).map(|inputs| Self::Dump(inputs, Oplog::default()))
            }
            FileKind::Json => Exports::open(&[&file], catalog).map(Self::Exports),
            FileKind::Csv => Err(Error::at(path.display(), export::NO_CSV)),
            FileKind::Archive | FileKind::Prelude | FileKind::Other => {
                let problem = "this is not a mongodump archive, and its name does not end in .bson, .json, \
                               .jsonl or .ndjson (with or without .gz)";
                Err(Error::at(path.display(), problem))
            }
        }
    }

    pub fn read(&self, requests: Vec<SliceRead>, sender: &BatchSender) -> Result<(), Error> {
        let slice_writers = requests.into_iter().map(|request| {
            let overlay = self.oplog().and_then(|oplog| oplog.overlay(&request.collection.namespace));
            SliceWriter::new(request, overlay, sender)
        });
        let slice_writers = slice_writers.collect::<Result<Vec<_>, _>>()?;
        let outcome = match self {
            Self::Archive(input, _) => archive::read(input, slice_writers),
            Self::Dump(inputs, _) => read_each(inputs, slice_writers, read_bson),
            Self::Exports(exports) => read_each(&exports.inputs, slice_writers, |input, slice_writer| {
                exports.read(input, slice_writer)
            }),
        };
        match outcome {
            Ok(()) | Err(ReadStop::Abandoned) => Ok(()),
            Err(ReadStop::Failed(error)) => Err(error),
        }
    }

    pub fn reach(&self, collection: &Collection) -> ReadScope {
        match self {
            Self::Archive(..) => ReadScope::WholeSource,
            Self::Dump(inputs, _)
                if inputs.get(&collection.namespace).is_some_and(|input| can_seek(input, collection)) =>
            {
                ReadScope::Direct
            }
            Self::Dump(..) | Self::Exports(_) => ReadScope::WholeFile,
        }
    }

    pub fn locate(&self, namespace: &Namespace, location: RecordLocation) -> Option<String> {
        match (self, location) {
            (_, RecordLocation::Oplog(byte)) => self.oplog()?.locate(byte),
            (Self::Archive(input, _), _) => Some(input.locate(location)),
            (Self::Dump(inputs, _) | Self::Exports(Exports { inputs, .. }), _) => {
                Some(inputs.get(namespace)?.locate(location))
            }
        }
    }

    /// What reading has had to guess so far.
    pub fn guesses(&self) -> Vec<String> {
        if let Self::Exports(exports) = self { exports.guesses() } else { Vec::new() }
    }

    fn oplog(&self) -> Option<&Oplog> {
        match self {
            Self::Archive(_, oplog) | Self::Dump(_, oplog) => Some(oplog),
            Self::Exports(_) => None,
        }
    }
}

fn read_each(
    inputs: &Inputs,
    slice_writers: Vec<SliceWriter>,
    read: impl Fn(&Input, &mut SliceWriter) -> Result<(), ReadStop>,
) -> Result<(), ReadStop> {
    for mut slice_writer in slice_writers {
        if let Some(input) = inputs.get(&slice_writer.collection().namespace) {
            read(input, &mut slice_writer)?;
        }
        slice_writer.finish()?;
    }
    Ok(())
}

fn can_seek(input: &Input, collection: &Collection) -> bool {
    !input.is_gzip && collection.kind == CollectionKind::Ordinary
}

fn read_bson(input: &Input, slice_writer: &mut SliceWriter) -> Result<(), ReadStop> {
    let byte = if can_seek(input, slice_writer.collection()) { slice_writer.skip_to_range() } else { 0 };
    let mut frames = DocumentReader::open_at(input, byte)?;
    while !slice_writer.is_past_range()
        && let Some((document, location)) = frames.next_document()?
    {
        slice_writer.push(document, input, location)?;
    }
    Ok(())
}

/// The `.bson` files of every collection of that name, in a dump's root or in one of its database folders.
pub fn dumped_files(path: &Path, collection: &str) -> Result<Vec<FileName>, Error> {
    let top = Folder::list(path)?;
    let mut files = top.files;
    for database in &top.subfolders {
        files.extend(Folder::list(database)?.files);
    }
    let stem = names::stem_of(collection);
    files.retain(|file| file.role == FileKind::Bson && file.stem == stem);
    Ok(files)
}

fn two_files(namespace: &Namespace, first: &Path, second: &Path) -> Error {
    Error::BadInput(format!(
        "{} and {} are both for {namespace}; move one of them away",
        first.display(),
        second.display()
    ))
}

/// The contents of a folder, sorted by name.
struct Folder {
    path: PathBuf,
    files: Vec<FileName>,
    subfolders: Vec<PathBuf>,
}

impl Folder {
    fn list(path: &Path) -> Result<Self, Error> {
        let entries = fs::read_dir(path).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
        let mut paths: Vec<PathBuf> = entries.map_err(|cause| Error::unreadable(path, cause))?;
        paths.retain(|path| !names::is_clutter(path));
        paths.sort();
        let (subfolders, files): (Vec<_>, Vec<_>) = paths.into_iter().partition(|path| path.is_dir());
        Ok(Self {
            path: path.into(),
            files: files.iter().map(|path| FileName::parse(path)).collect(),
            subfolders,
        })
    }

    fn of_kind(&self, role: FileKind) -> impl Iterator<Item = &FileName> {
        self.files.iter().filter(move |file| file.role == role)
    }
}
