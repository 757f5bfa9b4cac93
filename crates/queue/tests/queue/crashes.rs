//! Sixteen workers in four processes, with lost replies and `kill -9`.
//!
//! The workers are this test program, started again. Each writes down when it began and ended every run, so
//! the verdict rests on what ran and not on what the queue recorded.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::future::pending;
use std::io::Write;
use std::path::Path;
use std::process::{Child, Command, Stdio};

use dynaport_dynamo::Target;
use dynaport_queue::{Job, Missed, Retry, Run, Schedule, State};
use futures::future::join_all;
use futures::{StreamExt, stream};
use jiff::Timestamp;

use super::*;

const TEST_NAME: &str = "crashes::every_job_completes_and_none_runs_twice_unless_its_holder_died";
const LEASE: Duration = Duration::from_secs(15);
const KILLS: u64 = 6;
const TICKERS: [&str; 2] = ["tick-a", "tick-b"];

/// Killed when it is dropped.
struct Process(Child);

impl Process {
    fn start(url: &str, journal: &Path) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", TEST_NAME, "--nocapture"]);
        command.env("QUEUE_TARGET", url).env("QUEUE_JOURNAL", journal);
        Self(command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

/// What the test does in a child process. It never returns.
async fn run_four_workers(url: &str) {
    // It must not outlive a test that is itself killed.
    std::thread::spawn(|| std::process::exit(std::io::stdin().lines().count() as i32));
    let journal = File::options().append(true).open(std::env::var("QUEUE_JOURNAL").unwrap()).unwrap();
    let store = store(Dynamo::connect(&Target::parse(url, Path::new("")).unwrap()).await.unwrap()).await;
    let queue = open(&store, Options { lease: LEASE, ..Options::default() }).await;
    let handler = async |job: Job, run: Run| {
        let note = |event| {
            let (tick, began, now) = (run.scheduled_at, run.started_at, Timestamp::now());
            let line =
                format!("{event} {} {} {tick} {began} {now} {}\n", job.name, run.token, std::process::id());
            (&journal).write_all(line.as_bytes())
        };
        note("begin")?;
        tokio::time::sleep(Duration::from_millis(fastrand::u64(..40))).await;
        note("end").map(|()| String::new())
    };
    join_all((0..4).map(|_| queue.work(&handler, pending::<()>()))).await;
}

#[derive(Debug)]
struct Attempt {
    tick: Timestamp,
    leased: Timestamp,
    began: Timestamp,
    ended: Option<Timestamp>,
    process: u32,
}

/// By job, and then by token.
fn attempts(journal: &str) -> BTreeMap<&str, BTreeMap<i64, Attempt>> {
    let mut jobs = BTreeMap::<_, BTreeMap<_, Attempt>>::new();
    for line in journal.lines() {
        let [event, name, token, tick, leased, now, process] = Vec::from_iter(line.split(' '))[..] else {
            panic!("{line}")
        };
        let [tick, leased, now] = [tick, leased, now].map(|time| time.parse().unwrap());
        let (attempts, token) = (jobs.entry(name).or_default(), token.parse().unwrap());
        if event == "end" {
            attempts.get_mut(&token).unwrap().ended = Some(now);
        } else {
            let attempt =
                Attempt { tick, leased, began: now, ended: None, process: process.parse().unwrap() };
            assert!(attempts.insert(token, attempt).is_none(), "two holders of one token: {line}");
        }
    }
    jobs
}

#[tokio::test(flavor = "multi_thread")]
async fn every_job_completes_and_none_runs_twice_unless_its_holder_died() {
    if let Ok(url) = std::env::var("QUEUE_TARGET") {
        run_four_workers(&url).await;
        panic!("the workers stopped");
    }
    let jobs = size("DYNAPORT_JOBS", 160);
    let (local, _store, queue) = fresh(Options::default()).await;
    let patient = || task().retrying(Retry { attempts: KILLS as u32 + 1, ..Retry::default() });
    let add = async |number| drop(queue.job(format!("job-{number}")).add(patient()).await.unwrap());
    stream::iter(0..jobs).for_each_concurrent(8, add).await;
    for name in TICKERS {
        let schedule = Schedule::new("*/2 * * * * *", "UTC").unwrap().when_missed(Missed::RunAll);
        queue.job(name).add(patient().on(schedule)).await.unwrap();
    }

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (url, server) = (format!("http://{}", listener.local_addr().unwrap()), local.clone());
    tokio::spawn(async move { server.serve(listener, pending()).await });
    local.set_faults("lost=0.03,throttle=0.02,error=0.01,seed=16".parse().unwrap());
    let journal = tempfile::NamedTempFile::new().unwrap();
    let read_journal = || fs::read_to_string(journal.path()).unwrap();
    let start = || Process::start(&url, journal.path());
    let (mut processes, mut killed) = ([(); 4].map(|()| start()), BTreeSet::new());

    for kill in 1..=KILLS {
        // A run's two lines take over 200 bytes, so the kills are spread over the first jobs.
        until(async || journal.as_file().metadata().unwrap().len() >= 200 * jobs * kill / (KILLS + 1)).await;
        let victim = &mut processes[kill as usize % 4];
        killed.insert(victim.0.id());
        drop(std::mem::replace(victim, start()));
    }
    for number in 0..jobs {
        let state = async || queue.job(format!("job-{number}")).get().await.unwrap().unwrap().state;
        until(async || state().await != State::Active).await;
        assert_eq!(state().await, State::Done);
    }
    for name in TICKERS {
        until(async || queue.job(name).history().await.unwrap().len() > KILLS as usize).await;
    }
    drop(processes);

    let journal = read_journal();
    let (all, mut repeats) = (attempts(&journal), 0);
    assert_eq!(all.len(), jobs as usize + TICKERS.len());
    for (name, attempts) in &all {
        let attempts = Vec::from_iter(attempts.values());
        assert!(TICKERS.contains(name) || attempts.last().unwrap().ended.is_some(), "{name} never ended");
        for [earlier, later] in attempts.array_windows() {
            assert!(later.began >= earlier.ended.unwrap_or(earlier.began), "{name}: {earlier:?} {later:?}");
            if later.tick == earlier.tick {
                assert!(killed.contains(&earlier.process), "{name} ran twice: {earlier:?} {later:?}");
                assert!(
                    later.leased >= earlier.leased + LEASE,
                    "{name}: leases overlap: {earlier:?} {later:?}"
                );
                repeats += 1;
            } else {
                assert!(
                    earlier.ended.is_some() && later.tick == earlier.tick + Duration::from_secs(2),
                    "{name}"
                );
            }
        }
    }
    let faults = local.counters().faults_injected;
    println!("{jobs} jobs, {KILLS} kills, {faults} faults, {repeats} runs repeated");
    assert!(faults > 0);
}
