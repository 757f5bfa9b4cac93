//! The records of a re-key. Each is named after the [`Shadow`](crate::Shadow) that it fills.

use dynaport_dynamo::{ScanPosition, StreamPosition};
use dynaport_layout::Observed;
use serde::{Deserialize, Serialize};

use super::sealed::Sealed;
use super::{Kind, PartProgress, record};

/// How far one segment has been copied or compared.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RekeyProgress {
    /// Unset before the first page.
    pub position: Option<ScanPosition>,
    /// Those of the old table that it has read.
    pub documents: u64,
    /// What they show under the new plan.
    pub observed: Observed,
}

impl Sealed for RekeyProgress {}

impl PartProgress for RekeyProgress {
    const KIND: Kind = Kind::RekeyPart;
}

/// One verification, and the following of all changes since it began.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RekeyRound {
    /// Random. The numbers of its parts are made from it.
    pub number: u32,
    /// That of the shadow's definition. Another makes it void.
    pub version: u64,
    /// Every write through a gateway after this time is in the change log, in microseconds since 1970.
    pub since: u64,
    /// The time and the writer of the last entry of the log that has been applied.
    pub applied: (u64, u64),
    /// In the old table's stream, which shows the other writes. Unset if it may not be read.
    pub stream: Option<StreamPosition>,
    /// What the changed documents show under the new plan.
    pub observed: Observed,
}
record!(RekeyRound, RekeyRound);

/// Keys at which a verification has found the tables to differ. The one process that writes looks at them again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RekeySuspects(pub Vec<(Place, String, Option<String>)>);
record!(RekeySuspects, RekeySuspects);

/// Which table a key is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Old,
    New,
    NewSide,
}
