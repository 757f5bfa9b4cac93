//! Designs a plan for a source, checks any plan against it, and reads and writes plan files.

pub mod analysis;
mod design;
pub mod file;
mod review;

pub use design::design;
pub use review::{Review, review, source_enforces};
