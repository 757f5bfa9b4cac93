//! The wall clock.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::time::Instant;

/// Tells the date and time. It can jump, and differs between machines: time an interval with [`Instant`].
/// Clones are the same clock.
#[derive(Clone, Debug)]
pub struct Clock {
    /// For a simulated clock: a moment in tokio's time, and what the clock said then.
    origin: Option<(Instant, SystemTime)>,
    skew_millis: Arc<AtomicI64>,
}

impl Clock {
    pub fn system() -> Self {
        Self { origin: None, skew_millis: Arc::default() }
    }

    /// A clock that says `time` now, and then runs with the current runtime's time, which a test can pause.
    pub fn starting_at(time: SystemTime) -> Self {
        Self { origin: Some((Instant::now(), time)), skew_millis: Arc::default() }
    }

    /// Makes it run this far ahead of the true time, or behind it.
    pub fn set_skew_millis(&self, skew: i64) {
        self.skew_millis.store(skew, Relaxed);
    }

    pub fn now(&self) -> SystemTime {
        #[expect(clippy::disallowed_methods, reason = "this is the one place that reads the system's clock")]
        let time = self.origin.map_or_else(SystemTime::now, |(instant, time)| time + instant.elapsed());
        let skew = self.skew_millis.load(Relaxed);
        let offset = Duration::from_millis(skew.unsigned_abs());
        if skew < 0 { time - offset } else { time + offset }
    }

    /// Zero if the clock has been set back to before `earlier`.
    pub fn since(&self, earlier: SystemTime) -> Duration {
        self.now().duration_since(earlier).unwrap_or_default()
    }

    pub fn unix_seconds(&self) -> u64 {
        self.since(UNIX_EPOCH).as_secs()
    }

    /// As a BSON date counts.
    pub fn unix_millis(&self) -> i64 {
        self.since(UNIX_EPOCH).as_millis() as i64
    }

    pub fn timestamp(&self) -> jiff::Timestamp {
        self.now().try_into().unwrap_or_default()
    }
}
