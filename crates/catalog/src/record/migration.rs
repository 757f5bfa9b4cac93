//! The records of following, the cut-over, the way back and a failover.

use std::collections::BTreeMap;

use dynaport_dynamo::StreamPosition;
use dynaport_layout::side::Overflow;
use dynaport_mql::Namespace;
use serde::{Deserialize, Serialize};

use super::record;

/// The follower's checkpoint. A catalog has one, for all of its collections.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FollowState<Token, Id> {
    /// Where the changes come from, for people.
    pub source: String,
    /// The database that the URI named, and the globs that select collections. New ones that match are followed too.
    pub database: Option<String>,
    pub selection: Vec<String>,
    /// Every change up to here is in the target.
    pub applied: Token,
    /// Every document that changed up to here has been read back and compared since.
    pub checked: Token,
    /// Set while collections may have come, gone or changed with no event to say so.
    #[serde(rename = "is_adrift")]
    pub needs_resync: bool,
    pub unstorable: Vec<UnstorableDocument<Id>>,
    /// Saving this commits the cut-over of all followed collections at once, however many there are. Their
    /// lifecycles are then rolled forward, which any later run can finish.
    pub cut_over_at: Option<String>,
}
record!(FollowState<Token, Id>, Follow);

impl<Token, Id> FollowState<Token, Id> {
    pub const NAME: &str = "*.*";
}

/// A document that the plan has no place for. The target lacks it until it changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnstorableDocument<Id> {
    pub namespace: Namespace,
    pub id: Id,
    pub reason: String,
}

/// A collection's queries that the gateway would refuse. They stop the cut-over until they are removed or accepted.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Blockers<Blocker>(pub Vec<Blocker>);
record!(Blockers<Blocker>, Blockers);

/// Large documents of a collection whose parts the follower is writing or removing. After a crash, some of those
/// parts may belong to no item.
#[derive(Debug, Serialize, Deserialize)]
pub struct LooseParts(pub Vec<Overflow>);
record!(LooseParts, LooseParts);

/// A batch of a collection's copy is unaccounted for, so verifications must look for what it has overwritten.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LateBatches {
    /// None can land after this, in seconds since 1970.
    pub until: u64,
    /// Set from just before the collection can take writes.
    pub watch: Option<StreamWatch>,
}
record!(LateBatches, LateBatches);

/// The part of a table's stream in which a late batch would show.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StreamWatch {
    /// In seconds since 1970.
    pub opened_at: u64,
    pub stream: StreamPosition,
}

/// How far one collection has been carried back to MongoDB. The cut-over writes the first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WayBack {
    pub position: StreamPosition,
    /// Set while MongoDB may differ in ways that the stream does not tell.
    pub needs_sweep: bool,
    /// What MongoDB has been given. Only these indexes are ever dropped from it.
    #[serde(default)]
    pub declared: Option<DeclaredSchema>,
    /// Tells MongoDB's collection from another of its name. Format 1 has it in the copy instead.
    #[serde(default)]
    pub fingerprint: Option<String>,
}
record!(WayBack, WayBack);

/// What the application has declared of a collection, as Extended JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeclaredSchema {
    pub options: Option<String>,
    pub indexes: BTreeMap<String, String>,
}

/// A view that both MongoDB and the target have had since the cut-over. If the application drops it, the way back
/// drops MongoDB's too, and no view without this record.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CarriedView {}
record!(CarriedView, CarriedView);

/// The last write before a planned switch of Regions. An item that was written and deleted again looks the same
/// on both sides of a broken link, and this does not.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct RegionSwitch {
    pub epoch: u64,
}
record!(RegionSwitch, RegionSwitch);

impl RegionSwitch {
    pub const NAME: &str = "dynaport.regions";
}

/// `restore` is not finished, so gateways must not serve these tables.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Restoring {
    /// In microseconds since 1970.
    pub time: u64,
    /// The prefix of the tables that are restored.
    pub from: String,
    /// Whether the names of the new tables have been found free. Whatever has one of them since is the restore's.
    pub has_claimed_names: bool,
    /// The collections that are left out, because their tables have been deleted since.
    pub lost: Vec<Namespace>,
}
record!(Restoring, Restoring);

impl Restoring {
    pub const NAME: &str = "#";
}
