//! What can go wrong. No message quotes the Redis URL, which may hold a password.

use dynaport_store::{Code, Namespace};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the Redis URL must be redis://[USER:PASSWORD@]HOST[:PORT][/DB], rediss://… or unix://PATH")]
    InvalidUrl,

    /// A push that ends so may have been applied. Repeating it is safe if its documents have `_id`s.
    #[error("cannot use Redis at {address}: {cause}")]
    Unavailable { address: String, cause: redis::RedisError },

    /// Nothing was added. The same push can succeed once a drain has made room.
    #[error("the buffer of {namespace} has no room under {limit}; try again later")]
    Full { namespace: Namespace, limit: String },

    /// Nothing was added, and the same push would fail again.
    #[error("document {position} cannot be buffered: {cause}")]
    InvalidDocument { position: usize, cause: String },

    #[error("Redis at {address} may lose documents that it has accepted: {}", risks.join(", and "))]
    Volatile { address: String, risks: Vec<&'static str> },

    #[error("the target has no collection {0}; create or migrate it first, or check --target")]
    NoCollection(Namespace),

    #[error(
        "{namespace} cannot be buffered: a document that breaks its unique index `{index}` would be accepted, \
         and refused only when it is drained"
    )]
    UniqueIndex { namespace: Namespace, index: String },

    #[error(transparent)]
    Store(#[from] dynaport_store::Error),
}

impl Error {
    pub(crate) fn store_code(&self) -> Option<Code> {
        if let Self::Store(error) = self { Some(error.code) } else { None }
    }
}
