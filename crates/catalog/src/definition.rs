//! A collection as gateways keep it: its plan, and what is being done to it.
//!
//! Both are attributes of one item, so whoever replaces or removes the plan does away with the rest.

use std::collections::BTreeMap;

use dynaport_dynamo::{Action, Outcome};
use dynaport_layout::plan::{CollectionPlan, IndexPlan, Plan, ViewPlan};
use dynaport_layout::{Expression, FORMAT_VERSION, Item, WireItem};
use dynaport_mql::Namespace;
use serde::{Deserialize, Serialize};

use crate::catalog::{FORMAT, VALUE, key, parse, parse_attribute, to_json};
use crate::{Catalog, Error, Record, Verified, WriteOwner};

const STATE: &str = "state";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Definition {
    /// With the indexes that are ready. Those that are stored but not declared are `proposed`.
    pub plan: CollectionPlan,
    pub state: State,
}

/// The default is that of a collection which is as a copy left it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct State {
    pub phase: Phase,
    /// The catalog's version that first had this definition.
    pub version: u64,
    /// The gateway that takes it to the next phase, for as long as its lease lasts.
    pub worker: String,
    /// Whether a gateway made it from nothing, so that it holds no copy.
    pub is_created: bool,
    /// How often it has been dropped. A collection that is created again has the same tables, and this tells
    /// a cursor that it is another.
    #[serde(default)]
    pub incarnation: u64,
    /// While [`Phase::Clearing`]: whether those indexes were once ready, and are not those of a failed build.
    #[serde(default)]
    pub was_retired: bool,
    /// The planned keys of indexes that were dropped, for when they are declared again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shelved: Vec<IndexPlan>,
}

/// A phase's work begins once every gateway has acknowledged the phase.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// It can be read. Writes wait, so that no gateway denies a document which another has stored.
    Opening,
    #[default]
    Open,
    /// Writes remove the entries of these indexes, but add none to a new one: a gateway that has not heard
    /// of it would leave them behind.
    Announcing { indexes: Vec<IndexPlan> },
    /// Writes keep these indexes in place of the plan's, and older items are being brought in line.
    Building { indexes: Vec<IndexPlan> },
    /// Writes still keep these, for the sake of gateways that still read them.
    Retiring { indexes: Vec<IndexPlan> },
    /// What these had beyond the plan's is being removed.
    Clearing { indexes: Vec<IndexPlan> },
    /// Its tables are being emptied.
    Dropping,
    /// Only its design is left.
    Dropped,
}

impl Definition {
    pub const STAGING_PREFIX: &str = "system.out.";

    pub fn exists(&self) -> bool {
        !matches!(self.state.phase, Phase::Dropping | Phase::Dropped)
    }

    /// Whether it holds the result of a `$out` that is not finished. Nothing lists such a collection.
    pub fn is_staging(&self) -> bool {
        self.plan.namespace.collection.starts_with(Self::STAGING_PREFIX)
    }

    /// Whether there is no work left to do on it.
    pub fn is_at_rest(&self) -> bool {
        matches!(self.state.phase, Phase::Open | Phase::Dropped)
    }
}

/// What a gateway needs of the catalog. The records are at least as new as the version.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    pub version: u64,
    pub collections: BTreeMap<Namespace, Definition>,
    pub views: BTreeMap<Namespace, ViewPlan>,
    pub write_owner: BTreeMap<Namespace, WriteOwner>,
    pub verified: BTreeMap<Namespace, Verified>,
}

/// A record to write, or with `None` to remove.
#[derive(Clone, Debug)]
pub enum Amendment {
    Collection(Namespace, Option<Box<Definition>>),
    View(Namespace, Option<ViewPlan>),
}

impl Catalog {
    pub async fn contents(&self) -> Result<Contents, Error> {
        let contents = self.read_contents().await?;
        // Whoever creates the epoch publishes a version, so no gateway acknowledges that without heeding it.
        self.dynamo.look_for_epoch().await?;
        Ok(contents)
    }

    async fn read_contents(&self) -> Result<Contents, Error> {
        let version = self.version().await?;
        let (collections, views, write_owner, verified) =
            tokio::try_join!(self.definitions(), self.all(), self.all(), self.all())?;
        Ok(Contents { version, collections, views, write_owner, verified })
    }

    pub async fn definitions(&self) -> Result<BTreeMap<Namespace, Definition>, Error> {
        let read = |item: &Item| {
            let (namespace, plan) = parse(item)?;
            let state = item.contains_key(STATE).then(|| parse_attribute(item, CollectionPlan::KIND, STATE));
            Ok((namespace, Definition { plan, state: state.transpose()?.unwrap_or_default() }))
        };
        self.items(CollectionPlan::KIND).await?.iter().map(read).collect()
    }

    /// The [`plan`](Self::plan) without the collections that were dropped.
    pub async fn existing(&self) -> Result<Plan, Error> {
        let existing =
            self.definitions().await?.into_values().filter(|found| found.exists() && !found.is_staging());
        Ok(Plan {
            collections: existing.map(|definition| definition.plan).collect(),
            views: self.all().await?.into_values().collect(),
        })
    }

    /// Makes all the amendments and raises the version by one, in a single transaction.
    ///
    /// `None` if the catalog is no longer what `base` says: read it again, and decide again.
    pub async fn amend(
        &self,
        base: &Contents,
        amendments: Vec<Amendment>,
    ) -> Result<Option<Contents>, Error> {
        let mut next = Contents { version: base.version + 1, ..base.clone() };
        let mut writes = vec![self.raise_from(base.version)];
        for amendment in amendments {
            writes.push(match amendment {
                Amendment::Collection(namespace, definition) => {
                    let is_new = next.collections.remove(&namespace).is_none();
                    let item = definition.map(|mut definition| {
                        definition.state.version = next.version;
                        let item =
                            record_item(&namespace, &definition.plan, Some(&to_json(&definition.state)));
                        next.collections.insert(namespace.clone(), *definition);
                        item
                    });
                    self.replace::<CollectionPlan>(&namespace, item, is_new)
                }
                Amendment::View(namespace, view) => {
                    let is_new = next.views.remove(&namespace).is_none();
                    let item = view.as_ref().map(|view| record_item(&namespace, view, None));
                    next.views.extend(view.map(|view| (namespace.clone(), view)));
                    self.replace::<ViewPlan>(&namespace, item, is_new)
                }
            });
        }
        Ok(matches!(self.dynamo.transact(&writes).await?, Outcome::Applied(_)).then_some(next))
    }

    /// A copy adds and removes records before it raises the version, so their presence is checked too.
    fn replace<R: Record>(&self, namespace: &Namespace, item: Option<WireItem>, is_new: bool) -> Action {
        match item {
            Some(item) => Action::put(
                &self.table,
                item,
                if is_new { Expression::absent() } else { Expression::present() },
            ),
            None => Action::delete(&self.table, key::<R>(namespace), Expression::default()),
        }
    }
}

fn record_item<R: Record>(namespace: &Namespace, record: &R, state: Option<&str>) -> WireItem {
    let (format, value) = (FORMAT_VERSION.to_string(), to_json(record));
    let attributes =
        [(FORMAT, &*format), (VALUE, &*value)].into_iter().chain(state.map(|state| (STATE, state)));
    WireItem::of_text(key::<R>(namespace), &Vec::from_iter(attributes))
}
