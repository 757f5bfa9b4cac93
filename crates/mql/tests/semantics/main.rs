//! MongoDB's semantics. These tests need no server: those that ask mongod are in `crates/oracle`.

mod collation;
mod filter;
mod index;
mod json;
mod order;
mod raw;
mod support;
mod work;
