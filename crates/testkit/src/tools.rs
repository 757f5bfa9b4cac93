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

/// The `dynaport` program to test: the one that cargo `built`, unless `DYNAPORT_TEST_PROGRAM` gives the absolute
/// path of another, such as a release build.
pub fn program(built: &str) -> String {
    env::var("DYNAPORT_TEST_PROGRAM").unwrap_or_else(|_| built.into())
}

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the workspace's root")
}
