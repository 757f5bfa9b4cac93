//! Writers that lost the same document take turns at their next try.
//!
//! Otherwise a crowd of N claimers reads its candidates again N times each, since every round has one winner.
//! This only saves requests: no correctness rests on it.

use std::hash::{BuildHasher, RandomState};

use dynaport_layout::ItemKey;
use tokio::sync::{Mutex, MutexGuard};

/// Crowds that share a queue by chance wait for each other.
const QUEUES: usize = 256;

pub(crate) struct ContentionLocks {
    hasher: RandomState,
    queues: Vec<Mutex<()>>,
}

impl Default for ContentionLocks {
    fn default() -> Self {
        Self { hasher: RandomState::new(), queues: (0..QUEUES).map(|_| Mutex::new(())).collect() }
    }
}

impl ContentionLocks {
    pub async fn turn_after_losing(&self, key: &ItemKey) -> MutexGuard<'_, ()> {
        self.queues[self.hasher.hash_one(key) as usize % QUEUES].lock().await
    }
}
