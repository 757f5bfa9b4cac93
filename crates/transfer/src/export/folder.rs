//! An export's folder. It appears under its name only once it is whole, and replaces only another export.

use std::fs;
use std::path::{Path, PathBuf};

use crate::Error;

/// Marks a folder as an export, and so as safe to replace. `mongorestore` skips it.
const MARKER: &str = ".dynaport-export";

pub(super) struct Draft {
    pub path: PathBuf,
    destination: PathBuf,
}

impl Draft {
    pub fn begin(destination: PathBuf) -> Result<Self, Error> {
        let path = destination.with_extension("partial");
        require_ours(&destination)?;
        remove(&path)?;
        fs::create_dir_all(&path)
            .and_then(|()| fs::write(path.join(MARKER), ""))
            .map_err(Error::output(&path))?;
        Ok(Self { path, destination })
    }

    /// Two renames, so that a crash leaves no half-deleted export under the real name.
    pub fn publish(self) -> Result<PathBuf, Error> {
        let Self { path, destination } = self;
        let outdated = destination.with_extension("outdated");
        remove(&outdated)?;
        if destination.exists() {
            fs::rename(&destination, &outdated).map_err(Error::output(&destination))?;
        }
        fs::rename(&path, &destination).map_err(Error::output(&destination))?;
        remove(&outdated).map(|()| destination)
    }
}

/// The folder could be anything, even the dump that the copy was made from.
fn require_ours(folder: &Path) -> Result<(), Error> {
    let is_empty = || fs::read_dir(folder).is_ok_and(|mut entries| entries.next().is_none());
    if !folder.exists() || folder.join(MARKER).exists() || is_empty() {
        Ok(())
    } else {
        Err(Error::ForeignFolder(folder.into()))
    }
}

/// Empties the folder before its marker goes, so that a crash cannot make it look like a stranger's.
fn remove(folder: &Path) -> Result<(), Error> {
    require_ours(folder)?;
    if !folder.exists() {
        return Ok(());
    }
    let remove = || {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if entry.file_type()?.is_dir() {
                fs::remove_dir_all(entry.path())?;
            }
        }
        fs::remove_dir_all(folder)
    };
    remove().map_err(Error::output(folder))
}
