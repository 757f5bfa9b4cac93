//! A collection's one record: its plan and its lifecycle.

mod copy;
mod counters;
mod indexes;
mod keying;
mod lifecycle;

use dynaport_layout::plan::{CollectionPlan, IndexPlan};
use dynaport_layout::{Generation, Observed, WireItem};
use serde::{Deserialize, Serialize};

pub use copy::{CopyInfo, CopyTally, Expiry, SourceRanges, Verification};
pub use keying::{Keying, RekeyStep, Shadow};
pub use lifecycle::{Lifecycle, Origin, Phase, Service, WriteOwner};

use crate::Kind;
use crate::item::{self, VALUE, to_json};

/// The attribute with all of a definition but its plan, which is in `value`.
pub(crate) const STATE: &str = "state";

/// Its serialized form is the `state` attribute, which has all but the plan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    /// With the indexes that are ready to be read. Those that are stored but not declared are `proposed`.
    #[serde(skip, default = "unread_plan")]
    pub plan: CollectionPlan,
    pub lifecycle: Lifecycle,
    /// The catalog's version that first had this definition.
    pub version: u64,
    /// The gateway that takes it to the next [`Phase`], for as long as that gateway's lease lasts.
    pub worker: String,
    /// Tells a cursor that the collection is no longer the one that it began on, though the name and the tables are
    /// the same. It rises by one when the documents are dropped or replaced. A new record starts at the catalog's
    /// version, which no earlier record of that name can have reached.
    pub incarnation: u64,
    /// The planned keys of indexes that were dropped, for when they are declared again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shelved: Vec<IndexPlan>,
    /// An index that has been dropped in order to be built in another form, and then that form. The last that can be
    /// built is.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub redeclared: Vec<IndexPlan>,
    #[serde(default)]
    pub observed: Observed,
    /// That of the counters which writers keep up. Readers use them once [`Phase::Counting`] is over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub generation: Option<Generation>,
    /// The catalog's version that first had `generation` and all of `observed`. No write may begin until every gateway
    /// has read it.
    #[serde(default)]
    pub observed_at: u64,
    /// The change events, in Extended JSON, that are logged once the current [`Phase`]'s work is done.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<String>,
    #[serde(default, skip_serializing_if = "Keying::is_default")]
    pub keying: Keying,
}

fn unread_plan() -> CollectionPlan {
    CollectionPlan::by_id(&dynaport_mql::Namespace::new("", ""), |_| false)
}

impl Definition {
    pub const STAGING_PREFIX: &str = "system.out.";

    /// For a collection that has no documents yet.
    pub fn new(plan: CollectionPlan, lifecycle: Lifecycle) -> Self {
        let observed = Observed::of_empty(&plan);
        Self {
            plan,
            lifecycle,
            version: 0,
            worker: String::new(),
            incarnation: 0,
            shelved: Vec::new(),
            redeclared: Vec::new(),
            observed,
            generation: None,
            observed_at: 0,
            events: Vec::new(),
            keying: Keying::default(),
        }
    }

    /// [`Phase::Open`] if gateways have never had the right to change it.
    pub fn phase(&self) -> &Phase {
        self.lifecycle.service().map_or(&Phase::Open, |service| &service.phase)
    }

    /// Has no effect on a collection that gateways may not change.
    pub fn with_phase(mut self, phase: Phase) -> Self {
        if let Lifecycle::Serving(service) = &mut self.lifecycle {
            service.phase = phase;
        }
        self
    }

    /// Whether an application sees a collection under this name.
    pub fn exists(&self) -> bool {
        !matches!(self.lifecycle, Lifecycle::Deleting | Lifecycle::Shadow(_))
            && !matches!(self.phase(), Phase::Dropping | Phase::Dropped)
    }

    /// Whether it has its name, and writes still wait.
    pub fn is_opening(&self) -> bool {
        matches!(self.phase(), Phase::Provisioning | Phase::Opening)
    }

    /// False while DynamoDB is creating them.
    pub fn has_tables(&self) -> bool {
        *self.phase() != Phase::Provisioning
    }

    /// Whether it holds the result of a `$out` that is not finished, or spare tables, or is a shadow. Nothing lists such a collection.
    pub fn is_staging(&self) -> bool {
        self.plan.namespace.collection.starts_with(Self::STAGING_PREFIX) || self.as_shadow().is_some()
    }

    /// Whether no gateway has work left to do on it.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.phase(), Phase::Open | Phase::Dropped)
    }

    /// The plan that writers keep to, if it has other indexes than the one that readers use.
    pub fn write_plan(&self) -> Option<CollectionPlan> {
        let indexes = match (&self.lifecycle, self.phase()) {
            (Lifecycle::Following { building: Some(indexes), .. }, _)
            | (
                _,
                Phase::Announcing { indexes } | Phase::Building { indexes } | Phase::Retiring { indexes },
            ) => indexes,
            _ => return None,
        };
        Some(CollectionPlan { indexes: indexes.clone(), ..self.plan.clone() })
    }

    /// The record as it is stored.
    pub fn to_item(&self) -> WireItem {
        let key = item::key(Kind::Collection.name(), &self.plan.namespace);
        item::wire_item(key, &[(VALUE, &to_json(&self.plan)), (STATE, &to_json(self))])
    }
}
