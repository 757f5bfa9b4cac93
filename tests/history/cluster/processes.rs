//! Gateways as child processes, with sockets and signals.

use std::cell::RefCell;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use dynaport_dynamo::Dynamo;
use dynaport_local::{Conditions, Local};
use futures::future::LocalBoxFuture;
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::oneshot;
use tokio::task::spawn_blocking;

use super::{Deployment, GATEWAYS, LEASE, finish, program};
use crate::collections::Design;
use crate::wire::Stream;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Processes {
    endpoints: [Endpoint; GATEWAYS],
    /// It has no faults.
    direct: Endpoint,
    /// Each with the port that it listens on.
    children: [RefCell<Option<(Child, u16)>>; GATEWAYS],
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
        Processes { endpoints, direct, children: Default::default(), folder: folder.into() }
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
        let id = self.children[gateway].borrow().as_ref().expect("it is running").0.id().to_string();
        let signal = if is_frozen { "STOP" } else { "CONT" };
        finish(Command::new("/bin/sh").args(["-c", r#"kill -s "$0" "$1""#, signal, &id])).unwrap();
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
