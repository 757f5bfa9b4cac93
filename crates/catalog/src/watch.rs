//! Which collections have their changes logged. Any other collection's writes cost nothing extra.

use dynaport_mql::Namespace;
use serde::{Deserialize, Serialize};

use crate::Contents;

/// A collection, a database, or everything. What it names need not exist.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WatchScope {
    Collection(Namespace),
    Database(String),
    Everything,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Watch {
    pub scope: WatchScope,
    /// The catalog's version that first had it.
    pub version: u64,
    /// Every change after this time is in the log, in microseconds. Unset until all gateways know of the watch.
    pub since: Option<u64>,
    /// When it may be removed, in seconds since 1970. Its readers keep putting that off.
    pub until: u64,
}

impl WatchScope {
    pub fn includes(&self, namespace: &Namespace) -> bool {
        let is_system = namespace.collection.starts_with("system.");
        match self {
            Self::Collection(watched) => watched == namespace,
            Self::Database(database) => *database == namespace.database && !is_system,
            Self::Everything => !namespace.is_internal(),
        }
    }

    fn covers(&self, other: &Self) -> bool {
        match other {
            Self::Collection(namespace) => self.includes(namespace),
            Self::Database(database) => self.includes(&Namespace::without_collection(database)),
            Self::Everything => *self == Self::Everything,
        }
    }

    /// The name of its record.
    pub(crate) fn name(&self) -> String {
        match self {
            Self::Collection(namespace) => namespace.to_string(),
            Self::Database(database) => database.clone(),
            Self::Everything => ".".into(),
        }
    }
}

impl Contents {
    /// Whether writes to the collection must add their events to the log.
    pub fn is_watched(&self, namespace: &Namespace) -> bool {
        self.watches.keys().any(|scope| scope.includes(namespace))
            || self.collections.get(namespace).is_some_and(|found| found.keying.step.is_some())
    }

    /// Whether it is watched for longer than a snapshot would need.
    pub fn is_streamed(&self, namespace: &Namespace, now: u64) -> bool {
        self.watches.values().any(|watch| watch.scope.includes(namespace) && watch.until > now + 3600)
    }

    /// The time after which the log has had every change in the scope.
    pub fn logged_since(&self, scope: &WatchScope) -> Option<u64> {
        self.watches.values().filter(|watch| watch.scope.covers(scope)).filter_map(|watch| watch.since).min()
    }
}
