//! Gateways as child processes, each with a way of its own to one embedded DynamoDB.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};
use std::{env, thread};

use dynaport_local::{Faults, Local};
use serde_json::Value;
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::oneshot;

use crate::check::{Anomaly, Kind};
use crate::wire::{Connection, Failure};

pub const GATEWAYS: usize = 3;
/// For what must succeed, however busy the machine.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(60);
const LEASE: &str = "1s";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

/// Dropping it kills the gateways.
pub struct Cluster {
    pub gateways: [Gateway; GATEWAYS],
    /// It has no faults.
    pub direct: Endpoint,
    pub folder: TempDir,
}

pub struct Endpoint {
    pub local: Local,
    url: String,
    _stops_when_dropped: oneshot::Sender<()>,
}

pub struct Gateway {
    pub endpoint: Endpoint,
    /// The faults that its requests meet while the nemesis leaves it alone.
    pub usual_faults: Faults,
    /// With the port that it listens on.
    process: Mutex<Option<(Child, u16)>>,
}

impl Endpoint {
    fn start(local: Local) -> Endpoint {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let ((stop, stopped), server) = (oneshot::channel(), local.clone());
        RUNTIME.spawn(async move { server.serve(listener, async { drop(stopped.await) }).await });
        Endpoint { local, url, _stops_when_dropped: stop }
    }
}

impl Cluster {
    /// No gateway is running yet.
    pub fn new(mut usual_faults: impl FnMut() -> Faults) -> Cluster {
        let direct = Endpoint::start(Local::in_memory().unwrap());
        let gateways = std::array::from_fn(|_| Gateway {
            endpoint: Endpoint::start(direct.local.connect()),
            usual_faults: usual_faults(),
            process: Mutex::default(),
        });
        Cluster { gateways, direct, folder: TempDir::with_prefix("dynaport-history-").unwrap() }
    }

    /// Runs a command of the program to its end, and fails with all that it printed.
    pub fn run(&self, arguments: &[&str]) -> Result<(), String> {
        let output = command(self.folder.path(), &self.direct).args(arguments).output().unwrap();
        let printed = String::from_utf8_lossy(&[output.stderr, output.stdout].concat()).into_owned();
        if output.status.success() { Ok(()) } else { Err(printed) }
    }

    /// Starts a gateway, in place of any that was killed.
    pub fn start(&self, number: usize) {
        let gateway = &self.gateways[number];
        let log = self.folder.path().join(format!("gateway-{number}.log"));
        let mut serve = command(self.folder.path(), &gateway.endpoint);
        serve.args(["serve", "--listen", "127.0.0.1:0"]).stdout(Stdio::piped());
        let mut child =
            serve.stderr(File::options().create(true).append(true).open(log).unwrap()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let announced: Value = serde_json::from_str(&line).unwrap();
        let port = announced["address"].as_str().and_then(|uri| uri.rsplit(':').next()?.parse().ok());
        *gateway.process.lock().unwrap() =
            Some((child, port.unwrap_or_else(|| panic!("no gateway: {line}"))));
    }

    /// Tries again after errors, which faults may cause, but not after a promise that nothing was written.
    pub fn insist<T>(
        &self,
        gateway: usize,
        attempt: impl Fn(&mut Connection) -> Result<T, Failure>,
    ) -> Result<T, Anomaly> {
        let deadline = Instant::now() + LONG_TIMEOUT;
        loop {
            let connection = self.gateways[gateway].connect(LONG_TIMEOUT);
            match connection.map_err(Failure::from).and_then(|mut connection| attempt(&mut connection)) {
                Ok(answer) => return Ok(answer),
                Err(failure) if !failure.is_definite() && Instant::now() < deadline => {
                    thread::sleep(Duration::from_millis(50));
                }
                Err(failure) => {
                    return Err(Anomaly::new(Kind::Unavailable, format!("gateway {gateway}: {failure}")));
                }
            }
        }
    }

    pub fn panics(&self) -> Vec<Anomaly> {
        let logs = (0..GATEWAYS)
            .filter_map(|n| fs::read_to_string(self.folder.path().join(format!("gateway-{n}.log"))).ok());
        let panics =
            logs.filter_map(|log| Some(log.lines().find(|line| line.contains("panicked"))?.to_owned()));
        panics.map(|line| Anomaly::new(Kind::Unavailable, line)).collect()
    }
}

impl Gateway {
    pub fn connect(&self, timeout: Duration) -> io::Result<Connection> {
        let port = self.process.lock().unwrap().as_ref().map(|(_, port)| *port);
        Connection::open(port.ok_or(io::ErrorKind::NotConnected)?, timeout)
    }

    pub fn restore_faults(&self) {
        self.endpoint.local.set_faults(self.usual_faults.clone());
    }

    /// `STOP` freezes it, and `CONT` thaws it.
    pub fn signal(&self, name: &str) {
        let id = self.process.lock().unwrap().as_ref().expect("it is running").0.id().to_string();
        assert!(
            Command::new("/bin/sh")
                .args(["-c", r#"kill -s "$0" "$1""#, name, &id])
                .status()
                .unwrap()
                .success()
        );
    }

    pub fn kill(&self) {
        if let Some((mut child, _)) = self.process.lock().unwrap().take() {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The program under test, which knows nothing of the developer's AWS account. `DYNAPORT_TEST_PROGRAM` names
/// another build of it.
fn command(folder: &Path, target: &Endpoint) -> Command {
    let built = || OsString::from(env!("CARGO_BIN_EXE_dynaport"));
    let mut command = Command::new(env::var_os("DYNAPORT_TEST_PROGRAM").unwrap_or_else(built));
    command.current_dir(folder).env_clear().env("HOME", folder).env("TMPDIR", folder);
    command.env("AWS_EC2_METADATA_DISABLED", "true").args([
        "--json",
        "--lease",
        LEASE,
        "--target",
        &target.url,
    ]);
    command
}
