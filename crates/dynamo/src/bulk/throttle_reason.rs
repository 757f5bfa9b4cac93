//! Why a bulk writer is not going faster.

use std::fmt;
use std::sync::Arc;

use super::BulkWriter;
use crate::Dynamo;
use crate::throttling::Throttling;

/// Throttled keys with this many writes each are hot. With fewer, any key would have been throttled.
const WRITES_OF_A_HOT_KEY: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThrottleReason {
    HotKeys {
        keys: usize,
        table: String,
    },
    /// With DynamoDB's reason, which it gives only when it takes nothing of a batch.
    Throttled {
        resource: String,
        reason: Option<String>,
    },
    Capped,
    Failures,
}

/// What has happened since the last report.
#[derive(Default)]
pub(super) struct RecentThrottles {
    pub units: f64,
    pub was_capped: bool,
    pub throttled_on: Option<Arc<str>>,
    pub reason: Option<Throttling>,
    failures_before: u64,
}

impl RecentThrottles {
    pub fn new(dynamo: &Dynamo) -> Self {
        Self { failures_before: dynamo.retry_counts().failed, ..Self::default() }
    }
}

impl<Ticket> BulkWriter<Ticket> {
    /// The write units used since the last call, and what kept them from being more.
    pub fn report(&mut self) -> (f64, Option<ThrottleReason>) {
        let recent = std::mem::replace(&mut self.recent, RecentThrottles::new(&self.dynamo));
        let (keys, writes) = self.throttled.backlog();
        let throttle_reason = match (recent.throttled_on, recent.reason) {
            _ if recent.was_capped => Some(ThrottleReason::Capped),
            (Some(table), reason)
                if writes > keys * WRITES_OF_A_HOT_KEY
                    && reason.as_ref().is_none_or(|why| why.reason.starts_with("TableWriteKeyRange")) =>
            {
                Some(ThrottleReason::HotKeys { keys, table: table.to_string() })
            }
            (_, Some(Throttling { resource, reason })) => {
                Some(ThrottleReason::Throttled { resource, reason: Some(reason) })
            }
            (Some(table), None) => {
                Some(ThrottleReason::Throttled { resource: table.to_string(), reason: None })
            }
            (None, None) => {
                (self.recent.failures_before > recent.failures_before).then_some(ThrottleReason::Failures)
            }
        };
        (recent.units, throttle_reason)
    }
}

impl fmt::Display for ThrottleReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::HotKeys { keys: 1, table } => write!(f, "throttled: a hot key in {table}"),
            Self::HotKeys { keys, table } => write!(f, "throttled: {keys} hot keys in {table}"),
            Self::Throttled { resource, reason } => match reason.as_deref().unwrap_or_default() {
                reason if reason.contains("KeyRange") => {
                    write!(f, "throttled: a hot partition in {resource}")
                }
                reason if reason.contains("Provisioned") => {
                    write!(f, "throttled: {resource} is at its provisioned capacity")
                }
                reason if reason.contains("MaxOnDemand") => {
                    write!(f, "throttled: {resource} is at its on-demand maximum")
                }
                reason if reason.contains("AccountLimit") => {
                    write!(f, "throttled: {resource} is at the account's quota")
                }
                _ => write!(f, "throttled: {resource} takes no more"),
            },
            Self::Capped => f.write_str("held to the cap on write units"),
            Self::Failures => f.write_str("retrying failed requests"),
        }
    }
}
