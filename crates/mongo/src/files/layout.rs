//! Finds the dump or the exports in a folder, however deep they lie.

use std::collections::HashSet;

use super::bundle::Bundle;
use super::folder::Folder;
use super::input::Input;
use super::names::{FileKind, FileName};
use super::path::FilePath;
use super::{archive, dump, foreign};
use crate::Error;
use crate::catalog::CollectionList;

/// How many of several sources a message names.
const EXAMPLES: usize = 5;

pub enum Layout {
    /// A dump's root, or one of its database folders.
    Dump(Folder),
    Exports(Folder),
    /// A folder of exports for each database.
    Databases(Vec<Folder>),
    /// An archive, a zip or a tar.
    Packed(FilePath),
}

impl Layout {
    /// Goes down for as long as one way leads to data. It never chooses between two backups.
    pub fn find(top: &FilePath, catalog: &CollectionList) -> Result<Self, Error> {
        let is_output = |folder: &FilePath| folder.on_disk().is_some_and(|path| catalog.is_output(&path));
        let all = Folder::walk(top, &is_output)?;
        let mut folder = &all[0];
        loop {
            // This comes first, since a server keeps a `storage.bson` among its files.
            if let Some(error) = foreign::of_folder(folder) {
                return Err(error);
            }
            if dump::is_dump(folder)? {
                return Ok(Self::Dump(folder.clone()));
            }
            if folder.exports().next().is_some() {
                return Ok(Self::Exports(folder.clone()));
            }
            let below = HashSet::<_>::from_iter(folder.subfolders.iter().map(FilePath::key));
            let subfolders = Vec::from_iter(all.iter().filter(|other| below.contains(&other.path.key())));
            let databases =
                Vec::from_iter(subfolders.iter().filter(|folder| folder.exports().next().is_some()));
            if !databases.is_empty()
                && !subfolders.iter().any(|folder| dump::is_dump(folder).unwrap_or(false))
            {
                return Ok(Self::Databases(databases.into_iter().map(|&folder| folder.clone()).collect()));
            }
            let leads_to_data = |subfolder: &&Folder| {
                let mut below = all.iter().filter(|other| other.path.key().starts_with(subfolder.path.key()));
                below.any(|other| has_own_data(other) || other.files.iter().any(is_packed))
            };
            let ways = Vec::from_iter(subfolders.into_iter().filter(leads_to_data));
            let packed = Vec::from_iter(folder.files.iter().filter(|file| is_packed(file)));
            match (&ways[..], &packed[..]) {
                ([], []) => return Err(no_data(top, &all)),
                ([only], []) => folder = only,
                ([], [only]) => return Ok(Self::Packed(only.path.clone())),
                _ => {
                    let paths = ways.iter().map(|way| &way.path).chain(packed.iter().map(|file| &file.path));
                    return Err(several(&folder.path, &Vec::from_iter(paths.map(FilePath::name))));
                }
            }
        }
    }
}

fn has_own_data(folder: &Folder) -> bool {
    folder.exports().next().is_some() || folder.files.iter().any(dump::is_dump_file)
}

fn is_packed(file: &FileName) -> bool {
    let begins_so = |input: Input| archive::is_archive(&input) || Bundle::of(&input).is_some();
    match file.role {
        FileKind::Archive | FileKind::Bundle => true,
        FileKind::Other => file.path.size().is_some() && Input::by_content(&file.path).is_ok_and(begins_so),
        _ => false,
    }
}

fn no_data(top: &FilePath, all: &[Folder]) -> Error {
    if let Some(error) = all.iter().find_map(foreign::of_folder) {
        return error;
    }
    let mut files = all.iter().flat_map(|folder| &folder.files).filter(|file| file.path.size().is_some());
    files.find_map(|file| foreign::refusal(&Input::by_content(&file.path).ok()?)).unwrap_or_else(|| {
        let problem = "there is no dump or export in it; name what mongodump or mongoexport wrote";
        Error::at(top.display(), problem)
    })
}

fn several(folder: &FilePath, names: &[String]) -> Error {
    let (shown, rest) = names.split_at(names.len().min(EXAMPLES));
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    let first = if folder.on_disk().is_some() { "" } else { "unpack it, and " };
    Error::at(
        folder.display(),
        format!("it holds several sources: {}{more}; {first}name one of them", shown.join(", ")),
    )
}
