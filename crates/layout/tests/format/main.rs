//! The stored format: what comes back, what DynamoDB allows, and what MongoDB would have done.

mod damage;
mod dynamodb;
mod edits;
mod keys;
mod mongod;
mod page;
mod round_trip;
mod route;
mod support;
mod values;
