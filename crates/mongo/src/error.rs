//! What can go wrong, as one sentence for the user.

use std::fmt::Display;
use std::io;
use std::path::Path;

/// Why a source could not be read or a dump written. The message never holds credentials.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The input is at fault: trying again will not help until it is changed.
    #[error("{0}")]
    BadInput(String),
    /// A server or a disk failed.
    #[error("{0}")]
    Failed(String),
    /// The oplog no longer reaches back to a change stream's position.
    #[error("{0}: the oplog no longer holds the changes since the saved position")]
    HistoryLost(String),
}

impl Error {
    pub fn is_bad_input(&self) -> bool {
        matches!(self, Self::BadInput(_))
    }

    pub(crate) fn at(location: impl Display, problem: impl Display) -> Self {
        Self::BadInput(format!("{location}: {problem}"))
    }

    pub(crate) fn unreadable(path: &Path, cause: io::Error) -> Self {
        Self::BadInput(format!("cannot read {}: {cause}", path.display()))
    }

    pub(crate) fn unwritable(path: &Path, cause: io::Error) -> Self {
        Self::Failed(format!("cannot write {}: {cause}", path.display()))
    }

    pub(crate) fn panicked() -> Self {
        Self::Failed("reading the source stopped on a bug in dynaport; please report it".into())
    }

    pub(crate) fn foreign_checkpoint(namespace: impl Display) -> Self {
        Self::at(
            namespace,
            "the saved progress is not from this source; resume with the source that it began with",
        )
    }
}
