//! `dynaport local` with a network's latency, loaded with documents, and `dynaport serve` before it.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, BufWriter};
use std::process::{Child, Command, Stdio};

use aws_sdk_dynamodb::config::{Credentials, Region};
use bson::Document;
use mongodb::Collection;
use tempfile::TempDir;

pub const TABLE: &str = "bench.jobs";
const LATENCY: &str = "4ms";

pub struct Servers {
    pub gateway: Server,
    pub sdk: aws_sdk_dynamodb::Client,
    _endpoint: Server,
}

pub struct Server {
    pub address: String,
    process: Child,
}

impl Servers {
    /// `design` is the collection's part of a plan.
    pub fn start(design: &str, documents: impl Iterator<Item = Document>) -> Self {
        let endpoint = Server::start(&["local", "--latency", LATENCY]);
        let folder = TempDir::with_prefix("dynaport-bench-").unwrap();
        fs::create_dir(folder.path().join("bench")).unwrap();
        let mut dump = BufWriter::new(File::create(folder.path().join("bench/jobs.bson")).unwrap());
        documents.for_each(|document| document.to_writer(&mut dump).unwrap());
        dump.into_inner().unwrap();
        let plan = format!("format = 1\n[[collection]]\nnamespace = '{TABLE}'\ntable = '{TABLE}'\n{design}");
        fs::write(folder.path().join("plan.toml"), plan).unwrap();
        let mut copy = dynaport(&["copy", "bench", "--plan", "plan.toml", "--target", &endpoint.address]);
        let copied = copy.current_dir(&folder).output().unwrap();
        assert!(copied.status.success(), "{}", String::from_utf8_lossy(&copied.stdout));

        let config = aws_sdk_dynamodb::Config::builder()
            .endpoint_url(&endpoint.address)
            .region(Region::new("us-east-1"))
            .credentials_provider(Credentials::new("bench", "bench", None, None, "bench"));
        Self {
            gateway: Server::start(&["serve", "--target", &endpoint.address]),
            sdk: aws_sdk_dynamodb::Client::from_conf(config.build()),
            _endpoint: endpoint,
        }
    }

    pub async fn collection(&self, options: &str) -> Collection<Document> {
        let client = mongodb::Client::with_uri_str(format!("{}/?{options}", self.gateway.address)).await;
        client.unwrap().database("bench").collection("jobs")
    }
}

impl Server {
    pub fn start(arguments: &[&str]) -> Self {
        let mut process = dynaport(arguments).args(["--listen", "127.0.0.1:0"]).spawn().unwrap();
        let ready = BufReader::new(process.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let ready: serde_json::Value = serde_json::from_str(&ready).unwrap();
        Self { address: ready["address"].as_str().unwrap_or_else(|| panic!("{ready}")).into(), process }
    }

    /// Sends SIGTERM, and waits for a clean exit.
    pub fn terminate(mut self) {
        Command::new("sh").args(["-c", r#"kill "$0""#, &self.process.id().to_string()]).status().unwrap();
        assert!(self.process.wait().unwrap().success());
    }

    pub fn resident_mb(&self) -> f64 {
        let listed = Command::new("ps").args(["-o", "rss=", "-p", &self.process.id().to_string()]).output();
        String::from_utf8_lossy(&listed.unwrap().stdout).trim().parse::<f64>().unwrap() / 1024.0
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// It must not find a real account's settings.
fn dynaport(arguments: &[&str]) -> Command {
    let mut command = Command::new(dynaport_testkit::program(env!("CARGO_BIN_EXE_dynaport")));
    command.args(arguments).arg("--json").stdout(Stdio::piped());
    command.env_clear().env("AWS_EC2_METADATA_DISABLED", "true");
    command
}
