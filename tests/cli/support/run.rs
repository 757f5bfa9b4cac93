//! A command that has ended, and what can be asserted of it.

use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use serde_json::Value;

#[derive(Debug)]
pub struct Run {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// The two ways in which a test ends a command.
pub trait Finish {
    fn finish(&mut self) -> Run;

    /// Sends `kill -9` as soon as the moment has come. False if the command ended first.
    fn kill_when(&mut self, has_come: impl FnMut() -> bool) -> bool;
}

impl Finish for Command {
    fn finish(&mut self) -> Run {
        let output = self.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Run { code: output.status.code(), stdout, stderr }
    }

    fn kill_when(&mut self, mut has_come: impl FnMut() -> bool) -> bool {
        let mut child = self.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        while child.try_wait().unwrap().is_none() && !has_come() {
            sleep(Duration::from_millis(1));
        }
        child.kill().unwrap();
        child.wait().unwrap().code().is_none()
    }
}

impl Run {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, Some(code), "\n{}\n{:.3000}", self.stderr, self.stdout);
        self
    }

    /// The result of a command that was given `--json`: one object, which agrees with the exit code.
    #[track_caller]
    pub fn json(self, code: i32) -> Value {
        let result: Value = serde_json::from_str(&self.exits(code).stdout).expect("one JSON value");
        assert_eq!((&result["exit_code"], &result["ok"]), (&code.into(), &(code == 0).into()));
        result
    }

    /// Asserts a failure with one message, the same on stderr and in the JSON, that has all these words.
    #[track_caller]
    pub fn fails(self, code: i32, words: &[&str]) {
        let stderr = self.stderr.clone();
        let result = self.json(code);
        let message = result["error"].as_str().unwrap_or_else(|| panic!("no error in {result}"));
        let said = stderr.lines().filter(|line| line.starts_with("error: ")).count();
        assert!(said == 1 && stderr.ends_with(&format!("error: {message}\n")), "{stderr}");
        words.iter().for_each(|word| assert!(message.contains(word), "no {word:?} in: {message}"));
    }

    /// Asserts that there was a warning with these words.
    #[track_caller]
    pub fn warns(self, words: &str) -> Self {
        let is_it = |line: &str| line.starts_with("warning: ") && line.contains(words);
        assert!(self.stderr.lines().any(is_it), "no warning of {words:?} in:\n{}", self.stderr);
        self
    }
}

#[track_caller]
pub fn wait_until(mut has_come: impl FnMut() -> bool) {
    for _ in 0..30_000 {
        if has_come() {
            return;
        }
        sleep(Duration::from_millis(5));
    }
    panic!("the moment never came");
}

pub fn signal(process: &Child, name: &str) {
    let mut kill = Command::new("/bin/sh");
    kill.args(["-c", r#"kill -s "$0" "$1""#, name, &process.id().to_string()]).finish().exits(0);
}
