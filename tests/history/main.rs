//! Concurrent histories, checked in the manner of Jepsen's Elle.
//!
//! In each `schedule`, each `client` uses the `collections` through a `cluster` of gateways, while a `nemesis` kills,
//! freezes and skews those, and DynamoDB loses replies, holds requests and commits transactions in parts. `check`
//! then judges what the clients saw, a `watcher` the change events, and `audit` what is stored.

mod audit;
mod check;
mod client;
mod cluster;
mod collections;
mod nemesis;
mod rekey;
mod schedule;
#[path = "../simulator/mod.rs"]
pub mod simulator;
mod watcher;
mod wire;

use std::collections::BTreeMap;
use std::ops::Range;

use dynaport_testkit::seeds_or;

use crate::check::{Operation, Outcome};
use crate::schedule::{Schedule, Verdict};
use crate::simulator::on_all_cores;

#[test]
fn no_schedule_has_an_anomaly() {
    assert_no_anomaly(seeds_or(6), |seed| Schedule::new(seed).simulate().0);
}

/// For real sockets, signals and threads. Here a seed fixes what is done, but not how it interleaves.
#[test]
fn nor_on_real_processes() {
    assert_no_anomaly(seeds_or(2), |seed| Schedule::new(seed).run_on_processes());
}

#[test]
fn nor_while_collections_are_rekeyed() {
    assert_no_anomaly(seeds_or(2), |seed| Schedule::new(seed).rekeying().simulate().0);
}

#[test]
fn nor_while_a_real_process_rekeys() {
    assert_no_anomaly(seeds_or(1), |seed| Schedule::new(seed).rekeying().run_on_processes());
}

#[test]
fn a_seed_replays_the_same_history() {
    on_all_cores(seeds_or(1), |seed| {
        let [(first, first_trace), (second, second_trace)] = [(); 2].map(|()| Schedule::new(seed).simulate());
        first_trace.assert_same(&second_trace, seed);
        let lines = |verdict: Verdict| Vec::from_iter(verdict.history.iter().map(Operation::to_string));
        assert!(first.history.len() > 100);
        assert_eq!(lines(first), lines(second), "seed={seed}");
    });
}

fn assert_no_anomaly(seeds: Range<u64>, run: impl Fn(u64) -> Verdict + Sync) {
    let verdicts = on_all_cores(seeds, |seed| {
        let verdict = run(seed);
        verdict.report.iter().for_each(|report| println!("{report}"));
        verdict
    });
    let (seeds, verdicts): (Vec<u64>, Vec<Verdict>) = verdicts.into_iter().unzip();
    let operations = Vec::from_iter(verdicts.iter().flat_map(|verdict| &verdict.history));
    let is_transfer = |operation: &Operation| {
        operation.is_transaction && operation.outcome == Outcome::Committed && operation.appends().count() > 1
    };
    let committed = operations.iter().filter(|operation| is_transfer(operation)).count();
    let mut failures = BTreeMap::<_, usize>::new();
    for (code, count) in verdicts.iter().flat_map(|verdict| &verdict.failures) {
        *failures.entry(code.map_or("no reply".into(), |code| code.to_string())).or_default() += count;
    }
    println!(
        "{} schedules, {} operations, {committed} committed transactions of several writes; errors: {failures:?}",
        seeds.len(),
        operations.len(),
    );

    let failed = seeds.iter().zip(&verdicts).filter(|(_, verdict)| verdict.report.is_some());
    let failed = Vec::from_iter(failed.map(|(seed, _)| seed));
    assert!(
        failed.is_empty(),
        "seeds {failed:?} have anomalies; run seed N again with DYNAPORT_SEEDS=N..N+1"
    );
    assert!(committed > 0, "no transaction committed, so the check of their isolation is empty");
}
