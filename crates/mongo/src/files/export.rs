//! Exports: one file for each collection, with no indexes or options.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::io::Read;

use dynaport_mql::Namespace;
use dynaport_mql::raw::Doc;

use super::csv::CsvFile;
use super::folder::Folder;
use super::frames::DocumentReader;
use super::input::{Input, decode};
use super::json::JsonFile;
use super::names::{self, DEFAULT_DATABASE, FileKind, FileName};
use super::slice_writer::{ReadStop, SliceWriter};
use super::{Inputs, foreign, read_bson, two_files};
use crate::catalog::CollectionList;
use crate::collection::CollectionSpec;
use crate::{Error, FileType};

const UNKNOWN: &str =
    "this is not a dump, an archive or JSON; if it is a table, give --type csv or --type tsv";

#[derive(Default)]
pub struct Exports {
    pub inputs: Inputs,
    formats: BTreeMap<Namespace, Format>,
    /// Those whose database neither the user nor the file's name gave.
    pub assumed: BTreeSet<Namespace>,
}

enum Format {
    Json(JsonFile),
    Csv(CsvFile),
    /// As `mongodump --out -` writes it.
    Bson,
}

impl Exports {
    /// A file of any name, as for mongoimport, or a stream.
    pub fn of_file(file: &FileName, catalog: &mut CollectionList) -> Result<Self, Error> {
        let (database, collection) = (catalog.options.database.take(), catalog.options.collection.take());
        let stem = match file.stem.rsplit_once('.') {
            Some((stem, _)) if file.role == FileKind::Other && !stem.is_empty() => stem,
            _ => &file.stem,
        };
        // The other half of a GridFS bucket may lie beside it.
        let may_be_gridfs = stem.ends_with(".files") || stem.ends_with(".chunks");
        let folder =
            file.path.parent().filter(|_| may_be_gridfs).and_then(|parent| Folder::list(&parent).ok());
        let named = name(stem, database.as_deref(), &folder.as_ref().map(stems_in).unwrap_or_default());
        let mut exports = Self::default();
        let is_assumed = named.is_none();
        let mut namespace = named.unwrap_or_else(|| Namespace::new(DEFAULT_DATABASE, stem));
        namespace.collection = collection.unwrap_or(namespace.collection);
        exports.add(file, namespace, is_assumed, catalog)?;
        Ok(exports)
    }

    pub fn of_folder(folder: &Folder, catalog: &mut CollectionList) -> Result<Self, Error> {
        let (mut exports, database, stems) =
            (Self::default(), catalog.options.database.take(), stems_in(folder));
        for file in folder.exports() {
            let named = name(&file.stem, database.as_deref(), &stems);
            let is_assumed = named.is_none();
            let namespace = named.unwrap_or_else(|| Namespace::new(DEFAULT_DATABASE, &file.stem));
            exports.add(file, namespace, is_assumed, catalog)?;
        }
        Ok(exports)
    }

    /// Each folder is named for its database, unless every file in it names its own.
    pub fn of_databases(folders: &[Folder], catalog: &mut CollectionList) -> Result<Self, Error> {
        if let [only] = folders
            && catalog.options.database.is_some()
        {
            return Self::of_folder(only, catalog);
        }
        let mut exports = Self::default();
        for folder in folders {
            let (stems, folder_name) = (stems_in(folder), folder.path.name());
            let are_qualified = stems.iter().all(|stem| name(stem, None, &stems).is_some());
            let database = Some(&*folder_name).filter(|name| !are_qualified && names::is_database_name(name));
            for file in folder.exports() {
                let namespace = name(&file.stem, database, &stems);
                let namespace = namespace.unwrap_or_else(|| Namespace::new(DEFAULT_DATABASE, &file.stem));
                exports.add(file, namespace, !are_qualified, catalog)?;
            }
        }
        Ok(exports)
    }

    fn add(
        &mut self,
        file: &FileName,
        namespace: Namespace,
        is_assumed: bool,
        catalog: &mut CollectionList,
    ) -> Result<(), Error> {
        if namespace.is_internal() && catalog.is_selected(&namespace) {
            catalog.warn_left_out(&namespace);
        }
        if !catalog.wants(&namespace) {
            return Ok(());
        }
        let input = Input::by_content(&file.path)?;
        if let Some(earlier) = self.inputs.insert(namespace.clone(), input.clone()) {
            return Err(two_files(&namespace, &earlier.path, &file.path));
        }
        if input.head(1)?.is_empty() {
            catalog.warn(format!("{} is empty, as a failed export would leave it", file.path.display()));
        }
        self.formats.insert(namespace.clone(), Format::of(&input, file, catalog)?);
        self.assumed.extend(is_assumed.then(|| namespace.clone()));
        catalog.add(namespace, CollectionSpec::default());
        Ok(())
    }

