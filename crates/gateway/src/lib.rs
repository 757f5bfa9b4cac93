//! Serves MongoDB's wire protocol from DynamoDB.
