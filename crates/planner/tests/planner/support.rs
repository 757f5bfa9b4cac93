//! A dump made from a one-line description, and the planner's study of it.

use std::fs;
use std::path::PathBuf;

use dynaport_mongo::{Selection, Source};
use dynaport_mql::json;
use dynaport_planner::{Error, PlanRequest, PlanResult, Settings, design, plan_and_analyse};
use serde::Deserialize;
use tempfile::TempDir;

/// 2024-01-01.
const FIRST_SECOND: u64 = 1_704_067_200;

/// The collection `app.things`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Data {
    pub documents: u64,
    /// The time from one insert to the next.
    pub seconds_apart: f64,
    /// JSON fields. For document number n, `<n>` is n, `<n%7>` and `<n/7>` are what they say, `<odd n>` is 0
    /// for an even n, `<now>` is the date of its insertion and `<day n%7>` a date so many days into 2024.
    pub fields: String,
    #[serde(default)]
    pub indexes: Vec<String>,
    pub scale: Option<f64>,
    #[serde(default)]
    pub waive: Vec<String>,
}

pub struct Folder(TempDir);

impl Folder {
    pub fn with(data: &Data) -> Self {
        let folder = Self(TempDir::new().unwrap());
        let named = |(number, index): (usize, &String)| {
            index.replacen('{', &format!("{{name: 'index_{}', ", number + 1), 1)
        };
        let indexes = Vec::from_iter(data.indexes.iter().enumerate().map(named)).join(", ");
        fs::create_dir_all(folder.0.path().join("dump/app")).unwrap();
        folder.write("dump/app/things.metadata.json", format!("{{\"indexes\": [{indexes}]}}"));
        folder.write(
            "dump/app/things.bson",
            Vec::from_iter((0..data.documents).flat_map(|n| data.document(n))),
        );
        folder
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> PathBuf {
        let path = self.0.path().join(name);
        fs::write(&path, bytes).unwrap();
        path
    }

    pub fn dump(&self) -> String {
        self.0.path().join("dump").display().to_string()
    }

    pub fn settings(&self, workload: impl AsRef<[u8]>) -> Settings {
        Settings {
            workloads: vec![self.write("workload.toml", workload).display().to_string()],
            ..Settings::default()
        }
    }

    pub async fn plan_and_analyse(&self, settings: &Settings) -> Result<PlanResult, Error> {
        let source = Source::open(&self.dump(), &Selection::new(&[])).await?;
        let plan = design(&Vec::from_iter(source.collections()), []);
        let open = plan.collections.iter().map(|collection| collection.namespace.clone()).collect();
        plan_and_analyse(&source, &PlanRequest { plan, open, ..PlanRequest::default() }, settings, &|_| {})
            .await
    }
}

impl Data {
    fn document(&self, n: u64) -> Vec<u8> {
        let second = FIRST_SECOND + (n as f64 * self.seconds_apart) as u64;
        let date = |second: u64| format!("{{\"$date\": {{\"$numberLong\": \"{second}000\"}}}}");
        let number = |sum: &str| match (sum.strip_prefix("n%"), sum.strip_prefix("n/")) {
            (Some(modulus), _) => n % modulus.parse::<u64>().unwrap(),
            (_, Some(divisor)) => n / divisor.parse::<u64>().unwrap(),
            _ => n,
        };
        let mut pieces = self.fields.split(['<', '>']);
        let mut fields = String::new();
        while let Some(text) = pieces.next() {
            fields += text;
            fields += &pieces.next().map_or_else(String::new, |blank| match blank.strip_prefix("day ") {
                Some(days) => date(FIRST_SECOND + 86_400 * number(days)),
                None if blank == "now" => date(second),
                None if blank == "odd n" => (n % 2 * n).to_string(),
                None => number(blank).to_string(),
            });
        }
        json::parse_document(&format!("{{_id: ObjectId('{second:08x}{n:016x}'), {fields}}}")).unwrap()
    }
}
