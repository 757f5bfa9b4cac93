//! What a collection's lifecycle keeps of the copy that filled it.

use std::ops::AddAssign;

use dynaport_layout::Stored;
use dynaport_mql::Namespace;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{Error, Kind};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyInfo {
    /// Random. Tells this copy from an earlier one into the same tables.
    pub id: String,
    /// Where the documents come from, for people.
    pub source: String,
    /// Tells this source from any other, for which the checkpoints would mean nothing.
    pub fingerprint: String,
    pub expected_documents: Option<u64>,
    /// Zero while copying, when each range keeps its own.
    pub tally: CopyTally,
    /// The last one that still counts.
    pub verification: Option<Verification>,
    pub expiry: Expiry,
    /// Until then, in seconds since 1970, a batch of a stalled worker can land. The collection takes no writes and
    /// is not cut over while this is set.
    pub stalled_until: Option<u64>,
    /// Set if gateways of format 1, which store no [`Written`](crate::Written) record, may have served it.
    pub has_unrecorded_writes: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verification {
    /// In UTC.
    pub at: String,
    pub differences: u64,
}

/// How far a copy's TTL indexes have been put into force. It only rises, so whoever switches DynamoDB's TTL off
/// again is obeyed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Expiry {
    /// Nothing is deleted until a verification has found no difference.
    #[default]
    Off,
    /// Gateways delete expired documents.
    Swept,
    /// DynamoDB's TTL is being switched on. This is saved before the request.
    Starting,
    /// DynamoDB's TTL has been switched on.
    Started,
}

/// The ranges of a source that the workers of a copy share. Only that source can interpret them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SourceRanges(serde_json::Value);

impl SourceRanges {
    pub fn new<Range: Serialize>(ranges: &[Range]) -> Self {
        Self(serde_json::to_value(ranges).expect("ranges have only text for keys"))
    }

    pub fn parse<Range: DeserializeOwned>(&self, namespace: &Namespace) -> Result<Vec<Range>, Error> {
        Vec::deserialize(&self.0).map_err(|cause| Error::damaged(Kind::Collection.name(), namespace, cause))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CopyTally {
    /// Those that are stored; the rejected ones are not among them.
    pub documents: u64,
    pub rejected: u64,
    pub entries: u64,
    pub bson_bytes: u64,
    /// DynamoDB's measure of the documents' items and parts.
    pub item_bytes: u64,
}

impl CopyTally {
    /// One rejected document.
    pub const REJECT: Self = Self { documents: 0, rejected: 1, entries: 0, bson_bytes: 0, item_bytes: 0 };

    /// One stored document.
    pub fn of(bson: &[u8], stored: &Stored) -> Self {
        Self {
            documents: 1,
            rejected: 0,
            entries: stored.entries.len() as u64,
            bson_bytes: bson.len() as u64,
            item_bytes: stored.parts.iter().chain([&stored.item]).map(|item| item.size as u64).sum(),
        }
    }

    /// How many documents were read from the source.
    pub fn read(&self) -> u64 {
        self.documents + self.rejected
    }
}

impl AddAssign for CopyTally {
    fn add_assign(&mut self, other: Self) {
        self.documents += other.documents;
        self.rejected += other.rejected;
        self.entries += other.entries;
        self.bson_bytes += other.bson_bytes;
        self.item_bytes += other.item_bytes;
    }
}
