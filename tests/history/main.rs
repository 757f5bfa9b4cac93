//! Concurrent histories, checked in the manner of Jepsen's Elle.
//!
//! In each `schedule`, each `client` uses the `collections` through a `cluster` of gateway processes, while a
//! `nemesis` kills and freezes those and DynamoDB loses replies, holds requests and commits transactions in parts.
//! `check` then judges what the clients saw, and `audit` what is stored.

mod audit;
mod check;
mod client;
mod cluster;
mod collections;
mod nemesis;
mod schedule;
mod wire;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread;

use dynaport_testkit::seeds_or;

use crate::check::{Operation, Outcome};
use crate::schedule::{Schedule, Verdict};

#[test]
fn no_schedule_has_an_anomaly() {
    let (seeds, verdicts) = (Mutex::new(seeds_or(6)), Mutex::new(Vec::new()));
    let next_seed = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        // A schedule spends much of its time waiting, for leases above all.
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) + 1 {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let verdict = Schedule::new(seed).run();
                    verdict.report.iter().for_each(|report| println!("{report}"));
                    verdicts.lock().unwrap().push((seed, verdict));
                }
            });
        }
    });

    let (seeds, verdicts): (Vec<u64>, Vec<Verdict>) = verdicts.into_inner().unwrap().into_iter().unzip();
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
