//! Reads a collection of format 1, which spreads its lifecycle over four records.

use std::collections::{BTreeMap, BTreeSet};

use dynaport_layout::plan::IndexPlan;
use dynaport_layout::{Item, ItemKey};
use serde::Deserialize;

use crate::collection::STATE;
use crate::item::{self, FORMAT, VALUE};
use crate::{
    Catalog, CopyInfo, CopyTally, Definition, Error, Expiry, Kind, Lifecycle, Origin, Phase, Service,
    SourceRanges, Verification, WriteOwner,
};

const WRITE_OWNER: &str = "custody";
const VERIFIED: &str = "verified";
const COPY: &str = "copy";

/// The three kinds beside `collection`, by name.
#[derive(Default)]
pub(crate) struct OldRecords {
    write_owners: BTreeMap<String, Item>,
    verified: BTreeMap<String, Item>,
    copies: BTreeMap<String, Item>,
}

/// Only a collection that a gateway has redefined has one.
#[derive(Default, Deserialize)]
struct OldState {
    phase: Phase,
    version: u64,
    worker: String,
    is_created: bool,
    #[serde(default)]
    shelved: Vec<IndexPlan>,
}

#[derive(Deserialize)]
struct OldCopy {
    id: String,
    source: String,
    fingerprint: String,
    expected_documents: Option<u64>,
    tally: CopyTally,
    stage: OldStage,
    expiry: Expiry,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum OldStage {
    Copying { ranges: SourceRanges },
    Copied,
    Verified(Verification),
}

pub(crate) fn is_old(item: &Item) -> bool {
    item::text(item, FORMAT) == "1"
}

impl OldRecords {
    pub async fn read(catalog: &Catalog) -> Result<Self, Error> {
        let by_name =
            |items: Vec<Item>| items.into_iter().map(|item| (item::name(&item).into(), item)).collect();
        let (write_owners, verified, copies) = tokio::try_join!(
            catalog.items(WRITE_OWNER, ""),
            catalog.items(VERIFIED, ""),
            catalog.items(COPY, "")
        )?;
        Ok(Self { write_owners: by_name(write_owners), verified: by_name(verified), copies: by_name(copies) })
    }

    pub fn names(&self) -> BTreeSet<&str> {
        self.kinds().into_iter().flat_map(BTreeMap::keys).map(String::as_str).collect()
    }

    /// Those of the records with this name.
    pub fn keys(&self, name: &str) -> Vec<ItemKey> {
        self.kinds().into_iter().filter_map(|kind| ItemKey::of(kind.get(name)?)).collect()
    }

    fn kinds(&self) -> [&BTreeMap<String, Item>; 3] {
        [&self.write_owners, &self.verified, &self.copies]
    }

    /// For a `collection` item that [`is_old`].
    pub fn definition(&self, collection: &Item) -> Result<Definition, Error> {
        let (kind, name) = (Kind::Collection.name(), item::name(collection));
        let state = collection.contains_key(STATE).then(|| item::parse(collection, kind, STATE));
        let OldState { phase, version, worker, is_created, shelved } = state.transpose()?.unwrap_or_default();
        let owner = self.write_owners.get(name).map(|owner| item::parse(owner, WRITE_OWNER, VALUE));
        let owner = owner.transpose()?.unwrap_or(WriteOwner::Target { cut_over: false });
        // The record of a copy outlived its collection, if a gateway gave the name to another.
        let copy = self.copies.get(name).filter(|_| !is_created || owner == WriteOwner::Following);
        let copy = copy.map(|copy| item::parse::<OldCopy>(copy, COPY, VALUE)).transpose()?;
        let copy = copy.map(|copy| copy.split(self.verified.contains_key(name)));

        let service = |origin| Service { origin, phase };
        let lifecycle = match (owner, copy) {
            (WriteOwner::Copying, None) if is_created => Lifecycle::Suspended(service(Origin::Created)),
            (WriteOwner::Target { .. }, None) => Lifecycle::Serving(service(Origin::Created)),
            // A follower was interrupted while it created or deleted the tables. It can do either again from here.
            (WriteOwner::Following, None) => Lifecycle::Deleting,
            // An unfinished copy that gateways could write to must not be resumed.
            (WriteOwner::Copying, None) | (WriteOwner::Target { .. }, Some((_, Some(_)))) => {
                Lifecycle::Preparing { stalled_until: None }
            }
            (_, Some((copy, Some(ranges)))) => {
                Lifecycle::Copying { copy, ranges, is_followed: owner == WriteOwner::Following }
            }
            (WriteOwner::Following, Some((copy, None))) => Lifecycle::Following { copy, building: None },
            (WriteOwner::Copying, Some((copy, None))) => Lifecycle::Suspended(service(Origin::Copied(copy))),
            (WriteOwner::Target { cut_over }, Some((copy, None))) => {
                Lifecycle::Serving(service(if cut_over {
                    Origin::CutOver(copy)
                } else {
                    Origin::Copied(copy)
                }))
            }
        };
        let plan = item::parse(collection, kind, VALUE)?;
        Ok(Definition {
            generation: None,
            plan,
            lifecycle,
            version,
            worker,
            incarnation: 0,
            shelved,
            redeclared: Vec::new(),
            observed: Default::default(),
            events: Vec::new(),
            keying: Default::default(),
            observed_at: 0,
        })
    }
}

impl OldCopy {
    /// With its ranges, if it is unfinished.
    fn split(self, was_verified: bool) -> (CopyInfo, Option<SourceRanges>) {
        let Self { id, source, fingerprint, expected_documents, tally, stage, expiry } = self;
        let (ranges, verification) = match stage {
            OldStage::Copying { ranges } => (Some(ranges), None),
            OldStage::Copied => (None, None),
            OldStage::Verified(verification) => (None, Some(verification)),
        };
        let copy = CopyInfo {
            id,
            source,
            fingerprint,
            expected_documents,
            tally,
            verification,
            expiry: expiry.max(if was_verified { Expiry::Swept } else { Expiry::Off }),
            stalled_until: None,
            has_unrecorded_writes: ranges.is_none(),
        };
        (copy, ranges)
    }
}
