//! The applications of `tests/apps`, unchanged, through `dynaport serve`. Each checks its own answers.

use std::process::Command;
use std::time::Duration;

use dynaport_local::Conditions;
use dynaport_testkit::app;

use crate::support::{Finish, Recording, Sandbox};

/// Runs an application on an empty target and on a plan made from its own profile, side by side.
fn passes(database: &str, application: impl Fn(&str) -> Command + Sync) {
    std::thread::scope(|threads| {
        threads.spawn(|| in_calm_and_in_rough_weather(&Sandbox::new(), &application));
        let (sandbox, recording) = (Sandbox::new(), Recording::of(database, &application));
        sandbox.run(&["migrate", &recording.dump, "--workload", &recording.profile]).exits(0);
        in_calm_and_in_rough_weather(&sandbox, &application);
    });
}

fn in_calm_and_in_rough_weather(sandbox: &Sandbox, application: impl Fn(&str) -> Command) {
    let (gateway, local) = (sandbox.serve(&["--allow-drop"]), &sandbox.dynamo.local);
    application(&gateway.uri).finish().exits(0);

    local.set_conditions(Conditions { index_lag: Duration::from_secs(1), ..Conditions::default() }).unwrap();
    local.set_faults("throttle=0.03,unprocessed=0.03,reads=true,seed=7".parse().unwrap());
    application(&gateway.uri).finish().exits(0);
    assert!(local.counters().faults_injected > 0);
}

#[test]
fn webtasks() {
    passes("extend", |uri| app("webtasks.py", uri));
}

#[test]
fn timeline() {
    passes("timeline", |uri| {
        let mut two_users = app("timeline.py", uri);
        two_users.arg("2");
        two_users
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
