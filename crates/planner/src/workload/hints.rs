//! The `[[collection]]` of a hand-written workload: facts that the data cannot show, and pins.

use dynaport_layout::Table;
use dynaport_layout::plan::{CollectionPlan, CounterPlan, IndexPlan, KeyPart};
use dynaport_mql::{Namespace, Path};
use serde::Deserialize;

use super::written::{LARGEST, within};

/// What the user says of one collection. Each line overrides what the planner would assume or choose.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Hints {
    namespace: Option<Namespace>,
    /// The real size, where the source is a sample.
    pub documents: Option<f64>,
    pub item_bytes: Option<f64>,
    pub growing: Vec<String>,
    pub fixed: Vec<String>,
    /// The fields that the documents of one insert have in common. Otherwise ObjectIds show the bursts.
    pub inserted_together: Vec<String>,
    /// False if the times in the ObjectIds are those of a one-off import, and not of the application's inserts.
    pub bursts: Option<bool>,
    /// Indexes whose readers can do with missing the latest writes; `*` for all.
    pub eventual: Vec<String>,
    pub partition_key: Option<Vec<KeyPart>>,
    pub sort_key: Option<Vec<KeyPart>>,
    pub index_id: Option<bool>,
    #[serde(rename = "index")]
    pub indexes: Vec<IndexPlan>,
    #[serde(rename = "counter")]
    pub counters: Vec<CounterPlan>,
}

impl Hints {
    pub(super) fn checked(&self) -> Result<(Namespace, Self), String> {
        within("`documents`", self.documents, LARGEST)?;
        within("`item_bytes`", self.item_bytes, dynaport_mql::raw::MAX_DOCUMENT_BYTES as f64)?;
        for field in self.growing.iter().chain(&self.fixed).chain(&self.inserted_together) {
            Path::parse(field).map_err(|error| error.0)?;
        }
        if let Some(field) = self.growing.iter().find(|field| self.fixed.contains(field)) {
            return Err(format!("`{field}` cannot be both growing and fixed"));
        }
        if self.sort_key.is_some() && self.partition_key.is_none() {
            return Err("`sort_key` can be pinned only together with `partition_key`".into());
        }
        let namespace = self.namespace.clone().ok_or("a collection needs a `namespace`")?;
        let counted = CollectionPlan {
            counters: self.counters.clone(),
            ..CollectionPlan::by_id(&namespace, |_| false)
        };
        Table::new(&counted).map_err(|error| error.to_string())?;
        Ok((namespace, self.clone()))
    }

    /// Adds what another file says. Where both give a value, the later file wins.
    pub(super) fn extend(&mut self, later: Self) {
        self.documents = later.documents.or(self.documents);
        self.item_bytes = later.item_bytes.or(self.item_bytes);
        self.bursts = later.bursts.or(self.bursts);
        self.index_id = later.index_id.or(self.index_id);
        if later.partition_key.is_some() {
            (self.partition_key, self.sort_key) = (later.partition_key, later.sort_key);
        }
        self.growing.retain(|field| !later.fixed.contains(field));
        self.growing.extend(later.growing);
        self.fixed.extend(later.fixed);
        self.inserted_together.extend(later.inserted_together);
        self.eventual.extend(later.eventual);
        self.indexes.retain(|index| later.indexes.iter().all(|other| other.name != index.name));
        self.indexes.extend(later.indexes);
        self.counters.retain(|counter| later.counters.iter().all(|other| other.fields != counter.fields));
        self.counters.extend(later.counters);
    }

    /// The fields of which it states a fact.
    pub fn fields(&self) -> impl Iterator<Item = Path> {
        let names = self.growing.iter().chain(&self.fixed).chain(&self.inserted_together);
        names.filter_map(|name| Path::parse(name).ok())
    }

    pub fn pins_anything(&self) -> bool {
        self.partition_key.is_some()
            || self.index_id.is_some()
            || !self.indexes.is_empty()
            || !self.counters.is_empty()
            || !self.eventual.is_empty()
    }

    pub fn allows_lag(&self, index: &str) -> bool {
        self.eventual.iter().any(|name| name == index || name == "*")
    }
}
