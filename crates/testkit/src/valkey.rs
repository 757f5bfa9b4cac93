//! A real Valkey server that lives as long as one test.

use std::fs::{self, File};
use std::process::Child;
use std::thread::sleep;
use std::time::{Duration, Instant};

use tempfile::TempDir;

use crate::mongod::{START_TIMEOUT, free_port};
use crate::tool;

/// An empty server on a free loopback port, which persists every write. Dropping it kills the server.
#[derive(Debug)]
pub struct Valkey {
    process: Option<Child>,
    port: u16,
    arguments: Vec<String>,
    folder: TempDir,
}

impl Valkey {
    pub fn start() -> Self {
        Self::start_with(&[])
    }

    /// Starts a server with more arguments, which override the usual ones, and waits until it is ready.
    pub fn start_with(arguments: &[&str]) -> Self {
        let folder = TempDir::with_prefix("dynaport-valkey-").expect("a temporary folder");
        let arguments = arguments.iter().map(ToString::to_string).collect();
        let mut server = Self { process: None, port: free_port(), arguments, folder };
        // Another test may take the port between our choosing it and Valkey binding it.
        server.run(|_| free_port());
        server
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// As `kill -9` does.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            // These fail only when the server has already gone.
            let _ = process.kill();
            let _ = process.wait();
        }
    }

    /// Kills the server if it runs, and starts it on the same port and files.
    pub fn restart(&mut self) {
        self.kill();
        self.run(|same| same);
    }

    fn run(&mut self, next_port: impl Fn(u16) -> u16) {
        let (deadline, path) = (Instant::now() + START_TIMEOUT, self.folder.path().join("valkey.log"));
        loop {
            let process = self.process.get_or_insert_with(|| {
                let mut command = tool("valkey-server");
                command.args(["--bind", "127.0.0.1", "--port", &self.port.to_string(), "--save", ""]);
                command.args(["--appendonly", "yes", "--dir"]).arg(self.folder.path()).args(&self.arguments);
                command
                    .stdout(File::create(&path).expect("a file for the log"))
                    .spawn()
                    .expect("Valkey starts")
            });
            let log = fs::read_to_string(&path).expect("Valkey's log");
            if log.contains("Ready to accept connections") {
                return;
            }
            assert!(Instant::now() < deadline, "Valkey did not start in time:\n{log}");
            if process.try_wait().expect("Valkey's status").is_some() {
                (self.process, self.port) = (None, next_port(self.port));
            }
            sleep(Duration::from_millis(10));
        }
    }
}

impl Drop for Valkey {
    fn drop(&mut self) {
        self.kill();
    }
}
