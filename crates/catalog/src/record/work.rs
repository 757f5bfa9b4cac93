//! The records by which workers share a copy or a verification. Progress is saved after the work, never before.

use std::ops::AddAssign;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::sealed::Sealed;
use super::{Kind, Record, record};
use crate::{CopyTally, Holder};

/// One part of a job, which a worker claims by writing its own lease into the record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkPart<Progress> {
    pub worker: Holder,
    pub is_done: bool,
    pub progress: Progress,
}

impl<Progress> Sealed for WorkPart<Progress> {}

impl<Progress: PartProgress> Record for WorkPart<Progress> {
    const KIND: Kind = Progress::KIND;
}

/// How far one part has come. The default is not begun.
pub trait PartProgress: Clone + Default + Serialize + DeserializeOwned + Sealed {
    /// Its name also begins the names of the workers' leases.
    const KIND: Kind;

    /// The part has been taken from a stalled worker, whose requests can land until then, in seconds since 1970.
    fn note_stall(&mut self, _until: u64) {}
}

/// How far one range has been copied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CopyProgress<Position> {
    /// Every document up to this one has been written or rejected.
    pub after: Option<Position>,
    /// Counts those documents.
    pub tally: CopyTally,
    /// Set if one of its batches went unanswered: until when that can land, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub late_until: Option<u64>,
    /// Likewise if it was taken from a stalled worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stalled_until: Option<u64>,
}

impl<Position> Default for CopyProgress<Position> {
    fn default() -> Self {
        Self { after: None, tally: CopyTally::default(), late_until: None, stalled_until: None }
    }
}

impl<Position> Sealed for CopyProgress<Position> {}

impl<Position: Clone + Serialize + DeserializeOwned> PartProgress for CopyProgress<Position> {
    const KIND: Kind = Kind::CopyPart;

    fn note_stall(&mut self, until: u64) {
        self.stalled_until = self.stalled_until.max(Some(until));
    }
}

/// A verification of one collection. It is there only while that is unfinished, and its removal makes sure that
/// the result will not count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VerifyRound<Range, Token> {
    /// Random. The numbers of its parts are made from it.
    pub number: u32,
    /// When it began, in UTC.
    pub at: String,
    /// Set if the source is followed: every change up to here was in the target before the round began.
    pub began: Option<Token>,
    pub ranges: Vec<Range>,
    /// Into how many segments each table of a followed collection is cut.
    pub segments: u16,
}
record!(VerifyRound<Range, Token>, VerifyRound);

/// How far one part of a [`VerifyRound`] has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct VerifyProgress<Position> {
    /// Every document of the range up to this one has been compared.
    pub after: Option<Position>,
    pub tally: CopyTally,
    pub verdict: VerifyTally,
}

impl<Position> Default for VerifyProgress<Position> {
    fn default() -> Self {
        Self { after: None, tally: CopyTally::default(), verdict: VerifyTally::default() }
    }
}

impl<Position> Sealed for VerifyProgress<Position> {}

impl<Position: Clone + Serialize + DeserializeOwned> PartProgress for VerifyProgress<Position> {
    const KIND: Kind = Kind::VerifyPart;
}

/// What a verification found.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct VerifyTally {
    /// Documents that are the same on both sides, index entries included.
    pub verified: u64,
    /// Documents that DynamoDB's TTL has rightly deleted.
    pub expired: u64,
    /// Documents of a followed source that changed during every comparison. The follower reads them back later.
    pub changing: u64,
    pub differences: u64,
    pub repaired: u64,
}

impl AddAssign for VerifyTally {
    fn add_assign(&mut self, other: Self) {
        self.verified += other.verified;
        self.expired += other.expired;
        self.changing += other.changing;
        self.differences += other.differences;
        self.repaired += other.repaired;
    }
}
