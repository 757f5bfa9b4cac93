//! The `dynaport` command, end to end: the real program, DynamoDB on a loopback port, and a real MongoDB.

mod bad_input;
mod boto3;
mod commands;
mod connections;
mod crashes;
mod custody;
mod designs;
mod expiry;
mod explain;
mod export;
mod live;
mod lossless;
mod occupied;
mod pacing;
mod plans;
mod public_data;
mod rejects;
mod report;
mod s3;
mod support;
mod template;
mod verify;
mod workers;
mod workloads;
