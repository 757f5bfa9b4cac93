//! How documents lie in DynamoDB: the plan, keys and items, without I/O.
