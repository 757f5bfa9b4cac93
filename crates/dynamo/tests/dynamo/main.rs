//! The client against the embedded DynamoDB, with scripted faults.

mod catalog;
mod fence;
mod leases;
mod patience;
mod support;
mod tables;
mod write_fence;
mod writes;
