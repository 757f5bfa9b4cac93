//! Gateways as simulated processes, which clients reach over pipes.

use std::cell::RefCell;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::{fs, future, io};

use dynaport_dynamo::{Clock, Dynamo};
use dynaport_gateway::{Config, Server};
use dynaport_local::{Conditions, Faults, Local};
use dynaport_mongo::Selection;
use dynaport_store::{Prefix, Settings, Store};
use dynaport_transfer::{Context, CopyOptions, RekeyOptions, RepairOptions, end_rekey, rekey};
use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use futures::future::LocalBoxFuture;
use tempfile::TempDir;

use super::{Deployment, GATEWAYS, LEASE, finish, program};
use crate::collections::{self, Design, INDEXED};
use crate::rekey::RekeyStep;
use crate::simulator::{Pipe, Process, ScriptedSource, Simulation, SourceWrite};
use crate::wire::{DATABASE, Stream};

pub struct Simulated {
    simulation: Simulation,
    locals: [Local; GATEWAYS],
    running: [RefCell<Option<RunningGateway>>; GATEWAYS],
    rekeying: RefCell<Option<Process>>,
    folder: PathBuf,
    /// If so, they learn of each other's death from lock files, and need not wait for a lease to run out.
    is_one_machine: bool,
}

struct RunningGateway {
    process: Process,
    clock: Clock,
    arrivals: mpsc::UnboundedSender<Pipe>,
}

impl Simulated {
    /// No gateway is running yet.
    pub fn new(simulation: Simulation, folder: &Path, is_one_machine: bool) -> Simulated {
        let locals = std::array::from_fn(|_| simulation.local.connect());
        let (running, rekeying) = Default::default();
        Simulated { simulation, locals, running, rekeying, folder: folder.into(), is_one_machine }
    }

    fn client(&self, process: &Process, local: &Local) -> Dynamo {
        let lock_folder = self.is_one_machine.then(|| self.folder.clone());
        self.simulation.client(process, local, lock_folder).with_lease_length(LEASE)
    }

    /// Runs one of the program's commands, in a process that ends with it.
    async fn command<T: 'static>(&self, name: &str, command: impl AsyncFnOnce(Context) -> T + 'static) -> T {
        let process = self.simulation.start(name);
        let dynamo = self.client(&process, &self.simulation.local);
        let context =
            Context { dynamo, prefix: Prefix::default(), out: self.folder.clone(), observer: Arc::new(()) };
        let outcome = process.spawn(async move { command(context).await }).await;
        process.kill();
        outcome.unwrap()
    }
}

impl Deployment for Simulated {
    fn local(&self, gateway: usize) -> &Local {
        &self.locals[gateway]
    }

    fn dynamo(&self) -> Dynamo {
        self.simulation.test_client()
    }

    fn set_conditions(&self, conditions: Conditions) {
        self.simulation.set_conditions(conditions);
    }

