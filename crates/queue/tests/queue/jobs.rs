//! One job at a time: order, leases, history and edits.

use std::collections::BTreeMap;

use bson::rawdoc;
use dynaport_local::{Fault, Faults, Operation};
use dynaport_queue::{Claim, Error, Job, Outcome, Retry, State};
use dynaport_store::Query;

use super::*;

async fn claim_when_due(queue: &Queue) -> Claim {
    let mut claim = None;
    until(async || {
        claim = queue.claim().await.unwrap();
        claim.is_some()
    })
    .await;
    claim.unwrap()
}

fn names(jobs: Vec<Job>) -> Vec<String> {
    jobs.into_iter().map(|job| job.name).collect()
}

#[tokio::test]
async fn a_lone_worker_takes_the_due_jobs_of_its_scope_earliest_first() {
    let (_, store, queue) = fresh(Options::default()).await;
    let west = Queue::open(&store, &namespace(), "west", Options::default()).await.unwrap();
    west.job("a").put(due_since(1)).await.unwrap();
    for (name, second) in [("a", 30), ("b", 10), ("paused", 5), ("c", 20), ("later", 99_999_999_999)] {
        queue.job(name).put(due_since(second)).await.unwrap();
    }
    queue.job("paused").pause().await.unwrap();
    let mut taken = Vec::new();
    while let Some(claim) = queue.claim().await.unwrap() {
        taken.push(claim.job().clone());
    }
    assert_eq!(names(taken), ["b", "c", "a"]);
    queue.job("paused").resume().await.unwrap();
    assert_eq!(queue.claim().await.unwrap().unwrap().job().name, "paused");
}

#[tokio::test]
async fn a_stale_holder_can_neither_extend_nor_finish() {
    let (_, store, hasty) = fresh(leasing(Duration::from_millis(1))).await;
    let queue = open(&store, Options::default()).await;
    queue.job("a").put(task()).await.unwrap();
    let mut stale = hasty.claim().await.unwrap().unwrap();
    let holder = claim_when_due(&queue).await;
    assert!(holder.run().token > stale.run().token);
    assert!(matches!(stale.heartbeat().await, Err(Error::LeaseLost)));
    assert!(matches!(stale.finish(Outcome::Succeeded, "stale").await, Err(Error::LeaseLost)));

    let history = queue.job("a").history().await.unwrap();
    assert_eq!(Vec::from_iter(history.iter().map(|report| report.outcome)), [Outcome::Abandoned]);

    // Nor can a holder finish a later job of the same name.
    queue.job("a").remove().await.unwrap();
    queue.job("a").put(task()).await.unwrap();
    let heir = queue.claim().await.unwrap().unwrap();
    assert!(heir.run().token > holder.run().token);
    assert!(matches!(holder.finish(Outcome::Succeeded, "").await, Err(Error::LeaseLost)));
    assert!(queue.job("a").history().await.unwrap().is_empty());
}

#[tokio::test]
async fn a_lost_reply_neither_loses_a_claim_nor_doubles_a_result() {
    let (local, _store, queue) = fresh(Options::default()).await;
    queue.job("a").put(task()).await.unwrap();
    local.set_faults(Faults::default().starting_at(Operation::PutItem, 1, Fault::LoseReply));
    let claim = queue.claim().await.unwrap().unwrap();
    local.set_faults(Faults::default().on(Operation::TransactWriteItems, 1, Fault::LoseReply));
    assert_eq!(claim.run().attempt, 1);
    claim.finish(Outcome::Succeeded, "").await.unwrap();
    assert!(local.counters().faults_injected >= 2);
    assert_eq!(queue.job("a").history().await.unwrap().len(), 1);
}

#[tokio::test]
async fn the_last_hundred_results_are_kept_outside_the_job() {
    let (_, store, queue) = fresh(Options::default()).await;
    let retry = Retry { attempts: 103, first_pause: Duration::ZERO, ..Retry::default() };
    queue.job("a").put(task().retrying(retry)).await.unwrap();
    let stored = async |collection: &str| {
        let query = Query::matching(rawdoc! { "scope": "east", "name": "a" });
        store.collection(Namespace::new("app", collection)).find_versioned(query).await.unwrap()
    };
    let size = stored("jobs").await[0].document().as_bytes().len();
    while let Some(claim) = queue.claim().await.unwrap() {
        let message = if claim.run().attempt == 103 { "时".repeat(2000) } else { "no".into() };
        claim.finish(Outcome::Failed, &message).await.unwrap();
    }
    let history = queue.job("a").history().await.unwrap();
    assert!(history.iter().map(|report| report.run.attempt).eq((4..=103).rev()));
    assert_eq!((history[0].message.len(), stored("jobs_results").await.len()), (4095, 100));
    assert!(stored("jobs").await[0].document().as_bytes().len() <= size);
    assert_eq!(queue.job("a").get().await.unwrap().unwrap().state, State::Dead);

    queue.job("a").remove().await.unwrap();
    assert_eq!(stored("jobs_results").await.len(), 0);
}

