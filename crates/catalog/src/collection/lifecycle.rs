//! Where a collection stands, and the steps between.
//!
//! ```text
//! Preparing ──> Copying ──> Following ──────────────────────> Serving <──> Suspended
//!                  │            └──> Deleting                  ^   ^
//!                  ├──> AwaitingLateBatches ───────────────────┘   │
//!                  └───────────────────────────────────────────────┘
//! ```
//!
//! Each step does nothing unless the collection is where that step begins. So a process that repeats a step after a
//! crash, or wakes from a stall and finds that others have gone on, cannot take a collection back.

use dynaport_layout::plan::IndexPlan;
use serde::{Deserialize, Serialize};

use super::copy::{CopyInfo, CopyTally, Expiry, SourceRanges};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Lifecycle {
    /// A copy has taken the name, and is creating or replacing the tables.
    Preparing {
        /// The next copy's [`CopyInfo::stalled_until`], since it has tables of the same names.
        stalled_until: Option<u64>,
    },
    /// Workers are filling the tables. Gateways refuse reads too, which would answer as if the rest did not exist.
    Copying { copy: CopyInfo, ranges: SourceRanges, is_followed: bool },
    /// It is whole and can be read, but a stalled worker's batch could still overwrite a write.
    AwaitingLateBatches { copy: CopyInfo },
    /// The follower is its only writer.
    Following {
        copy: CopyInfo,
        /// The indexes that the follower keeps up, while some lack the entries of older documents. The plan gets
        /// those once a verification has found every entry in place.
        building: Option<Vec<IndexPlan>>,
    },
    /// The source has dropped it, and the follower is deleting its tables.
    Deleting,
    /// Gateways read, write and redefine it.
    Serving(Service),
    /// Nobody writes: a copy is about to replace it, or it is no longer followed.
    Suspended(Service),
    /// These are the other tables of a collection that is being re-keyed.
    Shadow(super::Shadow),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Service {
    pub origin: Origin,
    pub phase: Phase,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A gateway created it, or gave it this name.
    Created,
    Copied(CopyInfo),
    /// It was followed until the cut-over, so the target is the newer side.
    CutOver(CopyInfo),
}

/// What gateways are doing to a collection. A phase's work begins once every gateway has acknowledged the phase.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    /// DynamoDB is still creating its tables. Reads find nothing, writes wait, and indexes need no build.
    Provisioning,
    /// It can be read. Writes wait, so that no gateway denies a document which another has stored.
    Opening,
    #[default]
    Open,
    /// Writes remove the entries of these indexes, but add none to a new one: a gateway that has not heard
    /// of it would leave them behind.
    Announcing { indexes: Vec<IndexPlan> },
    /// Writes keep up these indexes in place of the plan's, and older items are being backfilled.
    Building { indexes: Vec<IndexPlan> },
    /// Writes still keep up these, for the sake of gateways that still read them.
    Retiring { indexes: Vec<IndexPlan> },
    /// The entries that these have, and the plan's indexes do not, are being removed.
    Clearing {
        indexes: Vec<IndexPlan>,
        /// False if they are those of a failed build, and were never read.
        #[serde(default)]
        were_ready: bool,
    },
    /// Writes keep up the counters, and older items are being counted.
    Counting,
    /// Its tables are being emptied.
    Dropping,
    /// Only its empty tables and their design are left.
    Dropped,
}

/// Who may change a collection's documents. It is derived from the [`Lifecycle`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WriteOwner {
    Copying,
    Following,
    /// The application, through gateways.
    Target {
        cut_over: bool,
    },
}

impl Lifecycle {
    /// A collection that a gateway has just created.
    pub const CREATED: Self = Self::Serving(Service { origin: Origin::Created, phase: Phase::Opening });

    pub fn serving(origin: Origin) -> Self {
        Self::Serving(Service { origin, phase: Phase::Open })
    }

    pub fn write_owner(&self) -> WriteOwner {
        match self {
            Self::Serving(_) => WriteOwner::Target { cut_over: self.is_cut_over() },
            Self::Copying { is_followed: true, .. } | Self::Following { .. } | Self::Deleting => {
                WriteOwner::Following
            }
            Self::Preparing { .. }
            | Self::Copying { .. }
            | Self::AwaitingLateBatches { .. }
            | Self::Suspended(_)
            | Self::Shadow(_) => WriteOwner::Copying,
        }
    }

