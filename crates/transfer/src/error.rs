//! Why a command stopped. The messages name no flags: a program adds what to do, in its own terms.

use std::io;
use std::path::{Path, PathBuf};

use dynaport_mql::Namespace;

use crate::{Advice, Difference};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Source(dynaport_mongo::Error),
    #[error(transparent)]
    Target(#[from] dynaport_dynamo::Error),
    #[error(transparent)]
    Catalog(dynaport_catalog::Error),
    #[error(transparent)]
    Planner(#[from] dynaport_planner::Error),
    #[error(transparent)]
    Store(#[from] dynaport_store::Error),

    #[error("{namespace}: {cause}")]
    Rekey { namespace: Namespace, cause: Box<dynaport_store::rekey::RekeyError> },
    #[error("no re-key has been begun on the selected collections")]
    NoRekey,
    #[error("nothing was restored: {0}")]
    CannotRestore(String),

    #[error("none of the target's collections is selected")]
    NothingToRepair,

    #[error("{origin} is not valid: {}", problems.join("\n  "))]
    InvalidPlan { origin: String, problems: Vec<String> },

    #[error("no table was created, because of {}. Edit {}", blockers.join(";\n  and "), plan.display())]
    Blocked { plan: PathBuf, blockers: Vec<String> },

    #[error("{namespace}: {} differs from the plan in the target's catalog, by which the table was made", path.display())]
    OtherPlan { namespace: Namespace, path: PathBuf },

    #[error("{namespace}: {conflict}")]
    Occupied { namespace: Namespace, conflict: String },

    #[error("{namespace}: table {table} has been deleted since the copy began")]
    TableGone { namespace: Namespace, table: String },

    #[error(
        "{0}: another process has just planned it otherwise; run the same command again to follow that plan"
    )]
    PlannedMeanwhile(Namespace),

    #[error("other workers are copying to this target")]
    WorkersRunning,

    #[error("a worker of the earlier copy stalled, and its batch could land in the new tables until {until}")]
    WorkerStalled { until: String },

    #[error("{namespace}: {how}, and starting over would undo that")]
    WrittenSince { namespace: Namespace, how: String },

    #[error("{0} has been cut over, so the target has the only current data and no copy may replace it")]
    CopyAfterCutover(Namespace),

    #[error("this target has no blocker `{0}`")]
    UnknownBlocker(String),

    #[error("nothing has been copied to this target")]
    NothingCopied,

    #[error("{0} has not been copied to this target")]
    NotCopied(Namespace),

    #[error(
        "{0} is being indexed, dropped or renamed, which any gateway that runs will finish; try again after that"
    )]
    BeingRedefined(Namespace),

    #[error("{0}: the copy is not finished, so an export would lack documents")]
    Unfinished(Namespace),

    #[error("nothing that this target holds is selected")]
    NothingSelected,

    #[error("the source repeats an `_id` or a unique key over {0} times")]
    TooManyDuplicates(usize),

    #[error("{} exists and is not one of dynaport's exports, so it was left alone", .0.display())]
    ForeignFolder(PathBuf),

    #[error("{namespace} cannot be repaired from this source: {problem}")]
    NoRepair { namespace: Namespace, problem: String },

    #[error(
        "a document still differs after it was written again, so something else writes to the target: {0}"
    )]
    Unmendable(Box<Difference>),

    #[error("this target does not follow a source")]
    NotFollowing,

    /// With the globs that select its collections.
    #[error("this target follows {origin}")]
    OtherScope { origin: String, selection: Vec<String> },

    #[error("{0}: the copy is not finished")]
    StillCopying(Namespace),

    #[error("{namespace} cannot be followed: {problem}")]
    Unfollowable { namespace: Namespace, problem: String },

    #[error("{0} was dropped or renamed in the source, and the target still has its documents")]
    Dropped(Namespace),

    #[error("the plan has no place for over {most} documents, such as {example}")]
    TooManyUnstorable { most: usize, example: String },

    #[error("{0}")]
    HistoryLost(dynaport_mongo::Error),

    #[error("nothing was cut over: {}", .0.join(";\n  and "))]
    NotReady(Vec<String>),

    #[error(
        "nothing was cut over: changes keep arriving ({0} during this command). Stop all that writes to the source"
    )]
    StillChanging(u64),

    #[error("this target was cut over at {at}, and is now the newer side")]
    AlreadyCutOver { at: String },

    #[error("this target has not been cut over, so there is nothing to carry back")]
    NotCutOver,

    #[error("{namespace} cannot be carried back: {problem}")]
    NoWayBack { namespace: Namespace, problem: String },

    #[error(
        "{namespace} differs between MongoDB and the target, for one at _id {example}, and the stream shows no more changes"
    )]
    NotCarriedBack { namespace: Namespace, example: String },

    #[error("{0}")]
    WayBackLost(dynaport_dynamo::Error),

    #[error("that would upgrade the catalog, and stop the gateways of the earlier release that are running")]
    OldGateways,

    /// For an error whose kind does not say what would help.
    #[error("{error}")]
    Advised { error: Box<Self>, advice: Advice },

    #[error("cannot write {}: {cause}", path.display())]
    Output { path: PathBuf, cause: io::Error },
}

