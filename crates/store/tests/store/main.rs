//! The store on the embedded DynamoDB.

mod definitions;
mod operations;
mod support;
