//! Profiles, logs and a server's counters.

mod damage;
mod forms;
mod server;
mod wrapped;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use dynaport_mongo::workload;
use dynaport_mql::json;
use dynaport_testkit::shared_data;
use dynaport_workload::{Evidence, Observed, Reading};
use serde_json::Value;

use crate::support::*;

struct Outcome {
    reading: Reading,
    observed: Vec<Observed>,
}

impl Outcome {
    /// Also checks what must hold for any input.
    async fn of(inputs: &[impl AsRef<Path>]) -> Result<Self, dynaport_mongo::Error> {
        let inputs: Vec<String> = inputs.iter().map(|input| input.as_ref().display().to_string()).collect();
        let mut visits = Vec::new();
        let reading =
            workload::read(&inputs, &mut |source, observed| visits.push((source, observed))).await?;
        let mut executions = vec![0; reading.evidence.len()];
        for (source, observed) in &visits {
            executions[*source] += observed.executions;
            let (_, collection) = observed.command.as_doc().fields().next().unwrap();
            assert_eq!(collection.as_str(), Some(observed.namespace.collection.as_str()));
        }
        assert!(reading.evidence.iter().map(|evidence| evidence.operations).eq(executions));
        Ok(Self { reading, observed: visits.into_iter().map(|(_, observed)| observed).collect() })
    }

    fn of_files(files: &[&[u8]]) -> Result<Self, dynaport_mongo::Error> {
        let names: Vec<String> = (0..files.len()).map(|index| format!("input-{index}")).collect();
        let folder = folder(&names.iter().map(String::as_str).zip(files.iter().copied()).collect::<Vec<_>>());
        block_on(Self::of(&names.iter().map(|name| folder.path().join(name)).collect::<Vec<_>>()))
    }

    fn of_text(text: &str) -> Self {
        Self::of_files(&[text.as_bytes()]).unwrap()
    }

    fn evidence(&self) -> &Evidence {
        &self.reading.evidence[0]
    }

    fn gaps(&self) -> String {
        self.reading.evidence.iter().flat_map(|evidence| evidence.gaps.clone()).collect::<Vec<_>>().join("\n")
    }

    /// What the gateway would refuse, in alphabetical order.
    fn refusals(&self) -> Vec<String> {
        let refusals = self.observed.iter().filter_map(|observed| observed.interpret().unwrap().refusal);
        let named = refusals.map(|refusal| refusal.replace("dynaport does not support ", ""));
        BTreeSet::from_iter(named).into_iter().collect()
    }

    /// `executions documents command`, without the fields that vary from run to run.
    fn transcript(&self) -> Vec<String> {
        let line = |observed: &Observed| {
            let fields = observed.command.as_doc().fields();
            let fields =
                fields.filter(|(name, _)| !matches!(*name, b"lsid" | b"$db" | b"ordered" | b"cursor"));
            let fields: Vec<String> = fields
                .map(|(name, value)| format!("{}: {}", String::from_utf8_lossy(name), json::to_text(value)))
                .collect();
            let documents = observed.documents.map_or("-".into(), |count| count.to_string());
            format!("{} {documents} {}", observed.executions, fields.join(", ").replace('"', ""))
        };
        self.observed.iter().map(line).collect()
    }
}

#[tokio::test]
#[ignore = "needs DYNAPORT_TEST_DATA"]
async fn public_logs_have_the_expected_counts() {
    let data = shared_data();
    let expected: Value = serde_json::from_slice(&fs::read(data.join("expected.json")).unwrap()).unwrap();
    for (input, expected) in expected["logs"].as_object().unwrap() {
        let outcome = Outcome::of(&[data.join(input)]).await.unwrap();
        let evidence = outcome.evidence();
        assert_eq!(expected["slow_operations"], evidence.slow_operations, "{input}");
        for (namespace, count) in expected["top_namespaces"].as_object().unwrap() {
            assert_eq!(*count, evidence.logged_namespaces[namespace], "{input}: {namespace}");
        }
        assert!(evidence.operations > 0, "{input}");
        for observed in &outcome.observed {
            assert!(
                observed.interpret().is_ok(),
                "{input}: {:?}: {:?}",
                observed.command,
                observed.interpret()
            );
        }
    }
    // Half of its 12,120 lines for updates and deletes are the commands around the other half.
    let outcome = Outcome::of(&[data.join("logs/mongod-6.0-json.log.gz")]).await.unwrap();
    assert_eq!((outcome.evidence().repeated, outcome.evidence().truncated), (6060, 0));
}
