//! A shuffle in bounded memory.
//!
//! Sources are often sorted, so neighbours tend to share a partition. Writes are gathered into blocks,
//! and each block is shuffled and sent while the next one fills. Nothing is held back for longer than
//! its block, which is what lets checkpoints move.

const BLOCK_BYTES: usize = 32 * 1024 * 1024;

pub(super) struct Shuffle<T> {
    filling: Vec<T>,
    filling_bytes: usize,
    shuffled: Vec<T>,
    block_length: usize,
    is_closed: bool,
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
            is_closed: false,
            chance,
        }
    }

    pub fn has_room(&self) -> bool {
        self.filling.len() < self.block_length && self.filling_bytes < BLOCK_BYTES
    }

    pub fn push(&mut self, element: T, bytes: usize) {
        self.filling.push(element);
        self.filling_bytes += bytes;
    }

    /// No more is coming, so the last block need not fill.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    /// What may be sent now. Take from its end.
    pub fn ready(&mut self) -> &mut Vec<T> {
        if self.shuffled.is_empty() && (self.is_closed || !self.has_room()) {
            std::mem::swap(&mut self.filling, &mut self.shuffled);
            self.filling_bytes = 0;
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
        shuffle.close();
        order.append(shuffle.ready());

        assert!(order.iter().enumerate().all(|(place, number)| place / 1000 == number / 1000));
        assert!(order.windows(2).filter(|pair| pair[0].abs_diff(pair[1]) == 1).count() < 25);
        order.sort_unstable();
        assert_eq!(order, Vec::from_iter(0..2500));
    }

    #[test]
    fn large_writes_fill_a_block_early() {
        let mut shuffle = Shuffle::new(1000, 7);
        shuffle.push((), BLOCK_BYTES);
        assert!(!shuffle.has_room());
        assert_eq!(shuffle.ready().len(), 1);
    }
}
