//! A whole migration under constant writes and faults, with `kill -9` in every phase.
//!
//! These run the program against a real replica set, so a seed fixes the writes, the faults and the kills' moments,
//! but not how the processes interleave. `tests/migrations` simulates the same schedules, and replays them.

use dynaport_local::Faults;
use fastrand::Rng;

use super::application::Application;
use super::*;

const MIGRATE: &[&str] = &["--follow", "--plan", "plan.toml"];

#[test]
fn the_target_equals_the_source_at_the_cut_over() {
    let server = shared_server();
    for seed in dynaport_testkit::seeds_or(2) {
        println!("seed={seed}");
        run(&Migration::on(server.clone()), seed);
    }
}

fn run(migration: &Migration, seed: u64) {
    let (local, rng) = (&migration.sandbox.dynamo.local, &mut Rng::with_seed(seed));
    Application::fill(&migration.database, rng);
    let application = Application::start(migration.database.clone(), rng.u64(..), seed % 10 == 1);
    local.set_faults(
        format!("throttle=0.02,unprocessed=0.05,error=0.02,lost=0.02,reads=true,seed={seed}")
            .parse()
            .unwrap(),
    );

    migration.kill("migrate", MIGRATE, |migration| !migration.records("copying").is_empty(), rng.u64(0..25));
    if rng.bool() {
        migration.mongo(&[
            "{insert: 'later', documents: [{_id: 1}]}",
            "{createIndexes: 'notes', indexes: [{name: 'org', key: {org: 1}}]}",
        ]);
    }
    let is_verifying = |migration: &Migration| !migration.records("verify").is_empty();
    migration.kill("migrate", MIGRATE, is_verifying, rng.u64(0..60));
    if rng.u8(0..4) == 0 {
        migration.mongo(&["{dropIndexes: 'users', index: 'tags'}"]);
    }
    let workers = (0..rng.u8(3..7) / 3).map(|_| migration.spawn("migrate", &[MIGRATE, &["--once"]].concat()));
    for result in Vec::from_iter(workers).into_iter().map(Running::result) {
        assert_eq!(result["exit_code"], 0, "{result}");
    }

    for _ in 0..rng.u8(1..3) {
        migration.kill("follow", &[], |_| true, rng.u64(20..70));
    }
    let follower = rng.bool().then(|| migration.spawn("follow", &[]));
    migration.kill("verify", &[], |_| true, rng.u64(20..120));
    // This one repairs nothing, so it shows a follower's mistakes as well as its own false alarms.
    migration.run("verify", &[]).json(0);

    assert!(application.stop() > 0);
    migration.kill("cutover", &["--quiet-for", "0s"], |_| true, rng.u64(20..130));
    let report = migration.cut_over().json(0);
    assert_eq!(report["repaired"], 0);
    if let Some(follower) = follower {
        let result = follower.result();
        assert_eq!(result["ended"], "cut_over", "{result}");
    }
    local.set_faults(Faults::default());
    migration.assert_equal();
    block_on(migration.database.drop()).unwrap();
}

impl Migration {
    /// Kills a command so many requests after a phase has begun. It may end first, but not fail.
    #[track_caller]
    fn kill(&self, name: &str, options: &[&str], has_begun: impl Fn(&Self) -> bool, after: u64) {
        let requests = || self.sandbox.dynamo.local.counters().requests.values().sum::<u64>();
        let mut running = self.spawn(name, options);
        wait_until(|| running.has_ended() || has_begun(self));
        let last = requests() + after;
        wait_until(|| running.has_ended() || requests() >= last);
        if running.has_ended() {
            let result = running.result();
            assert_eq!(result["exit_code"], 0, "{result}");
        }
    }
}
