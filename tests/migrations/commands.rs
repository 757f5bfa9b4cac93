//! The commands of a live migration, each in a simulated process of its own.

use std::future::pending;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dynaport_local::Local;
use dynaport_mongo::Selection;
use dynaport_store::Prefix;
use dynaport_transfer::{
    self as transfer, Context, CopyOptions, Error, FollowOptions, Observer, OnDifference,
};
use serde::Serialize;
use serde_json::Value;
use tokio::task::JoinHandle;
use tokio::time::sleep;

use crate::simulator::{Process, ScriptedSource, Simulation};

const LEASE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub enum Command {
    /// With `--follow`.
    Migrate {
        once: bool,
    },
    Follow,
    Verify,
    Cutover,
}

/// A source and a target.
pub struct Migration {
    pub simulation: Simulation,
    pub source: ScriptedSource,
    /// It holds `plan.toml`.
    pub folder: PathBuf,
    /// If so, commands learn of each other's death from lock files, and need not wait for a lease to run out.
    pub is_one_machine: bool,
}

/// A command in the background. Dropping it is `kill -9`.
pub struct Running {
    command: Command,
    process: Process,
    local: Local,
    phases: Arc<Phases>,
    result: JoinHandle<Result<(bool, Value), Error>>,
}

/// Those that a command has begun.
#[derive(Default)]
struct Phases(Mutex<Vec<&'static str>>);

impl Observer for Phases {
    fn begin(&self, phase: &'static str, _: Option<u64>, _: u64) {
        self.0.lock().unwrap().push(phase);
    }
}

impl Migration {
    /// `faults` are as `dynaport local --faults` takes them.
    pub fn spawn(&self, command: Command, faults: &str) -> Running {
        let (process, local) =
            (self.simulation.start(&format!("{command:?}")), self.simulation.local.connect());
        local.set_faults(faults.parse().unwrap());
        let lock_folder = self.is_one_machine.then(|| self.folder.clone());
        let dynamo = self.simulation.client(&process, &local, lock_folder).with_lease_length(LEASE);
        let phases = Arc::new(Phases::default());
        let context =
            Context { dynamo, prefix: Prefix::default(), out: self.folder.clone(), observer: phases.clone() };
        let result = process.spawn(Box::pin(run(command, context, self.source.clone())));
        Running { command, process, local, phases, result }
    }
}

impl Running {
    /// Waits until it has sent so many requests since it began a phase, or has ended.
    pub async fn reach(&self, phase: Option<&str>, requests: u64) {
        let sent = || self.local.counters().requests.values().sum::<u64>();
        self.until(|| phase.is_none_or(|phase| self.phases.0.lock().unwrap().contains(&phase))).await;
        let last = sent() + requests;
        self.until(|| sent() >= last).await;
    }

    /// It may have ended first, but not failed.
    pub async fn kill(self) {
        if self.result.is_finished() {
            self.finish().await;
        }
    }

    /// For less than its lease, which it must survive.
    pub async fn pause(&self, time: Duration) {
        self.process.set_frozen(true);
        sleep(time.min(LEASE / 2)).await;
        self.process.set_frozen(false);
    }

    /// Its result, which must be a clean one.
    pub async fn finish(self) -> Value {
        let (command, (is_clean, result)) = (self.command, self.outcome().await);
        assert!(is_clean, "{command:?}: {result}");
        result
    }

    /// Whether its result is clean, and the result. It must not fail.
    pub async fn outcome(mut self) -> (bool, Value) {
        let command = self.command;
        (&mut self.result).await.unwrap().unwrap_or_else(|error| panic!("{command:?}: {error}"))
    }

    async fn until(&self, is_so: impl Fn() -> bool) {
        while !self.result.is_finished() && !is_so() {
            sleep(Duration::from_millis(1)).await;
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.process.kill();
    }
}

/// Gives whether the result is clean, and its JSON.
async fn run(command: Command, context: Context, source: ScriptedSource) -> Result<(bool, Value), Error> {
    fn json(result: &impl Serialize) -> Value {
        serde_json::to_value(result).unwrap()
    }
    let (replica, all) = (source.replica(), Selection::default());
    Ok(match command {
        Command::Migrate { once } => {
            let copying = CopyOptions { plan: Some(context.out.join("plan.toml")), ..CopyOptions::default() };
            let (source, following) =
                (replica.source(&all).await?, FollowOptions { once, ..FollowOptions::default() });
            let result =
                Box::pin(transfer::migrate_live(&context, &source, &copying, &following, pending())).await?;
            (result.is_clean(), json(&result))
        }
        Command::Follow => {
            let result =
                Box::pin(transfer::follow(&context, replica, &FollowOptions::default(), pending())).await?;
            (result.is_clean(), json(&result))
        }
        Command::Verify => {
            let result =
                Box::pin(transfer::verify(&context, &replica.source(&all).await?, OnDifference::Report))
                    .await?;
            (result.is_clean(), json(&result))
        }
        Command::Cutover => {
            (true, json(&Box::pin(transfer::cutover(&context, replica, Duration::ZERO)).await?))
        }
    })
}
