//! Work in the background: building and clearing indexes, scrubbing, and deleting expired documents.

pub(crate) mod build;
pub(crate) mod expiry;
pub(crate) mod hot_keys;
pub(crate) mod scrub;