    /// The copy that filled it, or is filling it.
    pub fn copy(&self) -> Option<&CopyInfo> {
        match self {
            Self::Preparing { .. } | Self::Deleting | Self::Shadow(_) => None,
            Self::Copying { copy, .. }
            | Self::AwaitingLateBatches { copy }
            | Self::Following { copy, .. } => Some(copy),
            Self::Serving(service) | Self::Suspended(service) => match &service.origin {
                Origin::Created => None,
                Origin::Copied(copy) | Origin::CutOver(copy) => Some(copy),
            },
        }
    }

    pub fn copy_mut(&mut self) -> Option<&mut CopyInfo> {
        match self {
            Self::Preparing { .. } | Self::Deleting | Self::Shadow(_) => None,
            Self::Copying { copy, .. }
            | Self::AwaitingLateBatches { copy }
            | Self::Following { copy, .. } => Some(copy),
            Self::Serving(service) | Self::Suspended(service) => match &mut service.origin {
                Origin::Created => None,
                Origin::Copied(copy) | Origin::CutOver(copy) => Some(copy),
            },
        }
    }

    pub(crate) fn service(&self) -> Option<&Service> {
        match self {
            Self::Serving(service) | Self::Suspended(service) => Some(service),
            _ => None,
        }
    }

    /// Whether its tables hold all of its documents, so that it can be read, verified and exported.
    pub fn is_whole(&self) -> bool {
        !matches!(self, Self::Preparing { .. } | Self::Copying { .. } | Self::Deleting | Self::Shadow(_))
    }

    /// Whether it is one of the collections that the follower keeps up, or will once it is copied.
    pub fn is_followed(&self) -> bool {
        matches!(self, Self::Copying { is_followed: true, .. } | Self::Following { .. })
    }

    pub fn is_created(&self) -> bool {
        matches!(self.service(), Some(Service { origin: Origin::Created, .. }))
    }

    pub fn is_cut_over(&self) -> bool {
        matches!(self.service(), Some(Service { origin: Origin::CutOver(_), .. }))
    }

    /// Whether expired documents may be deleted from the target. Those of a copy stay until it has been verified.
    pub fn may_expire(&self) -> bool {
        self.is_created() || self.is_cut_over() || self.copy().is_some_and(|copy| copy.expiry != Expiry::Off)
    }

    /// The tables are ready for a copy: new ones, or the empty ones of a collection that a gateway created.
    pub fn begin_copy(&mut self, copy: &CopyInfo, ranges: &SourceRanges) {
        let stalled_until = match self {
            Self::Preparing { stalled_until } => *stalled_until,
            Self::Suspended(Service { origin: Origin::Created, .. }) => None,
            _ => return,
        };
        let copy = CopyInfo { stalled_until, ..copy.clone() };
        *self = Self::Copying { copy, ranges: ranges.clone(), is_followed: false };
    }

    /// Every range of the copy with this id has been written. Times are in seconds since 1970.
    pub fn finish_copy(&mut self, id: &str, tally: CopyTally, stalled_until: Option<u64>) {
        if let Self::Copying { copy, is_followed, .. } = self
            && copy.id == id
        {
            let copy =
                CopyInfo { tally, stalled_until: stalled_until.max(copy.stalled_until), ..copy.clone() };
            *self = match is_followed {
                true => Self::Following { copy, building: None },
                false => Self::AwaitingLateBatches { copy },
            };
        }
    }

    /// Whether it awaits late batches, and none can land any more.
    pub fn has_waited_enough(&self, now: u64) -> bool {
        matches!(self, Self::AwaitingLateBatches { copy } if copy.stalled_until < Some(now))
    }

    /// Lets gateways write, if [`has_waited_enough`](Self::has_waited_enough).
    pub fn end_wait(&mut self, now: u64) {
        if let Some(copy) = self.copy().filter(|_| self.has_waited_enough(now)) {
            *self = Self::serving(Origin::Copied(CopyInfo { stalled_until: None, ..copy.clone() }));
        }
    }

