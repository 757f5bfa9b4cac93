//! What can go wrong with the catalog.

use std::fmt::Display;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Dynamo(#[from] dynaport_dynamo::Error),

    #[error(
        "this process stalled for longer than its lease ({0}), and another has taken over its work; run the same command again to rejoin"
    )]
    LeaseLost(String),

    #[error("the catalog's {kind} record for {name} {problem}")]
    Record { kind: &'static str, name: String, problem: String },
}

impl Error {
    /// Whether the credentials lack the right, as those that may only read do for a write.
    pub fn is_denied(&self) -> bool {
        matches!(self, Self::Dynamo(error) if error.is_denied())
    }

    pub(crate) fn damaged(kind: &'static str, name: impl Display, cause: impl Display) -> Self {
        Self::Record { kind, name: name.to_string(), problem: format!("is damaged: {cause}") }
    }
}
