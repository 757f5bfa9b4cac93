//! How a collection moves to a table with another key.
//!
//! The second pair of tables has a hidden definition, the *shadow*. At the switch the two trade plans in one amendment.
//!
//! ```text
//! collection   -> Logging <-> Switching -> Opening -> Open
//! shadow          Filling --------------> Retired -> Discarding
//!                    ^                       |
//!                    +------- an abort ------+
//! ```

use dynaport_layout::Observed;
use dynaport_layout::plan::{CollectionPlan, IndexPlan, KeyPart, Storage};
use dynaport_mql::{Error, Namespace};
use serde::{Deserialize, Serialize};

use super::{Definition, Lifecycle, Phase};

const SHADOW_PREFIX: &str = "system.rekey.";

/// What gateways must know of a collection's re-keys. The default is that of one which has had none.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Keying {
    /// The catalog's version at which it moved into its tables.
    pub since: u64,
    /// The same for the tables that it had before, for as long as they stay as they were at the switch.
    pub retired: Option<u64>,
    pub shadow: Option<Namespace>,
    pub step: Option<RekeyStep>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RekeyStep {
    /// Writes add their events to the change log, which also fences them.
    Logging,
    /// Writes wait. One that has waited for so many milliseconds goes back to `Logging`, so a re-key that stalls here
    /// holds nobody up.
    Switching { millis: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Shadow {
    /// The collection is to move into these tables.
    Filling {
        /// Into how many each table is cut.
        segments: u16,
        is_copied: bool,
        /// Whether it has had them before, and an abort is taking it back.
        is_return: bool,
    },
    /// The collection has left them.
    Retired {
        /// In seconds since 1970.
        at: u64,
        /// By an abort, so there is no way back to them.
        is_abandoned: bool,
    },
    /// They are being deleted.
    Discarding,
}

impl Keying {
    pub(super) fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Definition {
    /// For new tables of a collection, under a name that no other shadow has had.
    pub fn new_shadow(mut plan: CollectionPlan, nonce: u64, segments: u16) -> Self {
        plan.namespace.collection = format!("{SHADOW_PREFIX}{nonce:x}.{}", plan.namespace.collection);
        Self::new(plan, Lifecycle::Shadow(Shadow::Filling { segments, is_copied: false, is_return: false }))
    }

    pub fn as_shadow(&self) -> Option<Shadow> {
        match self.lifecycle {
            Lifecycle::Shadow(shadow) => Some(shadow),
            _ => None,
        }
    }

    /// For a shadow: the name that its collection had when the re-key began.
    pub fn shadowed(&self) -> Option<Namespace> {
        let Namespace { database, collection } = &self.plan.namespace;
        Some(Namespace::new(database, collection.strip_prefix(SHADOW_PREFIX)?.split_once('.')?.1))
    }

    /// The definition with the options and the indexes that the application has declared in another.
    pub fn declaring_as(&self, other: &Self) -> Result<Self, Error> {
        let mut next = self.clone();
        if next.plan.options != other.plan.options {
            next = next.with_options(other.plan.options_document().as_doc());
        }
        let declared = |plan: &CollectionPlan, name: &str| {
            plan.declared_indexes().find(|index| index.name == name).map(|index| index.definition.clone())
        };
        for index in self.plan.declared_indexes().chain(other.plan.declared_indexes()) {
            let wanted = declared(&other.plan, &index.name);
            if declared(&next.plan, &index.name) != wanted {
                next = next.reconcile_index(&index.name, wanted.as_ref())?;
                // What the application reads back must be its own wording.
                let own = next.plan.indexes.iter_mut().find(|own| own.name == index.name);
                own.zip(wanted).into_iter().for_each(|(own, wanted)| own.definition = wanted);
            }
        }
        next.plan.options.clone_from(&other.plan.options);
        Ok(next)
    }

    /// The unique index that the table's key rests on, if the application does not declare it. The table refuses its
    /// duplicates all the same.
    pub fn undeclared_key(&self) -> Option<&IndexPlan> {
        let mut indexes = self.plan.indexes.iter();
        indexes.find(|index| index.proposed && index.storage == Storage::Key && index.definition.is_unique())
    }

    /// The plan without an [`undeclared_key`](Self::undeclared_key): the same key, followed by `_id`.
    pub fn freed_plan(&self) -> Option<CollectionPlan> {
        let (index, mut plan, id) = (self.undeclared_key()?, self.plan.clone(), KeyPart::field("_id"));
        plan.indexes.retain(|other| other != index);
        if !plan.partition_key.contains(&id) && !plan.sort_key.contains(&id) {
            plan.sort_key.push(id);
        }
        Some(plan)
    }

    /// The collection and its shadow after the switch, which the catalog's next version makes.
    pub fn switched(
        &self,
        shadow: &Self,
        mut observed: Observed,
        version: u64,
        retired: Shadow,
    ) -> [Self; 2] {
        let named = |plan: &CollectionPlan, like: &Self| CollectionPlan {
            namespace: like.plan.namespace.clone(),
            ..plan.clone()
        };
        observed.has_large_commits |= self.observed.has_large_commits;
        let keying =
            Keying { since: version, retired: Some(self.keying.since), step: None, ..self.keying.clone() };
        let moved =
            Self { plan: named(&shadow.plan, self), observed, generation: None, keying, ..self.clone() };
        let left = Self {
            plan: named(&self.plan, shadow),
            observed: self.observed.clone(),
            lifecycle: Lifecycle::Shadow(retired),
            ..shadow.clone()
        };
        // No write may reach the new table while a gateway still reads the old one.
        [moved.with_phase(Phase::Opening), left]
    }
}
