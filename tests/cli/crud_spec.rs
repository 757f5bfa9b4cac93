//! The CRUD tests of MongoDB's driver specifications, read from `DYNAPORT_TEST_DATA`.

use std::collections::BTreeMap;

use dynaport_testkit::{Mongod, shared_data, tool};

use crate::support::{Finish, Sandbox};

const RUNNER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/crud_spec/runner.py");

/// How many tests ran, and a line for each that failed.
fn run(uri: &str) -> (usize, Vec<String>) {
    let run = tool("python").arg(RUNNER).arg(shared_data().join("crud-spec")).arg(uri).finish().exits(0);
    let outcomes: BTreeMap<String, Option<String>> = serde_json::from_str(&run.stdout).unwrap();
    let failures =
        outcomes.iter().filter_map(|(test, failure)| Some(format!("{test} => {}", failure.as_ref()?)));
    (outcomes.len(), failures.collect())
}

/// This checks the runner.
#[test]
#[ignore = "needs DYNAPORT_TEST_DATA"]
fn all_pass_on_mongod() {
    let (total, failures) = run(&Mongod::start().uri());
    assert!(total > 0);
    assert_eq!(failures, [""; 0]);
}

#[test]
#[ignore = "needs DYNAPORT_TEST_DATA"]
fn all_pass_on_the_gateway() {
    let sandbox = Sandbox::new();
    let (total, failures) = run(&sandbox.serve(&["--allow-drop"]).uri);
    assert!(total > 0);
    assert_eq!(failures, [""; 0]);
}
