//! A shuffle in bounded memory.
//!
//! Sources are often sorted, so neighbours tend to share a partition. Writes are gathered into blocks,
//! and each block is shuffled and sent while the next one fills. Nothing is held back for longer than
//! its block, which is what lets checkpoints move.

use dynaport_layout::partition::SHUFFLE_BYTES;

pub(super) struct Shuffle<T> {
    filling: Vec<T>,
    filling_bytes: usize,
    shuffled: Vec<T>,
    block_length: usize,
    is_flushed: bool,
    chance: fastrand::Rng,
}

impl<T> Shuffle<T> {
    pub fn new(block_length: usize, seed: u64) -> Self {
        let chance = fastrand::Rng::with_seed(seed);
        Self {
            filling: Vec::new(),
            filling_bytes: 0,
            shuffled: Vec::new(),
            block_length,
            is_flushed: false,
            chance,
        }
    }

    pub fn has_room(&self) -> bool {
        self.filling.len() < self.block_length && self.filling_bytes < SHUFFLE_BYTES
    }

    pub fn push(&mut self, element: T, bytes: usize) {
        self.filling.push(element);
        self.filling_bytes += bytes;
    }

    /// Goes next, past the shuffle.
    pub fn push_ready(&mut self, element: T) {
        self.shuffled.push(element);
    }

    /// The block in hand need not fill.
    pub fn flush(&mut self) {
        self.is_flushed = !self.filling.is_empty();
    }

    pub fn has_ready(&self) -> bool {
        !self.shuffled.is_empty() || self.is_flushed || !self.has_room()
    }

    /// What may be sent now. Take from its end.
    pub fn ready(&mut self) -> &mut Vec<T> {
        if self.shuffled.is_empty() && self.has_ready() {
            std::mem::swap(&mut self.filling, &mut self.shuffled);
            (self.filling_bytes, self.is_flushed) = (0, false);
            self.chance.shuffle(&mut self.shuffled);
        }
        &mut self.shuffled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_part_but_stay_within_their_block() {
        let mut shuffle = Shuffle::new(1000, 7);
        let mut order = Vec::new();
        for number in 0..2500usize {
            shuffle.push(number, 1);
            order.append(shuffle.ready());
        }
        assert_eq!(order.len(), 2000);
        shuffle.flush();
        order.append(shuffle.ready());

        assert!(order.iter().enumerate().all(|(place, number)| place / 1000 == number / 1000));
        assert!(order.windows(2).filter(|pair| pair[0].abs_diff(pair[1]) == 1).count() < 25);
        order.sort_unstable();
        assert_eq!(order, Vec::from_iter(0..2500));
    }

    #[test]
    fn large_writes_fill_a_block_early() {
        let mut shuffle = Shuffle::new(1000, 7);
        shuffle.push((), SHUFFLE_BYTES);
        assert!(!shuffle.has_room());
        assert_eq!(shuffle.ready().len(), 1);
    }
}