/// What kind of trouble an error is, which decides the exit code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorClass {
    /// The same command may work later.
    Failure,
    /// The command or its input has to change.
    Usage,
    /// The plan, or something else, needs a decision.
    Blocker,
    /// The changes since the saved position are gone.
    HistoryLost,
}

impl From<dynaport_mongo::Error> for Error {
    fn from(error: dynaport_mongo::Error) -> Self {
        match error {
            dynaport_mongo::Error::HistoryLost(_) => Self::HistoryLost(error),
            _ => Self::Source(error),
        }
    }
}

impl From<dynaport_catalog::Error> for Error {
    fn from(error: dynaport_catalog::Error) -> Self {
        match error {
            dynaport_catalog::Error::Dynamo(error) => Self::Target(error),
            _ => Self::Catalog(error),
        }
    }
}

impl From<dynaport_assess::Error> for Error {
    fn from(error: dynaport_assess::Error) -> Self {
        match error {
            dynaport_assess::Error::Source(error) => error.into(),
            dynaport_assess::Error::Planner(error) => Self::Planner(error),
            dynaport_assess::Error::InvalidPlan { origin, problems } => {
                Self::InvalidPlan { origin, problems }
            }
            dynaport_assess::Error::TooManyDuplicates(most) => Self::TooManyDuplicates(most),
            dynaport_assess::Error::Output { path, cause } => Self::Output { path, cause },
        }
    }
}

impl Error {
    pub(crate) fn advise(self, advice: Advice) -> Self {
        Self::Advised { error: self.into(), advice }
    }

    pub fn class(&self) -> ErrorClass {
        match self {
            Self::Advised { error, .. } => error.class(),
            Self::Rekey { cause, .. } => match **cause {
                dynaport_store::rekey::RekeyError::Unfit(_) => ErrorClass::Blocker,
                dynaport_store::rekey::RekeyError::Refused(_) => ErrorClass::Usage,
                _ => ErrorClass::Failure,
            },
            Self::Source(error) if !error.is_bad_input() => ErrorClass::Failure,
            Self::Target(error) if !error.is_bad_usage() => ErrorClass::Failure,
            Self::Planner(error) if !error.is_bad_input() => ErrorClass::Failure,
            Self::Catalog(_) | Self::Store(_) | Self::Output { .. } | Self::TableGone { .. } => {
                ErrorClass::Failure
            }
            Self::PlannedMeanwhile(_) | Self::BeingRedefined(_) => ErrorClass::Failure,
            Self::Unmendable(_) | Self::NoWayBack { .. } | Self::Dropped(_) => ErrorClass::Failure,
            Self::Blocked { .. } | Self::TooManyUnstorable { .. } => ErrorClass::Blocker,
            Self::WorkerStalled { .. }
            | Self::NotReady(_)
            | Self::StillChanging(_)
            | Self::NotCarriedBack { .. } => ErrorClass::Blocker,
            Self::HistoryLost(_) | Self::WayBackLost(_) => ErrorClass::HistoryLost,
            _ => ErrorClass::Usage,
        }
    }

    pub(crate) fn output(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Output { path: path.to_owned(), cause }
    }
}
