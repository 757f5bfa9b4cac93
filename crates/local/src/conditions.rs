//! The ways in which the database can be as slow, as limited and as stale as AWS.

use std::time::Duration;

use dynaport_layout::partition::{BURST_SECONDS, Model};

use crate::Clock;

/// What requests meet. The default is no throttling, no latency, no lag and no conflict.
///
/// ```
/// use std::time::Duration;
/// use dynaport_local::{Conditions, Local, Model};
///
/// Local::in_memory()?.set_conditions(Conditions {
///     model: Some(Model::Today),
///     index_lag: Duration::from_secs(1),
///     ..Conditions::default()
/// })?;
/// # Ok::<(), dynaport_local::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Conditions {
    /// The rules by which requests are throttled, if they are.
    pub model: Option<Model>,
    /// The least number of partitions of every table and GSI, as if it held 10 GB for each.
    pub partitions: u64,
    /// Units a second for each on-demand table, and for each of its GSIs. Provisioned ones have their own.
    pub read_capacity: u64,
    pub write_capacity: u64,
    /// How long unused capacity keeps.
    pub burst: Duration,
    /// How long every request waits before it is run.
    pub latency: Duration,
    /// How long a write takes to show in a GSI.
    pub index_lag: Duration,
    /// How long a TransactWriteItems takes. Its items commit one by one over that time, so reads see part of
    /// it, and a write or a transaction that meets an item which has yet to commit fails with a conflict.
    pub transaction_time: Duration,
    /// How long a new table is `CREATING`, and is not found by any request but DescribeTable.
    pub table_time: Duration,
    /// How long an expired item stays, from its time or from the clock's start, whichever is later.
    pub ttl_delay: Duration,
    pub clock: Clock,
}

impl Default for Conditions {
    fn default() -> Conditions {
        Conditions {
            model: None,
            partitions: 1,
            // What AWS gives a new on-demand table.
            read_capacity: 12_000,
            write_capacity: 4_000,
            burst: Duration::from_secs_f64(BURST_SECONDS),
            latency: Duration::ZERO,
            index_lag: Duration::ZERO,
            transaction_time: Duration::ZERO,
            table_time: Duration::ZERO,
            ttl_delay: Duration::ZERO,
            clock: Clock::default(),
        }
    }
}
