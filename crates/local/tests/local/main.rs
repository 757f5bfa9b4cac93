//! The embedded DynamoDB as the AWS SDK sees it, in process and over HTTP.

#[macro_use]
mod support;

mod batches;
mod faults;
mod file;
mod lag;
mod limits;
mod names;
mod paging;
mod protocol;
mod streams;
mod tables;
mod throttling;
mod transactions;
