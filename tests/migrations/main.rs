//! Whole live migrations in a simulation: copy, follow, verify and cut over, under constant writes and faults, with
//! `kill -9` in every phase. At the end the target must equal the source.
//!
//! `DYNAPORT_SEEDS=200` runs more of them, and a seed replays its run request for request.

mod application;
mod commands;
#[path = "../simulator/mod.rs"]
pub mod simulator;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use bson::doc;
use dynaport_catalog::LATEST_LANDING;
use dynaport_store::{DocBuf, Prefix, Query, Settings, Store};
use dynaport_testkit::seeds_or;
use fastrand::Rng;
use futures::future::{join, join_all};
use futures::{FutureExt, TryStreamExt};
use tempfile::TempDir;

use crate::commands::Command::{self, Cutover, Follow, Migrate, Verify};
use crate::commands::{Migration, Running};
use crate::simulator::{ScriptedSource, Simulation, SourceWrite, Trace, on_all_cores};

const FAULTS: &str = "throttle=0.02,unprocessed=0.05,error=0.02,lost=0.02,reads=true";

#[test]
fn the_target_equals_the_source_at_the_cut_over() {
    on_all_cores(seeds_or(4), |seed| drop(simulate(seed)));
}

#[test]
fn a_seed_replays_the_same_migration() {
    on_all_cores(seeds_or(1), |seed| simulate(seed).assert_same(&simulate(seed), seed));
}

fn simulate(seed: u64) -> Trace {
    let folder = TempDir::with_prefix("dynaport-migration-").unwrap();
    fs::write(folder.path().join("plan.toml"), include_str!("plan.toml")).unwrap();
    let path = folder.path().to_owned();
    let schedule = async move |simulation| {
        let (mut rng, source) = (Rng::with_seed(seed), ScriptedSource::new("DB", seed));
        application::fill(&source, &mut rng);
        let migration = Migration { simulation, source, folder: path, is_one_machine: rng.bool() };

        let is_stopped = Cell::new(false);
        let application = application::run(&migration.source, rng.fork(), seed % 10 == 1, &is_stopped);
        let mut operator = Operator { migration: &migration, rng };
        let following = operator.copy_and_follow().inspect(|_| is_stopped.set(true));
        let (writes, follower) = join(application, following).await;
        assert!(writes > 0);
        operator.cut_over(follower).await;
        assert_equal(&migration).await;
        assert_eq!(migration.simulation.panics(), [""; 0]);
    };
    Simulation::run(seed, schedule).1
}

/// Runs the commands, and kills them.
struct Operator<'a> {
    migration: &'a Migration,
    rng: Rng,
}

impl Operator<'_> {
    /// Gives the follower, if it leaves one running.
    async fn copy_and_follow(&mut self) -> Option<Running> {
        let source = &self.migration.source;
        self.kill(Migrate { once: false }, Some("Copying"), 25).await;
        if self.rng.bool() {
            source.define("later", |_| {});
            source.write("later", vec![SourceWrite::Put(doc! { "_id": 1 })]);
            source
                .define("notes", |indexes| indexes.push(doc! { "v": 2, "key": { "org": 1 }, "name": "org" }));
        }
        self.kill(Migrate { once: false }, Some("Verifying"), 60).await;
        if self.rng.u8(0..4) == 0 {
            source
                .define("users", |indexes| indexes.retain(|index| index.get_str("name").unwrap() != "tags"));
        }
        let workers = (0..self.rng.u8(3..7) / 3).map(|_| self.spawn(Migrate { once: true }).outcome());
        if join_all(workers).await.iter().any(|(is_clean, _)| !is_clean) {
            // A worker that died on another machine may only have stalled, so its batches have to be waited out.
            assert!(!self.migration.is_one_machine);
            self.migration.simulation.skip(LATEST_LANDING + Duration::from_secs(60)).await;
            self.spawn(Migrate { once: true }).finish().await;
        }

        for _ in 0..self.rng.u8(1..3) {
            self.kill(Follow, None, 70).await;
        }
        let follower = self.rng.bool().then(|| self.spawn(Follow));
        self.kill(Verify, None, 120).await;
        if let Some(follower) = &follower {
            follower.pause(Duration::from_millis(self.rng.u64(..1000))).await;
        }
        // This one repairs nothing, so it shows a follower's mistakes as well as its own false alarms.
        self.spawn(Verify).finish().await;
        follower
    }

    async fn cut_over(&mut self, follower: Option<Running>) {
        self.kill(Cutover, None, 130).await;
        assert_eq!(self.spawn(Cutover).finish().await["repaired"], 0);
        if let Some(follower) = follower {
            assert_eq!(follower.finish().await["ended"], "cut_over");
        }
    }

    fn spawn(&mut self, command: Command) -> Running {
        self.migration.spawn(command, &format!("{FAULTS},seed={}", self.rng.u64(..)))
    }

    /// Kills a command up to so many requests after it has begun a phase.
    async fn kill(&mut self, command: Command, phase: Option<&str>, max_requests: u64) {
        let running = self.spawn(command);
        running.reach(phase, self.rng.u64(..max_requests)).await;
        running.kill().await;
    }
}

/// Byte for byte through a store, and then with every index entry.
async fn assert_equal(migration: &Migration) {
    let settings = Settings { read_only: true, ..Settings::default() };
    let store = Store::open(migration.simulation.test_client(), Prefix::default(), settings).await.unwrap();
    let bytes = |documents: &[DocBuf]| BTreeSet::from_iter(documents.iter().map(|it| it.as_bytes().to_vec()));
    for (namespace, expected) in migration.source.documents() {
        let found = store.collection(namespace.clone()).find(Query::default()).await.unwrap();
        let found: Vec<DocBuf> = found.try_collect().await.unwrap();
        assert!(!expected.is_empty() && found.len() == expected.len(), "{namespace}: {}", found.len());
        assert!(bytes(&found) == bytes(&expected), "{namespace} differs");
    }
    migration.spawn(Verify, "").finish().await;
}
