//! MongoDB's semantics, without I/O: what BSON holds, how values compare, which documents a filter
//! matches and which keys a document has in an index.

pub mod arithmetic;
mod collation;
mod condition;
pub mod decimal;
mod distinct;
mod error;
mod expression;
mod filter;
mod index;
mod insert;
pub mod json;
mod matcher;
mod namespace;
mod number;
mod operand;
mod operation;
pub mod operators;
pub mod options;
pub mod order;
mod path;
mod pattern;
pub mod pipeline;
mod projection;
pub mod raw;
mod scope;
mod set;
mod sort;

pub use collation::Collation;
pub use condition::{Comparison, Condition, Test};
pub use distinct::Distinct;
pub use error::{Code, Error};
pub use expression::Expression;
pub use filter::Filter;
pub use index::{IndexField, IndexKey, IndexSpec, ParallelArrays};
pub use insert::{MAX_STORED_DEPTH, prepare_insert};
pub use matcher::Matcher;
pub use namespace::{InvalidNamespace, Namespace};
pub use number::{Magnitude, Number};
pub use operation::{Change, Operation, Verb};
pub use options::Unsupported;
pub use path::{MeetsArray, Path};
pub use pipeline::Reshape;
pub use projection::Projection;
pub use scope::{Scope, Variable};
pub use sort::{Sort, SortKey};
