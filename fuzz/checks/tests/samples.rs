//! Runs each fuzz target's check on the files in `fuzz/samples`, and on seeded mutations of them.

use std::path::Path;
use std::{fs, panic};

use dynaport_testkit::seeds;
use fastrand::Rng;

const MUTATIONS_PER_SEED: usize = 500;

fn mutate(input: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.usize(1..4) {
        if input.is_empty() {
            return;
        }
        let (at, other) = (rng.usize(..input.len()), rng.usize(..input.len()));
        let span = |start: usize, length: usize| start..input.len().min(start + length);
        let (target, source) = (span(at, rng.usize(..8)), span(other, rng.usize(..16)));
        match rng.u8(..4) {
            0 => input[at] = rng.u8(..),
            1 => input[at] ^= 1 << rng.u8(..8),
            2 => input[at] = input[other],
            _ => drop(input.splice(target, input[source].to_vec())),
        }
    }
}

fn run(target: &str, check: fn(&[u8]) -> bool) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../samples").join(target);
    let mut paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    paths.sort();
    let samples = Vec::from_iter(paths.iter().map(|path| fs::read(path).unwrap()));
    for (path, sample) in paths.iter().zip(&samples) {
        let is_accepted = panic::catch_unwind(|| check(sample)).unwrap_or_else(|_| panic!("{path:?} fails"));
        let is_valid = path.file_name().unwrap().to_string_lossy().starts_with("valid");
        assert!(is_accepted || !is_valid, "{path:?} is refused");
    }

    for seed in seeds() {
        let (mut rng, mut accepted) = (Rng::with_seed(seed), 0);
        for _ in 0..MUTATIONS_PER_SEED {
            let mut input = rng.choice(&samples).unwrap().clone();
            mutate(&mut input, &mut rng);
            let outcome = panic::catch_unwind(|| check(&input));
            accepted +=
                usize::from(outcome.unwrap_or_else(|_| panic!("seed {seed}: {}", input.escape_ascii())));
        }
        assert!(accepted > 0, "seed {seed}: every mutation was refused");
    }
}

macro_rules! targets {
    ($($target:ident),*) => {
        $(#[test]
        fn $target() {
            run(stringify!($target), dynaport_fuzz_checks::$target);
        })*

        /// cargo-fuzz's own package is not built with the workspace, so it is checked as text.
        #[test]
        fn each_check_is_a_target_of_cargo_fuzz() {$(
            let name = stringify!($target);
            let source = include_str!(concat!("../../targets/", stringify!($target), ".rs"));
            assert!(source.contains(&format!("dynaport_fuzz_checks::{name}(input)")), "{name}");
            assert!(include_str!("../../Cargo.toml").contains(&format!("targets/{name}.rs")), "{name}");
        )*}
    };
}

targets!(archive, bson, json, keys, logs, wire);
