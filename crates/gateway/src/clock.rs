//! The `operationTime` of replies.
//!
//! A causal session sends it back as `afterClusterTime`. The gateway never waits for that time: it reads
//! with strong consistency, which sees every acknowledged write of every gateway. So clocks need not agree.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dynaport_dynamo::Clock;
use dynaport_mql::raw::OwnedValue;

#[derive(Default)]
pub struct OperationClock(AtomicU64);

impl OperationClock {
    /// The second and a counter. Each is later than the last.
    pub fn operation_time(&self, clock: &Clock) -> OwnedValue {
        self.0.fetch_max(clock.unix_seconds() << 32, Relaxed);
        OwnedValue::timestamp(self.0.fetch_add(1, Relaxed) + 1)
    }
}
