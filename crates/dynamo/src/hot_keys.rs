//! Which partition keys a client's throttled requests were for.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::Dynamo;

/// Of each table. A key that is hot is among the first so many.
const MAX_KEYS: usize = 256;

/// The key that was throttled most in one table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ThrottledKey {
    pub table: String,
    pub partition: String,
    pub throttled: u64,
    /// The same count for all of the table's keys.
    pub of_table: u64,
}

/// By table: the count for all keys, and for each.
type Counts = BTreeMap<String, (u64, BTreeMap<String, u64>)>;

#[derive(Debug, Default)]
pub(crate) struct ThrottledKeys(Mutex<Counts>);

impl ThrottledKeys {
    pub fn note(&self, table: &str, partition: &str) {
        let mut tables = self.lock();
        let (total, keys) = tables.entry(table.into()).or_default();
        *total += 1;
        if keys.len() < MAX_KEYS || keys.contains_key(partition) {
            *keys.entry(partition.into()).or_default() += 1;
        }
    }

    fn lock(&self) -> MutexGuard<'_, Counts> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Dynamo {
    /// One for each table that has been throttled since the last call.
    pub fn take_throttled_keys(&self) -> Vec<ThrottledKey> {
        let tables = std::mem::take(&mut *self.history.throttled_keys.lock());
        let worst = tables.into_iter().filter_map(|(table, (of_table, keys))| {
            let (partition, throttled) = keys.into_iter().max_by_key(|(_, count)| *count)?;
            Some(ThrottledKey { table, partition, throttled, of_table })
        });
        worst.collect()
    }
}
