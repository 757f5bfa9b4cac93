//! The numbers of a store's sessions in a local file, for the process that takes its place after a crash.
//!
//! It is never synced: the system keeps what was written however the process ends, and the file's name changes with
//! each boot. Its lock shows whether the writer lives. Without a journal a successor only knows less.

use std::fs::{self, File, OpenOptions};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::PathBuf;

use dynaport_dynamo::Host;

use crate::SessionKey;

/// A session's key, and its number.
const SLOT_BYTES: usize = 16 + 8;

pub(super) struct Journal {
    file: File,
    path: PathBuf,
}

impl Journal {
    pub fn create(host: &Host, gateway: &str) -> Option<Self> {
        let path = path(host, gateway)?;
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&path).ok()?;
        let journal = Self { file, path };
        journal.file.try_lock().inspect_err(|_| journal.remove()).ok().map(|()| journal)
    }

    /// If that fails, the journal is removed, since it would mislead.
    pub fn note(&self, slot: usize, session: SessionKey, number: i64) {
        let bytes = [&session.0.to_le_bytes()[..], &number.to_le_bytes()].concat();
        if self.file.write_all_at(&bytes, (slot * SLOT_BYTES) as u64).is_err() {
            self.remove();
        }
    }

    pub fn remove(&self) {
        _ = fs::remove_file(&self.path);
    }

    /// The last number that a gateway began in the session, or -1 for none. `None` unless it ran on this machine
    /// and has ended.
    pub fn last_number(host: &Host, gateway: &str, session: SessionKey) -> Option<i64> {
        let path = path(host, gateway)?;
        File::open(&path).ok()?.try_lock_shared().ok()?;
        let bytes = fs::read(path).ok()?;
        let numbers = bytes.as_chunks::<SLOT_BYTES>().0.iter().filter_map(|slot| {
            Some(i64::from_le_bytes(slot.strip_prefix(&session.0.to_le_bytes())?.try_into().ok()?))
        });
        Some(numbers.max().unwrap_or(-1))
    }
}

fn path(host: &Host, gateway: &str) -> Option<PathBuf> {
    let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let is_name = gateway.bytes().all(|byte| byte.is_ascii_hexdigit());
    Some(
        host.lock_folder
            .as_ref()
            .filter(|_| is_name)?
            .join(format!("dynaport-sessions-{gateway}-{}", boot.trim())),
    )
}
