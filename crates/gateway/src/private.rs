//! A gateway for this process alone.

use std::io;
use std::net::Ipv4Addr;

use dynaport_store::Store;

use crate::{Config, Server, Users};

/// Serves the store on loopback for as long as the work lasts. The work is given a URI that may only read, and whose
/// password no other process knows.
pub async fn serve_privately<T>(store: Store, work: impl AsyncFnOnce(&str) -> T) -> io::Result<T> {
    let (users, login) = Users::one_reader();
    let server =
        Server::bind((Ipv4Addr::LOCALHOST, 0).into(), Config { users: Some(users), ..Config::default() })?;
    let uri = format!("mongodb://{login}@{}", server.address()?);
    tokio::select! {
        biased;
        outcome = work(&uri) => Ok(outcome),
        () = server.serve(store, std::future::pending()) => unreachable!("nothing stops it"),
    }
}