    fn migrate(&self, design: Design) -> LocalBoxFuture<'_, ()> {
        let (source, plan) = (ScriptedSource::new(DATABASE, 0), self.folder.join("design.toml"));
        source.define(INDEXED, |indexes| indexes.extend(collections::indexes()));
        assert!(source.write(INDEXED, collections::sample().map(SourceWrite::Put).collect()));
        fs::write(&plan, plan_of(design)).unwrap();
        Box::pin(self.command("migrate", async move |context| {
            let source = source.replica().source(&Selection::default()).await.unwrap();
            let options = CopyOptions { plan: Some(plan), ..CopyOptions::default() };
            let report = Box::pin(dynaport_transfer::migrate(&context, &source, &options)).await.unwrap();
            assert!(report.is_clean(), "{report:?}");
        }))
    }

    fn repair(&self) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(self.command("repair", async |context| {
            let report =
                dynaport_transfer::repair(&context, &Selection::default(), RepairOptions::default()).await;
            let report = report.map_err(|error| error.to_string())?;
            if report.is_clean() { Ok(()) } else { Err(format!("{report:?}")) }
        }))
    }

    fn rekey(&self, step: RekeyStep, faults: Faults) -> LocalBoxFuture<'_, Result<(), String>> {
        let (process, local, plan) =
            (self.simulation.start("rekey"), self.simulation.local.connect(), self.folder.join("rekey.toml"));
        local.set_faults(faults);
        let dynamo = self.client(&process, &local);
        let context =
            Context { dynamo, prefix: Prefix::default(), out: self.folder.clone(), observer: Arc::new(()) };
        let outcome = process.spawn(async move {
            let (all, options) = (Selection::default(), RekeyOptions::default());
            let outcome = match step {
                RekeyStep::Move(text) => {
                    fs::write(&plan, text).unwrap();
                    Box::pin(rekey(&context, dynaport_transfer::Design::Plan(&plan), &all, options)).await
                }
                step => Box::pin(end_rekey(&context, &all, options, step == RekeyStep::Abort, true)).await,
            };
            outcome.map(drop).map_err(|error| error.to_string())
        });
        self.rekeying.replace(Some(process));
        let kills = KillsOnDrop(&self.rekeying);
        Box::pin(async move {
            let _kills = kills;
            outcome.await.unwrap()
        })
    }

    fn set_rekey_frozen(&self, is_frozen: bool) {
        self.rekeying.borrow().iter().for_each(|process| process.set_frozen(is_frozen));
    }

    fn start(&self, gateway: usize) -> LocalBoxFuture<'_, ()> {
        let process = self.simulation.start(&format!("gateway-{gateway}"));
        let dynamo = self.client(&process, &self.locals[gateway]);
        let (clock, (arrivals, arrived), (opened, is_open)) =
            (dynamo.clock().clone(), mpsc::unbounded(), oneshot::channel());
        process.spawn(async move {
            let store = Store::open(dynamo, Prefix::default(), Settings::default()).await.unwrap();
            opened.send(()).unwrap();
            let arrived = arrived.map(|pipe: Pipe| Ok((pipe, SocketAddr::from((Ipv4Addr::LOCALHOST, 0)))));
            Server::serve_connections(arrived, Config::default(), store, future::pending()).await;
        });
        Box::pin(async move {
            is_open.await.expect("the gateway starts");
            self.running[gateway].replace(Some(RunningGateway { process, clock, arrivals }));
        })
    }

    fn connect(&self, gateway: usize) -> LocalBoxFuture<'_, io::Result<Box<dyn Stream>>> {
        Box::pin(async move {
            let ((near, far), running) = (Pipe::pair(), self.running[gateway].borrow());
            let sent = running.as_ref().and_then(|running| running.arrivals.unbounded_send(far).ok());
            sent.ok_or(io::ErrorKind::ConnectionRefused)?;
            Ok(Box::new(near) as _)
        })
    }

    fn kill(&self, gateway: usize) {
        self.running[gateway].take().expect("it is running").process.kill();
    }

    fn set_frozen(&self, gateway: usize, is_frozen: bool) {
        self.running[gateway].borrow().as_ref().expect("it is running").process.set_frozen(is_frozen);
    }

    fn skew(&self, gateway: usize, millis: i64) {
        self.running[gateway].borrow().as_ref().expect("it is running").clock.set_skew_millis(millis);
    }

    fn panics(&self) -> Vec<String> {
        self.simulation.panics()
    }
}

struct KillsOnDrop<'a>(&'a RefCell<Option<Process>>);

impl Drop for KillsOnDrop<'_> {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|process| process.kill());
    }
}

/// Planning needs no target, so the program does it, once for all schedules.
fn plan_of(design: Design) -> &'static str {
    static PLANS: [OnceLock<String>; Design::ALL.len()] = [const { OnceLock::new() }; Design::ALL.len()];
    PLANS[design as usize].get_or_init(|| {
        let folder = TempDir::new().unwrap();
        let arguments = design.write_inputs(folder.path());
        finish(program(folder.path()).arg("plan").args(arguments)).unwrap_or_else(|said| panic!("{said}"));
        fs::read_to_string(folder.path().join("dynaport-out/plan.toml")).unwrap()
    })
}
