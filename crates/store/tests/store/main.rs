//! The store on the embedded DynamoDB.

mod definitions;
mod dependencies;
mod operations;
mod support;
