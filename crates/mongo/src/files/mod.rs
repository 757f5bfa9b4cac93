//! Sources on disk: dump folders, archives and exports, as they are, packed or piped in.

pub mod archive;
pub mod bundle;
mod compression;
mod csv;
mod dump;
mod export;
pub mod folder;
pub mod foreign;
pub mod frames;
pub mod input;
mod json;
mod layout;
pub mod metadata;
pub mod names;
mod oplog;
pub mod path;
mod slice_writer;
mod spool;
mod unread;

use std::collections::{HashMap, HashSet};
use std::path::Path;

use dynaport_mql::Namespace;

use self::bundle::Bundle;
use self::export::Exports;
use self::folder::Folder;
use self::frames::DocumentReader;
use self::input::Input;
use self::layout::Layout;
use self::names::FileName;
use self::oplog::Oplog;
use self::path::FilePath;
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
        let path = FilePath::resolve(path)?;
        if path.is_dir() { Self::open_folder(&path, 0, catalog) } else { Self::open_file(&path, 0, catalog) }
    }

    /// `nesting` counts the zips and tars that it lies in.
    fn open_folder(top: &FilePath, nesting: usize, catalog: &mut CollectionList) -> Result<Self, Error> {
        let mut claimed = HashSet::new();
        let files = match Layout::find(top, catalog)? {
            Layout::Dump(folder) => {
                let (inputs, oplog) = dump::open_folder(&folder, catalog, &mut claimed)?;
                Self::Dump(inputs, oplog)
            }
            Layout::Exports(folder) => {
                claimed.extend(folder.exports().map(|file| file.path.key()));
                Self::Exports(Exports::of_folder(&folder, catalog)?)
            }
            Layout::Databases(folders) => {
                claimed.extend(folders.iter().flat_map(Folder::exports).map(|file| file.path.key()));
                Self::Exports(Exports::of_databases(&folders, catalog)?)
            }
            Layout::Packed(file) => {
                claimed.insert(file.key());
                Self::open_file(&file, nesting, catalog)?
            }
        };
        unread::note_all(top, &claimed, catalog)?;
        Ok(files)
    }

    fn open_file(path: &FilePath, nesting: usize, catalog: &mut CollectionList) -> Result<Self, Error> {
        let (input, file) = (Input::by_content(path)?, FileName::parse(path));
        if archive::is_archive(&input) {
            return archive::open(&input, catalog).map(|oplog| Self::Archive(input, oplog));
        }
        if let Some(bundle) = Bundle::of(&input) {
            // The one thing that was packed reads as it would have, had it been named itself.
            let root = Folder::list(&bundle.unpack(&input, nesting)?)?;
            return match (&root.files[..], &root.subfolders[..]) {
                ([file], []) => Self::open_file(&file.path, nesting + 1, catalog),
                ([], [folder]) => Self::open_folder(folder, nesting + 1, catalog),
                _ => Self::open_folder(&root.path, nesting + 1, catalog),
            };
        }
        match path.parent().filter(|_| dump::is_dump_file(&file)) {
            Some(parent) => {
                dump::open_file(&file, &parent, catalog).map(|inputs| Self::Dump(inputs, Oplog::default()))
            }
            None => Exports::of_file(&file, catalog).map(Self::Exports),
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

    /// Whether nothing but a default or a folder's name says which database the collection is in.
    pub fn assumes_database(&self, namespace: &Namespace) -> bool {
        matches!(self, Self::Exports(exports) if exports.assumed.contains(namespace))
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
    input.compression.is_none() && collection.kind == CollectionKind::Ordinary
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

fn two_files(namespace: &Namespace, first: &FilePath, second: &FilePath) -> Error {
    Error::BadInput(format!(
        "{} and {} are both for {namespace}; move one of them away",
        first.display(),
        second.display()
    ))
}
