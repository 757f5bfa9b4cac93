//! The three formats, held against golden files and against the tools that read them.

mod golden;
mod limits;
mod names;
mod regions;
mod support;
