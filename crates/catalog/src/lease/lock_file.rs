//! Proof that a lease's holder has ended, where its successor runs on the same machine.
//!
//! A holder keeps a lock on an empty file in the temporary folder, and the system drops that lock however
//! the process ends. A file that is there and unlocked is proof. No file proves nothing: the holder may be
//! on another machine, or may have had nowhere to write.

use std::fs::{self, File};
use std::path::PathBuf;

pub(super) struct LockFile {
    _lock: File,
}

impl LockFile {
    pub fn start(token: u64) -> Option<Self> {
        let file = File::create_new(path(token)).ok()?;
        file.try_lock().inspect_err(|_| forget(token)).ok()?;
        Some(Self { _lock: file })
    }
}

pub(super) fn has_stopped(token: u64) -> bool {
    File::open(path(token)).is_ok_and(|file| file.try_lock_shared().is_ok())
}

/// For when no lease names the token any longer.
pub(super) fn forget(token: u64) {
    let _ = fs::remove_file(path(token));
}

fn path(token: u64) -> PathBuf {
    std::env::temp_dir().join(format!("dynaport-lease-{token:016x}"))
}
