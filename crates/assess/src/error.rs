//! Why a source could not be assessed.

use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Source(#[from] dynaport_mongo::Error),
    #[error(transparent)]
    Planner(#[from] dynaport_planner::Error),

    #[error("{origin} is not valid: {}", problems.join("\n  "))]
    InvalidPlan { origin: String, problems: Vec<String> },

    #[error("the source repeats an `_id` or a unique key over {0} times")]
    TooManyDuplicates(usize),

    #[error("cannot write {}: {cause}", path.display())]
    Output { path: PathBuf, cause: io::Error },
}

impl Error {
    pub(crate) fn output(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Output { path: path.to_owned(), cause }
    }
}
