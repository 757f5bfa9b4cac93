//! A cap on the documents that all of a server's scans read in a second.

use std::num::NonZeroU32;
use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep_until};

/// Each reply holds this share of a second's documents, so that the server sees an even load.
const REPLIES_PER_SECOND: u32 = 10;

pub struct RateLimiter {
    per_second: NonZeroU32,
    paid_until: Mutex<Instant>,
}

impl RateLimiter {
    pub fn new(per_second: NonZeroU32) -> Self {
        Self { per_second, paid_until: Mutex::new(Instant::now()) }
    }

    pub fn batch_size(&self) -> u32 {
        self.per_second.get().div_ceil(REPLIES_PER_SECOND)
    }

    /// Waits until the documents of one reply are within the cap.
    pub async fn throttle(&self, documents: usize) {
        // The time that the reply took counts, but idle time is not saved up.
        let earliest = Instant::now() - Duration::from_secs(1) / REPLIES_PER_SECOND;
        let until = {
            let mut paid_until = self.paid_until.lock().expect("nothing panics under this lock");
            *paid_until =
                earliest.max(*paid_until) + Duration::from_secs(documents as u64) / self.per_second.get();
            *paid_until
        };
        sleep_until(until).await;
    }
}
