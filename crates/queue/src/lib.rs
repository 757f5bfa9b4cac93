//! An exclusive work queue and CRON on DynamoDB.
//!
//! A job has a name within a scope, and runs once or on a [`Schedule`]. A worker takes a due job under a
//! lease. If the worker dies the job comes due again, so **a run happens at least once**, and never under
//! two valid leases at a time.
//!
//! ```
//! use dynaport_queue::{Options, Outcome, Queue, State, Task};
//! # use dynaport_store::{Settings, Store};
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dynamo = dynaport_store::Dynamo::embedded(&dynaport_local::Local::in_memory()?);
//! # let store = Store::open(dynamo, Default::default(), Settings::default()).await?;
//! let queue = Queue::open(&store, &"shop.jobs".parse()?, "us-east", Options::default()).await?;
//! queue.job("welcome/ann").put(Task::new(&"ann@example.com")?).await?;
//!
//! // In any number of processes. `Queue::work` makes a loop of this, with heartbeats.
//! while let Some(claim) = queue.claim().await? {
//!     let address: String = claim.job().payload()?;
//!     claim.finish(Outcome::Succeeded, &format!("sent to {address}")).await?;
//! }
//!
//! assert_eq!(queue.job("welcome/ann").get().await?.unwrap().state, State::Done);
//! assert_eq!(queue.job("welcome/ann").history().await?[0].message, "sent to ann@example.com");
//! # Ok(())
//! # }
//! ```
//!
//! `job` holds every rule, as pure functions of a job and the time. The other modules read a job, apply one
//! of those, and write it back if nobody else has.

mod claim;
mod error;
mod handle;
mod history;
mod job;
mod queue;
mod schedule;
mod task;
mod time;
mod worker;

pub use claim::Claim;
pub use error::{Error, Result};
pub use handle::JobHandle;
pub use history::{Outcome, Report};
pub use job::{Job, Run, State};
pub use queue::{Options, Queue};
pub use schedule::{Missed, Schedule};
pub use task::{Retry, Task};
