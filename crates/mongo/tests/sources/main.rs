//! Every kind of source, with the real mongod and its tools as the oracle.

mod archives;
mod dumps;
mod exports;
mod live;
mod oplog;
mod public_data;
mod support;
mod timeseries;
mod workload;
mod writer;
