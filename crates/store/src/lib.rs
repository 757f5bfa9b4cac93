//! Runs MongoDB's reads, writes and transactions on DynamoDB.
