//! Proof that a lease's holder has ended, for a successor on the same machine.
//!
//! A holder keeps a lock on an empty file, and the system drops that lock however the process ends. A file that is
//! there and unlocked is proof. No file proves nothing: the holder may be on another machine, or may have had
//! nowhere to write.

use std::fs::{self, File};
use std::path::PathBuf;

use dynaport_dynamo::Dynamo;

/// The file of the holder with one token.
pub(super) struct LockFile(Option<PathBuf>);

impl LockFile {
    pub fn of(dynamo: &Dynamo, token: u64) -> Self {
        let folder = dynamo.host().lock_folder.as_ref();
        Self(folder.map(|folder| folder.join(format!("dynaport-lease-{token:016x}"))))
    }

    /// The lock lasts as long as the file is open.
    pub fn lock(&self) -> Option<File> {
        let file = File::create_new(self.0.as_ref()?).ok()?;
        file.try_lock().inspect_err(|_| self.remove()).ok()?;
        Some(file)
    }

    pub fn proves_holder_dead(&self) -> bool {
        self.0.as_ref().is_some_and(|path| File::open(path).is_ok_and(|file| file.try_lock_shared().is_ok()))
    }

    /// For when no lease names the token any longer.
    pub fn remove(&self) {
        self.0.iter().for_each(|path| _ = fs::remove_file(path));
    }
}
