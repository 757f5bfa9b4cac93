//! How often each index has been read, for `$indexStats`.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dynaport_dynamo::Host;
use dynaport_layout::plan::{CollectionPlan, Storage};
use dynaport_mql::ID_INDEX;
use dynaport_query::route::{Route, Via};

pub(crate) struct IndexUses {
    /// In milliseconds since 1970.
    pub since: i64,
    /// Each index's name, whether the table's key serves it, and its count.
    counts: Vec<(String, bool, AtomicU64)>,
}

impl IndexUses {
    pub fn new(plan: &CollectionPlan, host: &Host) -> Self {
        let declared = || plan.declared_indexes().map(|index| (&*index.name, index.storage == Storage::Key));
        let on_id = (ID_INDEX, declared().all(|(_, is_key)| !is_key));
        let counts =
            declared().chain([on_id]).map(|(name, is_key)| (name.into(), is_key, AtomicU64::default()));
        Self { since: host.clock.unix_millis(), counts: counts.collect() }
    }

    pub fn note(&self, route: &Route) {
        for (name, is_key, count) in &self.counts {
            let uses = |access: &dynaport_query::route::Access| match access.via {
                Via::Table => *is_key && !access.is_scan,
                _ => access.via.index() == Some(name),
            };
            if route.accesses.iter().any(uses) {
                count.fetch_add(1, Relaxed);
            }
        }
    }

    pub fn of(&self, index: &str) -> u64 {
        self.counts.iter().find(|(name, ..)| name == index).map_or(0, |(.., count)| count.load(Relaxed))
    }
}
