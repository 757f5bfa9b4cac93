//! A real MongoDB server that lives as long as one test.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::process::Child;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::tool;

pub(crate) const START_TIMEOUT: Duration = Duration::from_secs(120);
/// mongod's exit code when it cannot listen.
const PORT_TAKEN: i32 = 48;

const INITIATE: &str = "
import sys, time, pymongo
admin = pymongo.MongoClient(sys.argv[1], directConnection=True).admin
admin.command('replSetInitiate', {'_id': sys.argv[2], 'members': [{'_id': 0, 'host': sys.argv[1]}]})
while not admin.command('hello')['isWritablePrimary']:
    time.sleep(0.05)
";

/// An empty server on a free loopback port. Dropping it kills the server and deletes its data.
///
/// Its TTL monitor is off, so expired documents stay where the test put them.
#[derive(Debug)]
pub struct Mongod {
    process: Child,
    port: u16,
    folder: TempDir,
}

impl Mongod {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Of MongoDB's two query engines, it uses only the one that can run everything.
    pub fn classic() -> Self {
        Self::start_with(&["--setParameter", "internalQueryFrameworkControl=forceClassicEngine"])
    }

    /// Starts a server with more arguments, such as `--auth`, and waits until it accepts connections.
    pub fn start_with(arguments: &[&str]) -> Self {
        Self::start_program("mongod", arguments)
    }

    /// A `mongos` for the cluster with this config server.
    pub(crate) fn router(config: &str) -> Self {
        Self::start_program("mongos", &["--configdb", config])
    }

    fn start_program(program: &str, arguments: &[&str]) -> Self {
        let deadline = Instant::now() + START_TIMEOUT;
        let mut server = Self::spawn(program, arguments);
        while !server.log().contains("Waiting for connections") {
            assert!(Instant::now() < deadline, "mongod did not start in time:\n{}", server.log());
            match server.process.try_wait().expect("mongod's status") {
                None => sleep(Duration::from_millis(25)),
                // Another test took the port between our choosing it and mongod binding it.
                Some(status) if status.code() == Some(PORT_TAKEN) => server = Self::spawn(program, arguments),
                Some(status) => panic!("mongod stopped with {status}:\n{}", server.log()),
            }
        }
        server
    }

    /// Starts a replica set of one member, which has change streams and transactions, and waits until it
    /// takes writes.
    pub fn replica_set(arguments: &[&str]) -> Self {
        Self::member_of("test", arguments)
    }

    pub(crate) fn member_of(name: &str, arguments: &[&str]) -> Self {
        let server = Self::start_with(&[&["--replSet", name], arguments].concat());
        let status =
            tool("python").args(["-c", INITIATE, &format!("127.0.0.1:{}", server.port), name]).status();
        assert!(status.expect("python starts").success(), "no replica set:\n{}", server.log());
        server
    }

    /// The connection string, with no trailing slash.
    pub fn uri(&self) -> String {
        format!("mongodb://127.0.0.1:{}", self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// All that the server has logged so far.
    pub fn log(&self) -> String {
        let log = fs::read(self.folder.path().join("mongod.log")).expect("mongod's log");
        String::from_utf8_lossy(&log).into_owned()
    }

    fn spawn(program: &str, arguments: &[&str]) -> Self {
        let mut command = tool(program);
        let folder = TempDir::with_prefix("dynaport-mongod-").expect("a temporary folder");
        let log = File::create(folder.path().join("mongod.log")).expect("a file for mongod's log");
        let port = free_port();
        if program == "mongod" {
            command.args(["--wiredTigerCacheSizeGB", "0.25", "--setParameter", "ttlMonitorEnabled=false"]);
            command.arg("--dbpath").arg(folder.path());
        }
        let process = command
            .args(["--bind_ip", "127.0.0.1", "--port", &port.to_string(), "--nounixsocket"])
            .args(["--setParameter", "diagnosticDataCollectionEnabled=false"])
            .args(arguments)
            .stderr(log.try_clone().expect("a second handle on mongod's log"))
            .stdout(log)
            .spawn()
            .expect("mongod starts");
        Self { process, port, folder }
    }
}

impl Drop for Mongod {
    fn drop(&mut self) {
        // These fail only when the server has already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

pub(crate) fn free_port() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0));
    listener.and_then(|listener| listener.local_addr()).expect("a free loopback port").port()
}
