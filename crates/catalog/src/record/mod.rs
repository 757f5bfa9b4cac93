//! Every kind of record.
//!
//! A position in a source means something only to that source, so records that hold one take its type as a
//! parameter. That keeps the MongoDB driver out of this crate.

mod gateway;
mod migration;
mod rekey;
mod work;

use std::fmt::Display;

use dynaport_layout::WireItem;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use gateway::{
    ExpiryStream, HotKey, KeysMoved, PendingScrub, ScrubCheckpoint, ScrubPass, ScrubTally, StagedDocument,
    StagedParts, Written,
};
pub use migration::{
    Blockers, CarriedView, DeclaredSchema, FollowState, LateBatches, LooseParts, RegionSwitch, Restoring,
    StreamWatch, UnstorableDocument, WayBack,
};
pub use rekey::{Place, RekeyProgress, RekeyRound, RekeySuspects};
pub use work::{CopyProgress, PartProgress, VerifyProgress, VerifyRound, VerifyTally, WorkPart};

use crate::item::{self, VALUE, to_json};

macro_rules! kinds {
    ($($(#[$doc:meta])* $kind:ident = $name:literal,)*) => {
        /// What a record is. Its [`name`](Self::name) is the item's partition key.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Kind {
            $($(#[$doc])* $kind,)*
        }

        impl Kind {
            pub const ALL: &[Self] = &[$(Self::$kind),*];

            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$kind => $name,)*
                }
            }
        }
    };
}

kinds! {
    /// Rises with every change to a collection or a view.
    Version = "version",
    /// A [`Definition`](crate::Definition).
    Collection = "collection",
    /// A view's plan, or the marker of the catalog's format.
    View = "view",
    /// A [`Watch`](crate::Watch).
    Watch = "watch",
    /// A [`Lease`](crate::Lease).
    Lease = "lease",
    /// One item of the [`WriteFence`](crate::WriteFence).
    Fence = "fence",
    /// See [`Written`].
    Written = "written",
    /// See [`KeysMoved`].
    KeysMoved = "keys moved",
    /// See [`ExpiryStream`].
    ExpiryStream = "expiry",
    /// See [`StagedParts`].
    StagedParts = "staged parts",
    /// See [`PendingScrub`].
    PendingScrub = "pending scrub",
    /// See [`ScrubCheckpoint`].
    ScrubCheckpoint = "scrub",
    /// A [`WorkPart`] with [`CopyProgress`].
    CopyPart = "copying",
    /// See [`VerifyRound`].
    VerifyRound = "verification",
    /// A [`WorkPart`] with [`VerifyProgress`].
    VerifyPart = "verify",
    /// See [`LateBatches`].
    LateBatches = "late batches",
    /// See [`Blockers`].
    Blockers = "blockers",
    /// See [`FollowState`].
    Follow = "follow",
    /// See [`LooseParts`].
    LooseParts = "loose parts",
    /// See [`WayBack`].
    WayBack = "way back",
    /// See [`CarriedView`].
    CarriedView = "carried view",
    /// See [`RegionSwitch`].
    RegionSwitch = "switch",
    /// See [`Restoring`].
    Restoring = "restoring",
    /// See [`HotKey`].
    HotKey = "hot key",
    /// A [`WorkPart`] with [`RekeyProgress`].
    RekeyPart = "rekeying",
    /// See [`RekeyRound`].
    RekeyRound = "rekey",
    /// See [`RekeySuspects`].
    RekeySuspects = "rekey suspects",
}

/// A value that is written by [`Catalog::swap`](crate::Catalog::swap). Collections and views are not among
/// them, because the catalog's version must rise with each change to those.
pub trait Record: Serialize + DeserializeOwned + sealed::Sealed {
    const KIND: Kind;

    /// The record as it is stored, for a catalog that is written to files.
    fn to_item(&self, name: impl Display) -> WireItem {
        item::wire_item(item::key(Self::KIND.name(), name), &[(VALUE, &to_json(self))])
    }
}

pub(crate) mod sealed {
    pub trait Sealed {}
}

/// Gives a type its kind.
macro_rules! record {
    ($type:ident $(<$($parameter:ident),*>)?, $kind:ident) => {
        impl$(<$($parameter),*>)? $crate::record::sealed::Sealed for $type$(<$($parameter),*>)? {}

        impl$(<$($parameter: serde::Serialize + serde::de::DeserializeOwned),*>)? $crate::Record
            for $type$(<$($parameter),*>)?
        {
            const KIND: $crate::Kind = $crate::Kind::$kind;
        }
    };
}
pub(crate) use record;
