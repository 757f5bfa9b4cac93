//! The worker's loop.

use std::future::pending;
use std::sync::Mutex;

use dynaport_local::{Fault, Faults, Operation};
use dynaport_queue::{Job, Missed, Outcome, Retry, Run, Schedule, State};
use futures::future::join_all;
use tokio::sync::{Notify, oneshot};

use super::*;

async fn reaches(queue: &Queue, name: &str, state: State) {
    until(async || queue.job(name).get().await.unwrap().unwrap().state == state).await;
}

#[tokio::test]
async fn errors_and_panics_are_retried_and_recorded() {
    let (_, _store, queue) = fresh(leasing(Duration::from_secs(60))).await;
    let retry = Retry { first_pause: Duration::from_millis(10), ..Retry::default() };
    queue.job("a").put(task().retrying(retry)).await.unwrap();
    let handler = |_, run: Run| async move {
        match run.attempt {
            1 => Err("refused".to_owned()),
            2 => panic!("as the test intends"),
            _ => Ok("fine".to_owned()),
        }
    };
    let (worker, (stop, stopped)) = (queue.clone(), oneshot::channel::<()>());
    let worker = tokio::spawn(async move { worker.work(handler, stopped).await });
    reaches(&queue, "a", State::Done).await;
    drop(stop);
    worker.await.unwrap();
    let history = queue.job("a").history().await.unwrap();
    let history = Vec::from_iter(history.iter().map(|report| (report.outcome, &*report.message)));
    let failed = |message| (Outcome::Failed, message);
    assert_eq!(history, [(Outcome::Succeeded, "fine"), failed("the handler panicked"), failed("refused")]);
}

#[tokio::test]
async fn heartbeats_keep_a_long_job_and_stopping_waits_for_it() {
    const LEASE: Duration = Duration::from_secs(4);
    let (_, _store, queue) = fresh(leasing(LEASE)).await;
    queue.job("a").put(task()).await.unwrap();
    let began = Notify::new();
    let slow = async |_, _| {
        began.notify_one();
        tokio::time::sleep(LEASE * 3 / 2).await;
        Ok::<_, String>(String::new())
    };
    let rival = async |_, _| Err("it ran twice");
    let rival = async {
        until(async || {
            queue
                .job("a")
                .get()
                .await
                .unwrap()
                .is_some_and(|job| job.run().is_some() || job.state == State::Done)
        })
        .await;
        queue.work(rival, reaches(&queue, "a", State::Done)).await;
    };
    tokio::join!(queue.work(slow, began.notified()), rival);
    assert_eq!(queue.job("a").history().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_handler_is_dropped_when_its_lease_cannot_be_extended() {
    let (local, _store, queue) = fresh(leasing(Duration::from_secs(2))).await;
    queue.job("a").put(task()).await.unwrap();
    let (alive, dropped) = oneshot::channel::<()>();
    let alive = Mutex::new(Some(alive));
    let stuck = async |_, _| {
        let _alive = alive.lock().unwrap().take();
        local.set_faults(Faults::default().starting_at(Operation::GetItem, 1, Fault::Throttle));
        pending::<Result<String, String>>().await
    };
    let (stop, stopped) = oneshot::channel();
    let recover = async {
        dropped.await.unwrap_err();
        local.set_faults(Faults::default());
        stop.send(()).unwrap();
    };
    tokio::join!(queue.work(stuck, stopped), recover);
    let report = queue.job("a").history().await.unwrap().remove(0);
    assert_eq!((report.outcome, &*report.message), (Outcome::Abandoned, "the lease could not be extended"));
}

#[tokio::test]
async fn each_tick_runs_once_among_several_workers() {
    let (_, store, queue) = fresh(Options::default()).await;
    let every_second = Schedule::new("* * * * * *", "Asia/Kathmandu").unwrap().when_missed(Missed::RunAll);
    let first = queue.job("a").put(task().on(every_second)).await.unwrap().scheduled_at;
    let ticks = Mutex::new(Vec::new());
    let note = async |_: Job, run: Run| {
        assert!(run.started_at >= run.scheduled_at);
        ticks.lock().unwrap().push(run.scheduled_at.duration_since(first).as_millis());
        Ok::<_, String>(String::new())
    };
    let work = async |_| {
        let enough = until(async || ticks.lock().unwrap().len() >= 3);
        open(&store, leasing(Duration::from_secs(60))).await.work(&note, enough).await;
    };
    join_all((0..4).map(work)).await;
    assert_eq!(ticks.lock().unwrap()[..3], [0, 1000, 2000]);
}
