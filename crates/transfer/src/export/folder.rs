//! An export's folder. It appears under its name only once it is whole, and replaces only another export.

use std::path::{Path, PathBuf};
use std::{fs, io};

use crate::Error;

/// Marks a folder as an export, and so as safe to replace. `mongorestore` skips it.
const MARKER: &str = ".dynaport-export";

pub(super) struct DraftFolder {
    pub path: PathBuf,
    destination: PathBuf,
}

impl DraftFolder {
    pub fn begin(destination: PathBuf) -> Result<Self, Error> {
        let path = destination.with_extension("partial");
        require_ours(&destination)?;
        remove(&path)?;
        fs::create_dir_all(&path)
            .and_then(|()| fs::write(path.join(MARKER), ""))
            .map_err(Error::output(&path))?;
        Ok(Self { path, destination })
    }

    /// Takes over, from the dump that this one replaces, the files of every collection that this one lacks.
    pub fn keep_other_collections(&self) -> Result<(), Error> {
        let keep = || {
            // A crash between the two renames leaves the earlier export under this name.
            let earlier = [self.destination.clone(), self.destination.with_extension("outdated")];
            let Some(earlier) = earlier.into_iter().find(|folder| folder.join(MARKER).exists()) else {
                return Ok(());
            };
            for database in fs::read_dir(earlier)? {
                let database = database?;
                if database.file_type()?.is_dir() {
                    link_missing_collections(&database.path(), &self.path.join(database.file_name()))?;
                }
            }
            Ok(())
        };
        keep().map_err(Error::output(&self.destination))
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

fn link_missing_collections(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for file in fs::read_dir(from)? {
        let name = file?.file_name().to_string_lossy().into_owned();
        let Some(stem) = name.strip_suffix(".metadata.json").filter(|_| !to.join(&name).exists()) else {
            continue;
        };
        // A view has no documents.
        for name in [format!("{stem}.bson"), name.clone()].iter().filter(|name| from.join(name).exists()) {
            let (old, new) = (from.join(name), to.join(name));
            fs::hard_link(&old, &new).or_else(|_| fs::copy(&old, &new).map(drop))?;
        }
    }
    Ok(())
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

/// Empties the folder before its marker goes, so that a crash cannot make it look like someone else's folder.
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
