//! What seeded differential tests share: which seeds to run, and how to report what they find.

use std::env;
use std::fmt::Debug;
use std::ops::Range;

const SHOWN: usize = 25;

/// One seed, unless `DYNAPORT_SEEDS` gives a count, such as `100`, or a range, such as `41..42`.
pub fn seeds() -> Range<u64> {
    seeds_or(1)
}

/// As [`seeds`], for a test that usually runs several.
pub fn seeds_or(usual: u64) -> Range<u64> {
    let Ok(seeds) = env::var("DYNAPORT_SEEDS") else { return 0..usual };
    let (start, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    let [start, end] = [start, end].map(|bound| bound.parse().expect("DYNAPORT_SEEDS is N or A..B"));
    start..end
}

/// Gathers the cases in which an answer is not mongod's, so that one run shows them all.
#[derive(Debug, Default)]
pub struct Differences {
    compared: usize,
    found: Vec<String>,
}

impl Differences {
    /// Whether the two agree. `case` says how to get them again.
    pub fn compare<T: Debug + PartialEq>(
        &mut self,
        mongod: &T,
        ours: &T,
        case: impl FnOnce() -> String,
    ) -> bool {
        self.compared += 1;
        if mongod != ours {
            self.found.push(format!("{}\n  mongod: {mongod:?}\n  ours:   {ours:?}", case()));
        }
        mongod == ours
    }

    /// Fails with the shortest differences, which are the easiest to read.
    #[track_caller]
    pub fn assert_none(mut self) {
        assert!(self.compared > 0, "nothing was compared");
        self.found.sort_by_key(String::len);
        let shown = self.found[..self.found.len().min(SHOWN)].join("\n");
        assert!(shown.is_empty(), "{} of {} answers differ:\n{shown}", self.found.len(), self.compared);
    }
}
