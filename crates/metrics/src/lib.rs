//! Prometheus metrics and health endpoints.
//!
//! [`Metrics`] counts what happens: it is told of each command and of each request to DynamoDB. A [`Probe`]
//! is asked for its current values at each scrape.
//!
//! ```no_run
//! # async fn example(dynamo: dynaport_dynamo::Dynamo) -> Result<(), Box<dyn std::error::Error>> {
//! use dynaport_metrics::{KeyVisibility, Metrics};
//! use dynaport_store::{Namespace, Query, Store};
//!
//! let metrics = Metrics::new(KeyVisibility::Hidden);
//! let store = Store::open(dynamo.metered(metrics.clone()), Default::default(), Default::default()).await?;
//! metrics.watch(store.clone());
//! tokio::spawn(metrics.clone().serve(tokio::net::TcpListener::bind("127.0.0.1:9216").await?));
//!
//! let orders = store.collection(Namespace::new("shop", "orders"));
//! let count = orders.count(Query::default());
//! metrics.measure("count", count, |counted| counted.as_ref().err().map(|error| error.code)).await?;
//! # Ok(())
//! # }
//! ```

mod endpoint;
mod hot_keys;
mod metrics;
mod probe;
mod store;

pub use hot_keys::KeyVisibility;
pub use metrics::Metrics;
pub use probe::{Probe, Scrape};

/// Names and values. Values may be users' text: the encoder escapes them.
pub type Labels = Vec<(&'static str, String)>;
