//! Plans to render, and the real checkers.

use std::path::Path;
use std::process::Command;

use dynaport_layout::Table;
use dynaport_layout::names::Prefix;
use dynaport_layout::plan::CollectionPlan;
use dynaport_template::{Error, Format, render};
use dynaport_testkit::tool;
use serde_json::{Value, json};

/// A collection keyed by `_id`, with whatever else `settings` says.
pub fn table(name: &str, mut settings: Value) -> Table {
    settings["namespace"] = json!(format!("db.{name}"));
    settings["table"] = json!(name);
    settings["partition_key"] = json!(["_id"]);
    Table::new(&serde_json::from_value::<CollectionPlan>(settings).unwrap()).unwrap()
}

pub fn rendered(tables: &[Table], format: Format) -> Result<String, Error> {
    render(tables, &Prefix::default(), format)
}

pub fn parsed(tables: &[Table], format: Format) -> Value {
    serde_json::from_str(&rendered(tables, format).unwrap()).unwrap()
}

/// cfn-lint fails on warnings as on errors, and takes its schemas from its own package.
pub fn assert_lints(template: &str) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("stack.json"), template).unwrap();
    succeed(tool("cfn-lint").args(["--regions", "us-east-1", "--template", "stack.json"]), folder.path());
}

/// `tofu fmt` parses the module, and then finds nothing to change.
pub fn assert_parses(module: &str) {
    tofu(module, &["fmt", "-check", "-diff"]);
}

/// Runs OpenTofu in a folder that holds just this module.
pub fn tofu(module: &str, arguments: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("main.tf"), module).unwrap();
    succeed(tool("tofu").args(arguments).arg("-no-color").env("CHECKPOINT_DISABLE", "1"), folder.path())
}

fn succeed(command: &mut Command, folder: &Path) -> String {
    let output = command.current_dir(folder).output().unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{command:?}\n{stdout}{}", String::from_utf8_lossy(&output.stderr));
    stdout
}
