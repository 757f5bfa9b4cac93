//! Writes that wait for their partition key to cool.
//!
//! DynamoDB does not tell which keys share a partition, so each key finds its own pace. After a pause it
//! sends one write, and one more at a time for each that succeeds. A throttle sends it back to the start
//! with a longer pause. Keys take turns, so a batch spreads over as many as are ready.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(25);

/// A partition at its ceiling saves nothing up, so each second must see a try.
const MAX_PAUSE: Duration = Duration::from_millis(500);

pub(super) struct Throttled<T> {
    keys: HashMap<u64, ThrottledKey<T>>,
    /// When a key may send, the number of that turn, and the key.
    turns: BinaryHeap<Reverse<(Instant, u64, u64)>>,
    turns_given: u64,
    jitter: fastrand::Rng,
}

struct ThrottledKey<T> {
    queue: VecDeque<T>,
    in_flight: usize,
    max_in_flight: usize,
    /// Doubles with each throttle, and halves with each success.
    next_pause: Duration,
    paused_until: Instant,
    has_turn: bool,
}

impl<T> Throttled<T> {
    pub fn new(jitter: fastrand::Rng) -> Self {
        Self { keys: HashMap::new(), turns: BinaryHeap::new(), turns_given: 0, jitter }
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn has(&self, key: u64) -> bool {
        self.keys.contains_key(&key)
    }

    /// How many keys wait, and how many writes.
    pub fn backlog(&self) -> (usize, usize) {
        (self.keys.len(), self.keys.values().map(|key| key.queue.len() + key.in_flight).sum())
    }

    /// Puts a write behind the others for its key.
    pub fn queue(&mut self, id: u64, write: T, now: Instant) {
        self.key(id, now).queue.push_back(write);
        self.give_turn(id, now);
    }

    /// A write was throttled. `was_taken` says whether it came from [`take`](Self::take).
    pub fn back_off(&mut self, id: u64, was_taken: bool, write: T, now: Instant) {
        let jitter = self.jitter.f64();
        let key = self.key(id, now);
        key.in_flight -= usize::from(was_taken);
        key.queue.push_front(write);
        key.max_in_flight = 1;
        // Writes that were sent together are throttled together, and lengthen the pause only once.
        if key.paused_until <= now {
            key.paused_until = now + key.next_pause.mul_f64(0.5 + jitter / 2.0);
            key.next_pause = MAX_PAUSE.min(2 * key.next_pause);
        }
        self.give_turn(id, now);
    }

    /// A write from [`take`](Self::take) was not throttled.
    pub fn succeed(&mut self, id: u64, now: Instant) {
        let key = self.key(id, now);
        key.in_flight -= 1;
        key.max_in_flight += 1;
        key.next_pause = FIRST_PAUSE.max(key.next_pause / 2);
        if key.in_flight == 0 && key.queue.is_empty() {
            self.keys.remove(&id);
        } else {
            self.give_turn(id, now);
        }
    }

    pub fn take(&mut self, now: Instant) -> Option<T> {
        while let Some(&Reverse((_, _, id))) = self.turns.peek().filter(|Reverse((at, ..))| *at <= now) {
            self.turns.pop();
            let key = self.key(id, now);
            key.has_turn = false;
            let may_send = key.paused_until <= now && key.in_flight < key.max_in_flight;
            let write = key.queue.pop_front_if(|_| may_send);
            key.in_flight += usize::from(write.is_some());
            self.give_turn(id, now);
            if write.is_some() {
                return write;
            }
        }
        None
    }

    fn give_turn(&mut self, id: u64, now: Instant) {
        let key = self.key(id, now);
        if !key.has_turn && !key.queue.is_empty() && key.in_flight < key.max_in_flight {
            key.has_turn = true;
            let at = key.paused_until.max(now);
            self.turns_given += 1;
            self.turns.push(Reverse((at, self.turns_given, id)));
        }
    }

    fn key(&mut self, id: u64, now: Instant) -> &mut ThrottledKey<T> {
        self.keys.entry(id).or_insert_with(|| ThrottledKey {
            queue: VecDeque::new(),
            in_flight: 0,
            max_in_flight: 1,
            next_pause: FIRST_PAUSE,
            paused_until: now,
            has_turn: false,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_that_cools_doubles_its_pace_while_a_hot_one_only_probes() {
        let (mut throttled, began) = (Throttled::new(fastrand::Rng::with_seed(1)), Instant::now());
        for key in [1, 2] {
            (0..127).for_each(|_| throttled.back_off(key, false, key, began));
        }
        assert_eq!(throttled.take(began), None);
        for (round, now) in (0..7).map(|round| (round, began + (round + 1) * MAX_PAUSE)) {
            let volley = Vec::from_iter(std::iter::from_fn(|| throttled.take(now)));
            let sent = [1, 2].map(|key| volley.iter().filter(|&&sent| sent == key).count());
            assert_eq!(sent, [1, 1 << round]);
            throttled.back_off(1, true, 1, now);
            (0..sent[1]).for_each(|_| throttled.succeed(2, now));
        }
        assert_eq!(throttled.backlog(), (1, 127));
    }
}
