//! A Redis write buffer that spreads bursts over DynamoDB partitions.
