//! The programs that `scripts/setup` fetches.

use std::path::Path;
use std::process::Command;
use std::sync::Once;

/// A command for `mongod`, a database tool such as `mongodump`, `tofu`, `cfn-lint`, or `python` with
/// boto3 and PyMongo.
///
/// The first call in a fresh checkout fetches them all.
pub fn tool(name: &str) -> Command {
    static SETUP: Once = Once::new();
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("the workspace's root");
    // The script holds a file lock while it works, and returns at once when there is nothing to do.
    SETUP.call_once(|| {
        let status = Command::new(root.join("scripts/setup")).status().expect("scripts/setup needs python3");
        assert!(status.success(), "scripts/setup could not fetch the test tools: {status}");
    });

    let folder = if matches!(name, "python" | "cfn-lint") { ".tools/venv/bin" } else { ".tools/servers/bin" };
    let mut command = Command::new(root.join(folder).join(name));
    command.env("AWS_EC2_METADATA_DISABLED", "true");
    command
}
