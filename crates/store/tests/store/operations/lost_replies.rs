//! A write is applied at most once, whatever becomes of its request and its reply.

use dynaport_local::{Fault, Faults, Operation};
use dynaport_store::{Code, Return};

use super::{change, number, only, update};
use crate::support::{Target, code, count, doc, index, insert, matching};

const FAULTS: [Fault; 3] = [Fault::LoseReply, Fault::Error, Fault::Throttle];

fn first(operation: Operation, fault: Fault) -> Faults {
    Faults::default().on(operation, 1, fault)
}

/// The catalog is written with PutItem too, so a scripted fault could hit that instead.
async fn with_fault<T>(target: &Target, faults: Faults, work: impl Future<Output = T>) -> T {
    let before = target.local.counters().faults_injected;
    target.local.set_faults(faults);
    let outcome = work.await;
    assert!(target.local.counters().faults_injected > before);
    outcome
}

#[tokio::test]
async fn an_increment_in_place_counts_once() {
    for fault in FAULTS {
        let target = Target::empty().await;
        let (_, things) = target.open().await;
        insert(&things, r#"{"_id": 1, "n": 0}"#).await.unwrap();
        let increment = update(&things, r#"{"_id": 1}"#, r#"{"$inc": {"n": 1}}"#);
        let updated = with_fault(&target, first(Operation::UpdateItem, fault), increment).await.unwrap();
        assert_eq!((updated.modified, number(&only(&things, "{}").await, "n")), (1, 1));
    }
}

#[tokio::test]
async fn find_and_update_still_gives_the_version_that_was_asked_for() {
    for (version, expected) in [(Return::Before, 0), (Return::After, 1)] {
        let target = Target::empty().await;
        let (_, things) = target.open().await;
        insert(&things, r#"{"_id": 1, "n": 0}"#).await.unwrap();
        let increment =
            things.find_and_update(matching(r#"{"_id": 1}"#), change(r#"{"$inc": {"n": 1}}"#), version);
        let found =
            with_fault(&target, first(Operation::UpdateItem, Fault::LoseReply), increment).await.unwrap();
        assert_eq!(number(&found.document.unwrap(), "n"), expected);
        assert_eq!(number(&only(&things, "{}").await, "n"), 1);
    }
}

#[tokio::test]
async fn a_rewrite_pushes_once() {
    for fault in FAULTS {
        let target = Target::empty().await;
        let (_, things) = target.open().await;
        insert(&things, r#"{"_id": 1, "log": []}"#).await.unwrap();
        let push = update(&things, r#"{"_id": 1}"#, r#"{"$push": {"log": "a"}}"#);
        with_fault(&target, first(Operation::PutItem, fault), push).await.unwrap();
        assert_eq!(only(&things, "{}").await, doc(r#"{"_id": 1, "log": ["a"]}"#));
    }
}

#[tokio::test]
async fn an_insert_is_not_its_own_duplicate() {
    for (operation, unique) in [(Operation::PutItem, false), (Operation::TransactWriteItems, true)] {
        for fault in FAULTS {
            let target = Target::empty().await;
            let (_, things) = target.open().await;
            insert(&things, r#"{"_id": 0}"#).await.unwrap();
            if unique {
                index(&things, r#"{"key": {"email": 1}, "name": "email", "unique": true}"#).await.unwrap();
            }
            let write = insert(&things, r#"{"_id": 1, "email": "a"}"#);
            with_fault(&target, first(operation, fault), write).await.unwrap();
            assert_eq!((count(&things, "{}").await, target.audit().await), (2, if unique { 2 } else { 0 }));
        }
    }
}

#[tokio::test]
async fn a_duplicate_is_still_reported_when_its_refusal_is_lost() {
    let target = Target::empty().await;
    let (_, things) = target.open().await;
    insert(&things, r#"{"_id": 1, "n": 1}"#).await.unwrap();
    let again = insert(&things, r#"{"_id": 1, "n": 2}"#);
    let outcome = with_fault(&target, first(Operation::PutItem, Fault::LoseReply), again).await;
    assert_eq!((code(outcome), number(&only(&things, "{}").await, "n")), (Some(Code::DuplicateKey), 1));
}

#[tokio::test]
async fn a_delete_that_cannot_be_told_from_anothers_says_so_and_the_next_leaves_no_doubt() {
    let target = Target::empty().await;
    let (_, things) = target.open().await;
    for document in [r#"{"_id": 1}"#, r#"{"_id": 2}"#] {
        insert(&things, document).await.unwrap();
    }
    let faults =
        first(Operation::DeleteItem, Fault::LoseReply).on(Operation::TransactWriteItems, 1, Fault::LoseReply);
    let outcome = with_fault(&target, faults, things.delete_one(matching(r#"{"_id": 1}"#))).await;
    assert_eq!(code(outcome), Some(Code::NetworkTimeout));
    assert_eq!(things.delete_one(matching(r#"{"_id": 2}"#)).await.unwrap(), 1);
    assert_eq!(count(&things, "{}").await, 0);
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_succeeds_once() {
    let target = Target::empty().await;
    let (store, things) = target.open().await;
    insert(&things, r#"{"_id": 1, "n": 0}"#).await.unwrap();
    let transaction = store.begin();
    update(&things.clone().within(&transaction), "{}", r#"{"$inc": {"n": 1}}"#).await.unwrap();
    with_fault(&target, first(Operation::TransactWriteItems, Fault::LoseReply), transaction.commit())
        .await
        .unwrap();
    assert_eq!(number(&only(&things, "{}").await, "n"), 1);
}
