//! The `_id`s that a read has given, so that it gives none twice.
//!
//! A cursor can outlast any amount of memory. The first digests are kept in memory, and the rest in hash
//! tables in temporary files, which have no names and so go when the read ends or the process dies.

use std::collections::HashSet;
use std::fs::File;
use std::hash::Hash;
use std::io::{self, Read, Seek, SeekFrom, Write};

use dynaport_layout::ItemKey;
use dynaport_mql::raw::Value;
use dynaport_mql::{Code, Error};

use crate::Result;

const DIGEST_BYTES: u64 = 16;
/// No table is ever rehashed: once one is half full, the next is this many times larger.
const GROWTH: u64 = 8;
/// What a digest is charged against the memory of a sort. It takes a fifth of that, or less.
const CHARGED_BYTES: usize = 256;

pub(super) struct SeenIds {
    in_memory: HashSet<u128>,
    max_in_memory: usize,
    spilled: Vec<FileTable>,
}

/// Open addressing with linear probing. An empty slot is all zeros, as a hole in a sparse file reads.
struct FileTable {
    file: File,
    slots: u64,
    used: u64,
}

impl SeenIds {
    pub fn new(sort_bytes: usize) -> Self {
        let max_in_memory = (sort_bytes / CHARGED_BYTES).max(1);
        Self { in_memory: HashSet::new(), max_in_memory, spilled: Vec::new() }
    }

    /// Whether it is new.
    pub fn insert(&mut self, id: Value<'_>) -> Result<bool> {
        self.insert_digest(xxhash_rust::xxh3::xxh3_128_with_seed(id.as_bytes(), id.kind() as u64))
    }

    pub fn insert_key(&mut self, key: &ItemKey) -> Result<bool> {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        key.hash(&mut hasher);
        self.insert_digest(hasher.digest128())
    }

    /// The same for anything else that stands for one document.
    pub fn insert_digest(&mut self, digest: u128) -> Result<bool> {
        let digest = digest.max(1);
        if self.in_memory.len() < self.max_in_memory {
            return Ok(self.in_memory.insert(digest));
        }
        if self.in_memory.contains(&digest) {
            return Ok(false);
        }
        self.spill(digest).map_err(|cause| {
            let folder = std::env::temp_dir();
            let message = format!(
                "a read of over {} documents needs a temporary file in {}: {cause}; set TMPDIR",
                self.max_in_memory,
                folder.display()
            );
            Error::new(Code::OperationFailed, message)
        })
    }

    fn spill(&mut self, digest: u128) -> io::Result<bool> {
        if self.spilled.last().is_none_or(|last| last.used >= last.slots / 2) {
            let slots = GROWTH * self.spilled.last().map_or(self.max_in_memory as u64, |last| last.slots);
            let file = tempfile::tempfile()?;
            file.set_len(slots * DIGEST_BYTES)?;
            self.spilled.push(FileTable { file, slots, used: 0 });
        }
        let (last, earlier) = self.spilled.split_last_mut().expect("there is one by now");
        for table in earlier {
            if table.free_slot(digest)?.is_none() {
                return Ok(false);
            }
        }
        let Some(slot) = last.free_slot(digest)? else { return Ok(false) };
        last.file.seek(SeekFrom::Start(slot * DIGEST_BYTES))?;
        last.file.write_all(&digest.to_le_bytes())?;
        last.used += 1;
        Ok(true)
    }
}

impl FileTable {
    /// Where the digest would go. `None` if it is there already.
    fn free_slot(&mut self, digest: u128) -> io::Result<Option<u64>> {
        let (mut slot, mut bytes) = (digest as u64 % self.slots, [0; DIGEST_BYTES as usize]);
        loop {
            self.file.seek(SeekFrom::Start(slot * DIGEST_BYTES))?;
            self.file.read_exact(&mut bytes)?;
            match u128::from_le_bytes(bytes) {
                0 => return Ok(Some(slot)),
                found if found == digest => return Ok(None),
                _ => slot = (slot + 1) % self.slots,
            }
        }
    }
}
