//! The first run, `status`, completions and usage.

use crate::support::*;

#[test]
fn the_sample_migrates_with_no_options_and_no_server() {
    let sandbox = Sandbox::new();
    let summary = sandbox.bare(&["migrate", SAMPLE]).finish().exits(0).stdout;
    let total: usize = contents(SAMPLE).values().map(Vec::len).sum();
    assert!(summary.contains(&format!("Copied {total} documents")), "{summary}");
    assert!(summary.contains("Verified: every document") && summary.contains("Next:"), "{summary}");

    sandbox.bare(&["export", "--format", "dump"]).finish().exits(0);
    assert!(contents(sandbox.path("dynaport-out/dump")) == contents(SAMPLE));
    assert!(sandbox.dynamo.local.counters().requests.is_empty(), "AWS is reached only when it is named");
}

#[test]
fn commands_that_only_look_create_nothing() {
    let sandbox = Sandbox::with("shop.users", &numbered(1), &[]);
    assert!(sandbox.bare(&["status"]).finish().exits(0).stdout.starts_with("Nothing has been copied"));
    sandbox.bare(&["verify", "dump", "--json"]).finish().fails(2, &["nothing has been copied"]);
    assert!(!sandbox.path("dynaport-out").exists());
    assert_eq!(sandbox.run(&["status"]).json(0)["collections"], serde_json::json!([]));
    assert_eq!(sandbox.dynamo.tables(), [""; 0]);
}

#[test]
fn status_follows_each_collection() {
    let sandbox = Sandbox::with("shop.users", &numbered(3), &[]);
    sandbox.dump("dump", "shop.orders", &[], &[]);
    let states = |selection: &str| {
        let status = sandbox.run(&["status", "--ns", selection]).json(0);
        let rows = status["collections"].as_array().unwrap().iter();
        Vec::from_iter(rows.map(|row| format!("{} {}", row["documents"], row["state"].as_str().unwrap())))
    };
    sandbox.run(&["copy", "dump"]).json(0);
    assert_eq!(states("*"), ["0 copied", "3 copied"]);
    sandbox.run(&["verify", "dump", "--ns", "shop.users"]).json(0);
    assert_eq!(states("*"), ["0 copied", "3 verified"]);
    assert_eq!(states("*.users"), ["3 verified"]);

    let text = sandbox.bare(&["status", "--target", &sandbox.dynamo.url]).finish().exits(0).stdout;
    assert!(text.contains("copied, not verified") && text.contains("verified at 2"), "{text}");
}

#[test]
fn completions_know_the_commands_and_their_options() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish", "powershell"] {
        let script = sandbox.bare(&["completions", shell]).finish().exits(0).stdout;
        assert!(script.contains("migrate") && script.contains("start-over"), "{shell}");
        sandbox.write(shell, script);
    }
    let complete = "source ./bash; COMP_WORDS=(dynaport mig); COMP_CWORD=1
        _dynaport dynaport mig dynaport; echo $COMPREPLY";
    assert_eq!(sandbox.program("/bin/bash").args(["-c", complete]).finish().exits(0).stdout, "migrate\n");
}

#[test]
fn bad_usage_is_one_json_object_too() {
    let sandbox = Sandbox::with("shop.users", &numbered(1), &[]);
    sandbox.run(&["migrate"]).fails(2, &["SOURCE"]);
    sandbox.run(&["migrate", "dump", "--prefix", "a b"]).fails(2, &["--prefix"]);
    sandbox.run(&["migrate", "dump", "--concurrency", "0"]).fails(2, &["--concurrency"]);
    sandbox.run(&["migrate", "dump", "--ns", "blog.*"]).fails(2, &["blog.*"]);
    sandbox.bare(&["migrate", "dump", "--target", "s3", "--json"]).finish().fails(2, &["--target"]);
}
