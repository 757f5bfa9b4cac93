//! Finds the data files in a source's folder that are not read.
//!
//! A file counts as data unless it is known to be something else, so that unknown formats are reported too.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use dynaport_mql::Namespace;

use super::input::{Input, decode};
use super::names::{self, FileKind, FileName};
use super::{Folder, archive, export};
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
pub fn note_all(top: &Folder, claimed: &HashSet<PathBuf>, catalog: &mut CollectionList) -> Result<(), Error> {
    // Links can lead in a circle.
    let mut visited = HashSet::new();
    let mut folders = vec![top.path.clone()];
    while let Some(path) = folders.pop() {
        let resolved = path.canonicalize().map_err(|cause| Error::unreadable(&path, cause))?;
        if catalog.is_output(&resolved) && path != top.path || !visited.insert(resolved) {
            continue;
        }
        let folder = Folder::list(&path)?;
        for file in folder.files.iter().filter(|file| !claimed.contains(&file.path)) {
            if may_be_selected(&file.path, catalog) && is_data(file) {
                catalog.note_unread(format!("{} is not read; {}", file.path.display(), remedy(file)));
            }
        }
        folders.extend(folder.subfolders.into_iter().rev());
    }
    Ok(())
}

fn is_data(file: &FileName) -> bool {
    let name = file.stem.to_ascii_lowercase();
    let extension = name.rsplit('.').next().unwrap_or_default();
    match file.role {
        FileKind::Prelude => false,
        _ if file.path.metadata().is_ok_and(|found| found.is_file() && found.len() == 0) => false,
        // mongoexport and mongodump write to any name that they are given.
        FileKind::Other if extension == "txt" => begins_like_data(&file.path),
        FileKind::Other => !NOT_DATA.contains(&extension) && name != "thumbs.db",
        FileKind::Bson | FileKind::Metadata | FileKind::Archive | FileKind::Json | FileKind::Csv => true,
    }
}

fn begins_like_data(path: &Path) -> bool {
    // Opening a pipe would wait for a writer.
    let Some(input) = path.is_file().then(|| Input::by_content(path).ok()).flatten() else { return true };
    let mut text = Vec::new();
    let _ = std::io::copy(&mut decode(&input.head(64).unwrap_or_default()[..]), &mut text);
    let mut start = text.iter().filter(|byte| !byte.is_ascii_whitespace() && **byte != b'[');
    archive::is_archive(&input) || start.next() == Some(&b'{')
}

/// False only if `--ns` leaves out every collection that the file's name could stand for.
fn may_be_selected(path: &Path, catalog: &CollectionList) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let lower = name.to_ascii_lowercase();
    let Some(end) = OF_ONE_COLLECTION.iter().filter_map(|extension| lower.rfind(extension)).min() else {
        return true;
    };
    let Some(collection) = names::collection_of(&name[..end]) else { return true };
    let databases = path.ancestors().skip(1).filter_map(Path::file_name);
    let in_folders = databases.map(|database| Namespace::new(database.to_string_lossy(), &collection));
    in_folders.chain([export::namespace_of(&name[..end])]).any(|namespace| catalog.is_selected(&namespace))
}

fn remedy(file: &FileName) -> &'static str {
    match file.role {
        FileKind::Csv => export::NO_CSV,
        FileKind::Other => "unpack or rename it if it holds data, and otherwise move it away",
        _ => "to migrate it, name it as the source",
    }
}
