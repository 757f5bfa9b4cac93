//! The client against the embedded DynamoDB, with scripted faults.

mod catalog;
mod deadlines;
mod fence;
mod leases;
mod retry_policy;
mod support;
mod tables;
mod upgrade;
mod write_fence;
mod writes;
