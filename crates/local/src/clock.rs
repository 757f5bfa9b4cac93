//! Time, as the conditions see it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use tokio::sync::watch;
use tokio::time::Instant;

/// The time since the clock was made. The default is real time; clones tell the same time.
#[derive(Clone, Debug)]
pub struct Clock(TimeSource);

#[derive(Clone, Debug)]
enum TimeSource {
    /// Tokio's time, and the date at its start unless the system tells that.
    Runtime(Instant, Option<SystemTime>),
    Manual(watch::Receiver<Duration>),
}

/// Time that passes only when a test says so.
#[derive(Debug, Default)]
pub struct ManualClock(watch::Sender<Duration>);

impl Default for Clock {
    fn default() -> Clock {
        Clock(TimeSource::Runtime(Instant::now(), None))
    }
}

impl Clock {
    /// A clock whose date is `time` now, and that runs with the current runtime's time, which a test can pause.
    pub fn starting_at(time: SystemTime) -> Clock {
        Clock(TimeSource::Runtime(Instant::now(), Some(time)))
    }

    pub(crate) fn now(&self) -> Duration {
        match &self.0 {
            TimeSource::Runtime(origin, _) => origin.elapsed(),
            TimeSource::Manual(time) => *time.borrow(),
        }
    }

    /// The time since 1970. A manual clock is ahead of the system's by as much as it has been advanced.
    pub(crate) fn unix_time(&self) -> Duration {
        #[expect(clippy::disallowed_methods, reason = "this is the one place that reads the system's clock")]
        let system = || UNIX_EPOCH.elapsed().unwrap_or_default();
        match self.0 {
            TimeSource::Runtime(_, None) => system(),
            TimeSource::Runtime(_, Some(start)) => {
                start.duration_since(UNIX_EPOCH).unwrap_or_default() + self.now()
            }
            TimeSource::Manual(_) => system().saturating_add(self.now()),
        }
    }

    /// The wait counts from this call, not from when it is awaited.
    pub(crate) fn sleep(&self, wait: Duration) -> impl Future<Output = ()> + use<> {
        self.sleep_until(self.now().saturating_add(wait))
    }

    pub(crate) fn sleep_until(&self, deadline: Duration) -> impl Future<Output = ()> + use<> {
        let clock = self.clone();
        async move {
            match clock.0 {
                TimeSource::Runtime(origin, _) => {
                    tokio::time::sleep(deadline.saturating_sub(origin.elapsed())).await
                }
                // Nothing is left waiting for a clock that has been dropped.
                TimeSource::Manual(mut time) => drop(time.wait_for(|now| *now >= deadline).await),
            }
        }
    }
}

/// dynoxide dates tables and stream records by it.
impl dynoxide::storage_backend::clock::Clock for Clock {
    fn now_unix_secs(&self) -> u64 {
        self.unix_time().as_secs()
    }

    fn now_unix_secs_f64(&self) -> f64 {
        self.unix_time().as_secs_f64()
    }
}

impl ManualClock {
    pub fn clock(&self) -> Clock {
        Clock(TimeSource::Manual(self.0.subscribe()))
    }

    pub fn advance(&self, by: Duration) {
        self.0.send_modify(|now| *now += by);
    }
}