#[tokio::test]
async fn of_racing_edits_to_one_version_one_succeeds() {
    let (_, _store, queue) = fresh(Options::default()).await;
    let version = queue.job("a").add(task()).await.unwrap().unwrap().version;
    assert!(queue.job("a").add(task()).await.unwrap().is_none());
    let _running = queue.claim().await.unwrap().unwrap();
    let at_version = |name| queue.job(name).only_if(|job| job.is_some_and(|job| job.version == version));
    let edits = futures::future::join_all((0..4).map(async |_| at_version("a").put(task()).await)).await;
    assert_eq!(edits.iter().filter(|edit| matches!(edit, Err(Error::ConditionFailed))).count(), 3);
    assert_eq!(edits.iter().flatten().count(), 1);
    assert!(matches!(at_version("a").remove().await, Err(Error::ConditionFailed)));
    assert!(matches!(at_version("b").put(task()).await, Err(Error::ConditionFailed)));
    assert!(matches!(queue.job("b").pause().await, Err(Error::NotFound)));
    assert!(queue.claim().await.unwrap().is_none());
}

#[tokio::test]
async fn listing_pages_through_exactly_a_prefix() {
    let (_, _store, queue) = fresh(Options::default()).await;
    let inside = ["a/", "a/ ", "a/#", "a/z", "a/时", "a/\u{10FFFF}x"];
    for name in inside.iter().chain(&["a", "a0", "a.", "b"]) {
        queue.job(*name).put(task()).await.unwrap();
    }
    assert_eq!(names(queue.list("a/", None, 4).await.unwrap()), inside[..4]);
    assert_eq!(names(queue.list("a/", Some("a/z"), 4).await.unwrap()), inside[4..]);
    assert_eq!(names(queue.list("a/\u{10FFFF}", Some(""), 9).await.unwrap()), inside[5..]);
    assert_eq!(queue.list("a/", Some("zz"), 9).await.unwrap().len(), 0);
    assert_eq!(queue.list("", None, 99).await.unwrap().len(), 10);
}

#[tokio::test]
async fn sweeping_removes_what_is_done_or_expired_and_keeps_the_dead() {
    let (_, store, queue) = fresh(Options { retention: Some(Duration::ZERO), ..Options::default() }).await;
    for (name, outcome) in [("done", Outcome::Succeeded), ("dead", Outcome::Failed)] {
        queue.job(name).put(task().retrying(Retry { attempts: 1, ..Retry::default() })).await.unwrap();
        queue.claim().await.unwrap().unwrap().finish(outcome, "").await.unwrap();
    }
    queue.job("expired").put(task().expiring(jiff::Timestamp::UNIX_EPOCH)).await.unwrap();
    assert!(queue.claim().await.unwrap().is_none());
    queue.job("waiting").put(task()).await.unwrap();

    assert_eq!(open(&store, Options::default()).await.sweep().await.unwrap(), 0);
    assert_eq!(queue.sweep().await.unwrap(), 2);
    assert_eq!(names(queue.list("", None, 9).await.unwrap()), ["dead", "waiting"]);
    assert!(queue.job("done").history().await.unwrap().is_empty());
}

#[tokio::test]
async fn what_others_do_to_the_collection_does_not_stop_the_queue() {
    let (_, store, queue) = fresh(Options::default()).await;
    let jobs = store.collection(namespace());
    let stranger =
        rawdoc! { "scope": "east", "name": "x", "next_available_at": bson::DateTime::from_millis(0) };
    jobs.insert_one(stranger).await.unwrap();
    for message in ["first", "second"] {
        queue.job("a").put(task()).await.unwrap();
        queue.claim().await.unwrap().unwrap().finish(Outcome::Succeeded, message).await.unwrap();
        let history = queue.job("a").history().await.unwrap();
        assert_eq!((history.len(), &*history[0].message), (1, message));
        jobs.delete_one(Query::matching(rawdoc! { "scope": "east", "name": "a" })).await.unwrap();
    }
    assert!(matches!(queue.job("x").get().await, Err(Error::Unreadable(_))));
    queue.job("x").remove().await.unwrap();
}

#[tokio::test]
async fn a_payload_comes_back_as_it_was_or_is_refused() {
    let (_, _store, queue) = fresh(Options::default()).await;
    let awkward =
        BTreeMap::from([("$oid", "x"), ("", ""), ("a.b", "$c")].map(|(a, b)| (a.to_owned(), b.to_owned())));
    queue.job("a").put(Task::new(&awkward).unwrap()).await.unwrap();
    assert_eq!(queue.claim().await.unwrap().unwrap().job().payload::<BTreeMap<_, _>>().unwrap(), awkward);

    assert!(matches!(Task::new(&"x".repeat(110_000)), Err(Error::Invalid(_))));
    assert!(matches!(Task::new(&u64::MAX), Err(Error::Invalid(_))));
    for name in [String::new(), "x".repeat(513)] {
        assert!(matches!(queue.job(name).put(task()).await, Err(Error::Invalid(_))));
    }
    let extreme = task().starting(jiff::Timestamp::MIN).expiring(jiff::Timestamp::MAX);
    queue.job("b").put(extreme).await.unwrap();
    assert_eq!(queue.claim().await.unwrap().unwrap().job().name, "b");
}
