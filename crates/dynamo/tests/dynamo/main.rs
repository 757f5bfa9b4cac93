//! The client against the embedded DynamoDB, with scripted faults.

mod deadlines;
mod fence;
mod retry_policy;
mod support;
mod tables;
mod writes;