    /// Keeps gateways from writing, unless it has been cut over.
    pub fn suspend(&mut self) {
        *self = Self::Suspended(match &*self {
            Self::Serving(service) if !self.is_cut_over() => service.clone(),
            Self::AwaitingLateBatches { copy } => {
                Service { origin: Origin::Copied(copy.clone()), phase: Phase::Open }
            }
            _ => return,
        });
    }

    /// Undoes [`suspend`](Self::suspend), or opens a collection that is no longer followed.
    pub fn resume(&mut self) {
        let Self::Suspended(service) = &*self else { return };
        *self = match self.copy().filter(|copy| copy.stalled_until.is_some()) {
            Some(copy) => Self::AwaitingLateBatches { copy: copy.clone() },
            None => Self::Serving(service.clone()),
        };
    }

    /// Gives a copy to the follower, unless it has been cut over.
    pub fn follow(&mut self) {
        if let Self::Copying { is_followed, .. } = self {
            *is_followed = true;
        } else if let Some(copy) = self.copy().filter(|_| !self.is_followed() && !self.is_cut_over()) {
            *self = Self::Following { copy: copy.clone(), building: None };
        }
    }

    /// Takes a copy from the follower. It stays read-only.
    pub fn unfollow(&mut self) {
        match self {
            Self::Copying { is_followed, .. } => *is_followed = false,
            Self::Following { copy, .. } => {
                *self = Self::Suspended(Service { origin: Origin::Copied(copy.clone()), phase: Phase::Open });
            }
            _ => {}
        }
    }

    /// The source has dropped a followed collection.
    pub fn delete(&mut self) {
        if let Self::Following { .. } = self {
            *self = Self::Deleting;
        }
    }

    /// Rolls a committed cut-over forward.
    pub fn cut_over(&mut self) {
        if let Self::Following { copy, .. } = self {
            *self = Self::serving(Origin::CutOver(copy.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn copying(is_followed: bool) -> Lifecycle {
        let copy = CopyInfo { id: "first".into(), ..CopyInfo::default() };
        Lifecycle::Copying { copy, ranges: SourceRanges::new(&[0]), is_followed }
    }

    const STEPS: [fn(&mut Lifecycle); 9] = [
        |lifecycle| lifecycle.begin_copy(&CopyInfo::default(), &SourceRanges::new(&[0])),
        |lifecycle| lifecycle.finish_copy("first", CopyTally::default(), Some(100)),
        |lifecycle| lifecycle.end_wait(100),
        Lifecycle::suspend,
        Lifecycle::resume,
        Lifecycle::follow,
        Lifecycle::unfollow,
        Lifecycle::delete,
        Lifecycle::cut_over,
    ];

    #[test]
    fn no_step_undoes_a_cut_over() {
        let cut_over = Lifecycle::serving(Origin::CutOver(CopyInfo::default()));
        for step in STEPS {
            let mut lifecycle = cut_over.clone();
            step(&mut lifecycle);
            assert_eq!(lifecycle, cut_over);
        }
    }

    #[test]
    fn no_steps_short_of_a_cut_over_let_gateways_write_while_a_batch_can_land() {
        let mut reached = vec![copying(false)];
        let mut next = 0;
        while let Some(from) = reached.get(next).cloned() {
            for step in &STEPS[..8] {
                let mut to = from.clone();
                step(&mut to);
                assert!(!matches!(to, Lifecycle::Serving(_)), "{from:?}");
                reached.extend((!reached.contains(&to)).then_some(to));
            }
            next += 1;
        }
        reached.iter_mut().for_each(|lifecycle| lifecycle.end_wait(101));
        assert_eq!(reached.iter().filter(|lifecycle| matches!(lifecycle, Lifecycle::Serving(_))).count(), 1);
    }

    #[test]
    fn a_worker_of_an_earlier_copy_cannot_finish_a_later_one() {
        let mut lifecycle = copying(true);
        lifecycle.finish_copy("earlier", CopyTally::default(), None);
        assert_eq!(lifecycle, copying(true));
    }
}
