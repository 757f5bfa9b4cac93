//! A gateway inside a test's own process, on the embedded DynamoDB. It needs the cargo feature `testing`.

use std::net::{Ipv4Addr, SocketAddr};

use dynaport_dynamo::Dynamo;
use dynaport_layout::names::Prefix;
use dynaport_local::Local;
use dynaport_store::{Settings, Store};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::{Config, Server};

/// Serves a free loopback port from the current runtime, until it is stopped or dropped. Its functions
/// panic where others would return an error.
///
/// ```
/// # #[tokio::main]
/// # async fn main() -> mongodb::error::Result<()> {
/// use bson::doc;
///
/// let gateway = dynaport_gateway::testing::TestGateway::start().await;
/// let client = mongodb::Client::with_uri_str(gateway.uri()).await?;
/// let orders = client.database("shop").collection("orders");
/// orders.insert_one(doc! { "_id": 1, "total": 25 }).await?;
/// assert!(orders.find_one(doc! { "total": { "$gt": 20 } }).await?.is_some());
/// # Ok(())
/// # }
/// ```
pub struct TestGateway {
    pub address: SocketAddr,
    /// For faults, conditions and counters, and for a second gateway on the same tables.
    pub local: Local,
    pub store: Store,
    stop: oneshot::Sender<()>,
    stopped: JoinHandle<()>,
}

impl TestGateway {
    /// On an empty DynamoDB in memory, with dropping allowed.
    pub async fn start() -> Self {
        let local = Local::in_memory().expect("an embedded DynamoDB");
        Self::on(&local, Settings { allow_drop: true, ..Settings::default() }, Config::default()).await
    }

    pub async fn on(local: &Local, settings: Settings, config: Config) -> Self {
        let store = Store::open(Dynamo::embedded(local), Prefix::default(), settings).await.expect("a store");
        let server = Server::bind((Ipv4Addr::LOCALHOST, 0).into(), config).expect("a free port");
        let address = server.address().expect("the port's address");
        let ((stop, told), served) = (oneshot::channel(), store.clone());
        let stopped = tokio::spawn(async move {
            server.serve(served.clone(), async { drop(told.await) }).await;
            served.close().await;
        });
        Self { address, local: local.clone(), store, stop, stopped }
    }

    pub fn uri(&self) -> String {
        format!("mongodb://{}/", self.address)
    }

    /// Waits for the running commands, and closes the store.
    pub async fn stop(self) {
        drop(self.stop);
        self.stopped.await.expect("the gateway does not panic");
    }
}
