//! MongoDB's own driver and tools, against a test's server.

use std::path::Path;

use dynaport_testkit::{Mongod, tool};
use mongodb::Client;

use super::{Finish, block_on};

pub fn client(server: &Mongod) -> Client {
    block_on(Client::with_uri_str(server.uri())).unwrap()
}

#[track_caller]
pub fn mongorestore(server: &Mongod, dump: &Path, options: &[&str]) {
    tool("mongorestore").args(["--uri", &server.uri()]).args(options).arg(dump).finish().exits(0);
}

#[track_caller]
pub fn mongodump(server: &Mongod, dump: &Path) {
    tool("mongodump").args(["--uri", &server.uri(), "--out"]).arg(dump).finish().exits(0);
}
