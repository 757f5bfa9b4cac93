//! Cluster times and resume tokens.

use serde::{Deserialize, Serialize};

/// A cluster time: seconds, and a count within the second. The events of a transaction share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClusterTime(pub(super) u64);

impl ClusterTime {
    pub fn seconds(self) -> u64 {
        self.0 >> 32
    }

    pub(super) fn before(self, seconds: u64) -> Self {
        Self(self.0.saturating_sub(seconds << 32))
    }

    pub fn seconds_since(self, earlier: Self) -> u64 {
        self.seconds().saturating_sub(earlier.seconds())
    }
}

impl From<bson::Timestamp> for ClusterTime {
    fn from(time: bson::Timestamp) -> Self {
        Self(u64::from(time.time) << 32 | u64::from(time.increment))
    }
}

impl From<ClusterTime> for bson::Timestamp {
    fn from(moment: ClusterTime) -> Self {
        Self { time: moment.seconds() as u32, increment: moment.0 as u32 }
    }
}

/// A resume token's `_data`. Tokens sort in the order of their events.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Token {
    moment: ClusterTime,
    pub(super) data: String,
}

impl Token {
    pub fn moment(&self) -> ClusterTime {
        self.moment
    }
}

impl TryFrom<String> for Token {
    type Error = &'static str;

    /// It is hex, and begins with the byte for a timestamp and the eight of the cluster time.
    fn try_from(data: String) -> Result<Self, Self::Error> {
        let time = data.strip_prefix("82").and_then(|rest| u64::from_str_radix(rest.get(..16)?, 16).ok());
        Ok(Self {
            moment: ClusterTime(time.ok_or("a resume token does not begin with its cluster time")?),
            data,
        })
    }
}

impl From<Token> for String {
    fn from(token: Token) -> Self {
        token.data
    }
}
