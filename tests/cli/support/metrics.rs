//! What a command shows at `--metrics`.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};

use tempfile::NamedTempFile;

use super::{block_on, wait_until};

pub const METRICS: [&str; 2] = ["--metrics", "127.0.0.1:0"];

pub struct Scraper(String);

/// A command that runs with [`METRICS`] until it is dropped.
pub struct Monitored {
    pub scraper: Scraper,
    process: Child,
}

impl Scraper {
    /// Finds the address in what the command logs.
    pub fn from_log(log: impl Fn() -> String) -> Self {
        let address = || Some(log().split_once("Metrics are at ")?.1.split_once("/metrics")?.0.to_owned());
        wait_until(|| address().is_some());
        Self(address().unwrap())
    }

    pub fn get(&self, path: &str) -> (u16, String) {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        block_on(async {
            let reply = client.get(format!("{}{path}", self.0)).send().await.unwrap();
            (reply.status().as_u16(), reply.text().await.unwrap())
        })
    }

    /// The sum of the series of this name whose labels hold all these texts. `None` if there is none.
    pub fn sum(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let (_, text) = self.get("/metrics");
        let is_wanted = |series: &str| {
            series.split('{').next() == Some(&format!("dynaport_{name}"))
                && labels.iter().all(|label| series.contains(label))
        };
        let samples =
            text.lines().filter_map(|line| line.rsplit_once(' ')).filter(|(series, _)| is_wanted(series));
        samples.map(|(_, value)| value.parse::<f64>().unwrap()).reduce(|a, b| a + b)
    }
}

impl Monitored {
    pub fn start(mut command: Command) -> Self {
        let log = NamedTempFile::with_prefix("dynaport-log-").unwrap();
        let process =
            command.args(METRICS).stdout(Stdio::null()).stderr(File::create(&log).unwrap()).spawn().unwrap();
        Self { scraper: Scraper::from_log(|| fs::read_to_string(&log).unwrap()), process }
    }
}

impl Drop for Monitored {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
