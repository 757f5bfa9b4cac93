//! Lists folders, on disk or in a zip or a tar.

use std::collections::HashSet;

use super::names::{self, FileKind, FileName};
use super::path::FilePath;
use crate::Error;

/// The contents of a folder, sorted by name.
#[derive(Clone)]
pub struct Folder {
    pub path: FilePath,
    pub files: Vec<FileName>,
    pub subfolders: Vec<FilePath>,
}

impl Folder {
    pub fn list(path: &FilePath) -> Result<Self, Error> {
        let (mut subfolders, mut files): (Vec<_>, Vec<_>) =
            path.children()?.into_iter().partition(FilePath::is_dir);
        subfolders.retain(|folder| !names::is_clutter(&folder.name(), true));
        files.retain(|file| !names::is_clutter(&file.name(), false));
        Ok(Self { path: path.clone(), files: files.iter().map(FileName::parse).collect(), subfolders })
    }

    /// This folder and all below it, each before its subfolders, leaving out those that are `skipped`.
    pub fn walk(top: &FilePath, skipped: &dyn Fn(&FilePath) -> bool) -> Result<Vec<Self>, Error> {
        // Links can lead in a circle.
        let mut visited = HashSet::new();
        let (mut pending, mut folders) = (vec![top.clone()], Vec::new());
        while let Some(path) = pending.pop() {
            if path.on_disk().is_none_or(|resolved| visited.insert(resolved)) {
                let folder = Self::list(&path)?;
                pending.extend(folder.subfolders.iter().rev().filter(|path| !skipped(path)).cloned());
                folders.push(folder);
            }
        }
        Ok(folders)
    }

    pub fn of_kind(&self, role: FileKind) -> impl Iterator<Item = &FileName> {
        self.files.iter().filter(move |file| file.role == role)
    }

    pub fn exports(&self) -> impl Iterator<Item = &FileName> {
        self.files.iter().filter(|file| matches!(file.role, FileKind::Json | FileKind::Csv | FileKind::Tsv))
    }
}
