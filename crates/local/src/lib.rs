//! An embedded DynamoDB with AWS's limits and scripted faults.
