//! Random commands on awkward data go to mongod and to the gateway, under each kind of plan. The replies
//! must agree in bytes, order, counts and error codes, and so must the collection after every write. `agreement`
//! holds `explain` and `plan` to what the gateway did with the same commands.
//!
//! `DYNAPORT_SEEDS=200` makes a long run, and `DYNAPORT_SEEDS=41..42` replays one seed.

mod agreement;
mod designs;
mod pages;
mod reads;
mod server;
mod trial;
mod writes;

use designs::Design;
use dynaport_testkit::{Differences, Mongod, seeds};
use trial::Trial;

const COMMANDS_PER_SEED: usize = 200;

/// Gives the routes that the gateway took for its finds.
fn compare_under(design: &'static Design) -> String {
    // The other engine of 8.0.23 can crash on a collated sort before a `$group`.
    let (mongod, mut differences, mut commands) = (Mongod::classic(), Differences::default(), 0);
    let (mut routes, mut disagreements) = (String::new(), Vec::new());
    for seed in seeds() {
        let mut trial = Trial::begin(design, seed, &mongod, &mut differences);
        // Once the collections differ, all that follows would too.
        while trial.commands < COMMANDS_PER_SEED && trial.is_in_step {
            trial.step();
        }
        commands += trial.commands;
        routes += &trial.routes;
        disagreements.extend(trial.disagreements().into_iter().map(|found| format!("seed {seed}: {found}")));
    }
    println!("{}: {commands} commands from seeds {:?}", design.name, seeds());
    differences.assert_none();
    disagreements.sort_by_key(String::len);
    let shortest = disagreements[..disagreements.len().min(12)].join("\n");
    assert!(disagreements.is_empty(), "{} disagreements:\n{shortest}", disagreements.len());
    routes
}

#[test]
fn under_the_default_plan() {
    compare_under(&designs::DEFAULT);
}

#[test]
fn under_a_composite_key() {
    compare_under(&designs::COMPOSITE);
}

#[test]
fn under_local_indexes() {
    compare_under(&designs::LSI);
}

#[test]
fn under_global_indexes() {
    let routes = compare_under(&designs::GSI);
    assert!(routes.contains("GSI pinned") && routes.contains("GSI projected"), "{routes}");
}

#[test]
fn under_time_buckets() {
    compare_under(&designs::BUCKETS);
}

#[test]
fn under_shards() {
    compare_under(&designs::SHARDS);
}

#[test]
fn under_covering_and_checked_entries() {
    compare_under(&designs::ENTRIES);
}

#[test]
fn under_counters() {
    let routes = compare_under(&designs::COUNTERS);
    assert!(routes.contains("counters by k, u") && routes.contains("counters by a"), "{routes}");
}
