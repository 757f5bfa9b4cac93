//! Writers that lost a race for the same document retry one at a time.
//!
//! Each round has one winner, so N workers that claim jobs from one queue would otherwise send N² reads.
//! This only saves requests: no correctness rests on it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use dynaport_layout::ItemKey;
use tokio::sync::{Mutex, MutexGuard};

/// Keys are hashed onto this many locks, so unrelated writers rarely wait for each other.
const LOCKS: usize = 256;

pub(crate) struct ContentionLocks {
    hasher: BuildHasherDefault<DefaultHasher>,
    locks: Vec<Mutex<()>>,
}

impl Default for ContentionLocks {
    fn default() -> Self {
        Self { hasher: BuildHasherDefault::new(), locks: (0..LOCKS).map(|_| Mutex::new(())).collect() }
    }
}

impl ContentionLocks {
    pub async fn turn_after_losing(&self, key: &ItemKey) -> MutexGuard<'_, ()> {
        self.locks[self.hasher.hash_one(key) as usize % LOCKS].lock().await
    }
}
