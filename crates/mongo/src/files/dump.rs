//! Finds the collections in a folder that mongodump wrote.
//!
//! A root holds a folder for each database. There a collection is `<stem>.bson` and `<stem>.metadata.json`;
//! either may be missing. Before 2.2 there was no metadata, and indexes were in `system.indexes.bson`.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;

use bson::Document;
use dynaport_mql::Namespace;

use super::folder::Folder;
use super::frames::{self, DocumentReader};
use super::input::Input;
use super::metadata::{self, Metadata};
use super::names::{self, DEFAULT_DATABASE, FileKind, FileName};
use super::oplog::Oplog;
use super::path::FilePath;
use super::{Inputs, foreign, two_files};
use crate::catalog::CollectionList;
use crate::collection::CollectionSpec;
use crate::timeseries::{self, BUCKETS_PREFIX};
use crate::{CollectionKind, Error, RecordLocation};

/// Whether this is a root or a database folder.
pub fn is_dump(folder: &Folder) -> Result<bool, Error> {
    Ok(folder.files.iter().any(is_dump_file) || !dump_folders_in(folder)?.is_empty())
}

/// Opens a root or a database folder. The files that are part of the dump go into `taken`.
pub fn open_folder(
    top: &Folder,
    catalog: &mut CollectionList,
    taken: &mut HashSet<PathBuf>,
) -> Result<(Inputs, Oplog), Error> {
    let subfolders = dump_folders_in(top)?;
    let oplog = top.files.iter().find(|file| is_oplog(file, top));
    let is_oplog = |file: &FileName| is_oplog(file, top);

    let mut dump = Dump { catalog, inputs: Inputs::new(), claimed: HashMap::new() };
    let mut take = |folder: &Folder| {
        taken.extend(folder.files.iter().filter(|file| is_dump_file(file)).map(|file| file.path.key()));
    };
    // A root has no metadata of its own.
    if subfolders.is_empty() || top.of_kind(FileKind::Metadata).next().is_some() {
        let stated = dump.catalog.options.database.take();
        dump.add_database(top, stated, |file| !is_oplog(file))?;
        take(top);
        dump.warn_of_oplog_above(top);
    } else {
        for database in &subfolders {
            dump.add_database(database, None, |_| true)?;
            take(database);
        }
    }
    taken.extend(oplog.map(|file| file.path.key()));
    let oplog = oplog.map(|file| Oplog::read(&Input::by_name(file), dump.catalog)).transpose()?;
    Ok((dump.inputs, oplog.unwrap_or_default()))
}

/// Opens the one collection that a file belongs to, with its other file beside it.
pub fn open_file(file: &FileName, parent: &FilePath, catalog: &mut CollectionList) -> Result<Inputs, Error> {
    let mut folder = Folder::list(parent)?;
    if is_oplog(file, &folder) {
        return Err(Error::at(
            file.path.display(),
            "this is a dump's oplog, not a collection; name the dump's folder",
        ));
    }
    let stem = file.stem.strip_prefix(BUCKETS_PREFIX).unwrap_or(&file.stem);
    // The file that was named wins over a packed or unpacked copy of itself.
    folder.files.retain(|other| (&other.stem, other.role) != (&file.stem, file.role));
    folder.files.push(file.clone());
    let mut dump = Dump { catalog, inputs: Inputs::new(), claimed: HashMap::new() };
    let stated = dump.catalog.options.database.take();
    dump.add_database(&folder, stated, |other| {
        other.stem.strip_prefix(BUCKETS_PREFIX).unwrap_or(&other.stem) == stem
    })?;
    dump.warn_of_oplog_above(&folder);
    Ok(dump.inputs)
}

struct Dump<'a> {
    catalog: &'a mut CollectionList,
    inputs: Inputs,
    /// The file that stands for each collection so far.
    claimed: HashMap<Namespace, FilePath>,
}

