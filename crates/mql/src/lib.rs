//! MongoDB's semantics, without I/O: what BSON holds, how values compare, which documents a filter
//! matches and which keys a document has in an index.

pub mod json;
mod namespace;
pub mod raw;

pub use namespace::{InvalidNamespace, Namespace};
