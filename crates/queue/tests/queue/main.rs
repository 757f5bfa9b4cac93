//! The queue on the embedded DynamoDB.

mod cost;
mod crashes;
mod jobs;
mod schedules;
mod workers;

use std::time::Duration;

use dynaport_dynamo::Dynamo;
use dynaport_local::Local;
use dynaport_queue::{Options, Queue, Task};
use dynaport_store::{Namespace, Scans, Settings, Store};

fn namespace() -> Namespace {
    Namespace::new("app", "jobs")
}

/// It denies scans, so every test also shows that the queue needs none.
async fn store(dynamo: Dynamo) -> Store {
    Store::open(dynamo, Default::default(), Settings { scans: Scans::Deny, ..Settings::default() })
        .await
        .unwrap()
}

async fn open(store: &Store, options: Options) -> Queue {
    Queue::open(store, &namespace(), "east", options).await.unwrap()
}

async fn fresh(options: Options) -> (Local, Store, Queue) {
    let local = Local::in_memory().unwrap();
    let store = store(Dynamo::embedded(&local)).await;
    let queue = open(&store, options).await;
    (local, store, queue)
}

fn leasing(lease: Duration) -> Options {
    Options { lease, poll: Duration::from_millis(50), ..Options::default() }
}

fn task() -> Task {
    Task::new(&"payload").unwrap()
}

/// A task that has been due since this many seconds after 1970.
fn due_since(second: i64) -> Task {
    task().starting(jiff::Timestamp::from_second(second).unwrap())
}

/// A count that the environment may raise, for a long run.
fn size(variable: &str, usual: u64) -> u64 {
    std::env::var(variable).map_or(usual, |count| count.parse().unwrap())
}

async fn until(mut holds: impl AsyncFnMut() -> bool) {
    while !holds().await {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
