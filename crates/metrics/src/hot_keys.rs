//! The busiest partition keys of each query shape, in bounded memory.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use datasketches::frequencies::{ErrorType, FrequentItemsSketch};

use crate::Labels;
use crate::metrics::with;

/// Rates are over the last whole window and the one that has begun.
const WINDOW: Duration = Duration::from_secs(30);
/// Finds any key that has over 6% of a shape's requests, and never overstates one.
const SLOTS: usize = 64;
const SHOWN: usize = 3;
const KEY_CHARACTERS: usize = 200;

/// Whether metrics may show partition keys, which are users' data. Hidden ones have only their rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyVisibility {
    Hidden,
    Shown,
}

type Sketches = HashMap<Labels, FrequentItemsSketch<String>>;

pub(crate) struct HotKeys {
    keys: KeyVisibility,
    earlier: Option<Sketches>,
    current: Sketches,
    window_began: Instant,
}

impl HotKeys {
    pub fn new(keys: KeyVisibility, now: Instant) -> Self {
        Self { keys, earlier: None, current: Sketches::new(), window_began: now }
    }

    pub fn count(&mut self, labels: Labels, key: &str, now: Instant) {
        self.turn(now);
        self.current.entry(labels).or_insert_with(sketch).update(format!("{key:.KEY_CHARACTERS$}"));
    }

    /// Reads and writes a second.
    pub fn rates(&mut self, now: Instant) -> Vec<(Labels, f64)> {
        self.turn(now);
        let covered = now - self.window_began + if self.earlier.is_some() { WINDOW } else { Duration::ZERO };
        let mut both = Sketches::new();
        for (labels, counts) in self.earlier.iter().flatten().chain(&self.current) {
            both.entry(labels.clone()).or_insert_with(sketch).merge(counts);
        }
        let mut rates = Vec::new();
        for (labels, counts) in both {
            for (rank, row) in (1..=SHOWN).zip(counts.frequent_items(ErrorType::NoFalsePositives)) {
                let labels = with(labels.clone(), "rank", &rank.to_string());
                let labels =
                    if self.keys == KeyVisibility::Shown { with(labels, "key", row.item()) } else { labels };
                rates.push((labels, row.lower_bound() as f64 / covered.as_secs_f64().max(1.0)));
            }
        }
        rates
    }

    fn turn(&mut self, now: Instant) {
        while now - self.window_began >= WINDOW {
            self.earlier = Some(std::mem::take(&mut self.current));
            self.window_began += WINDOW;
        }
    }
}

fn sketch() -> FrequentItemsSketch<String> {
    FrequentItemsSketch::new(SLOTS).expect("the size is a power of two")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_hot_key_stands_out_among_many_and_is_forgotten_once_it_cools() {
        let mut now = Instant::now();
        let mut keys = HotKeys::new(KeyVisibility::Shown, now);
        for number in 0..40_000 {
            keys.count(Labels::new(), &if number % 4 == 0 { "hot".into() } else { number.to_string() }, now);
            now += Duration::from_millis(1);
        }
        let [(labels, rate)] = &keys.rates(now)[..] else { panic!("only one key is hot") };
        assert_eq!(labels, &[("rank", "1".to_owned()), ("key", "hot".to_owned())]);
        assert!((200.0..=250.0).contains(rate), "{rate}");
        assert_eq!(keys.rates(now + 2 * WINDOW), []);
    }
}
