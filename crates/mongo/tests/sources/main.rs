//! Every kind of source, with the real mongod and its tools as the oracle.

mod archives;
mod csv;
mod dumps;
mod exports;
mod layouts;
mod live;
mod oplog;
mod packed;
mod public_data;
mod support;
mod timeseries;
mod workload;
mod writer;
