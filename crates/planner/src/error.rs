//! Why planning stopped.

use std::io;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Source(#[from] dynaport_mongo::Error),
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{}, line {line}: {problem}", path.display())]
    Invalid { path: PathBuf, line: usize, problem: String },
    #[error("what the workload pins cannot be built: {0}")]
    Pin(dynaport_layout::InvalidPlan),
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

impl Error {
    /// Whether the command or its input has to change.
    pub fn is_bad_input(&self) -> bool {
        match self {
            Self::Source(error) => error.is_bad_input(),
            Self::Read { .. } | Self::Invalid { .. } | Self::Pin(_) => true,
            Self::Write { .. } => false,
        }
    }
}
