//! MongoDB's semantics, without I/O: what BSON holds, how values compare, which documents a filter
//! matches and which keys a document has in an index.

mod arithmetic;
mod capped;
mod collation;
pub mod command;
mod condition;
pub mod decimal;
mod distinct;
mod error;
mod expression;
mod filter;
pub mod geo;
mod index;
mod insert;
pub mod json;
pub mod locales;
mod matcher;
pub mod metadata;
mod namespace;
mod number;
mod operand;
mod operation;
pub mod operators;
pub mod options;
pub mod order;
mod partial_filter;
mod path;
mod pattern;
pub mod pipeline;
mod projection;
pub mod raw;
mod refusal;
mod scope;
mod script;
mod searches;
mod set;
mod sort;
mod statement;
pub mod text;
mod unenforced;
mod update;
pub mod work;

pub use capped::Cap;
pub use collation::Collation;
pub use command::Command;
pub use condition::{Comparison, Condition, Test};
pub use distinct::Distinct;
pub use error::{Code, Error};
pub use expression::Expression;
pub use filter::Filter;
pub use index::{
    ComputedIndex, ID_INDEX, IndexDefinition, IndexField, IndexKey, IndexSpec, IndexType, ParallelArrays,
    Search,
};
pub use insert::prepare_insert;
pub use matcher::{Matcher, explain_failure};
pub use namespace::{InvalidNamespace, Namespace};
pub use number::{Magnitude, Number};
pub use operation::{Change, Operation};
pub use options::Unsupported;
pub use partial_filter::PartialFilter;
pub use path::{MeetsArray, Path};
pub use projection::Projection;
pub use scope::{Scope, Variable};
pub use searches::Searches;
pub use sort::{Sort, SortKey};
pub use statement::{Aggregation, Modification, Query, Return, Statement, Verb};
pub use unenforced::Unenforced;
pub use update::{Update, describe_update};
