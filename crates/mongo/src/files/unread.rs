//! Finds the data files in a source's folder that are not read.
//!
//! A file counts as data unless it is known to be something else, so that unknown formats are reported too.

use std::collections::HashSet;
use std::path::PathBuf;

use dynaport_mql::Namespace;

use super::folder::Folder;
use super::input::Input;
use super::names::{self, DEFAULT_DATABASE, FileKind, FileName};
use super::path::FilePath;
use super::{archive, export, foreign};
use crate::Error;
use crate::catalog::CollectionList;

/// Notes, scripts, settings, logs and checksums, by their extension or else their whole name.
const NOT_DATA: &[&str] = &[
    "asc",
    "bat",
    "cmd",
    "conf",
    "dockerfile",
    "ds_store",
    "gitattributes",
    "gitignore",
    "gitkeep",
    "html",
    "ini",
    "js",
    "license",
    "log",
    "makefile",
    "md",
    "md5",
    "md5sums",
    "mjs",
    "ps1",
    "py",
    "readme",
    "rst",
    "sh",
    "sha1",
    "sha256",
    "sha256sums",
    "sig",
    "toml",
    "txt",
    "yaml",
    "yml",
];

/// A file with one of these in its name holds one collection, however it is packed.
const OF_ONE_COLLECTION: [&str; 6] = [".bson", ".metadata.json", ".json", ".ndjson", ".csv", ".tsv"];

/// Notes each data file in the folder, at any depth, but for those that the reader has `claimed`.
pub fn note_all(
    top: &FilePath,
    claimed: &HashSet<PathBuf>,
    catalog: &mut CollectionList,
) -> Result<(), Error> {
    let folders = Folder::walk(top, &|folder| folder.on_disk().is_some_and(|path| catalog.is_output(&path)))?;
    for file in folders.iter().flat_map(|folder| &folder.files) {
        if !claimed.contains(&file.path.key()) && may_be_selected(&file.path, catalog) && is_data(file) {
            catalog.note_unread(format!("{} is not read; {}", file.path.display(), remedy(file)));
        }
    }
    Ok(())
}

fn is_data(file: &FileName) -> bool {
    let name = file.stem.to_ascii_lowercase();
    let extension = name.rsplit('.').next().unwrap_or_default();
    match file.role {
        FileKind::Prelude => false,
        _ if file.path.size() == Some(0) => false,
        // mongoexport and mongodump write to any name that they are given.
        FileKind::Other if extension == "txt" => begins_like_data(&file.path),
        FileKind::Other => !NOT_DATA.contains(&extension) && name != "thumbs.db",
        _ => true,
    }
}

fn begins_like_data(path: &FilePath) -> bool {
    opened(path).is_none_or(|input| archive::is_archive(&input) || export::begins_like_json(&input))
}

fn opened(path: &FilePath) -> Option<Input> {
    path.size().and_then(|_| Input::by_content(path).ok())
}

/// False only if `--ns` leaves out every collection that the file's name could stand for.
fn may_be_selected(path: &FilePath, catalog: &CollectionList) -> bool {
    let (name, path) = (path.name(), path.key());
    let lower = name.to_ascii_lowercase();
    let Some(end) = OF_ONE_COLLECTION.iter().filter_map(|extension| lower.rfind(extension)).min() else {
        return true;
    };
    let Some(collection) = names::collection_of(&name[..end]) else { return true };
    let databases = path.ancestors().skip(1).filter_map(|folder| folder.file_name());
    let in_folders = databases.map(|database| Namespace::new(database.to_string_lossy(), &collection));
    in_folders
        .chain([
            export::qualified(&name[..end]).unwrap_or_else(|| Namespace::new(DEFAULT_DATABASE, &name[..end]))
        ])
        .any(|namespace| catalog.is_selected(&namespace))
}

fn remedy(file: &FileName) -> String {
    match file.role {
        FileKind::Other => opened(&file.path)
            .and_then(|input| foreign::describe(&input))
            .unwrap_or_else(|| "name it as the source if it holds data, and otherwise move it away".into()),
        _ if file.path.on_disk().is_none() => "to migrate it, unpack it and name it as the source".into(),
        _ => "to migrate it, name it as the source".into(),
    }
}
