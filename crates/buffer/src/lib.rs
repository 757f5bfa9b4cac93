//! A Redis write buffer that spreads bursts over DynamoDB partitions.
//!
//! Producers [push](Buffer::push) whole documents into a Redis or Valkey set. [Drains](Drain) take them
//! out at random, so that a burst on a few keys is mixed with everything else that waits, and remove each
//! only once DynamoDB has it. A document cannot be read until it has been drained.
//!
//! ```
//! use bson::rawdoc;
//! use dynaport_buffer::{Buffer, Drain, Redis};
//! use dynaport_store::{Doc, Namespace, Query, Settings, Store};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let valkey = dynaport_testkit::Valkey::start();
//! # let (url, prefix) = (valkey.url(), dynaport_layout::names::Prefix::default());
//! # let dynamo = dynaport_store::Dynamo::embedded(&dynaport_local::Local::in_memory()?);
//! let store = Store::open(dynamo, prefix.clone(), Settings::default()).await?;
//! let namespace = Namespace::new("timeline", "posts");
//! store.create(&namespace, Doc::EMPTY).await?;
//! let (redis, posts) = (Redis::new(&url, &prefix)?, store.collection(namespace));
//!
//! // A producer.
//! let buffer = Buffer::open(&redis, &posts).await?;
//! buffer.push([rawdoc! {"_id": 1, "text": "hello"}, rawdoc! {"_id": 2, "text": "again"}]).await?;
//! assert_eq!(posts.count(Query::default()).await?, 0);
//!
//! // A drain. It is usually a process of its own: `dynaport drain`.
//! Drain::new(&redis, &store).until_empty().run(std::future::pending()).await?;
//! assert_eq!(posts.count(Query::default()).await?, 2);
//! # Ok(())
//! # }
//! ```

mod backlog;
mod buffer;
mod drain;
mod error;
mod server;

pub use backlog::{Backlog, DeadLetter, Depth};
pub use buffer::Buffer;
pub use drain::{Drain, DrainTotals};
pub use error::{Error, Result};
pub use server::Redis;
