//! Randomness, and the jittered backoff that is drawn from it.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use fastrand::Rng;

/// The system's randomness, or a sequence that a seed fixes. Clones draw from the same sequence.
#[derive(Clone, Debug)]
pub struct Random(Option<Arc<Mutex<Rng>>>);

impl Random {
    pub fn system() -> Self {
        Self(None)
    }

    /// For tests only. Two processes with one seed draw the same request tokens, and so lose writes.
    pub fn seeded(seed: u64) -> Self {
        Self(Some(Arc::new(Rng::with_seed(seed).into())))
    }

    /// For ids and tokens, which must never repeat. Unless seeded, they come from the operating system.
    pub fn bytes<const N: usize>(&self) -> [u8; N] {
        let mut bytes = [0; N];
        match self.0 {
            Some(_) => self.rng().fill(&mut bytes),
            #[expect(clippy::disallowed_methods, reason = "this is the one place that asks the system")]
            None => getrandom::fill(&mut bytes).expect("the system has a source of randomness"),
        }
        bytes
    }

    /// As [`bytes`](Self::bytes).
    pub fn u64(&self) -> u64 {
        u64::from_le_bytes(self.bytes())
    }

    /// A fast generator for jitter, shuffles and samples, where a repeat does no harm. It takes no system call.
    pub fn rng(&self) -> Rng {
        match &self.0 {
            Some(seeded) => seeded.lock().unwrap_or_else(PoisonError::into_inner).fork(),
            #[expect(
                clippy::disallowed_methods,
                reason = "this is the one place that uses the thread's generator"
            )]
            None => Rng::new(),
        }
    }

    pub fn shuffle<T>(&self, items: &mut [T]) {
        self.rng().shuffle(items);
    }

    /// Delays whose limit doubles from `first` up to `max`.
    pub fn backoff(&self, first: Duration, max: Duration) -> Backoff {
        Backoff { limits: Backoff::without_jitter(first, max), rng: self.rng() }
    }
}

/// Exponential backoff with full jitter: each delay is drawn from between zero and its limit, so that senders which
/// collided do not collide again. It never ends.
#[derive(Debug)]
pub struct Backoff {
    limits: ExponentialBackoff,
    rng: Rng,
}

impl Backoff {
    /// The limits alone, for a schedule that needs no jitter or brings its own.
    pub(crate) fn without_jitter(first: Duration, max: Duration) -> ExponentialBackoff {
        ExponentialBuilder::new().with_min_delay(first).with_max_delay(max).without_max_times().build()
    }

    /// Sleeps for the next delay.
    pub async fn wait(&mut self) {
        tokio::time::sleep(self.next().unwrap_or_default()).await;
    }
}

impl Iterator for Backoff {
    type Item = Duration;

    fn next(&mut self) -> Option<Duration> {
        Some(self.limits.next()?.mul_f64(self.rng.f64()))
    }
}
