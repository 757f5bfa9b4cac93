//! Why a command stopped.

use std::io;
use std::path::{Path, PathBuf};

use dynaport_mql::Namespace;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Source(#[from] dynaport_mongo::Error),
    #[error(transparent)]
    Target(#[from] dynaport_dynamo::Error),
    #[error(transparent)]
    Planner(#[from] dynaport_planner::Error),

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

    #[error("nothing has been copied to this target; check --target, --out and --prefix")]
    NothingCopied,

    #[error("{0} has not been copied to this target; copy it, or leave it out with --ns")]
    NotCopied(Namespace),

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
    /// The plan needs a decision.
    Blocker,
}

impl Error {
    pub fn fault(&self) -> Fault {
        match self {
            Self::Source(error) if !error.is_bad_input() => Fault::Failure,
            Self::Target(error) if !error.is_bad_usage() => Fault::Failure,
            Self::Planner(error) if !error.is_bad_input() => Fault::Failure,
            Self::Output { .. } | Self::TableGone { .. } => Fault::Failure,
            Self::PlannedMeanwhile(_) => Fault::Failure,
            Self::Blocked { .. } => Fault::Blocker,
            _ => Fault::Usage,
        }
    }

    pub(crate) fn output(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Output { path: path.to_owned(), cause }
    }
}