impl Dump<'_> {
    fn add_database(
        &mut self,
        folder: &Folder,
        stated: Option<String>,
        include: impl Fn(&FileName) -> bool,
    ) -> Result<(), Error> {
        let database = stated.unwrap_or_else(|| self.database_name(folder));
        let mut data = by_stem(&database, folder.of_kind(FileKind::Bson).filter(|file| include(file)))?;
        let described = folder.of_kind(FileKind::Metadata).filter(|file| include(file));
        // A buckets collection is described by the metadata of its time series, so its own metadata is ignored.
        let described = by_stem(&database, described.filter(|file| !file.stem.starts_with(BUCKETS_PREFIX)))?;
        let mut old_indexes = read_system_indexes(folder)?;

        let (has_data, has_metadata) = (!data.is_empty(), !described.is_empty());
        for (stem, file) in described {
            let named = names::collection_of(stem);
            let data_file = data.remove(stem);
            let Metadata { collection, mut description, bson_bytes } =
                match (Metadata::read(&file.path), &named) {
                    (Err(_), Some(name)) if !self.catalog.wants(&Namespace::new(&database, name)) => continue,
                    (metadata, _) => metadata?,
                };
            let name = collection.or(named).ok_or_else(|| name_is_lost(file))?;
            let buckets = data.remove(names::stem_of(&format!("{BUCKETS_PREFIX}{name}")).as_str());
            if description.indexes.is_empty() {
                description.indexes = old_indexes.remove(&name).unwrap_or_default();
            }
            let namespace = Namespace::new(&database, name);
            if self.catalog.selects(&namespace) && description.kind() != CollectionKind::View {
                match (data_file.or(buckets), bson_bytes) {
                    (Some(data_file), Some(bytes)) => require_length(data_file, bytes)?,
                    // mongodump writes a file even for an empty collection. A folder with none holds only definitions.
                    (None, _) if has_data || bson_bytes > Some(0) => self.catalog.note_unread(format!(
                        "the documents of {namespace} are missing; put its .bson file back beside {}, or an empty one",
                        file.path.display()
                    )),
                    _ => {}
                }
            }
            match (data_file, buckets) {
                (Some(first), Some(second)) => return Err(two_files(&namespace, &first.path, &second.path)),
                (data_file, buckets) => self.add(namespace, description, data_file.or(buckets), file)?,
            }
        }
        for (stem, file) in data {
            let name = names::collection_of(stem).ok_or_else(|| name_is_lost(file))?;
            let name = name.strip_prefix(BUCKETS_PREFIX).unwrap_or(&name);
            let indexes = old_indexes.remove(name).unwrap_or_default();
            if has_metadata && indexes.is_empty() && self.catalog.selects(&Namespace::new(&database, name)) {
                let path = file.path.display();
                self.catalog.warn(format!("{path} has no metadata beside it, so its indexes may be lost"));
            }
            self.add(
                Namespace::new(&database, name),
                CollectionSpec { indexes, ..Default::default() },
                Some(file),
                file,
            )?;
        }
        Ok(())
    }

    fn add(
        &mut self,
        namespace: Namespace,
        description: CollectionSpec,
        data: Option<&FileName>,
        named_by: &FileName,
    ) -> Result<(), Error> {
        if !self.catalog.wants(&namespace) {
            if self.catalog.is_system_user_data(&namespace) && data.map_or(Ok(false), holds_documents)? {
                self.catalog.warn_left_out(&namespace);
            }
            return Ok(());
        }
        if named_by.role == FileKind::Metadata && Input::by_content(&named_by.path)?.head(1)?.is_empty() {
            let path = named_by.path.display();
            self.catalog.warn(format!("{path} is empty, so the indexes of {namespace} may be lost"));
        }
        if let Some(earlier) = self.claimed.insert(namespace.clone(), named_by.path.clone()) {
            return Err(two_files(&namespace, &earlier, &named_by.path));
        }
        match (description.kind(), data) {
            (kind, Some(file))
                if kind != CollectionKind::TimeSeries && file.stem.starts_with(BUCKETS_PREFIX) =>
            {
                return Err(Error::at(file.path.display(), timeseries::NO_METADATA));
            }
            (CollectionKind::View, _) => {}
            (_, Some(file)) => {
                self.inputs.insert(namespace.clone(), Input::by_name(file));
            }
            (_, None) => self.catalog.warn(format!(
                "{} has no .bson file beside it, so {namespace} is taken to be empty",
                named_by.path.display()
            )),
        }
        self.catalog.add(namespace, description);
        Ok(())
    }

    /// The folder's name, as for mongorestore, so that renaming it renames the database. But a folder that is called
    /// `dump` or `backup-may` was named for what it is, so there the metadata counts first.
    fn database_name(&mut self, folder: &Folder) -> String {
        let name =
            if folder.path.is_spool_root() { FileName::parse(&folder.path).stem } else { folder.path.name() };
        let is_valid = names::is_database_name(&name);
        if !is_valid || ["dump", "backup"].iter().any(|word| name.to_ascii_lowercase().contains(word)) {
            let described =
                folder.of_kind(FileKind::Metadata).filter_map(|file| Metadata::read(&file.path).ok());
            let recorded =
                HashSet::<String>::from_iter(described.filter_map(|file| Some(file.database()?.into())));
            if let [recorded] = &Vec::from_iter(recorded)[..]
                && *recorded != name
                && names::is_database_name(recorded)
            {
                self.catalog.warn(format!(
                    "the collections in {} are in `{recorded}`, as their metadata says; --db names another database",
                    folder.path.display()
                ));
                return recorded.clone();
            }
        }
        if is_valid {
            return name;
        }
        self.catalog.warn(format!(
            "the folder name `{name}` cannot name a database, so its collections are in `{DEFAULT_DATABASE}`; --db names another"
        ));
        DEFAULT_DATABASE.into()
    }

    fn warn_of_oplog_above(&mut self, database: &Folder) {
        let Some(above) = database.path.parent() else { return };
        let oplogs = ["oplog.bson", "oplog.bson.gz"].map(|name| FileName::parse(&above.join(name)));
        if oplogs.iter().any(|oplog| holds_documents(oplog).unwrap_or(false)) {
            self.catalog.warn("the dump's oplog is not replayed; for that, name the dump's own folder, and select with --ns".into());
        }
    }
}

