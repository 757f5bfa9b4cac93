//! The programs that `scripts/setup` fetches, and the applications in `tests/apps`.

use std::env;
use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::sync::Once;

/// A command for `mongod`, `mongosh`, a database tool such as `mongodump`, `valkey-server`, `node`, `tofu`,
/// `cfn-lint`, or `python` with boto3 and PyMongo.
///
/// The first call in a fresh checkout fetches them all.
pub fn tool(name: &str) -> Command {
    static SETUP: Once = Once::new();
    // The script holds a file lock while it works, and returns at once when there is nothing to do.
    SETUP.call_once(|| {
        let status =
            Command::new(root().join("scripts/setup")).status().expect("scripts/setup needs python3");
        assert!(status.success(), "scripts/setup could not fetch the test tools: {status}");
    });

    let tools = root().join(".tools");
    let mut command = match name {
        "python" | "cfn-lint" => Command::new(tools.join("venv/bin").join(name)),
        "whole-python" => Command::new(tools.join("whole-venv/bin/python")),
        "whole-node" => Command::new(tools.join("whole-node/node/bin/node")),
        "mongosh" => {
            let mut node = tool("node");
            node.arg(tools.join("node/node_modules/.bin/mongosh"));
            node
        }
        _ => Command::new(tools.join("servers/bin").join(name)),
    };
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command
}

/// A command that runs a file in `tests/apps`, such as `blog.mjs`, against a MongoDB URI.
pub fn app(file: &str, uri: &str) -> Command {
    let path = root().join("tests/apps").join(file);
    let mut command;
    if file.ends_with(".py") {
        command = tool("python");
        command.arg(path);
    } else {
        // A module on standard input finds its packages from the working folder.
        command = tool("node");
        command.args(["--input-type=module", "-"]).current_dir(root().join(".tools/node"));
        command.stdin(File::open(path).expect("an application in tests/apps"));
    }
    command.arg(uri);
    command
}

/// As [`app`], for the frameworks in `tests/apps/whole`. Those for Node.js need `DYNAPORT_TEST_THOROUGH`.
pub fn whole_app(file: &str, uri: &str) -> Command {
    let (mut folder, is_python) = (root().join("tests/apps/whole"), file.ends_with(".py"));
    let mut command = tool(if is_python { "whole-python" } else { "whole-node" });
    if !is_python {
        // A module finds its packages from its own folder.
        let installed = root().join(".tools/whole-node");
        for module in [file, "lib.mjs"] {
            std::fs::copy(folder.join(module), installed.join(module))
                .expect("an application in tests/apps/whole");
        }
        folder = installed;
    }
    command.arg(folder.join(file)).arg(uri).current_dir(env::temp_dir());
    command
}

/// The `dynaport` program to test: the one that cargo `built`, unless `DYNAPORT_TEST_PROGRAM` gives the absolute
/// path of another, such as a release build.
pub fn program(built: &str) -> String {
    env::var("DYNAPORT_TEST_PROGRAM").unwrap_or_else(|_| built.into())
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the workspace's root")
}

/// Whether this is a long run, in which tests take their full size.
pub fn is_thorough() -> bool {
    std::env::var_os("DYNAPORT_TEST_THOROUGH").is_some()
}
