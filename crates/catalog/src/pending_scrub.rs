//! Notes that a write may yet land where it no longer fits, so that the tables must be scrubbed.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Catalog, Record};
use crate::Error;
use crate::lease::unix_millis;

/// AWS refuses a request whose signature is older than this, so none lands later.
pub const LATEST_LANDING: Duration = Duration::from_secs(15 * 60);

/// A write keeps the indexes that its writer knew, so it can harm only a collection that was redefined since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingScrub {
    /// It concerns the collections whose definition is newer than this version of the catalog.
    pub after_version: u64,
    /// Unset for every table.
    pub table: Option<String>,
    /// For how many seconds such writes can still land.
    pub seconds: u64,
    /// In milliseconds since 1970, by the clock of whoever noted it.
    pub noted_at: u64,
}

impl Record for PendingScrub {
    const KIND: &'static str = "pending scrub";
}

impl PendingScrub {
    pub fn for_late_writes(after_version: u64) -> Self {
        Self { after_version, table: None, seconds: LATEST_LANDING.as_secs(), noted_at: unix_millis() }
    }

    /// DynamoDB may go on deleting expired items for a while after its TTL is switched off.
    pub fn for_native_ttl(table: &str) -> Self {
        Self { after_version: 0, table: Some(table.into()), seconds: 3600, noted_at: unix_millis() }
    }

    /// Whether the last such write has landed, for someone who has known of this record for `known_for`.
    ///
    /// Clocks are compared only so that processes which each live for minutes get to the end, and with a day
    /// to spare.
    pub fn is_over(&self, known_for: Duration) -> bool {
        const DAY: u64 = 86_400;
        known_for.as_secs() >= self.seconds || unix_millis() > self.noted_at + 1000 * (self.seconds + DAY)
    }
}

impl Catalog {
    /// Replaces any record of that name.
    pub async fn schedule_scrub(&self, name: &str, scrub: PendingScrub) -> Result<(), Error> {
        while !self.swap(&mut self.slot(name).await?, scrub.clone()).await? {}
        Ok(())
    }
}
