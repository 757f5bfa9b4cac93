//! Gateways, each with a way of its own to one embedded DynamoDB.

mod processes;
mod simulated;

use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use dynaport_dynamo::Dynamo;
use dynaport_local::{Conditions, Faults, Local};
use futures::future::LocalBoxFuture;
use tokio::time::{Instant, sleep};

pub use self::processes::Processes;
pub use self::simulated::Simulated;
use crate::check::{Anomaly, Kind};
use crate::collections::Design;
use crate::rekey::RekeyStep;
use crate::wire::{Connection, Failure, Stream};

pub const GATEWAYS: usize = 3;
/// For what must succeed, however busy the machine.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(60);
const LEASE: Duration = Duration::from_secs(1);

/// Where the gateways run, which are known by their numbers. Dropping it kills them.
pub trait Deployment {
    /// A gateway's way to DynamoDB, for its faults.
    fn local(&self, gateway: usize) -> &Local;
    /// A client of DynamoDB that meets no faults.
    fn dynamo(&self) -> Dynamo;
    fn set_conditions(&self, conditions: Conditions);

    /// Copies the sample, under the design's plan.
    fn migrate(&self, design: Design) -> LocalBoxFuture<'_, ()>;
    /// `dynaport repair`.
    fn repair(&self) -> LocalBoxFuture<'_, Result<(), String>>;

    /// `dynaport rekey`, whose requests meet these faults. Dropping the future kills it.
    fn rekey(&self, step: RekeyStep, faults: Faults) -> LocalBoxFuture<'_, Result<(), String>>;
    fn set_rekey_frozen(&self, is_frozen: bool);

    /// Starts a gateway, in place of any that was killed, and waits until it listens.
    fn start(&self, gateway: usize) -> LocalBoxFuture<'_, ()>;
    fn connect(&self, gateway: usize) -> LocalBoxFuture<'_, io::Result<Box<dyn Stream>>>;
    fn kill(&self, gateway: usize);
    fn set_frozen(&self, gateway: usize, is_frozen: bool);
    /// Sets its wall clock so far from the true time, where that can be done.
    fn skew(&self, gateway: usize, millis: i64);

    fn panics(&self) -> Vec<String>;
}

pub struct Cluster {
    pub gateways: Box<dyn Deployment>,
    /// The faults that each gateway's requests meet while the nemesis leaves it alone.
    pub usual_faults: [Faults; GATEWAYS],
}

impl Cluster {
    pub async fn connect(&self, gateway: usize, timeout: Duration) -> io::Result<Connection> {
        Ok(Connection::new(self.gateways.connect(gateway).await?, timeout))
    }

    /// Tries again after errors, which faults may cause, but not after a promise that nothing was written.
    pub async fn insist<T>(
        &self,
        gateway: usize,
        attempt: impl AsyncFn(&mut Connection) -> Result<T, Failure>,
    ) -> Result<T, Anomaly> {
        let deadline = Instant::now() + LONG_TIMEOUT;
        loop {
            match async { attempt(&mut self.connect(gateway, LONG_TIMEOUT).await?).await }.await {
                Ok(answer) => return Ok(answer),
                Err(failure) if !failure.is_definite() && Instant::now() < deadline => {
                    sleep(Duration::from_millis(50)).await;
                }
                Err(failure) => {
                    return Err(Anomaly::new(Kind::Unavailable, format!("gateway {gateway}: {failure}")));
                }
            }
        }
    }

    /// [`insist`](Self::insist), for one command.
    pub async fn run(&self, gateway: usize, command: bson::Document) -> Result<(), Anomaly> {
        self.insist(gateway, async |connection| connection.run(command.clone()).await).await.map(drop)
    }

    pub fn set_faults(&self, gateway: usize, faults: Faults) {
        self.gateways.local(gateway).set_faults(faults);
    }

    pub fn restore_faults(&self, gateway: usize) {
        self.set_faults(gateway, self.usual_faults[gateway].clone());
    }
}

/// The program under test, which knows nothing of the developer's AWS account.
fn program(folder: &Path) -> Command {
    let mut command = Command::new(dynaport_testkit::program(env!("CARGO_BIN_EXE_dynaport")));
    command.current_dir(folder).env_clear().env("HOME", folder).env("TMPDIR", folder);
    command.env("AWS_EC2_METADATA_DISABLED", "true").arg("--json");
    command
}

/// Runs a command to its end, and fails with all that it printed.
fn finish(command: &mut Command) -> Result<(), String> {
    let output = command.output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
    if output.status.success() { Ok(()) } else { Err(printed) }
}
