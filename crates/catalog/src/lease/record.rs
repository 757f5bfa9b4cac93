//! A lease as it is stored.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::record::record;

/// AWS refuses a request whose signature is older than this, so none lands later.
pub const LATEST_LANDING: Duration = Duration::from_secs(15 * 60);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LeaseRecord {
    /// Rises with each holder.
    pub fence: u64,
    /// Unset while nobody holds it.
    #[serde(rename = "tenure")]
    pub term: Option<LeaseTerm>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_stall: Option<Stall>,
}
record!(LeaseRecord, Lease);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct LeaseTerm {
    /// Random, so that a contender knows its own write from a rival's.
    pub token: u64,
    pub renewals: u64,
    pub millis: u64,
    /// For a gateway: the version of the catalog that it has read, and finished all earlier writes for.
    #[serde(default)]
    pub acknowledged: u64,
    /// In milliseconds since 1970, by the holder's clock. It never decides whether the lease has run out. Format 1
    /// has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renewed_at: Option<u64>,
}

/// A holder whose lease ran out, and who is not proven dead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Stall {
    pub fence: u64,
    /// No request of this holder or of an earlier one can land after this, in seconds since 1970.
    pub until: u64,
}

/// One holding of one lease. Once it has ended, it never resumes.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Holder {
    pub lease: String,
    pub fence: u64,
}

impl LeaseTerm {
    /// The last moment at which a request of its holder can land, if it has run out by `now`.
    pub fn latest_landing(&self, now: u64) -> u64 {
        let landing = LATEST_LANDING.as_secs();
        // The holder's clock can be behind by as much as AWS accepts in a signature.
        let ran_out_by = self.renewed_at.map(|at| (at.saturating_add(self.millis)).div_ceil(1000) + landing);
        ran_out_by.map_or(now, |then| then.min(now)) + landing
    }
}
