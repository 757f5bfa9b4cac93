//! A write leaves only while its deadline is open, and one that never left is known not to be applied.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use dynaport_dynamo::{Action, Admission, Deadline, Dynamo, Error, Outcome, Target};
use dynaport_layout::{Expression, WireItem};
use dynaport_local::{Fault, Faults, Local, Operation};
use tokio::net::TcpListener;

use crate::support::*;

fn insert(number: usize) -> [Action; 1] {
    [Action::put(&TABLE.into(), WireItem::of_text(numbered(number), &[("value", "v")]), Expression::absent())]
}

/// Open when a write begins, and as given from then on: the process has frozen in between.
fn closing(later: Admission, reopens_at: u32) -> Deadline {
    let asked = Arc::new(AtomicU32::default());
    Deadline::new(
        move || if (1..reopens_at).contains(&asked.fetch_add(1, SeqCst)) { later } else { Admission::Open },
    )
}

async fn over_a_socket(local: Local) -> Dynamo {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let target = Target::Endpoint(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    tokio::spawn(async move { local.serve(listener, std::future::pending()).await });
    Dynamo::connect(&target).await.unwrap()
}

#[tokio::test]
async fn a_deadline_that_passes_after_signing_still_stops_every_kind_of_write() {
    let (local, embedded) = target_with_table().await;
    for dynamo in [embedded.clone(), over_a_socket(local).await] {
        let deadlines = [(); 3].map(|()| closing(Admission::Expired, u32::MAX));
        let outcomes = [
            deadlines[0].within(dynamo.apply(&insert(1))).await.map(drop),
            deadlines[1].within(dynamo.transact(&insert(2))).await.map(drop),
            deadlines[2].within(dynamo.write_all([&put(numbered(3), "v")])).await,
        ];
        assert!(outcomes.iter().all(|outcome| matches!(outcome, Err(Error::Expired { .. }))), "{outcomes:?}");
        assert!(!deadlines.iter().any(Deadline::may_have_written));
    }
    assert_eq!(values(&embedded).await.len(), 0);
}

#[tokio::test]
async fn a_write_that_was_withheld_is_sent_again_without_doubt() {
    let (local, embedded) = target_with_table().await;
    let (dynamo, deadline) = (over_a_socket(local).await, closing(Admission::Paused, 4));
    assert!(matches!(deadline.within(dynamo.apply(&insert(1))).await, Ok(Outcome::Applied(_))));
    assert!(deadline.may_have_written() && !deadline.has_unanswered_writes());
    assert_eq!(values(&embedded).await.len(), 1);
}

#[tokio::test]
async fn only_a_write_without_a_reply_counts_as_unanswered() {
    let (local, dynamo) = target_with_table().await;
    let deadline = Deadline::new(|| Admission::Open);
    dynamo.apply(&insert(1)).await.unwrap();
    local.set_faults(Faults::default().on(Operation::PutItem, 1, Fault::Throttle).on(
        Operation::PutItem,
        3,
        Fault::LoseReply,
    ));
    assert!(matches!(deadline.within(dynamo.apply(&insert(1))).await, Ok(Outcome::Refused(_))));
    assert!(!deadline.may_have_written());
    assert!(matches!(deadline.within(dynamo.apply(&insert(2))).await, Ok(Outcome::Unknown { .. })));
    assert!(deadline.may_have_written() && deadline.has_unanswered_writes());
}

#[tokio::test]
async fn load_is_shed_only_before_anything_is_written() {
    let (local, dynamo) = target_with_table().await;
    let throttle_once = || local.set_faults(Faults::default().on(Operation::PutItem, 1, Fault::Throttle));
    let deadline = Deadline::shedding_after(Duration::ZERO);
    throttle_once();
    assert!(matches!(deadline.within(dynamo.apply(&insert(1))).await, Err(Error::Overloaded { .. })));
    deadline.within(dynamo.apply(&insert(1))).await.unwrap();
    throttle_once();
    deadline.within(dynamo.apply(&insert(2))).await.unwrap();
    assert_eq!(values(&dynamo).await.len(), 2);
}
