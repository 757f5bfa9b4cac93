//! Why a command stopped.

use std::io;
use std::path::{Path, PathBuf};

use dynaport_mql::Namespace;

use crate::Difference;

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

    #[error("--ns selects none of the target's collections")]
    NothingToRepair,

    #[error("{origin} is not valid: {}", problems.join("\n  "))]
    InvalidPlan { origin: String, problems: Vec<String> },

    #[error("no table was created, because of {}. Edit {} and pass it with --plan", blockers.join(";\n  and "), plan.display())]
    Blocked { plan: PathBuf, blockers: Vec<String> },

    #[error(
        "{namespace}: {} differs from the plan in the target's catalog, by which the table was made. \
         Leave out --plan to go on, use --prefix for new tables, or --start-over to replace these",
        path.display()
    )]
    OtherPlan { namespace: Namespace, path: PathBuf },

    #[error(
        "{namespace}: {conflict}. Use --prefix or another --target for new tables, or --start-over to replace these"
    )]
    Occupied { namespace: Namespace, conflict: String },

    #[error("{namespace}: table {table} has been deleted since the copy began; copy again with --start-over")]
    TableGone { namespace: Namespace, table: String },

    #[error(
        "{0}: another process has just planned it otherwise; run the same command again to follow that plan"
    )]
    PlannedMeanwhile(Namespace),

    #[error(
        "other workers are copying to this target; leave out --start-over to join them, or stop them first"
    )]
    WorkersRunning,

    #[error(
        "{namespace}: {how}, and --start-over would undo that. Use --prefix for new tables, or add --discard-writes"
    )]
    WrittenSince { namespace: Namespace, how: String },

    #[error(
        "{0} has been cut over, so the target has the only current data and no copy may replace it. Use --prefix or another --target for new tables"
    )]
    CopyAfterCutover(Namespace),

    #[error("this target has no blocker `{0}`; `dynaport status` lists those that it has")]
    UnknownBlocker(String),

    #[error("nothing has been copied to this target; check --target, --out and --prefix")]
    NothingCopied,

    #[error("{0} has not been copied to this target; copy it, or leave it out with --ns")]
    NotCopied(Namespace),

    #[error("{0} is being indexed or dropped, which any gateway that runs will finish; verify it after that")]
    BeingRedefined(Namespace),

    #[error(
        "{0}: the copy is not finished, so an export would lack documents; finish it, or leave it out with --ns"
    )]
    Unfinished(Namespace),

    #[error("--ns selects nothing that this target holds")]
    NothingSelected,

    #[error(
        "the source repeats an `_id` or a unique key over {0} times; check it and the plan's unique indexes, or take one collection at a time with --ns"
    )]
    TooManyDuplicates(usize),

    #[error("{} exists and is not one of dynaport's exports, so it was left alone; choose another --out", .0.display())]
    ForeignFolder(PathBuf),

    #[error("{namespace} cannot be repaired from this source: {problem}")]
    NoRepair { namespace: Namespace, problem: String },

    #[error(
        "a document still differs after it was written again, so something else writes to the target: {0}"
    )]
    Unmendable(Box<Difference>),

    #[error(
        "this target does not follow a source. Begin with `dynaport migrate URI --follow`; over an earlier copy, \
         add --start-over, or keep its documents with `dynaport follow URI --resync`"
    )]
    NotFollowing,

    #[error("this target follows {0}; give that source, or use --prefix for another migration")]
    OtherScope(String),

    #[error("{0}: the copy is not finished; `dynaport migrate URI --follow` finishes it")]
    StillCopying(Namespace),

    #[error("{namespace} cannot be followed: {problem}")]
    Unfollowable { namespace: Namespace, problem: String },

    #[error(
        "{0} was dropped or renamed in the source, and the target still has its documents. If that was meant, \
         `dynaport follow URI --allow-drop` deletes them and goes on"
    )]
    Dropped(Namespace),

    #[error(
        "the plan has no place for over {most} documents, such as {example}. Change it and use --start-over"
    )]
    TooManyUnstorable { most: usize, example: String },

    #[error(
        "{0}. Run `dynaport follow URI --resync`, which compares everything and mends the target, or copy \
         again with `dynaport migrate URI --follow --start-over`"
    )]
    HistoryLost(dynaport_mongo::Error),

    #[error("nothing was cut over: {}", .0.join(";\n  and "))]
    NotReady(Vec<String>),

    #[error(
        "nothing was cut over: changes keep arriving ({0} during this command). Stop all that writes to the source"
    )]
    StillChanging(u64),

    #[error(
        "this target was cut over at {at}, and is now the newer side; `dynaport follow URI --reverse` keeps MongoDB current"
    )]
    HandedOver { at: String },

    #[error("this target has not been cut over, so there is nothing to carry back")]
    NotCutOver,

    #[error("{namespace} cannot be carried back: {problem}")]
    NoWayBack { namespace: Namespace, problem: String },

    #[error(
        "{namespace} differs between MongoDB and the target, for one at _id {example}, and the stream shows no more \
         changes. Stop all that writes to either and run this again; with --resync, MongoDB is made equal to the target"
    )]
    NotCarriedBack { namespace: Namespace, example: String },

    #[error("{0}. Run `dynaport follow URI --reverse --resync`, which compares everything and mends MongoDB")]
    WayBackLost(dynaport_dynamo::Error),

    #[error("that would upgrade the catalog, and stop the gateways of the earlier release that are running")]
    OldGateways,

    #[error("cannot write {}: {cause}", path.display())]
    Output { path: PathBuf, cause: io::Error },
}

/// Whose move it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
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

impl Error {
    pub fn fault(&self) -> Fault {
        match self {
            Self::Source(error) if !error.is_bad_input() => Fault::Failure,
            Self::Target(error) if !error.is_bad_usage() => Fault::Failure,
            Self::Planner(error) if !error.is_bad_input() => Fault::Failure,
            Self::Catalog(_) | Self::Store(_) | Self::Output { .. } | Self::TableGone { .. } => {
                Fault::Failure
            }
            Self::PlannedMeanwhile(_) | Self::BeingRedefined(_) => Fault::Failure,
            Self::Unmendable(_) | Self::NoWayBack { .. } | Self::Dropped(_) => Fault::Failure,
            Self::Blocked { .. } | Self::TooManyUnstorable { .. } => Fault::Blocker,
            Self::NotReady(_) | Self::StillChanging(_) | Self::NotCarriedBack { .. } => Fault::Blocker,
            Self::HistoryLost(_) | Self::WayBackLost(_) => Fault::HistoryLost,
            _ => Fault::Usage,
        }
    }

    pub(crate) fn output(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Output { path: path.to_owned(), cause }
    }
}
