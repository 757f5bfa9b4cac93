//! The files that people really bring, from `tests/inputs`.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use bson::{DateTime, doc};
use serde_json::{Value, json};

use crate::support::*;

fn input(name: &str) -> String {
    format!("{}/tests/inputs/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// How many documents each collection of a result has.
fn counts(result: &Value) -> Value {
    let collections = result["collections"].as_array().unwrap().iter();
    Value::from_iter(collections.map(|it| (it["namespace"].as_str().unwrap(), it["documents"].clone())))
}

fn operations(plan: &Value) -> u64 {
    plan["analysis"]["evidence"].as_array().unwrap().iter().map(|it| it["operations"].as_u64().unwrap()).sum()
}

fn piped(sandbox: &Sandbox, arguments: &[&str], bytes: &[u8]) -> Run {
    let mut command = sandbox.command(arguments);
    let mut child =
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(bytes).unwrap();
    let output = child.wait_with_output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Run { code: output.status.code(), stdout, stderr }
}

#[test]
fn packed_nested_and_split_sources_are_migrated_whole() {
    for (name, expected) in [
        ("dump.zip", json!({"shop.orders": 2})),
        ("dump.tar.gz", json!({"shop.orders": 2})),
        ("orders.json.zst", json!({"test.orders": 2})),
        ("unpacked", json!({"shop.orders": 2})),
        ("flat/dump", json!({"shop.orders": 2})),
        ("export-by-database", json!({"crm.people": 2, "shop.orders": 2})),
        ("export-gridfs", json!({"test.fs.chunks": 2, "test.fs.files": 2, "test.users": 2})),
        ("export-with-zst", json!({"test.orders": 2, "test.users": 2})),
    ] {
        assert_eq!(counts(&Sandbox::new().run(&["migrate", &input(name)]).json(0)), expected, "{name}");
    }
}

#[test]
fn a_folder_of_mixed_sources_is_never_taken_for_done() {
    for name in ["export-with-subfolder", "dump-with-json-folder"] {
        Sandbox::new().run(&["migrate", &input(name)]).warns("is not read").json(3);
    }
}

#[test]
fn what_bson_cannot_hold_is_stored_as_by_mongoimport_with_a_warning() {
    for (name, warning, expected) in [
        ("cut-emoji", "half of a surrogate pair", doc! { "_id": 1, "preview": "see you \u{FFFD}" }),
        ("microseconds", "a date is cut", doc! { "_id": 1, "at": DateTime::from_millis(1_704_164_645_123) }),
    ] {
        let sandbox = Sandbox::new();
        sandbox
            .run(&["migrate", &input(&format!("{name}.json"))])
            .warns(&format!("line 1: {warning}"))
            .json(0);
        sandbox.run(&["export", "--format", "dump"]).exits(0);
        let stored = fs::read(sandbox.path(format!("dynaport-out/dump/test/{name}.bson"))).unwrap();
        assert_eq!(stored, expected.to_vec().unwrap());
    }
}

#[test]
fn standard_input_is_a_source_or_a_workload() {
    let named = ["--db", "shop", "--collection", "orders"];
    let read = |name| fs::read(input(name)).unwrap();
    for (source, options, bytes) in [
        ("-", &[][..], read("dump.tar.gz")),
        ("-", &[], read("dump.zip")),
        ("-", &named, read("orders.json.zst")),
        ("-", &named, read("unpacked/dump/shop/orders.bson")),
        ("-", &[&named[..], &["--type", "csv", "--fields", "_id,zip.string()"]].concat(), "1,1\n2,2".into()),
        ("/dev/stdin", &named, read("orders.json")),
    ] {
        let result = piped(&Sandbox::new(), &[&["migrate", source], options].concat(), &bytes).json(0);
        assert_eq!(counts(&result), json!({"shop.orders": 2}), "{options:?}");
    }
    let sandbox = Sandbox::new();
    piped(&sandbox, &["migrate", "-"], b"").fails(2, &["nothing came"]);
    piped(&sandbox, &["migrate", "-"], b"a,b\n").fails(2, &["--type csv"]);
    let plan = piped(&sandbox, &["plan", &input("orders.json"), "--workload", "-"], &read("logs/mongod.log"));
    assert_eq!(operations(&plan.warns("matches the exports").json(0)), 1);
}

#[test]
fn logs_are_read_from_a_folder_from_docker_and_after_copytruncate() {
    let sandbox = Sandbox::new();
    sandbox.write("mongod.log", [vec![0; 2 << 20], fs::read(input("logs/mongod.log")).unwrap()].concat());
    for (log, expected) in [(input("logs"), 2), (input("docker-json-file.log"), 2), ("mongod.log".into(), 1)]
    {
        let plan = sandbox.run(&["plan", &input("unpacked/dump"), "--workload", &log]).json(0);
        assert_eq!(operations(&plan), expected, "{log}");
    }
}

#[test]
fn an_export_is_planned_from_its_databases_log_as_its_dump_is() {
    let (sandbox, logs) = (Sandbox::new(), input("logs"));
    let plan = |source: &str, logs: &str| sandbox.run(&["plan", &input(source), "--workload", logs]);
    let shapes = |run: Run| run.json(0)["analysis"]["collections"][0]["shapes"].to_string();
    let of_dump = shapes(plan("unpacked", &logs));
    assert!(of_dump.contains("customer"), "{of_dump}");
    assert_eq!(shapes(plan("orders.json", &logs).warns("--db shop")).replace("test.", "shop."), of_dump);

    let log = fs::read_to_string(input("logs/mongod.log")).unwrap();
    sandbox.write("two.log", log.replace("shop", "staging") + &log);
    assert!(!shapes(plan("orders.json", "two.log").warns("say which with --db")).contains("customer"));
}

#[test]
fn a_mistake_in_a_toml_file_is_told_in_the_users_words() {
    for (name, words) in
        [("no-break-space.toml", "has a no-break space"), ("share-as-percent.toml", "write 25% as 0.25")]
    {
        Sandbox::new()
            .run(&["plan", &input("unpacked"), "--workload", &input(name)])
            .fails(2, &[name, words]);
    }
}
