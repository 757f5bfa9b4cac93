//! Options from the environment, structured logs and `status --watch`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;

use crate::support::*;

#[test]
fn every_kind_of_option_can_be_a_variable_and_the_command_line_wins() {
    let sandbox = Sandbox::new();
    for namespace in ["app.a", "app.b", "app.c"] {
        sandbox.dump("dump", namespace, &numbered(2), &[]);
    }
    let mut migrate = sandbox.bare(&["migrate", "--prefix", "given-"]);
    migrate.envs([
        ("DYNAPORT_SOURCE", "dump"),
        ("DYNAPORT_TARGET", &sandbox.dynamo.url),
        ("DYNAPORT_PREFIX", "overruled-"),
        ("DYNAPORT_NS", "app.a\napp.c"),
        ("DYNAPORT_JSON", "Yes"),
        // Either would be an error if it counted as given.
        ("DYNAPORT_ONCE", "False"),
        ("DYNAPORT_MAX_WCU", ""),
    ]);
    migrate.finish().json(0);
    let tables = sandbox.dynamo.tables();
    let has = |name: &str| tables.contains(&format!("given-app.{name}"));
    assert_eq!(["a", "b", "c"].map(has), [true, false, true], "{tables:?}");
}

#[test]
fn a_bad_variable_is_named_and_its_password_is_not_shown() {
    let sandbox = Sandbox::new();
    for (name, value) in [("DYNAPORT_LISTEN", "mongodb://ada:hunter2@"), ("DYNAPORT_ALLOW_DROP", "perhaps")] {
        let run = sandbox.command(&["serve"]).env(name, value).finish().exits(2);
        assert!(run.stderr.contains(name) && !(run.stderr + &run.stdout).contains("hunter2"));
    }
    let help =
        sandbox.bare(&["drain", "--help"]).env("DYNAPORT_REDIS", "redis://:hunter2@127.0.0.1").finish();
    assert!(!help.exits(0).stdout.contains("hunter2"));
}

#[test]
fn a_structured_log_has_nothing_but_objects() {
    let unbuilt = r#"{"v": 2, "key": {"name": 1}, "name": "words", "collation": {"locale": "se"}}"#;
    let sandbox = Sandbox::with("app.a", &numbered(2), &[unbuilt]);
    let log = |text: String| {
        Vec::from_iter(text.lines().map(|line| serde_json::from_str::<Value>(line).expect(line)))
    };
    let says = |entries: &[Value], level: &str, words: &str| {
        let is_it =
            |entry: &Value| entry["level"] == level && entry["message"].as_str().unwrap().contains(words);
        assert!(
            entries.iter().any(is_it) && entries.iter().all(|entry| entry["timestamp"].is_string()),
            "{entries:?}"
        );
    };
    says(&log(sandbox.run(&["migrate", "dump", "--log", "json"]).exits(0).stderr), "WARN", "words");
    says(&log(sandbox.run(&["migrate", "absent", "--log", "JSON"]).exits(2).stderr), "ERROR", "absent");

    let gateway = sandbox.serve(&["--log", "json", "-v", METRICS[0], METRICS[1]]);
    block_on(gateway.client().database("app").collection::<bson::Document>("a").find_one(bson::doc! {}))
        .unwrap();
    let entries = log(gateway.log());
    says(&entries, "INFO", "Metrics are at");
    assert!(
        entries.iter().any(|entry| entry["command"] == "find" && entry["collection"] == "a"),
        "{entries:?}"
    );
}

#[test]
fn a_watched_status_follows_a_copy_until_it_is_signalled() {
    let sandbox = Sandbox::with("app.a", &numbered(2), &[]);
    let mut watcher = sandbox.command(&["status", "--watch"]).stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(watcher.stdout.take().unwrap()).lines();
    let mut states = lines.map(|line| {
        serde_json::from_str::<Value>(&line.unwrap()).unwrap()["collections"][0]["state"].clone()
    });
    assert_eq!(states.next(), Some(Value::Null));
    sandbox.run(&["migrate", "dump"]).json(0);
    assert!(states.any(|state| state == "verified"));
    signal(&watcher, "TERM");
    assert_eq!((watcher.wait().unwrap().code(), states.next()), (Some(0), None));
}