fn dump_folders_in(folder: &Folder) -> Result<Vec<Folder>, Error> {
    let mut folders = folder.subfolders.iter().map(Folder::list).collect::<Result<Vec<_>, _>>()?;
    // One with nothing but an oplog beside its subfolders is itself a root.
    let is_database = |folder: &Folder| {
        let is_oplog_of_root = |file| !folder.subfolders.is_empty() && is_oplog(file, folder);
        folder.files.iter().any(|file| is_dump_file(file) && !is_oplog_of_root(file))
    };
    folders.retain(|folder| is_database(folder) && foreign::of_folder(folder).is_none());
    Ok(folders)
}

pub fn is_dump_file(file: &FileName) -> bool {
    matches!(file.role, FileKind::Bson | FileKind::Metadata)
}

/// A collection that happens to be called `oplog` has metadata.
fn is_oplog(file: &FileName, folder: &Folder) -> bool {
    (file.role, file.stem.as_str()) == (FileKind::Bson, "oplog")
        && !folder.of_kind(FileKind::Metadata).any(|metadata| metadata.stem == file.stem)
}

/// Only the recorded length can reveal a file that was cut between two documents. A compressed one has its own check.
fn require_length(file: &FileName, bytes: u64) -> Result<(), Error> {
    let found = file.path.open()?.size();
    if file.compression.is_some() || found >= bytes {
        return Ok(());
    }
    Err(Input::by_name(file)
        .truncated(RecordLocation::Byte(found), format!("its metadata says that it had {bytes} bytes")))
}

fn holds_documents(file: &FileName) -> Result<bool, Error> {
    Ok(!Input::by_name(file).head(1)?.is_empty())
}

fn name_is_lost(file: &FileName) -> Error {
    let problem = "mongodump shortened this name, and no metadata holds the full one; put back the \
                   .metadata.json file or rename this one";
    Error::at(file.path.display(), problem)
}

fn by_stem<'a>(
    database: &str,
    files: impl Iterator<Item = &'a FileName>,
) -> Result<BTreeMap<&'a str, &'a FileName>, Error> {
    let mut stems = BTreeMap::new();
    for file in files {
        match stems.entry(file.stem.as_str()) {
            Entry::Vacant(entry) => entry.insert(file),
            Entry::Occupied(earlier) => {
                return Err(two_files(
                    &Namespace::new(database, &file.stem),
                    &earlier.get().path,
                    &file.path,
                ));
            }
        };
    }
    Ok(stems)
}

/// The indexes in `system.indexes.bson`, by collection.
fn read_system_indexes(folder: &Folder) -> Result<HashMap<String, Vec<Document>>, Error> {
    let mut indexes: HashMap<String, Vec<Document>> = HashMap::new();
    let Some(file) = folder.of_kind(FileKind::Bson).find(|file| file.stem == "system.indexes") else {
        return Ok(indexes);
    };
    let input = Input::by_name(file);
    let mut frames = DocumentReader::open(&input)?;
    while let Some((bytes, location)) = frames.next_document()? {
        let spec = frames::parse(&bytes).and_then(|spec| metadata::index_spec(spec.into()));
        let spec = spec.map_err(|problem| input.damaged(location, problem))?;
        // The folder may have been renamed, so only the collection's part of `ns` counts.
        let namespace = spec.get_str("ns").unwrap_or_default().parse::<Namespace>();
        let namespace = namespace.map_err(|_| input.damaged(location, "an index names no collection"))?;
        indexes.entry(namespace.collection).or_default().push(spec);
    }
    Ok(indexes)
}
