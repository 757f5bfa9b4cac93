//! The wheel and the npm packages, made from the program under test and installed outside the checkout.

#![cfg(all(target_os = "linux", target_env = "gnu"))]

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use dynaport_testkit::{program, tool};

use crate::support::{Finish, SAMPLE, Sandbox, wait_until};

fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Runs one step of `scripts/release` on a copy of the program under test, and gives the packages.
fn release(sandbox: &Sandbox, step: &str) -> Vec<PathBuf> {
    // A debug build's symbols would only add to the time that compression takes.
    let (binary, built) = (sandbox.path("program"), program(env!("CARGO_BIN_EXE_dynaport")));
    Command::new("strip").arg("-o").arg(&binary).arg(built).finish().exits(0);
    let mut release = Command::new(checkout("scripts/release"));
    release.arg(step).arg("--binary").arg(binary).arg("--out").arg(sandbox.path("dist"));
    release.finish().exits(0).stdout.lines().map(PathBuf::from).collect()
}

/// A command of a user who has Node.js, and whose temporary files go to `tmp`.
fn as_user(sandbox: &Sandbox, program: impl AsRef<Path>) -> Command {
    fs::create_dir_all(sandbox.path("tmp")).unwrap();
    let mut command = sandbox.program(program.as_ref().to_str().unwrap());
    command.env("PATH", format!("{}:/usr/bin:/bin", checkout(".tools/servers/bin").display()));
    command.env("TMPDIR", sandbox.path("tmp"));
    command
}

#[track_caller]
fn migrates_the_sample(sandbox: &Sandbox, command: &mut Command) {
    command.args(["migrate", SAMPLE, "--workload"]).arg(checkout("examples/extend/profile.json"));
    assert!(command.finish().exits(0).stdout.contains("Verified: every document"));
    assert!(sandbox.path("dynaport-out/report.html").exists());
}

/// Runs a suite in an application's environment, which its gateways must ignore, and looks for leftovers.
#[track_caller]
fn passes_and_leaves_nothing(sandbox: &Sandbox, suite: &mut Command) {
    suite.env("DYNAPORT_TARGET", &sandbox.dynamo.url).env("DYNAPORT_STANDBY", &sandbox.dynamo.url);
    suite.env("DYNAPORT_USERS", "missing").finish().exits(0);
    assert!(sandbox.dynamo.tables().is_empty());

    // A gateway's folder is on its command line, and on its supervisor's.
    let folder = sandbox.path("tmp/dynaport-").display().to_string();
    let listed = |folder: &Path| fs::read_dir(folder).unwrap().flatten().map(|entry| entry.path());
    let command_line = |process: PathBuf| fs::read_to_string(process.join("cmdline")).ok();
    wait_until(|| !listed(Path::new("/proc")).filter_map(command_line).any(|line| line.contains(&folder)));
    assert!(!listed(&sandbox.path("tmp")).any(|path| path.to_string_lossy().starts_with(&folder)));
}

/// The minor version of the latest glibc that the program asks for.
fn glibc_needed(binary: &Path) -> u32 {
    let headers = Command::new("objdump").arg("-p").arg(binary).finish().exits(0).stdout;
    let minor = |word: &str| word.strip_prefix("GLIBC_2.")?.split('.').next()?.parse::<u32>().ok();
    headers.split_whitespace().filter_map(minor).max().unwrap()
}

#[test]
fn the_wheel_migrates_the_sample_and_serves_a_test_suite() {
    let sandbox = Sandbox::new();
    let [wheel] = release(&sandbox, "wheel").try_into().unwrap();
    let tag = wheel.to_str().unwrap().rsplit_once("manylinux_2_").expect("a manylinux tag").1;
    assert!(tag.split('_').next().unwrap().parse::<u32>().unwrap() >= glibc_needed(&sandbox.path("program")));

    let (python, installed) = (sandbox.path("env/bin/python"), sandbox.path("env/bin/dynaport"));
    tool("python").args(["-m", "venv", "--without-pip"]).arg(sandbox.path("env")).finish().exits(0);
    let mut pip = tool("python");
    pip.args(["-m", "pip", "--python"]).arg(&python).args(["install", "--no-index"]).arg(wheel);
    pip.finish().exits(0);
    assert!(fs::read(&installed).unwrap() == fs::read(sandbox.path("program")).unwrap());
    migrates_the_sample(&sandbox, &mut as_user(&sandbox, installed));

    // pytest and PyMongo are borrowed from the tests' own environment, so that nothing is downloaded.
    let libraries = tool("python").args(["-c", "import site; print(site.getsitepackages()[0])"]).finish();
    fs::copy(checkout("packages/tests/test_helpers.py"), sandbox.path("test_helpers.py")).unwrap();
    let mut pytest = as_user(&sandbox, python);
    pytest.args(["-m", "pytest", "--tb=short", "test_helpers.py"]).env("PYTHONPATH", libraries.stdout.trim());
    passes_and_leaves_nothing(&sandbox, &mut pytest);
}

#[test]
fn the_npm_packages_migrate_the_sample_and_serve_a_test_suite() {
    let sandbox = Sandbox::new();
    let packages = release(&sandbox, "npm");
    sandbox.write("package.json", "{}");
    let mut npm = as_user(&sandbox, "npm");
    npm.args(["install", "--offline", "--ignore-scripts", "--no-audit"]).args(packages).finish().exits(0);
    migrates_the_sample(&sandbox, &mut as_user(&sandbox, sandbox.path("node_modules/.bin/dynaport")));

    // The driver and TypeScript are borrowed from the tests' own packages, so that nothing is downloaded.
    let borrowed = checkout(".tools/node/node_modules");
    symlink(borrowed.join("mongodb"), sandbox.path("node_modules/mongodb")).unwrap();
    for file in ["helpers.test.mjs", "types.mts"] {
        fs::copy(checkout("packages/tests").join(file), sandbox.path(file)).unwrap();
    }
    passes_and_leaves_nothing(&sandbox, as_user(&sandbox, "node").arg("helpers.test.mjs"));
    let mut tsc = as_user(&sandbox, borrowed.join(".bin/tsc"));
    tsc.args(["--noEmit", "--strict", "--module", "nodenext", "--lib", "es2022", "types.mts"]);
    tsc.finish().exits(0);
}
