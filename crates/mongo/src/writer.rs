//! Writes a folder that mongorestore loads.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use bson::{Document, doc};
use dynaport_mql::json;
use dynaport_mql::raw::Doc;

use crate::files::metadata::BSON_BYTES;
use crate::files::names;
use crate::{Collection, CollectionKind, Error, legacy};

const BUFFER_BYTES: usize = 256 * 1024;

/// Writes a dump in mongodump's layout. It replaces the files of the collections that it is given, and leaves
/// any others alone.
#[derive(Debug)]
pub struct DumpWriter {
    root: PathBuf,
    /// The metadata files so far, as the file system spells them.
    written: Mutex<HashSet<PathBuf>>,
}

/// The documents of one collection. They take the name `.bson` only in [`Self::finish`], so an interrupted
/// export never leaves a file that passes for a whole collection.
#[derive(Debug)]
pub struct CollectionWriter {
    metadata: MetadataFile,
    /// A view has none.
    data: Option<DataFile>,
    documents: u64,
    bytes: u64,
}

impl DumpWriter {
    pub fn create(root: &Path) -> Result<Self, Error> {
        fs::create_dir_all(root).map_err(|cause| Error::unwritable(root, cause))?;
        Ok(Self { root: root.into(), written: Mutex::default() })
    }

    /// Writes the metadata, and starts the file of documents.
    pub fn collection(&self, collection: &Collection) -> Result<CollectionWriter, Error> {
        let folder = self.root.join(names::folder_of(&collection.namespace.database));
        fs::create_dir_all(&folder).map_err(|cause| Error::unwritable(&folder, cause))?;
        let stem = names::stem_of(&collection.namespace.collection);
        let path = |extension: &str| folder.join(format!("{stem}.{extension}"));

        let metadata = MetadataFile {
            path: path("metadata.json"),
            collection: restorable(collection).0,
            bson_bytes: None,
        };
        self.reserve_path(&metadata.path)?;
        metadata.write()?;
        let data = (collection.kind != CollectionKind::View).then(|| DataFile::create(path("bson")));
        Ok(CollectionWriter { metadata, data: data.transpose()?, documents: 0, bytes: 0 })
    }

    /// What the dump leaves out of this collection, or changes, so that a current MongoDB accepts it.
    pub fn notes(&self, collection: &Collection) -> Vec<String> {
        restorable(collection).1.iter().map(|note| format!("{}: {note}", collection.namespace)).collect()
    }

    /// Refuses a path that is already written. Where the file system ignores case, `Users` would replace `users`.
    fn reserve_path(&self, path: &Path) -> Result<(), Error> {
        let touched = File::options().append(true).create(true).open(path);
        let actual =
            touched.and_then(|_| path.canonicalize()).map_err(|cause| Error::unwritable(path, cause))?;
        if self.written.lock().unwrap_or_else(PoisonError::into_inner).insert(actual) {
            return Ok(());
        }
        let clash =
            "two collections share this file; export to a file system that tells upper case from lower";
        Err(Error::unwritable(path, io::Error::other(clash)))
    }
}

impl CollectionWriter {
    pub fn write(&mut self, document: &[u8]) -> Result<(), Error> {
        let Some(data) = &mut self.data else {
            return Err(Error::Failed(format!(
                "{} is a view and holds no documents",
                self.metadata.collection.namespace
            )));
        };
        self.documents += 1;
        self.bytes += document.len() as u64;
        data.file.write_all(document).map_err(|cause| Error::unwritable(&data.partial, cause))
    }

    pub fn finish(mut self) -> Result<(), Error> {
        // A capped collection that has outgrown its cap would shed documents while it is being restored.
        for (limit, needed) in [("size", self.bytes), ("max", self.documents)] {
            let Collection { namespace, options, .. } = &mut self.metadata.collection;
            if options.get(limit).and_then(legacy::number).is_some_and(|cap| cap > 0.0 && cap < needed as f64)
            {
                tracing::warn!(
                    "{namespace}: the cap `{limit}` is raised to {needed}, to hold every document"
                );
                options.insert(limit, needed as i64);
            }
        }
        self.metadata.bson_bytes = self.data.is_some().then_some(self.bytes);
        self.metadata.write()?;
        self.data.map_or(Ok(()), DataFile::publish)
    }
}

