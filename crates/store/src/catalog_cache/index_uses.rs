//! How often each index has been read, for `$indexStats`.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dynaport_dynamo::Host;
use dynaport_layout::plan::{CollectionPlan, Storage};
use dynaport_mql::{ID_INDEX, IndexDefinition};
use dynaport_query::route::{Access, Route, Via};

pub(crate) struct IndexUses(Vec<Arc<Uses>>);

struct Uses {
    name: String,
    /// Unset for `_id_`.
    definition: Option<IndexDefinition>,
    /// Whether the table's key serves it.
    is_key: bool,
    /// In milliseconds since 1970.
    since: i64,
    count: AtomicU64,
}

impl IndexUses {
    pub fn new(plan: &CollectionPlan, host: &Host) -> Self {
        let since = host.clock.unix_millis();
        let unused = |name: &str, definition, is_key| {
            Arc::new(Uses { name: name.into(), definition, is_key, since, count: AtomicU64::default() })
        };
        let declared = plan.declared_indexes();
        let mut all =
            Vec::from_iter(declared.map(|index| {
                unused(&index.name, Some(index.definition.clone()), index.storage == Storage::Key)
            }));
        all.push(unused(ID_INDEX, None, all.iter().all(|uses| !uses.is_key)));
        Self(all)
    }

    /// As in MongoDB, an index's count starts again only when that index changes.
    pub fn carry_on(&mut self, earlier: &Self) {
        for uses in &mut self.0 {
            let is_same = |old: &&Arc<Uses>| {
                (&old.name, &old.definition, old.is_key) == (&uses.name, &uses.definition, uses.is_key)
            };
            if let Some(old) = earlier.0.iter().find(is_same) {
                *uses = old.clone();
            }
        }
    }

    pub fn note(&self, route: &Route) {
        for uses in &self.0 {
            let reads_it = |access: &Access| match access.via {
                Via::Table => uses.is_key && !access.is_scan,
                _ => access.via.index() == Some(&uses.name),
            };
            if route.accesses.iter().any(reads_it) {
                uses.count.fetch_add(1, Relaxed);
            }
        }
    }

    /// The count, and when it began.
    pub fn of(&self, index: &str) -> Option<(u64, i64)> {
        self.0.iter().find(|uses| uses.name == index).map(|uses| (uses.count.load(Relaxed), uses.since))
    }
}
