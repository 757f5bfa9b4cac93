//! All or nothing, and nothing on the strength of a read that has gone out of date.

use std::pin::pin;
use std::time::Duration;

use dynaport_local::Conditions;
use dynaport_store::rekey::{RekeyOptions, Rekeyer};
use dynaport_store::{Code, Collection, Query, Store};
use futures::TryStreamExt;
use futures::future::join_all;
use serde_json::json;

use super::{all, change, number, only, update};
use crate::support::{Target, code, count, doc, index, insert, matching};

#[tokio::test]
async fn a_transaction_reads_its_own_writes_and_nobody_else_does_until_it_commits() {
    let target = Target::empty().await;
    let (store, things) = target.open().await;
    index(&things, r#"{"key": {"n": 1}, "name": "n"}"#).await.unwrap();
    let [one, two, three] = [1, 2, 3].map(|id| doc(&format!(r#"{{"_id": {id}, "n": {id}}}"#)));
    things.insert_many(vec![one.clone(), two.clone(), three.clone()], true).await.unwrap();

    let transaction = store.begin();
    let inside = things.clone().within(&transaction);
    insert(&inside, r#"{"_id": 4, "n": 0}"#).await.unwrap();
    update(&inside, r#"{"n": 1}"#, r#"{"$inc": {"n": 8}}"#).await.unwrap();
    update(&inside, r#"{"n": 9}"#, r#"{"$inc": {"n": 1}}"#).await.unwrap();
    assert_eq!(inside.delete_one(matching(r#"{"_id": 2}"#)).await.unwrap(), 1);

    let by_n = || matching(r#"{"n": {"$gte": 0}}"#).sorted(doc(r#"{"n": 1}"#));
    let expected = [doc(r#"{"_id": 4, "n": 0}"#), three.clone(), doc(r#"{"_id": 1, "n": 10}"#)];
    assert_eq!(all(&inside, by_n()).await, expected);
    assert_eq!(all(&things, by_n()).await, [one, two, three]);
    transaction.commit().await.unwrap();
    assert_eq!((all(&things, by_n()).await, target.audit().await), (expected.into(), 3));
    assert_eq!(code(insert(&inside, "{}").await), Some(Code::NoSuchTransaction));
}

#[tokio::test]
async fn a_commit_fails_whole_if_anything_that_it_read_or_wrote_has_changed() {
    for changed in [r#"{"_id": "read"}"#, r#"{"_id": "written"}"#] {
        let target = Target::empty().await;
        let (store, things) = target.open().await;
        for document in [r#"{"_id": "read", "n": 0}"#, r#"{"_id": "written", "n": 0}"#] {
            insert(&things, document).await.unwrap();
        }
        let transaction = store.begin();
        let inside = things.clone().within(&transaction);
        only(&inside, r#"{"_id": "read"}"#).await;
        update(&inside, r#"{"_id": "written"}"#, r#"{"$set": {"n": 5}}"#).await.unwrap();
        insert(&inside, r#"{"n": 5}"#).await.unwrap();

        update(&things, changed, r#"{"$inc": {"n": 1}}"#).await.unwrap();
        assert_eq!(code(transaction.commit().await), Some(Code::WriteConflict));
        assert_eq!(count(&things, r#"{"n": 5}"#).await, 0);
    }
}

#[tokio::test]
async fn more_reads_than_one_request_can_check_are_still_checked() {
    let target = Target::empty().await;
    let (store, things) = target.open().await;
    things
        .insert_many((0..150).map(|id| doc(&format!(r#"{{"_id": {id}}}"#))).collect(), false)
        .await
        .unwrap();
    for is_disturbed in [true, false] {
        let transaction = store.begin();
        let inside = things.clone().within(&transaction);
        assert_eq!(all(&inside, Query::default()).await.len(), 150);
        insert(&inside, r#"{"_id": "total"}"#).await.unwrap();
        if is_disturbed {
            update(&things, r#"{"_id": 149}"#, r#"{"$set": {"n": 1}}"#).await.unwrap();
        }
        assert_eq!(code(transaction.commit().await), is_disturbed.then_some(Code::WriteConflict));
    }
}

#[tokio::test]
async fn two_documents_may_trade_unique_values_but_not_share_one() {
    let target = Target::empty().await;
    let (store, things) = target.open().await;
    index(&things, r#"{"key": {"seat": 1}, "name": "seat", "unique": true}"#).await.unwrap();
    for id in 1..=3 {
        insert(&things, &format!(r#"{{"_id": {id}, "seat": {id}}}"#)).await.unwrap();
    }
    let transaction = store.begin();
    let inside = things.clone().within(&transaction);
    let seat = async |id: i32, seat: i32| {
        code(
            update(&inside, &format!(r#"{{"_id": {id}}}"#), &format!(r#"{{"$set": {{"seat": {seat}}}}}"#))
                .await,
        )
    };
    assert_eq!([seat(1, 0).await, seat(2, 1).await, seat(1, 2).await], [None; 3]);
    assert_eq!([seat(1, 1).await, seat(1, 3).await], [Some(Code::DuplicateKey); 2]);
    transaction.commit().await.unwrap();
    assert_eq!((number(&only(&things, r#"{"seat": 1}"#).await, "_id"), target.audit().await), (2, 3));
}

#[tokio::test]
async fn inserting_what_a_rival_deleted_after_it_was_read_is_a_conflict() {
    let target = Target::empty().await;
    let (store, things) = target.open().await;
    insert(&things, r#"{"_id": 1}"#).await.unwrap();
    let transaction = store.begin();
    let inside = things.clone().within(&transaction);
    only(&inside, r#"{"_id": 1}"#).await;
    things.delete_one(matching(r#"{"_id": 1}"#)).await.unwrap();
    assert_eq!(code(insert(&inside, r#"{"_id": 1, "n": 1}"#).await), Some(Code::WriteConflict));
    assert_eq!(count(&things, "{}").await, 0);
}

#[tokio::test]
async fn racing_upserts_meet_conflicts_but_no_duplicate_key() {
    let target = Target::empty().await;
    let (store, things) = target.open().await;
    insert(&things, r#"{"_id": 0}"#).await.unwrap();
    let slow = Conditions { latency: Duration::from_millis(10), ..Conditions::default() };
    target.local.set_conditions(slow).unwrap();
    let (store, things) = (&store, &things);
    let visit = |rival: u64| async move {
        tokio::time::sleep(Duration::from_millis(5 * rival)).await;
        loop {
            let transaction = store.begin();
            let inside = things.clone().within(&transaction);
            let visited = change(r#"{"$inc": {"n": 1}}"#).or_insert();
            let failure = match code(inside.update_one(matching(r#"{"_id": 1}"#), visited).await) {
                None => code(transaction.commit().await),
                failure => failure,
            };
            let Some(failure) = failure else { break };
            assert_eq!(failure, Code::WriteConflict);
        }
    };
    join_all((0..8).map(visit)).await;
    assert_eq!(number(&only(things, r#"{"_id": 1}"#).await, "n"), 8);
}

/// Once an item has moved, a transaction reads ranges from a snapshot.
async fn with_a_moved_item() -> (Target, Store, Collection) {
    let target = Target::planned(json!({ "partition_key": ["n"], "sort_key": ["_id"] })).await;
    let (store, things) = target.open().await;
    insert(&things, r#"{"_id": 1, "n": 0}"#).await.unwrap();
    update(&things, "{}", r#"{"$set": {"n": 1}}"#).await.unwrap();
    (target, store, things)
}

async fn rekey_by_id(target: &Target) {
    let (store, _) = target.open().await;
    let rekeyer = Rekeyer::new(&store, RekeyOptions::default(), &());
    let by_id = json!({ "namespace": "shop.things", "table": "by-id", "partition_key": ["_id"] });
    let plan = rekeyer.destination(&serde_json::from_value(by_id).unwrap()).await.unwrap().unwrap();
    rekeyer.run(&rekeyer.begin(&plan).await.unwrap()).await.unwrap();
}

#[tokio::test]
async fn a_snapshot_does_not_read_a_table_that_a_rekey_left_before_its_time() {
    let (target, store, things) = with_a_moved_item().await;
    let first = store.begin();
    all(&things.clone().within(&first), Query::default()).await;
    assert!(first.snapshot_time().is_some());

    // The statement is planned, and stalls before it has its snapshot.
    let inside = things.clone().within(&store.begin());
    let mut read = pin!(async { inside.find(Query::default()).await?.try_collect::<Vec<_>>().await });
    assert!(futures::poll!(&mut read).is_pending());
    rekey_by_id(&target).await;
    update(&things, "{}", r#"{"$set": {"n": 2}}"#).await.unwrap();

    assert_eq!(code(read.await), Some(Code::WriteConflict));
}

#[tokio::test]
async fn a_transaction_does_not_miss_its_own_writes_after_a_rekey() {
    let (target, store, things) = with_a_moved_item().await;
    let transaction = store.begin();
    let inside = things.within(&transaction);
    update(&inside, "{}", r#"{"$set": {"mine": true}}"#).await.unwrap();
    assert!(transaction.snapshot_time().is_some());
    rekey_by_id(&target).await;

    assert_eq!(code(inside.find_one(matching(r#"{"_id": 1}"#)).await), Some(Code::WriteConflict));
    assert_eq!(code(insert(&inside, r#"{"_id": 2}"#).await), Some(Code::WriteConflict));
}
