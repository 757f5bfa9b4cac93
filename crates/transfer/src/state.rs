//! The catalog's records of a copy, with MongoDB's types for positions.

use dynaport_catalog::{CopyInfo, CopyProgress};
use dynaport_dynamo::{Clock, Random};
use dynaport_mongo::{Position, Range};

use crate::job::{Job, Surveyed};

/// How far one range has been copied.
pub(crate) type RangeProgress = CopyProgress<Position>;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Checkpoint {
    pub range: Range,
    /// Every document of the range up to this one has been written or rejected.
    pub after: Option<Position>,
}

pub(crate) fn new_copy(job: &Job, collection: &Surveyed, random: &Random) -> CopyInfo {
    CopyInfo {
        id: format!("{:016x}", random.u64()),
        source: job.source.describe().into(),
        fingerprint: collection.survey.fingerprint.clone(),
        expected_documents: collection.survey.documents,
        ..CopyInfo::default()
    }
}

/// The UTC time, to the second.
pub(crate) fn timestamp(clock: &Clock) -> String {
    utc_time(clock.unix_seconds())
}

pub(crate) fn utc_time(seconds_since_1970: u64) -> String {
    jiff::Timestamp::from_second(seconds_since_1970.cast_signed()).unwrap_or_default().to_string()
}
