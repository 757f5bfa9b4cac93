//! An exclusive work queue and CRON on DynamoDB.
