//! What goes wrong outside a request. Requests fail in DynamoDB's own terms.

use std::path::PathBuf;

/// The database could not be opened or maintained.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{} is not a dynaport database, and was left as it is; name another file", .path.display())]
    Foreign { path: PathBuf },
    #[error("cannot open {}: {reason}", .path.display())]
    Open { path: PathBuf, reason: String },
    #[error("the embedded DynamoDB failed: {0}")]
    Storage(String),
}

impl Error {
    pub(crate) fn storage(cause: impl ToString) -> Error {
        Error::Storage(cause.to_string())
    }
}
