//! `dynaport serve` as a child process.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use mongodb::Client;
use serde_json::Value;
use tempfile::NamedTempFile;

use super::{Finish, Sandbox, block_on};

/// Dropping it is `kill -9`.
pub struct Gateway {
    /// As the gateway announced it.
    pub uri: String,
    process: Child,
    log: NamedTempFile,
}

impl Sandbox {
    /// A gateway to the sandbox's target on a free port, with these further options.
    #[track_caller]
    pub fn serve(&self, options: &[&str]) -> Gateway {
        let log = NamedTempFile::with_prefix("dynaport-gateway-").unwrap();
        let mut command = self.command(&[&["serve", "--listen", "127.0.0.1:0"], options].concat());
        let mut process = command.stdout(Stdio::piped()).stderr(File::create(&log).unwrap()).spawn().unwrap();
        let line = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let result: Value = serde_json::from_str(&line).unwrap();
        let uri = result["address"].as_str().unwrap_or_else(|| panic!("no gateway: {result}")).into();
        Gateway { uri, process, log }
    }
}

impl Gateway {
    pub fn client(&self) -> Client {
        block_on(Client::with_uri_str(&self.uri)).unwrap()
    }

    /// What it has written to stderr so far.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    pub fn signal(&self, name: &str) {
        super::signal(&self.process, name);
    }

    /// Sends SIGTERM, and gives the exit code.
    pub fn terminate(mut self) -> Option<i32> {
        Command::new("sh").args(["-c", &format!("kill -TERM {}", self.process.id())]).finish().exits(0);
        self.process.wait().unwrap().code()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
