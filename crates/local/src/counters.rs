//! What a database has been asked to do.

use std::collections::BTreeMap;

use crate::Operation;

/// Totals since the database was opened, for this process alone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Puts, updates and deletes applied: alone, in batches or in transactions, but not by PartiQL.
    pub items_written: u64,
    pub faults_injected: u64,
    /// Requests, and entries of batches and transactions, for which the partition model had no room.
    pub throttled: u64,
    /// Requests received, those that failed included.
    pub requests: BTreeMap<Operation, u64>,
}

impl Counters {
    pub fn requests_of(&self, operation: Operation) -> u64 {
        self.requests.get(&operation).copied().unwrap_or(0)
    }
}
