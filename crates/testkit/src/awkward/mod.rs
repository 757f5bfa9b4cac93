//! Seeded documents and commands for differential tests, as text in the shell's notation.
//!
//! Values come from small pools and each field has a usual shape, so that filters often match, keys often
//! collide and updates often succeed. Most fields hold something else now and then.
//!
//! | Field | Usually | Otherwise |
//! |---|---|---|
//! | `k`, `u` | one of a few keys, one of many | any value but an array |
//! | `t` | a date | any value but an array |
//! | `n`, `s` | a number, a string | anything |
//! | `a`, `m` | an array of scalars, of few or of many different ones | anything |
//! | `o`, `d` | `{x, y}`, an array of those | anything |
//! | `v` | anything | |
//!
//! ```
//! let mut awkward = dynaport_testkit::Awkward::new(7);
//! let find = format!("{{find: 'c', filter: {}, sort: {{{}}}}}", awkward.filter(), awkward.sort());
//! ```

mod filter;
mod read;
mod update;
mod value;

use std::ops::RangeInclusive;

use fastrand::Rng;

pub use update::UpdateText;

/// A source of text. One seed always gives the same.
#[derive(Clone, Debug)]
pub struct Awkward {
    rng: Rng,
    /// The chance that an operator, an operand or a path is one that MongoDB refuses.
    pub mistakes: f64,
    /// The chance that a field departs from its usual shape.
    pub oddities: f64,
}

impl Awkward {
    /// The top-level fields of documents, besides `_id`.
    pub const FIELDS: &[&str] = &["k", "t", "u", "n", "s", "a", "m", "o", "d", "v"];

    /// No document, update or upsert puts an array in these, so they can be a table's key.
    pub const FLAT_FIELDS: &[&str] = &["k", "t", "u"];

    pub fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), mistakes: 0.0, oddities: 0.15 }
    }

    pub fn chance(&mut self, chance: f64) -> bool {
        self.rng.f64() < chance
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.rng.usize(..bound)
    }

    pub fn pick<T: Copy>(&mut self, pool: &[T]) -> T {
        pool[self.below(pool.len())]
    }

    /// Several texts, joined by commas.
    pub fn list(
        &mut self,
        count: RangeInclusive<usize>,
        mut item: impl FnMut(&mut Self) -> String,
    ) -> String {
        Vec::from_iter((0..self.rng.usize(count)).map(|_| item(self))).join(", ")
    }

    /// Like [`list`](Self::list), for the fields of a document. A name that comes up again is left out.
    fn fields(
        &mut self,
        count: RangeInclusive<usize>,
        mut field: impl FnMut(&mut Self) -> (String, String),
    ) -> String {
        let mut fields = Vec::<(String, String)>::new();
        for _ in 0..self.rng.usize(count) {
            let (name, value) = field(self);
            if fields.iter().all(|(earlier, _)| *earlier != name) {
                fields.push((name, value));
            }
        }
        Vec::from_iter(fields.iter().map(|(name, value)| format!("'{name}': {value}"))).join(", ")
    }

    fn mistake<T: Copy>(&mut self, pool: &[T]) -> Option<T> {
        self.chance(self.mistakes).then(|| self.pick(pool))
    }
}

/// The top-level field that a dotted path starts with.
fn root(path: &str) -> &str {
    path.split('.').next().unwrap_or(path)
}
