//! What a process takes from the machine that it runs on: the time, randomness, and a folder for lock files.
//!
//! Library code gets these only from the [`Host`] of its client, and times intervals only with [`tokio::time`].
//! So a test can run it on a paused clock, and replay a run from its seed. `clippy.toml` refuses the other ways.

mod clock;
mod random;
mod watched;

use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};

pub use clock::Clock;
pub use random::{Backoff, Random};
pub use watched::Watched;

/// The machine under a client. Clones are the same machine.
#[derive(Clone, Debug)]
pub struct Host {
    pub clock: Clock,
    pub random: Random,
    /// Where a lease's holder keeps the file whose lock shows that it is alive. Without one, others wait for a
    /// dead holder's lease to run out, as they do on another machine.
    pub lock_folder: Option<PathBuf>,
    object_ids: Arc<ObjectIds>,
    last_micros: Arc<AtomicU64>,
}

/// The parts of an ObjectId that follow its time.
#[derive(Debug)]
struct ObjectIds {
    process: [u8; 5],
    counter: AtomicU32,
}

impl Host {
    pub fn new(clock: Clock, random: Random, lock_folder: Option<PathBuf>) -> Self {
        let object_ids = ObjectIds {
            process: random.bytes(),
            counter: u32::from(u16::from_le_bytes(random.bytes())).into(),
        };
        Self { clock, random, lock_folder, object_ids: object_ids.into(), last_micros: Arc::default() }
    }

    /// This machine: the system's clock, randomness and temporary folder.
    pub fn system() -> Self {
        static SYSTEM: LazyLock<Host> =
            LazyLock::new(|| Host::new(Clock::system(), Random::system(), Some(std::env::temp_dir())));
        SYSTEM.clone()
    }

    /// A new ObjectId, made as MongoDB's drivers make them: the second, a random number for the process, and a counter.
    pub fn object_id(&self) -> [u8; 12] {
        let mut id = [0; 12];
        id[..4].copy_from_slice(&(self.clock.unix_seconds() as u32).to_be_bytes());
        id[4..9].copy_from_slice(&self.object_ids.process);
        id[9..].copy_from_slice(&self.object_ids.counter.fetch_add(1, Relaxed).to_be_bytes()[1..]);
        id
    }

    /// A hybrid logical clock: the microseconds since 1970, or one more than the latest time that it has given or
    /// [observed](Self::observe_micros).
    pub fn next_micros(&self) -> u64 {
        let now = self.clock.timestamp().as_microsecond().unsigned_abs();
        self.last_micros.fetch_max(now, Relaxed);
        self.last_micros.fetch_add(1, Relaxed)
    }

    /// Makes [`next_micros`](Self::next_micros) later than another machine's time, unless that is over a day ahead.
    pub fn observe_micros(&self, micros: u64) {
        if micros / 1_000_000 < self.clock.unix_seconds() + 86_400 {
            self.last_micros.fetch_max(micros + 1, Relaxed);
        }
    }

    /// A new ObjectId in hex, for a name that is unique and sorts by age.
    pub fn unique_name(&self) -> String {
        hex::encode(self.object_id())
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, UNIX_EPOCH};

    use super::*;

    fn simulated(seed: u64) -> Host {
        Host::new(
            Clock::starting_at(UNIX_EPOCH + Duration::from_secs(0x6000_0000)),
            Random::seeded(seed),
            None,
        )
    }

    #[tokio::test(start_paused = true)]
    async fn object_ids_rise_and_come_from_the_seed() {
        let [first, same, other] =
            [1, 1, 2].map(simulated).map(|host| [host.unique_name(), host.unique_name()]);
        assert!(first[0].starts_with("60000000") && first[0] < first[1], "{first:?}");
        assert!(first == same && first != other);
    }

    #[tokio::test(start_paused = true)]
    async fn a_simulated_clock_follows_tokio_and_its_skew() {
        let clock = simulated(0).clock;
        let began = clock.unix_millis();
        tokio::time::sleep(Duration::from_secs(3600)).await;
        assert_eq!(clock.unix_millis() - began, 3_600_000);
        clock.clone().set_skew_millis(-3_600_500);
        assert_eq!(clock.unix_millis() - began, -500);
    }

    #[test]
    fn a_backoff_doubles_up_to_its_limit_with_full_jitter() {
        let (random, [first, max]) = (Random::seeded(1), [10, 40].map(Duration::from_millis));
        let runs = Vec::from_iter((0..200).map(|_| Vec::from_iter(random.backoff(first, max).take(5))));
        for (attempt, limit) in [first, 2 * first, max, max, max].into_iter().enumerate() {
            let mut delays = Vec::from_iter(runs.iter().map(|run| run[attempt]));
            delays.sort();
            assert!(delays[0] < limit / 10 && (limit * 9 / 10..=limit).contains(&delays[199]), "{delays:?}");
        }
    }
}
