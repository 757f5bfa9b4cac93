//! Headless Chromium, driven through the DevTools protocol on a pipe.

use std::env;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

/// `scripts/setup` and `scripts/test` look for the same names.
const PROGRAMS: [&str; 4] = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable"];

const FLAGS: [&str; 8] = [
    "--headless",
    "--remote-debugging-pipe",
    "--no-first-run",
    "--disable-gpu",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
];

pub struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    /// The tab's session, once there is one.
    session: Option<Value>,
    /// What the tab has reported since it last opened a page.
    events: Vec<Value>,
    calls: u64,
    _profile: TempDir,
}

impl Browser {
    /// Fails if there is no browser. `scripts/test` then leaves these tests out, and says so.
    pub fn start() -> Self {
        let program =
            find().or_else(install).unwrap_or_else(|| panic!("this test needs one of {PROGRAMS:?} on PATH"));
        let profile = TempDir::with_prefix("dynaport-browser-").unwrap();
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        // Chromium takes the protocol on descriptors 3 and 4, which `Command` cannot set.
        let mut process = Command::new("sh")
            .args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#])
            .arg(program)
            .args(FLAGS)
            .args(is_root.then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser =
            Self { process, replies, session: None, events: Vec::new(), calls: 0, _profile: profile };

        let tab = browser.call("Target.createTarget", json!({"url": "about:blank"}));
        let attach = json!({"targetId": tab["targetId"], "flatten": true});
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        for domain in ["Page", "Network", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    /// Loads a file, and asserts that it asks for nothing else and that the browser has no complaint.
    #[track_caller]
    pub fn open(&mut self, file: &Path) {
        self.events.clear();
        self.call("Page.navigate", json!({"url": format!("file://{}", file.display())}));
        while self.reported("Page.loadEventFired").is_empty() {
            let event = self.receive();
            self.events.push(event);
        }
        assert_eq!(self.evaluate("document.readyState"), "complete");
        let requests = self.reported("Network.requestWillBeSent");
        assert_eq!(requests.len(), 1, "{requests:#?}");
        assert_eq!(self.reported("Log.entryAdded"), [&Value::Null; 0]);
    }

    pub fn resize(&mut self, width: u32) {
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
    }

    /// `screen` or `print`, for a reader who prefers `light` or `dark`.
    pub fn emulate(&mut self, media: &str, scheme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.call("Emulation.setEmulatedMedia", json!({"media": media, "features": features}));
    }

    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let mut reply =
            self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        assert!(reply["exceptionDetails"].is_null(), "{expression}: {reply:#}");
        reply["result"]["value"].take()
    }

    /// A JavaScript expression's value for each element `e` that a selector matches.
    #[track_caller]
    pub fn each(&mut self, selector: &str, expression: &str) -> Vec<Value> {
        let script = format!("Array.from(document.querySelectorAll({}), e => {expression})", json!(selector));
        serde_json::from_value(self.evaluate(&script)).unwrap()
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, parameters: Value) -> Value {
        self.calls += 1;
        let mut request = json!({"id": self.calls, "method": method, "params": parameters});
        if let Some(session) = &self.session {
            request["sessionId"] = session.clone();
        }
        self.process.stdin.as_ref().unwrap().write_all(format!("{request}\0").as_bytes()).unwrap();
        loop {
            let mut message = self.receive();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.replies.read_until(0, &mut message).unwrap();
        assert_eq!(message.pop(), Some(0), "the browser ended");
        serde_json::from_slice(&message).unwrap()
    }

    fn reported(&self, method: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event["method"] == method).collect()
    }
}

impl Drop for Browser {
    /// Waiting closes the pipe, and with that the browser ends itself and its children.
    fn drop(&mut self) {
        self.process.wait().ok();
    }
}

fn find() -> Option<PathBuf> {
    let path = env::var_os("PATH")?;
    let mut candidates = env::split_paths(&path).flat_map(|folder| PROGRAMS.map(|name| folder.join(name)));
    candidates.find(|candidate| candidate.is_file())
}

/// The setup script installs one where it can.
fn install() -> Option<PathBuf> {
    Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/setup")).status().ok()?;
    find()
}
