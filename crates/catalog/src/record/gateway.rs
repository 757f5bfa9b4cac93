//! The records that gateways write.

use std::ops::AddAssign;
use std::time::Duration;

use dynaport_dynamo::{Clock, Dynamo, ScanPosition, StreamPosition};
use dynaport_layout::side::Overflow;
use serde::{Deserialize, Serialize};

use super::record;
use crate::{Catalog, Error, LATEST_LANDING};

/// The application may have changed a copy that was not cut over. A gateway stores this before its first write
/// to the collection, because a deleted document leaves no other sign.
///
/// It is an item of its own so that a repair's transactions can require its absence, and so that a first write
/// does not wait for the other gateways.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Written {}
record!(Written, Written);

/// A gateway is about to move an item of the collection to another key, where a scan could miss it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct KeysMoved {
    /// In seconds since 1970.
    pub at: u64,
}
record!(KeysMoved, KeysMoved);

/// The partition key for which a gateway was last throttled most. It is named after the table.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HotKey {
    pub partition_key: String,
    /// Requests a second, of that gateway alone.
    pub throttled: u64,
    /// In seconds since 1970.
    pub at: u64,
}
record!(HotKey, HotKey);

/// DynamoDB's TTL deletes a table's items, and gateways learn from its stream which entries and parts that leaves
/// behind. It is named after the table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExpiryStream {
    pub position: StreamPosition,
}
record!(ExpiryStream, ExpiryStream);

impl ExpiryStream {
    /// Switches the table's stream on and has gateways read it, unless they do.
    pub async fn start(catalog: &Catalog, dynamo: &Dynamo, table: &str) -> Result<(), Error> {
        let new = Self { position: dynamo.start_stream(table).await? };
        catalog.update(table, |old: Option<Self>| old.or_else(|| Some(new.clone()))).await
    }
}

/// A gateway's write is about to add or drop these parts of large documents, and would orphan some if it were cut
/// short. It is named after the write, and removed when that has cleaned up.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagedParts {
    /// In seconds since 1970.
    pub at: u64,
    pub documents: Vec<StagedDocument>,
}
record!(StagedParts, StagedParts);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagedDocument {
    pub table: String,
    /// The partition key and the sort key of its item.
    pub owner: (String, Option<String>),
    pub parts: Overflow,
}

/// A write may yet land where it no longer fits, so tables must be scrubbed. It is named after its cause.
///
/// A write keeps up the indexes that its writer knew, so it can harm only a collection that was redefined since.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingScrub {
    /// It concerns the collections whose definition is newer than this version of the catalog.
    pub after_version: u64,
    /// Unset for every table.
    pub table: Option<String>,
    /// For how many seconds such writes can still land.
    pub seconds: u64,
    /// In milliseconds since 1970, by the clock of the process that wrote the record.
    pub noted_at: u64,
}
record!(PendingScrub, PendingScrub);

impl PendingScrub {
    pub fn for_late_writes(after_version: u64, clock: &Clock) -> Self {
        let noted_at = clock.unix_millis().unsigned_abs();
        Self { after_version, table: None, seconds: LATEST_LANDING.as_secs(), noted_at }
    }

    /// DynamoDB may go on deleting expired items for an hour after its TTL is switched off.
    pub fn for_native_ttl(table: &str, clock: &Clock) -> Self {
        Self { table: Some(table.into()), seconds: 3600, ..Self::for_late_writes(0, clock) }
    }

    /// Whether the last such write has landed, for a process that has known of this record for `known_for`.
    ///
    /// Clocks are compared only so that processes which each live for minutes get to the end, and with a day
    /// to spare.
    pub fn is_over(&self, known_for: Duration, clock: &Clock) -> bool {
        const DAY: u64 = 86_400;
        known_for.as_secs() >= self.seconds
            || clock.unix_seconds() > self.noted_at / 1000 + self.seconds + DAY
    }

    /// Replaces any record of that name.
    pub async fn schedule(self, catalog: &Catalog, name: &str) -> Result<(), Error> {
        catalog.update(name, |_| Some(self.clone())).await
    }
}

/// How far the scrub of one collection has come. It is named after the collection's table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScrubCheckpoint {
    pub job: String,
    /// That of the collection's definition.
    pub version: u64,
    /// In seconds since 1970.
    pub began: u64,
    pub pass: ScrubPass,
    /// Of the segments that have not ended.
    pub positions: Vec<ScanPosition>,
    pub tally: ScrubTally,
}
record!(ScrubCheckpoint, ScrubCheckpoint);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScrubPass {
    /// Supplies what the items lack.
    Items,
    /// Removes stale entries and orphaned parts.
    Side,
}

/// What a scrub has looked at and changed, or in a dry run would change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScrubTally {
    pub items: u64,
    pub entries_added: u64,
    pub entries_removed: u64,
    pub parts_removed: u64,
    /// Parts in use whose owner attribute was wrong.
    pub parts_corrected: u64,
    pub expiries_corrected: u64,
    /// Stale copies of documents that had moved to another key, expired documents that held a needed key or
    /// unique value, and documents that were discarded on request.
    pub items_removed: u64,
    /// Documents that the counters lacked, and one for each collection whose counters must be built again.
    #[serde(default)]
    pub counts_corrected: u64,
    pub damaged: u64,
}

impl ScrubTally {
    pub fn changes(&self) -> u64 {
        self.entries_added
            + self.entries_removed
            + self.parts_removed
            + self.parts_corrected
            + self.expiries_corrected
            + self.items_removed
            + self.counts_corrected
    }
}

impl AddAssign for ScrubTally {
    fn add_assign(&mut self, other: Self) {
        self.items += other.items;
        self.entries_added += other.entries_added;
        self.entries_removed += other.entries_removed;
        self.parts_removed += other.parts_removed;
        self.parts_corrected += other.parts_corrected;
        self.expiries_corrected += other.expiries_corrected;
        self.items_removed += other.items_removed;
        self.counts_corrected += other.counts_corrected;
        self.damaged += other.damaged;
    }
}
