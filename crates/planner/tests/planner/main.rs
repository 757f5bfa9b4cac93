//! The planner on made-up collections. The command's own tests plan real applications.

mod cases;
mod files;
mod options;
mod support;
