//! Where a cursor's batches begin.
//!
//! MongoDB reads each batch afresh, so a `getMore` sees every write that was acknowledged before it. A read
//! here runs ahead of its consumer by up to a page. So as a batch begins it forgets what it has not handed
//! out and reads that again, and it sizes its pages by the batch, so that there is little to forget.

use std::sync::{Arc, Mutex};

use crate::Collection;

/// Tells a read how its answer is being cut up. Clones share it.
#[derive(Clone)]
pub struct Batches(Arc<Mutex<CursorBatch>>);

#[derive(Clone, Copy)]
pub(super) struct CursorBatch {
    pub number: u64,
    /// How many documents it is likely to take.
    pub size: u64,
    /// How many the one before it took.
    previous: u64,
}

impl Batches {
    pub fn new(first_size: u64) -> Self {
        Self(Arc::new(Mutex::new(CursorBatch { number: 0, size: first_size, previous: 0 })))
    }

    /// Begins a batch of about `size` documents, after one of `previous`.
    pub fn begin(&self, size: u64, previous: u64) {
        let mut batch = self.0.lock().expect("no holder panics");
        *batch = CursorBatch { number: batch.number + 1, size, previous };
    }

    pub(super) fn current(&self) -> CursorBatch {
        *self.0.lock().expect("no holder panics")
    }
}

impl CursorBatch {
    /// How many items or ranges it will need, if the previous batch `used` so many.
    pub fn scaled(self, used: u64) -> u64 {
        match self.previous {
            0 => self.size,
            previous => used.saturating_mul(self.size).div_ceil(previous),
        }
    }

    /// The same, with a margin unless there was exactly one for each document.
    pub fn estimate(self, used: u64) -> u64 {
        if used == self.previous { self.size } else { with_margin(self.scaled(used)) }
    }
}

/// A random count seldom passes its mean by more than two standard deviations.
fn with_margin(mean: u64) -> u64 {
    mean.saturating_add(2 * mean.isqrt() + 1)
}

impl Collection {
    /// The same collection, with a read that is brought up to date as each of these batches begins.
    pub fn in_batches(self, batches: &Batches) -> Self {
        Self { batches: Some(batches.clone()), ..self }
    }
}
