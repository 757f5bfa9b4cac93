//! The catalog on the embedded DynamoDB, with scripted faults.

mod definitions;
mod leases;
mod records;
mod support;
mod upgrade;
mod write_fence;
