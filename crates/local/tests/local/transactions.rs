//! Transactions that take time, on a clock that the tests move, and what a ConditionCheck costs.

use std::time::Duration;

use aws_sdk_dynamodb::operation::transact_write_items::TransactWriteItemsError;
use aws_sdk_dynamodb::operation::transact_write_items::builders::TransactWriteItemsFluentBuilder;
use aws_sdk_dynamodb::types::{
    ConditionCheck, Delete, Get, ProjectionType, ReturnConsumedCapacity, TransactGetItem, TransactWriteItem,
};
use dynaport_local::{Conditions, ManualClock, Model};
use tokio::task::JoinHandle;

use crate::support::*;

const TABLE: &str = "Things";
const LENGTH: Duration = Duration::from_secs(12);

fn version(number: usize, version: &str) -> Item {
    item(number, [("rank", s(version))])
}

/// Items 0 to 3 at version "old".
async fn slow() -> (Db, ManualClock) {
    let (db, time) = (Db::in_process(), ManualClock::default());
    db.create_indexed(TABLE, ProjectionType::All).await;
    db.load(TABLE, &[0, 1, 2, 3].map(|number| version(number, "old"))).await;
    let conditions = Conditions { transaction_time: LENGTH, clock: time.clock(), ..Conditions::default() };
    db.local.set_conditions(conditions).unwrap();
    (db, time)
}

fn transaction(
    db: &Db,
    actions: impl IntoIterator<Item = TransactWriteItem>,
) -> TransactWriteItemsFluentBuilder {
    db.client.transact_write_items().set_transact_items(Some(actions.into_iter().collect()))
}

fn put(number: usize) -> TransactWriteItem {
    transact_put(TABLE, version(number, "new"))
}

fn check(number: usize) -> TransactWriteItem {
    let check = ConditionCheck::builder().table_name(TABLE).set_key(Some(key(number)));
    let check = check.condition_expression("attribute_not_exists(absent)").build().unwrap();
    TransactWriteItem::builder().condition_check(check).build()
}

/// Sends a transaction, and returns once it holds its locks.
async fn begin(db: &Db, transaction: TransactWriteItemsFluentBuilder) -> JoinHandle<()> {
    let written = db.local.counters().items_written;
    let reply = tokio::spawn(async { drop(transaction.send().await.unwrap()) });
    until(|| db.local.counters().items_written > written).await;
    reply
}

#[tokio::test]
async fn every_kind_of_read_sees_half_of_a_transaction() {
    let (db, time) = slow().await;
    let reply = begin(&db, transaction(&db, [0, 1, 2, 3].map(put))).await;

    for committed in 0..=4 {
        let scanned = db.all(TABLE, None).await;
        assert_eq!(scanned.iter().filter(|item| item["rank"] == s("new")).count(), committed);
        let query = db.query(TABLE, "$pk").consistent_read(true);
        assert_eq!(query.clone().send().await.unwrap().items(), scanned);
        assert_eq!(by_sort_key(query.index_name("by-rank").send().await.unwrap().items.unwrap()), scanned);
        let filtered = db.client.scan().table_name(TABLE).filter_expression("attribute_not_exists(absent)");
        assert_eq!(filtered.send().await.unwrap().items(), scanned);
        let batch = db.client.batch_get_item().request_items(TABLE, wanted(&keys(4))).send().await.unwrap();
        assert_eq!(by_sort_key(batch.responses().unwrap()[TABLE].clone()), scanned);
        assert_eq!(db.get(TABLE, key(0)).await.as_ref(), scanned.first());
        assert!(committed == 4 || !reply.is_finished(), "it was acknowledged before it had committed");
        time.advance(LENGTH / 4);
    }
    reply.await.unwrap();
}

#[tokio::test]
async fn inserts_and_deletes_commit_late_too_but_the_file_has_them_at_once() {
    let (db, time) = slow().await;
    let before = db.all(TABLE, None).await;
    let delete = Delete::builder().table_name(TABLE).set_key(Some(key(0))).build().unwrap();
    let reply =
        begin(&db, transaction(&db, [TransactWriteItem::builder().delete(delete).build(), put(4)])).await;

    let after = [&before[1..], &[version(4, "new")]].concat();
    assert_eq!(db.all(TABLE, None).await, before);
    assert_eq!(Db::open(db.path.clone()).all(TABLE, None).await, after);
    time.advance(LENGTH);
    reply.await.unwrap();
    assert_eq!(db.all(TABLE, None).await, after);
}

#[tokio::test]
async fn whatever_names_an_item_of_a_transaction_in_progress_conflicts() {
    let (db, time) = slow().await;
    let first = transaction(&db, [put(0), check(1)]).client_request_token("first");
    let reply = begin(&db, first.clone()).await;

    // An item that is only checked is locked like one that is written.
    for locked in [0, 1] {
        let error = transaction(&db, [put(2), check(locked)]).send().await.unwrap_err().into_service_error();
        let TransactWriteItemsError::TransactionCanceledException(cancelled) = error else {
            panic!("{error}")
        };
        let codes =
            Vec::from_iter(cancelled.cancellation_reasons().iter().map(|reason| reason.code().unwrap()));
        assert_eq!(codes, ["None", "TransactionConflict"]);

        let get = Get::builder().table_name(TABLE).set_key(Some(key(locked))).build().unwrap();
        let get = db.client.transact_get_items().transact_items(TransactGetItem::builder().get(get).build());
        assert!(refusal(get.send().await).ends_with("[TransactionConflict]"));
        for refusal in [
            refusal(db.put(TABLE, key(locked)).send().await),
            refusal(db.set(TABLE, key(locked), "v", n(1)).send().await),
            refusal(db.client.delete_item().table_name(TABLE).set_key(Some(key(locked))).send().await),
            refusal(db.batch(TABLE, &[key(locked)]).send().await),
        ] {
            assert!(refusal.starts_with("TransactionConflictException"), "{refusal}");
        }
    }
    let batch = db.batch(TABLE, &[key(0), key(3)]).send().await.unwrap();
    assert_eq!(batch.unprocessed_items().unwrap()[TABLE], [put_request(key(0))]);
    assert!(refusal(first.clone().send().await).starts_with("TransactionInProgressException"));

    time.advance(LENGTH);
    reply.await.unwrap();
    db.put(TABLE, key(1)).send().await.unwrap();
    // A repeat is answered at once, and locks nothing.
    first.send().await.unwrap();
    assert_eq!(db.all(TABLE, None).await, [version(0, "new"), key(1), version(2, "old"), key(3)]);
}

#[tokio::test]
async fn a_condition_check_is_billed_and_throttled_as_a_transactional_write_of_its_item() {
    let (db, time) = (Db::in_process(), ManualClock::default());
    db.create(TABLE).await;
    db.load(TABLE, &[item(0, [("v", text(100_000))])]).await;
    let (model, burst) = (Some(Model::Today), Duration::ZERO);
    db.local
        .set_conditions(Conditions { model, burst, clock: time.clock(), ..Conditions::default() })
        .unwrap();

    // Twice 98 units each, so the sixth overdraws the partition's 1,000.
    let checked = transaction(&db, [check(0)]).return_consumed_capacity(ReturnConsumedCapacity::Total);
    for _ in 0..6 {
        let reply = checked.clone().send().await.unwrap();
        assert_eq!(reply.consumed_capacity()[0].write_capacity_units, Some(196.0));
    }
    assert!(refusal(checked.send().await).ends_with("[ThrottlingError]"));
}