#[derive(Debug)]
struct DataFile {
    file: BufWriter<File>,
    partial: PathBuf,
    path: PathBuf,
}

impl DataFile {
    fn create(path: PathBuf) -> Result<Self, Error> {
        let partial = path.with_added_extension("partial");
        let file = File::create(&partial).map_err(|cause| Error::unwritable(&partial, cause))?;
        Ok(Self { file: BufWriter::with_capacity(BUFFER_BYTES, file), partial, path })
    }

    fn publish(mut self) -> Result<(), Error> {
        let synced = self.file.flush().and_then(|()| self.file.get_ref().sync_all());
        synced
            .and_then(|()| fs::rename(&self.partial, &self.path))
            .map_err(|cause| Error::unwritable(&self.path, cause))
    }
}

#[derive(Debug)]
struct MetadataFile {
    path: PathBuf,
    collection: Collection,
    /// Known once the documents are written.
    bson_bytes: Option<u64>,
}

impl MetadataFile {
    fn write(&self) -> Result<(), Error> {
        let Collection { namespace, kind, options, indexes, uuid, .. } = &self.collection;
        let is_view = *kind == CollectionKind::View;
        let id_index = (!is_view && !options.contains_key("clusteredIndex")).then(|| id_index(options));
        let mut metadata = doc! {
            "options": options,
            "indexes": Vec::from_iter(id_index.iter().chain(indexes)),
            "collectionName": &namespace.collection,
            "type": if is_view { "view" } else { "collection" },
        };
        if let Some(uuid) = uuid {
            metadata.insert("uuid", uuid);
        }
        if let Some(bytes) = self.bson_bytes {
            metadata.insert(BSON_BYTES, bytes.cast_signed());
        }
        let write = || {
            let bytes = metadata.to_vec().map_err(io::Error::other)?;
            fs::write(&self.path, json::to_canonical(Doc::parse(&bytes).map_err(io::Error::other)?.into()))
        };
        write().map_err(|cause| Error::unwritable(&self.path, cause))
    }
}

fn id_index(options: &Document) -> Document {
    let mut index = doc! { "v": 2, "key": { "_id": 1 }, "name": dynaport_mql::ID_INDEX };
    if let Some(collation) = options.get("collation") {
        index.insert("collation", collation);
    }
    index
}

/// The collection as a current MongoDB accepts it, and a note for each change.
fn restorable(original: &Collection) -> (Collection, Vec<String>) {
    let mut collection = original.clone();
    let mut notes = Vec::new();
    let folder = names::folder_of(&collection.namespace.database);
    if folder != collection.namespace.database {
        notes.push(format!("MongoDB does not allow this database name, so it is written as `{folder}`"));
    }
    if collection.kind == CollectionKind::TimeSeries {
        notes.push("the time series is written as an ordinary collection of its measurements".into());
        collection.options.remove("timeseries");
        collection.options.remove("clusteredIndex");
        if collection.options.remove("expireAfterSeconds").is_some() {
            notes.push("its measurements no longer expire; create a TTL index after restoring".into());
        }
    }
    if collection.options.contains_key("capped") {
        notes.push("the capped collection's documents are not in their order of insertion".into());
    }
    for index in collection.indexes.extract_if(.., |index| is_geo_haystack(index)) {
        notes.push(format!(
            "index {} is left out, because MongoDB 5.0 removed geoHaystack",
            legacy::name(&index)
        ));
    }
    (collection, notes)
}

fn is_geo_haystack(index: &Document) -> bool {
    index.get_document("key").is_ok_and(|key| key.values().any(|kind| kind.as_str() == Some("geoHaystack")))
}
