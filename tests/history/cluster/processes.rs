//! Gateways as child processes, with sockets and signals.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use dynaport_dynamo::Dynamo;
use dynaport_local::{Conditions, Faults, Local};
use futures::future::LocalBoxFuture;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::{Deployment, GATEWAYS, LEASE, finish, program};
use crate::collections::Design;
use crate::rekey::RekeyStep;
use crate::wire::Stream;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Processes {
    endpoints: [Endpoint; GATEWAYS],
    /// It has no faults.
    direct: Endpoint,
    /// Each with the port that it listens on.
    children: [RefCell<Option<(Child, u16)>>; GATEWAYS],
    /// That of `rekey`, and the process while it runs.
    rekeying: (Endpoint, RefCell<Option<Child>>),
    folder: PathBuf,
}

struct Endpoint {
    local: Local,
    url: String,
    _stops_when_dropped: oneshot::Sender<()>,
}

impl Endpoint {
    fn start(local: Local) -> Endpoint {
        let listener = RUNTIME.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let ((stop, stopped), server) = (oneshot::channel(), local.clone());
        RUNTIME.spawn(async move { server.serve(listener, async { drop(stopped.await) }).await });
        Endpoint { local, url, _stops_when_dropped: stop }
    }
}

impl Processes {
    /// No gateway is running yet. Their logs go into `folder`.
    pub fn new(folder: &Path) -> Processes {
        let direct = Endpoint::start(Local::in_memory().unwrap());
        let endpoints = std::array::from_fn(|_| Endpoint::start(direct.local.connect()));
        let rekeying = (Endpoint::start(direct.local.connect()), RefCell::default());
        Processes { endpoints, direct, rekeying, children: Default::default(), folder: folder.into() }
    }

    pub fn block_on<T>(future: impl Future<Output = T>) -> T {
        RUNTIME.block_on(future)
    }

    fn command(&self, target: &Endpoint) -> Command {
        let mut command = program(&self.folder);
        command.args(["--lease", &format!("{}ms", LEASE.as_millis()), "--target", &target.url]);
        command
    }

    fn log(&self, gateway: usize) -> PathBuf {
        self.folder.join(format!("gateway-{gateway}.log"))
    }
}

impl Deployment for Processes {
    fn local(&self, gateway: usize) -> &Local {
        &self.endpoints[gateway].local
    }

    fn dynamo(&self) -> Dynamo {
        Dynamo::embedded(&self.direct.local)
    }

    fn set_conditions(&self, conditions: Conditions) {
        self.direct.local.set_conditions(conditions).unwrap();
    }

    fn migrate(&self, design: Design) -> LocalBoxFuture<'_, ()> {
        Box::pin(async move {
            let arguments = design.write_inputs(&self.folder);
            finish(self.command(&self.direct).arg("migrate").args(arguments))
                .unwrap_or_else(|said| panic!("{said}"));
        })
    }

    fn repair(&self) -> LocalBoxFuture<'_, Result<(), String>> {
        Box::pin(async { finish(self.command(&self.direct).arg("repair")) })
    }

    fn rekey(&self, step: RekeyStep, faults: Faults) -> LocalBoxFuture<'_, Result<(), String>> {
        let ((endpoint, running), log) = (&self.rekeying, self.folder.join("rekey.log"));
        endpoint.local.set_faults(faults);
        let mut command = self.command(endpoint);
        match step {
            RekeyStep::Move(plan) => {
                fs::write(self.folder.join("rekey.toml"), plan).unwrap();
                command.args(["rekey", "--plan", "rekey.toml"])
            }
            RekeyStep::Finish => command.args(["rekey", "--finish", "--discard-writes"]),
            RekeyStep::Abort => command.args(["rekey", "--abort"]),
        };
        running.replace(Some(
            command.stdout(Stdio::null()).stderr(File::create(&log).unwrap()).spawn().unwrap(),
        ));
        let kills = KillsOnDrop(running);
        Box::pin(async move {
            // The block would otherwise take only its field.
            let kills = kills;
            loop {
                let status = kills.0.borrow_mut().as_mut().unwrap().try_wait().unwrap();
                match status {
                    Some(status) if status.success() => return Ok(()),
                    Some(_) => return Err(fs::read_to_string(log).unwrap()),
                    None => tokio::time::sleep(std::time::Duration::from_millis(10)).await,
                }
            }
        })
    }

    /// The process may have just ended.
    fn set_rekey_frozen(&self, is_frozen: bool) {
        let mut running = self.rekeying.1.borrow_mut();
        if let Some(child) = running.as_mut()
            && child.try_wait().unwrap().is_none()
        {
            freeze(child, is_frozen);
        }
    }

    fn start(&self, gateway: usize) -> LocalBoxFuture<'_, ()> {
        Box::pin(async move {
            let log = File::options().create(true).append(true).open(self.log(gateway)).unwrap();
            let mut serve = self.command(&self.endpoints[gateway]);
            serve.args(["serve", "--listen", "127.0.0.1:0"]).stdout(Stdio::piped()).stderr(log);
            let mut child = serve.spawn().unwrap();
            let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
            let line = spawn_blocking(move || lines.next()).await.unwrap().unwrap().unwrap();
            let announced: Value = serde_json::from_str(&line).unwrap();
            let port = announced["address"].as_str().and_then(|uri| uri.rsplit(':').next()?.parse().ok());
            self.children[gateway]
                .replace(Some((child, port.unwrap_or_else(|| panic!("no gateway: {line}")))));
        })
    }

    fn connect(&self, gateway: usize) -> LocalBoxFuture<'_, io::Result<Box<dyn Stream>>> {
        let port = self.children[gateway].borrow().as_ref().map(|(_, port)| *port);
        Box::pin(async move {
            let stream =
                TcpStream::connect((Ipv4Addr::LOCALHOST, port.ok_or(io::ErrorKind::NotConnected)?)).await?;
            stream.set_nodelay(true)?;
            Ok(Box::new(stream) as _)
        })
    }

    fn kill(&self, gateway: usize) {
        if let Some((mut child, _)) = self.children[gateway].take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }

    fn set_frozen(&self, gateway: usize, is_frozen: bool) {
        freeze(&self.children[gateway].borrow().as_ref().expect("it is running").0, is_frozen);
    }

    /// They all have this machine's clock.
    fn skew(&self, _: usize, _: i64) {}

    fn panics(&self) -> Vec<String> {
        let logs = (0..GATEWAYS).filter_map(|gateway| fs::read_to_string(self.log(gateway)).ok());
        logs.filter_map(|log| Some(log.lines().find(|line| line.contains("panicked"))?.to_owned())).collect()
    }
}

impl Drop for Processes {
    fn drop(&mut self) {
        (0..GATEWAYS).for_each(|gateway| self.kill(gateway));
    }
}

fn freeze(child: &Child, is_frozen: bool) {
    let signal = if is_frozen { "STOP" } else { "CONT" };
    finish(Command::new("/bin/sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &child.id().to_string()]))
        .unwrap();
}

struct KillsOnDrop<'a>(&'a RefCell<Option<Child>>);

impl Drop for KillsOnDrop<'_> {
    fn drop(&mut self) {
        if let Some(mut child) = self.0.take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
