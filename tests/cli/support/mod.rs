//! What the tests share. Each makes a [`Sandbox`], puts a source in it, and runs commands there.

mod documents;
mod endpoint;
mod gateway;
mod metrics;
mod mongo;
mod proxy;
mod recording;
mod run;
mod sandbox;

use std::sync::LazyLock;

use tokio::runtime::Runtime;

pub use documents::{Contents, assert_same, bson, contents, documents, numbered, with_object_ids};
pub use endpoint::{Endpoint, Item, text};
pub use gateway::Gateway;
pub use metrics::{METRICS, Monitored, Scraper};
pub use mongo::{client, mongodump, mongorestore};
pub use proxy::{Proxy, Verdict};
pub use recording::Recording;
pub use run::{Finish, Run, signal, wait_until};
pub use sandbox::Sandbox;

/// A dump with four collections, indexes of every kind, and a view.
pub const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/extend/dump");

/// Serves every endpoint, so that tests can block on their child processes.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn block_on<T>(future: impl IntoFuture<Output = T>) -> T {
    RUNTIME.block_on(async { future.await })
}
