//! MongoDB's semantics, without I/O: what BSON holds, how values compare, which documents a filter
//! matches and which keys a document has in an index.

mod collation;
pub mod decimal;
mod filter;
mod index;
pub mod json;
mod namespace;
mod number;
mod options;
pub mod order;
mod path;
pub mod raw;

pub use collation::Collation;
pub use filter::Filter;
pub use index::{IndexField, IndexKey, IndexSpec, ParallelArrays};
pub use namespace::{InvalidNamespace, Namespace};
pub use number::{Magnitude, Number};
pub use options::Unsupported;
pub use path::{MeetsArray, Path};