    pub fn read(&self, input: &Input, slice_writer: &mut SliceWriter) -> Result<(), ReadStop> {
        match &self.formats[&slice_writer.collection().namespace] {
            Format::Json(file) => file.read(slice_writer),
            Format::Csv(file) => file.read(slice_writer),
            Format::Bson => read_bson(input, slice_writer),
        }
    }

    pub fn guesses(&self) -> Vec<String> {
        let of_file =
            |format: &Format| if let Format::Json(file) = format { file.guesses() } else { Vec::new() };
        self.formats.values().flat_map(of_file).collect()
    }
}

impl Format {
    fn of(input: &Input, file: &FileName, catalog: &mut CollectionList) -> Result<Self, Error> {
        let is_named = matches!(file.role, FileKind::Json | FileKind::Csv | FileKind::Tsv);
        if !is_named && begins_like_bson(input) {
            return Ok(Self::Bson);
        }
        foreign::refusal(input).map_or(Ok(()), Err)?;
        let file_type = match (catalog.options.file_type, file.role) {
            (Some(stated), _) => stated,
            (None, FileKind::Csv) => FileType::Csv,
            (None, FileKind::Tsv) => FileType::Tsv,
            (None, FileKind::Json) => FileType::Json,
            (None, _) if begins_like_json(input) => FileType::Json,
            (None, FileKind::Archive | FileKind::Bundle) => {
                let problem = "it does not begin as its name says that it should; copy or dump it again, or \
                               unpack it first if `tar -tf` can list it";
                return Err(Error::at(input.path.display(), problem));
            }
            (None, _) => return Err(Error::at(input.path.display(), UNKNOWN)),
        };
        Ok(match file_type {
            FileType::Json => Self::Json(JsonFile::new(input.clone(), catalog.options.json_dialect)),
            FileType::Csv | FileType::Tsv => Self::Csv(CsvFile::open(input.clone(), file_type, catalog)?),
        })
    }
}

pub fn begins_like_json(input: &Input) -> bool {
    let mut text = Vec::new();
    let _ = decode(&input.head(1024).unwrap_or_default()[..]).read_to_end(&mut text);
    text.iter().find(|byte| !byte.is_ascii_whitespace() && **byte != b'[') == Some(&b'{')
}

fn begins_like_bson(input: &Input) -> bool {
    let first = DocumentReader::open(input).and_then(|mut documents| documents.next_document());
    first.ok().flatten().is_some_and(|(bytes, _)| Doc::parse(&bytes).is_ok())
}

fn stems_in(folder: &Folder) -> HashSet<&str> {
    folder.exports().map(|file| &*file.stem).collect()
}

/// The collection of a file that lies among these `stems`. `None` if nothing names its database.
fn name(stem: &str, database: Option<&str>, stems: &HashSet<&str>) -> Option<Namespace> {
    let own = qualified(stem).filter(|own| !is_gridfs(own, stems));
    match database {
        Some(database) => own.filter(|own| own.database == database).or(Some(Namespace::new(database, stem))),
        None => own,
    }
}

/// Whether `photos.files` is a collection of the GridFS bucket `photos`, and not `files` in a database of that name.
fn is_gridfs(Namespace { database: bucket, collection }: &Namespace, stems: &HashSet<&str>) -> bool {
    let has_just_the_pair = || {
        let with_prefix = stems.iter().filter_map(|stem| stem.strip_prefix(bucket)?.strip_prefix('.'));
        BTreeSet::from_iter(with_prefix) == BTreeSet::from(["chunks", "files"])
    };
    matches!(&**collection, "files" | "chunks") && (bucket == "fs" || has_just_the_pair())
}

/// `shop.orders`, as Compass names an export.
pub fn qualified(stem: &str) -> Option<Namespace> {
    stem.parse().ok().filter(|namespace: &Namespace| names::is_database_name(&namespace.database))
}
