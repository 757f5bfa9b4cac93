//! Which DynamoDB requests answer a MongoDB statement, and what they cost. Without I/O.

pub mod capacity;
pub mod explain;
pub mod in_place;
pub mod route;
