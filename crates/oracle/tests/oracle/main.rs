//! The crates without I/O, compared with a real mongod.
//!
//! These tests live here so that the tests of those crates need neither a server nor the MongoDB driver.

mod aggregation;
mod collation;
mod differential;
mod keys;
mod mongoimport;
mod partial_filters;
mod route;
mod support;
