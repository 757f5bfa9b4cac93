//! A working folder and a target, both one test's own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::{Contents, Endpoint, Finish, Proxy, Run, contents};

pub struct Sandbox {
    folder: TempDir,
    pub dynamo: Endpoint,
}

impl Sandbox {
    pub fn new() -> Self {
        Self { folder: TempDir::with_prefix("dynaport-cli-").unwrap(), dynamo: Endpoint::start() }
    }

    /// With `dump` holding one collection; see [`Self::dump`].
    pub fn with(namespace: &str, documents: &[Vec<u8>], indexes: &[&str]) -> Self {
        let sandbox = Self::new();
        sandbox.dump("dump", namespace, documents, indexes);
        sandbox
    }

    /// Adds a collection to a mongodump folder. Indexes are specifications in JSON.
    pub fn dump(&self, folder: &str, namespace: &str, documents: &[Vec<u8>], indexes: &[&str]) {
        let stem = format!("{folder}/{}", namespace.replacen('.', "/", 1));
        self.write(&format!("{stem}.bson"), documents.concat());
        let metadata = format!(r#"{{"options": {{}}, "indexes": [{}]}}"#, indexes.join(", "));
        self.write(&format!("{stem}.metadata.json"), metadata);
    }

    /// A program that runs in the folder, and knows nothing of the developer's AWS account.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command.current_dir(&self.folder).env_clear().env("HOME", self.folder.path());
        command.env("TMPDIR", self.folder.path());
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_ENDPOINT_URL", &self.dynamo.url);
        command
    }

    /// `dynaport` with exactly these arguments.
    pub fn bare(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(&dynaport_testkit::program(env!("CARGO_BIN_EXE_dynaport")));
        command.args(arguments);
        command
    }

    /// `dynaport` against the endpoint, with `--json`.
    pub fn command(&self, arguments: &[&str]) -> Command {
        self.bare(&[arguments, &["--json", "--target", &self.dynamo.url]].concat())
    }

    /// From now on its commands and gateways reach the tables through a proxy.
    pub fn proxied(&mut self) -> Proxy {
        let proxy = Proxy::before(&self.dynamo.url);
        self.dynamo.url.clone_from(&proxy.url);
        proxy
    }

    pub fn run(&self, arguments: &[&str]) -> Run {
        self.command(arguments).finish()
    }

    /// All that the target holds, by way of `export`.
    #[track_caller]
    pub fn exported(&self) -> Contents {
        self.run(&["export", "--format", "dump"]).exits(0);
        contents(self.path("dynaport-out/dump"))
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }

    #[track_caller]
    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The lines of a file in `--out`, such as `rejects.jsonl`.
    #[track_caller]
    pub fn journal(&self, name: &str) -> Vec<Value> {
        let text = self.read(&format!("dynaport-out/{name}"));
        text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}
