//! The applications of `tests/apps`, unchanged, through `dynaport serve`. Each checks its own answers.

use std::process::Command;
use std::sync::{Mutex, PoisonError};

use dynaport_testkit::app;

use crate::support::{Finish, Recording, Sandbox};

/// Several of them wait only so long for their jobs, so they must not starve each other.
static TURN: Mutex<()> = Mutex::new(());

#[derive(Clone, Copy, PartialEq)]
enum Weather {
    Calm,
    /// Some reads and writes are throttled, and some batches are left part done.
    Rough,
}

/// With `DYNAPORT_ALL_WEATHERS`, each kind of target meets both weathers.
fn is_thorough() -> bool {
    std::env::var_os("DYNAPORT_ALL_WEATHERS").is_some()
}

/// Runs an application on an empty target, and on a plan made from its own profile.
fn passes(database: &str, application: impl Fn(&str) -> Command) {
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let (planned, recording) = (Sandbox::new(), Recording::of(database, &application));
    planned.run(&["migrate", &recording.dump, "--workload", &recording.profile]).exits(0);

    for (sandbox, usual) in [(planned, Weather::Rough), (Sandbox::new(), Weather::Calm)] {
        let (gateway, local) = (sandbox.serve(&["--allow-drop"]), &sandbox.dynamo.local);
        for weather in [Weather::Calm, Weather::Rough].into_iter().filter(|&it| it == usual || is_thorough())
        {
            if weather == Weather::Rough {
                local.set_faults("throttle=0.03,unprocessed=0.03,reads=true,seed=7".parse().unwrap());
            }
            application(&gateway.uri).finish().exits(0);
            assert_eq!(local.counters().faults_injected > 0, weather == Weather::Rough);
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
#[cfg_attr(debug_assertions, ignore = "its 90 polls a second take a whole core of an unoptimised build")]
fn agenda() {
    passes("agenda_app", |uri| app("agenda.mjs", uri));
}

#[test]
fn connect_mongo() {
    passes("sessions_app", |uri| app("sessions.mjs", uri));
}
