//! The store on the embedded DynamoDB.

mod definitions;
