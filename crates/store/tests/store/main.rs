//! The store on the embedded DynamoDB.

mod definitions;
mod dependencies;
mod models;
mod operations;
mod support;
