//! A uniform sample of a stream, the same on every run.

#[derive(Clone, Debug)]
pub(crate) struct Reservoir<T> {
    kept: Vec<T>,
    size: usize,
    seen: u64,
    chance: fastrand::Rng,
}

impl<T> Reservoir<T> {
    pub fn new(size: usize) -> Self {
        Self { kept: Vec::new(), size, seen: 0, chance: fastrand::Rng::with_seed(0) }
    }

    /// `make` is called only if the item enters the sample.
    pub fn offer(&mut self, make: impl FnOnce() -> T) {
        self.seen += 1;
        if self.kept.len() < self.size {
            self.kept.push(make());
        } else if let Some(slot) = self.kept.get_mut(self.chance.u64(..self.seen) as usize) {
            *slot = make();
        }
    }

    pub fn into_vec(self) -> Vec<T> {
        self.kept
    }
}
