//! The planner on made-up collections. The command's own tests plan real applications.

mod blockers;
mod cases;
mod files;
mod options;
mod rates;
mod support;
mod views;
