//! How far a collection has come, as the catalog keeps it. It is saved after the work, never before.

use std::ops::AddAssign;

use dynaport_mongo::{Position, Range};
use serde::{Deserialize, Serialize};

use crate::job::{Job, Surveyed};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CopyState {
    /// Random. Tells this copy from an earlier one into the same tables.
    pub id: String,
    /// Where the documents come from, for people.
    pub source: String,
    /// Tells this source from any other, for which the checkpoints would mean nothing.
    pub fingerprint: String,
    pub expected_documents: Option<u64>,
    /// Zero while copying, when each range keeps its own.
    pub tally: Tally,
    pub stage: Stage,
    pub expiry: Expiry,
    /// False if gateways of format 1, which store no `written` record, may have served it.
    #[serde(default)]
    pub notes_writes: bool,
}

impl CopyState {
    pub fn new(job: &Job, collection: &Surveyed, stage: Stage) -> Self {
        Self {
            id: format!("{:016x}", fastrand::u64(..) ^ jiff::Timestamp::now().as_nanosecond() as u64),
            source: job.source.describe().into(),
            fingerprint: collection.survey.fingerprint.clone(),
            expected_documents: collection.survey.documents,
            tally: Tally::default(),
            stage,
            expiry: Expiry::Off,
            notes_writes: true,
        }
    }
}

impl dynaport_catalog::Record for CopyState {
    const KIND: &'static str = "copy";
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Stage {
    /// With the ranges that workers share. They never change.
    Copying {
        ranges: Vec<Range>,
    },
    Copied,
    /// With the last verification's UTC time and result.
    Verified {
        at: String,
        differences: u64,
    },
}

/// The UTC time, to the second.
pub(crate) fn timestamp() -> String {
    jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%SZ").to_string()
}

/// Whether dynaport has switched on DynamoDB's TTL. It does so once, so whoever switches it off is obeyed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Expiry {
    Off,
    /// Saved before the request, so that no document goes before a verification knows to expect that.
    Starting,
    Started,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Checkpoint {
    pub range: Range,
    /// Every document of the range up to this one has been written or rejected.
    pub after: Option<Position>,
}

/// How far one range has been copied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Copied {
    /// Every document up to this one has been written or rejected.
    pub after: Option<Position>,
    /// Counts those documents.
    pub tally: Tally,
    /// Set if one of its batches [may land late](crate::late_batches): until when, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late_until: Option<i64>,
}

impl crate::share::Progress for Copied {
    const JOB: &'static str = "copying";

    fn taken_from_stalled(self) -> Self {
        Self { late_until: Some(crate::late_batches::latest_landing()), ..self }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    /// Those that are stored; the rejected ones are not among them.
    pub documents: u64,
    pub rejected: u64,
    pub entries: u64,
    pub bson_bytes: u64,
    /// DynamoDB's measure of the documents' items and parts.
    pub item_bytes: u64,
}

impl Tally {
    pub(crate) const REJECT: Self =
        Self { documents: 0, rejected: 1, entries: 0, bson_bytes: 0, item_bytes: 0 };

    pub(crate) fn of(bson: &[u8], stored: &dynaport_layout::Stored) -> Self {
        Self {
            documents: 1,
            rejected: 0,
            entries: stored.entries.len() as u64,
            bson_bytes: bson.len() as u64,
            item_bytes: stored.parts.iter().chain([&stored.item]).map(|item| item.size as u64).sum(),
        }
    }

    pub(crate) fn read(&self) -> u64 {
        self.documents + self.rejected
    }
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.documents += other.documents;
        self.rejected += other.rejected;
        self.entries += other.entries;
        self.bson_bytes += other.bson_bytes;
        self.item_bytes += other.item_bytes;
    }
}
