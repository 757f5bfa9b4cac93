//! Time, as the conditions see it.

use std::time::{Duration, Instant, SystemTime};

use tokio::sync::watch;

/// The time since the clock was made. The default is real time; clones tell the same time.
#[derive(Clone, Debug)]
pub struct Clock(Source);

#[derive(Clone, Debug)]
enum Source {
    Real(Instant),
    Manual(watch::Receiver<Duration>),
}

/// Time that passes only when a test says so.
#[derive(Debug, Default)]
pub struct ManualClock(watch::Sender<Duration>);

impl Default for Clock {
    fn default() -> Clock {
        Clock(Source::Real(Instant::now()))
    }
}

impl Clock {
    pub(crate) fn now(&self) -> Duration {
        match &self.0 {
            Source::Real(origin) => origin.elapsed(),
            Source::Manual(time) => *time.borrow(),
        }
    }

    /// The time since 1970. A manual clock is ahead of the system's by as much as it has been advanced.
    pub(crate) fn unix_time(&self) -> Duration {
        let system = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        match self.0 {
            Source::Real(_) => system,
            Source::Manual(_) => system.saturating_add(self.now()),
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
                Source::Real(origin) => tokio::time::sleep(deadline.saturating_sub(origin.elapsed())).await,
                // Nothing is left waiting for a clock that has been dropped.
                Source::Manual(mut time) => drop(time.wait_for(|now| *now >= deadline).await),
            }
        }
    }
}

impl ManualClock {
    pub fn clock(&self) -> Clock {
        Clock(Source::Manual(self.0.subscribe()))
    }

    pub fn advance(&self, by: Duration) {
        self.0.send_modify(|now| *now += by);
    }
}
