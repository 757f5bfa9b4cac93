//! The one way to DynamoDB: client, retries, bulk writes and the catalog.
