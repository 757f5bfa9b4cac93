//! What one store may assume about the others.

use std::collections::BTreeSet;
use std::time::Duration;

use dynaport_catalog::{CopyInfo, Lifecycle};
use dynaport_dynamo::Dynamo;
use dynaport_local::{Fault, Faults, Operation};
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::*;

#[tokio::test]
async fn what_one_store_creates_another_reads_at_once() {
    let target = Target::empty().await;
    let ((here, _), (there, _)) = (target.open().await, target.open().await);
    let create = async |name| {
        let [ours, theirs] = [&here, &there].map(|store| store.collection(Namespace::new("shop", name)));
        let write_and_read = async |writer: &Collection, reader: &Collection, document| {
            insert(writer, document).await.unwrap();
            assert_eq!(count(reader, document).await, 1);
        };
        tokio::join!(
            write_and_read(&ours, &theirs, r#"{"_id": 1}"#),
            write_and_read(&ours, &theirs, r#"{"_id": 2}"#),
            write_and_read(&theirs, &ours, r#"{"_id": 3}"#)
        );
    };
    join_all(["a", "A", "b c"].map(create)).await;
    let plans = target.catalog.contents().await.unwrap().whole_plan().collections;
    assert_eq!(BTreeSet::from_iter(plans.iter().map(|plan| plan.table.to_lowercase())).len(), 3);
}

#[tokio::test]
async fn a_collection_takes_no_writes_while_a_copy_has_it() {
    let target = Target::empty().await;
    let (store, things) = target.open().await;
    let on_a = r#"{"key": {"a": 1}}"#;
    index(&things, on_a).await.unwrap();
    let following = |lifecycle: &mut Lifecycle| {
        *lifecycle = Lifecycle::Following { copy: CopyInfo::default(), building: None }
    };
    for step in [Lifecycle::suspend, following] {
        target.transition(step).await;
        assert_eq!(code(insert(&things, "{}").await), Some(Code::IllegalOperation));
        assert_eq!(code(index(&things, r#"{"key": {"b": 1}}"#).await), Some(Code::IllegalOperation));
        assert_eq!(code(store.drop(things.namespace()).await), Some(Code::IllegalOperation));
        index(&things, on_a).await.unwrap();
    }
    target.transition(Lifecycle::cut_over).await;
    insert(&things, "{}").await.unwrap();
    store.close().await;
    assert_eq!(target.catalog.leases().gateways().await.unwrap().len(), 0);
}

#[tokio::test]
async fn a_store_opens_a_copy_to_writes_once_no_late_batch_can_land() {
    let target = Target::planned(serde_json::json!({"partition_key": ["_id"]})).await;
    let clock = target.dynamo.clock();
    let awaiting = |until| {
        let copy = CopyInfo { stalled_until: Some(until), ..CopyInfo::default() };
        move |lifecycle: &mut Lifecycle| *lifecycle = Lifecycle::AwaitingLateBatches { copy: copy.clone() }
    };
    let (_store, things) = target.open().await;
    target.transition(awaiting(clock.unix_seconds() + 900)).await;
    assert!(insert(&things, "{}").await.unwrap_err().message.contains("stalled worker"));
    assert_eq!(count(&things, "{}").await, 0);

    target.transition(awaiting(clock.unix_seconds() - 1)).await;
    while insert(&things, "{}").await.is_err() {
        sleep(Duration::from_millis(20)).await;
    }
    assert_eq!(count(&things, "{}").await, 1);
}

#[tokio::test]
async fn publishing_waits_for_a_write_that_is_under_way() {
    let target = Target::empty().await;
    let (_store, things) = target.open().await;
    index(&things, r#"{"key": {"a": 1}}"#).await.unwrap();
    let throttled = Faults::default().starting_at(Operation::TransactWriteItems, 1, Fault::Throttle);
    target.local.set_faults(throttled.in_table("shop.things"));
    let writer = things.clone();
    let write = tokio::spawn(async move { insert(&writer, "{}").await });
    while target.local.counters().faults_injected == 0 {
        sleep(Duration::from_millis(5)).await;
    }

    let mut handing_over = Box::pin(target.transition(Lifecycle::suspend));
    assert!(timeout(Duration::from_millis(1200), &mut handing_over).await.is_err());
    target.local.set_faults(Faults::default());
    handing_over.await;
    assert_eq!(count(&things, "{}").await, 1);
    write.await.unwrap().unwrap();
}

#[tokio::test]
async fn a_write_that_is_under_way_outlasts_a_lapse_of_the_lease() {
    let target = Target::empty().await;
    let (_store, things) = target.open().await;
    index(&things, r#"{"key": {"a": 1}}"#).await.unwrap();
    let overload = Faults::default().starting_at(Operation::PutItem, 1, Fault::Throttle);
    target.local.set_faults(overload.starting_at(Operation::TransactWriteItems, 1, Fault::Throttle));
    let mut write = Box::pin(insert(&things, "{}"));
    assert!(timeout(Dynamo::DEFAULT_LEASE_LENGTH, &mut write).await.is_err());
    target.local.set_faults(Faults::default());
    write.await.unwrap();
    assert_eq!(count(&things, "{}").await, 1);
}

#[tokio::test]
async fn credentials_that_only_read_serve_reads() {
    let target = Target::empty().await;
    let (writer, things) = target.open().await;
    insert(&things, "{}").await.unwrap();
    writer.close().await;
    target.local.set_faults(Faults::default().starting_at(
        Operation::PutItem,
        1,
        Fault::refuse("AccessDeniedException", "no"),
    ));
    let (_, things) = target.open().await;
    assert_eq!(count(&things, "{}").await, 1);
    assert_eq!(code(insert(&things, "{}").await), Some(Code::IllegalOperation));
}

#[tokio::test]
async fn a_store_without_a_lease_gives_no_answer_by_an_old_definition() {
    let target = Target::empty().await;
    let (_, reader) = target.open_with(Settings { read_only: true, ..Settings::default() }).await;
    let (store, writer) = target.open().await;
    for round in 1..4 {
        index(&writer, r#"{"key": {"a": 1}}"#).await.unwrap();
        insert(&writer, r#"{"a": 1}"#).await.unwrap();
        assert_eq!(count(&reader, r#"{"a": 1}"#).await, round);
        drop_index(&writer, "a_1").await;
        assert_eq!(count(&reader, r#"{"a": 1}"#).await, round);
    }
    store.rename(&things(), &Namespace::new("shop", "others"), false).await.unwrap();
    assert_eq!(count(&reader, "{}").await, 0);
}
