//! MongoDB's semantics, against the real server wherever it can be asked.

mod aggregation;
mod collation;
mod differential;
mod filter;
mod index;
mod json;
mod order;
mod raw;
mod support;
mod work;
