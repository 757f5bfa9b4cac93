//! The buffer, between a real Valkey and the embedded DynamoDB.

mod draining;
mod pushing;
mod support;
