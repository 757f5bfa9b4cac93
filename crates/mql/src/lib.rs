//! MongoDB's semantics, without I/O: what BSON holds, how values compare, which documents a filter
//! matches and which keys a document has in an index.

mod collation;
mod condition;
pub mod decimal;
mod error;
mod filter;
mod index;
pub mod json;
mod namespace;
mod number;
mod operation;
mod options;
pub mod order;
mod path;
mod pattern;
pub mod raw;
mod scope;

pub use collation::Collation;
pub use condition::{Comparison, Condition, Test};
pub use error::{Code, Error};
pub use filter::Filter;
pub use index::{IndexField, IndexKey, IndexSpec, ParallelArrays};
pub use namespace::{InvalidNamespace, Namespace};
pub use number::{Magnitude, Number};
pub use operation::{Change, Operation, Verb};
pub use options::Unsupported;
pub use path::{MeetsArray, Path};
pub use scope::Scope;
