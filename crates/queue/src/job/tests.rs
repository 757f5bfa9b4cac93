use super::*;
use crate::{Missed, Retry};

const LEASE: Duration = Duration::from_secs(30);

/// A time of day on one date.
fn at(time: &str) -> Timestamp {
    format!("2030-01-01T{time}Z").parse().unwrap()
}

fn once() -> Task {
    Task::new(&1).unwrap()
}

fn hourly(missed: Missed) -> Task {
    once().on(Schedule::new("0 * * * *", "UTC").unwrap().when_missed(missed))
}

fn put(task: Task) -> Job {
    Job::new("scope", "name", task, at("00:30"))
}

/// Does all that is available at one instant, and gives the ticks that ran.
fn drain(job: &mut Job, outcome: Outcome, now: &str) -> Vec<Timestamp> {
    let mut ticks = Vec::new();
    while job.next_available_at.is_some_and(|time| time <= at(now)) {
        job.take(LEASE, at(now));
        ticks.extend(job.finish(outcome, "", at(now)).map(|report| report.run.scheduled_at));
    }
    ticks
}

#[test]
fn each_policy_deals_with_missed_ticks() {
    for (missed, now, ticks) in [
        (Missed::RunAll, "03:20", &["01:00", "02:00", "03:00"][..]),
        (Missed::RunLatest, "03:20", &["03:00"]),
        (Missed::RunLatest, "03:00", &["03:00"]),
        (Missed::Skip, "03:20", &[]),
        (Missed::Skip, "03:00:59.5", &["03:00"]),
    ] {
        let mut job = put(hourly(missed));
        assert_eq!(drain(&mut job, Outcome::Succeeded, now), Vec::from_iter(ticks.iter().copied().map(at)));
        assert_eq!(job.next_available_at, Some(at("04:00")), "{missed:?} at {now}");
    }
}

#[test]
fn failures_back_off_until_the_job_is_dead_and_resuming_revives_it() {
    let [first_pause, longest_pause] = [10, 30].map(Duration::from_secs);
    let mut job = put(once().retrying(Retry { attempts: 4, first_pause, longest_pause }));
    for pause in [10, 20, 30].map(Duration::from_secs) {
        let now = job.next_available_at.unwrap();
        job.take(LEASE, now);
        job.finish(Outcome::Failed, "", now);
        assert!((now + pause / 2..=now + pause).contains(&job.next_available_at.unwrap()));
    }
    assert_eq!((drain(&mut job, Outcome::Failed, "01:00").len(), job.state), (1, State::Dead));
    assert_eq!((job.next_available_at, job.ended_at), (None, None));

    job.resume(at("02:00"));
    assert_eq!(drain(&mut job, Outcome::Abandoned, "02:00"), [at("00:30"); 4]);
}

#[test]
fn a_retry_is_of_the_same_tick_and_a_lost_tick_does_not_end_the_schedule() {
    let mut job = put(hourly(Missed::Skip).retrying(Retry { attempts: 2, ..Retry::default() }));
    assert_eq!(drain(&mut job, Outcome::Failed, "01:00"), [at("01:00")]);
    assert_eq!(drain(&mut job, Outcome::Failed, "02:30"), [at("01:00")]);
    assert_eq!((job.state, job.next_available_at), (State::Active, Some(at("03:00"))));
}

#[test]
fn a_job_that_kills_its_workers_dies_too() {
    let mut job = put(once().retrying(Retry { attempts: 2, ..Retry::default() }));
    assert!(job.take(LEASE, at("00:30")).is_none());
    job.extend(LEASE, at("00:30:30"));
    assert_eq!(job.next_available_at, Some(at("00:31")));
    let first = job.take(LEASE, at("00:31")).unwrap();
    assert_eq!((first.outcome, first.run.attempt), (Outcome::Abandoned, 1));
    assert!(job.run().unwrap().token > first.run.token);
    assert_eq!(job.take(LEASE, at("00:32")).unwrap().number, 2);
    assert_eq!((job.state, job.run()), (State::Dead, None));
}

#[test]
fn nothing_starts_after_expiry() {
    let mut job = put(hourly(Missed::RunAll).starting(at("02:00")).expiring(at("02:30")));
    assert_eq!(drain(&mut job, Outcome::Succeeded, "02:10"), [at("02:00")]);
    assert_eq!((drain(&mut job, Outcome::Succeeded, "02:30"), job.state), (vec![], State::Expired));
    assert_eq!(job.ended_at, Some(at("02:30")));

    let mut late = put(once().expiring(at("00:45")));
    assert_eq!((drain(&mut late, Outcome::Succeeded, "01:00"), late.state), (vec![], State::Expired));
}

#[test]
fn the_ticks_of_a_pause_are_not_missed() {
    let mut job = put(hourly(Missed::RunAll));
    job.pause(at("00:40"));
    job.redefine(hourly(Missed::RunAll), at("00:50"));
    assert_eq!((job.state, job.next_available_at), (State::Paused, None));
    job.resume(at("05:10"));
    assert_eq!(job.next_available_at, Some(at("06:00")));
}

#[test]
fn no_change_by_its_owner_frees_a_running_job() {
    let changes: [fn(&mut Job, Timestamp); 3] = [
        |job, now| job.redefine(once(), now),
        |job, now| job.redefine(hourly(Missed::RunAll).expiring(now), now),
        |job, now| [Job::pause, Job::resume].iter().for_each(|step| step(job, now)),
    ];
    for change in changes {
        let mut job = put(hourly(Missed::RunAll));
        job.take(LEASE, at("01:00"));
        change(&mut job, at("01:00:10"));
        assert_eq!(job.next_available_at, Some(at("01:00:30")));
    }
}

#[test]
fn putting_again_keeps_a_tick_and_repeats_a_single_job() {
    let task = || hourly(Missed::RunAll).starting(at("00:00:00.0000005"));
    let mut job: Job = crate::queue::document(&put(task())).unwrap().deserialize().unwrap();
    job.redefine(task(), at("01:00:05"));
    assert_eq!(drain(&mut job, Outcome::Succeeded, "01:00:05"), [at("01:00")]);

    let mut job = put(once());
    job.take(LEASE, at("00:30"));
    job.redefine(once(), at("00:30:10"));
    job.finish(Outcome::Succeeded, "", at("00:30:20"));
    assert_eq!(drain(&mut job, Outcome::Succeeded, "00:30:20"), [at("00:30:10")]);
    assert_eq!(job.state, State::Done);
}
