//! Progress, for whoever shows it.

use std::time::Duration;

/// Hears how a command is getting on. `()` ignores it all.
pub trait Observer: Send + Sync {
    /// A phase begins, and the one before it has ended.
    fn begin(&self, _phase: &'static str, _total: Option<u64>, _done_before: u64) {}
    fn advance(&self, _count: u64) {}
    /// Why the phase is slow; empty once it no longer is.
    fn throttle_reason(&self, _reason: &str) {}
    /// How far behind a follower is. It says so about once a second.
    fn lag(&self, _lag: Duration) {}
    fn warn(&self, _warning: &str) {}
}

impl Observer for () {}
