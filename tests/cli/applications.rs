//! The applications of `tests/apps`, unchanged, through `dynaport serve`. Each checks its own answers.

use std::process::Command;
use std::sync::{Mutex, PoisonError};

use dynaport_testkit::{app, whole_app};

use crate::support::{Finish, Recording, Sandbox};

/// Several of them wait only so long for their jobs, so they run one at a time. Under nextest, where each test is a
/// process, the `applications` group in `.config/nextest.toml` does that.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

/// Some reads and writes are throttled, and some batches are left part done.
const FAULTS: &str = "throttle=0.03,unprocessed=0.03,reads=true,seed=7";

/// With `DYNAPORT_TEST_THOROUGH`, each kind of target is run both with and without faults.
fn is_thorough() -> bool {
    std::env::var_os("DYNAPORT_TEST_THOROUGH").is_some()
}

/// Runs an application on an empty target, and on a plan made from its own profile.
fn passes(database: &str, application: impl Fn(&str) -> Command) {
    let _running = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    let (planned, recording) = (Sandbox::new(), Recording::of(database, &application));
    planned.run(&["migrate", &recording.dump, "--workload", &recording.profile]).exits(0);

    for (sandbox, usual) in [(planned, true), (Sandbox::new(), false)] {
        let (gateway, local) = (sandbox.serve(&["--allow-drop"]), &sandbox.dynamo.local);
        for has_faults in [false, true].into_iter().filter(|&it| it == usual || is_thorough()) {
            if has_faults {
                local.set_faults(FAULTS.parse().unwrap());
            }
            application(&gateway.uri).finish().exits(0);
            assert_eq!(local.counters().faults_injected > 0, has_faults);
        }
    }
}

#[test]
fn webtasks() {
    passes("extend", |uri| app("webtasks.py", uri));
}

#[test]
fn timeline() {
    passes("timeline", |uri| {
        let mut command = app("timeline.py", uri);
        // The number of users, each with 5,000 posts.
        command.args((!is_thorough()).then_some("1"));
        command
    });
}

#[test]
fn mongoose() {
    passes("blog_app", |uri| app("blog.mjs", uri));
}

#[test]
fn agenda() {
    passes("agenda_app", |uri| app("agenda.mjs", uri));
}

#[test]
fn connect_mongo() {
    passes("sessions_app", |uri| app("sessions.mjs", uri));
}

/// Runs a framework on an empty target. Then it runs on MongoDB, is planned from that profile, migrated and cut over, and
/// runs again on its own data.
fn runs_unchanged(file: &str) {
    let _running = ONE_AT_A_TIME.lock().unwrap_or_else(PoisonError::into_inner);
    // Payload switches its transactions off unless the URI names a replica set. The others get a router.
    let (options, serving) = match file {
        "payload.mjs" => ("?replicaSet=test", &["--allow-drop", "--replica-set", "test"][..]),
        _ => ("", &["--allow-drop"][..]),
    };
    let with_database = |uri: &str| format!("{uri}/app{options}");
    let application = |uri: &str| whole_app(file, &with_database(uri));
    let empty = Sandbox::new();
    application(&empty.serve(serving).uri).finish().exits(0);

    let (moved, recording) = (Sandbox::new(), Recording::of("app", application));
    let source = with_database(&recording.server.uri());
    moved.run(&["plan", &source, "--workload", &recording.profile]).exits(0);
    moved.run(&["migrate", &source, "--plan", "dynaport-out/plan.toml", "--follow", "--once"]).exits(0);
    moved.run(&["cutover", &source]).exits(0);
    application(&moved.serve(serving).uri).finish().exits(0);
}

#[test]
fn whole_frameworks() {
    let for_node =
        ["mongoose.mjs", "socketio.mjs", "parse.mjs", "payload.mjs"].into_iter().filter(|_| is_thorough());
    ["django_app.py", "celery_app.py"].into_iter().chain(for_node).for_each(runs_unchanged);
}
