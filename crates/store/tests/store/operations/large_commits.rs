//! Transactions that take more than one request.

use dynaport_dynamo::{Dynamo, Segment};
use dynaport_layout::Mark;
use dynaport_local::{Fault, Faults, Hold, Operation};
use dynaport_store::{Code, Collection, DocBuf, Modification, Query, Result, Store, Transaction};
use futures::TryStreamExt;
use serde_json::json;

use crate::support::{Target, code, count, doc, index, insert, matching, tables};

const DOCUMENTS: u64 = 120;
const MAIN: &str = "shop.things";
const LOG: &str = "dynaport-log";

fn numbered(ids: std::ops::Range<u64>, padding: &str) -> Vec<DocBuf> {
    ids.map(|id| doc(&format!("{{_id: {id}, u: {id}, state: 'old', pad: '{padding}'}}"))).collect()
}

async fn filled(target: &Target) -> (Store, Collection) {
    let (store, things) = target.open().await;
    index(&things, "{key: {u: 1}, unique: true}").await.unwrap();
    index(&things, "{key: {state: 1}}").await.unwrap();
    things.insert_many(numbered(0..DOCUMENTS, ""), false).await.unwrap();
    (store, things)
}

/// It deletes 10 and inserts 30, and passes each other document's unique value to its neighbour.
async fn staged(store: &Store, things: &Collection) -> Result<Transaction> {
    let transaction = store.begin();
    let things = things.clone().within(&transaction);
    things.delete_many(matching("{_id: {$lt: 10}}")).await?;
    for id in 10..DOCUMENTS {
        let shift = Modification::new(doc("{$inc: {u: -1}, $set: {state: 'new'}}"));
        things.update_one(matching(&format!("{{_id: {id}}}")), shift).await?;
    }
    let new = (200..230).map(|id| doc(&format!("{{_id: {id}, u: {id}, state: 'new'}}")));
    things.insert_many(new.collect(), true).await?;
    Ok(transaction)
}

/// Fails unless every way of reading agrees.
async fn is_applied(things: &Collection) -> bool {
    let is_applied = things.find_one(matching("{_id: 229}")).await.unwrap().is_some();
    let filters =
        ["{}", "{state: 'new'}", "{state: 'old'}", "{u: 0}", "{u: 9, _id: 10}", "{u: 215}", "{_id: 3}"];
    let expected = if is_applied { [140, 140, 0, 0, 1, 1, 0] } else { [120, 0, 120, 1, 0, 0, 1] };
    for (filter, expected) in filters.into_iter().zip(expected) {
        let found: Vec<_> = things.find(matching(filter)).await.unwrap().try_collect().await.unwrap();
        assert_eq!([count(things, filter).await, found.len() as u64], [expected; 2], "{filter}");
    }
    is_applied
}

async fn marks(target: &Target) -> usize {
    let (dynamo, mut marks): (Dynamo, _) = (target.dynamo.clone().showing_placeholders(), 0);
    for table in tables(&target.definition().await.plan).both() {
        let items = dynamo.scan(table, Segment::WHOLE).try_concat().await.unwrap();
        marks += items.iter().filter_map(Mark::on).count();
    }
    marks
}

#[tokio::test]
async fn it_keeps_entries_counters_and_moving_keys_right() {
    let moving = json!({"partition_key": ["state"], "sort_key": ["_id"], "index_id": true, "counter": [{"fields": []}]});
    for (target, entries) in [(Target::empty().await, 280), (Target::planned(moving).await, 420)] {
        let (store, things) = filled(&target).await;
        // The first count of a new counter marks each item, and so conflicts with a transaction.
        for attempt in 1.. {
            let transaction = staged(&store, &things).await;
            assert!(!is_applied(&things).await);
            match async { transaction?.commit().await }.await {
                Err(error) => assert!(error.code == Code::WriteConflict && attempt < 4, "{error}"),
                Ok(()) => break,
            }
        }
        assert!(is_applied(&things).await);
        assert_eq!((target.audit().await, marks(&target).await), (entries, 0));
    }
}

#[tokio::test]
async fn it_is_whole_or_absent_wherever_its_store_stops_and_whatever_lands_late() {
    use Operation::{BatchWriteItem, TransactWriteItems, UpdateItem};
    // In the log's table, the first transaction writes the record, and the second flips it.
    let stops = [
        (UpdateItem, MAIN, 50, false),
        (TransactWriteItems, LOG, 2, false),
        (TransactWriteItems, MAIN, 1, true),
        (TransactWriteItems, MAIN, 90, true),
        (BatchWriteItem, LOG, 2, true),
    ];
    let stop = async |(operation, table, call, is_committed)| {
        let (target, hold) = (Target::empty().await, Hold::default());
        let (survivor, things) = filled(&target).await;
        let (doomed, its_things, local) = target.open_apart().await;
        let transaction = staged(&doomed, &its_things).await.unwrap();
        local.set_faults(
            Faults::default().starting_at(operation, call, Fault::Hold(hold.clone())).in_table(table),
        );
        let commit = tokio::spawn(async move { transaction.commit().await });
        hold.wait_for(1).await;
        local.set_faults(Faults::always(Fault::Throttle));
        commit.abort();

        assert_eq!(is_applied(&things).await, is_committed, "{operation:?} {call}");
        survivor.finish_transactions().await.unwrap();
        assert_eq!(marks(&target).await, 0);
        things.update_many(Query::default(), Modification::new(doc("{$set: {later: 1}}"))).await.unwrap();
        hold.release().await;
        assert_eq!(is_applied(&things).await, is_committed, "{operation:?} {call}");
        assert_eq!(count(&things, "{later: null}").await, 0);
        // The store may have stopped between deleting an item and removing its checked entry.
        target.audit_allowing(true).await;
    };
    futures::future::join_all(stops.map(stop)).await;
}

#[tokio::test]
async fn until_it_commits_an_sdk_sees_no_new_value_and_only_its_own_documents_wait() {
    let (target, hold) = (Target::empty().await, Hold::default());
    let (_, things) = filled(&target).await;
    let (store, its_things, local) = target.open_apart().await;
    let transaction = staged(&store, &its_things).await.unwrap();
    local.set_faults(
        Faults::default().on(Operation::TransactWriteItems, 2, Fault::Hold(hold.clone())).in_table(LOG),
    );
    let commit = tokio::spawn(async move { transaction.commit().await });
    hold.wait_for(1).await;

    let (dynamo, main) =
        (target.dynamo.clone().showing_placeholders(), tables(&target.definition().await.plan).main);
    let items = dynamo.scan(&main, Segment::WHOLE).try_concat().await.unwrap();
    assert!(
        items.len() == 150
            && items.iter().all(|item| item.get("state").is_none_or(|state| state.as_text() == Some("old")))
    );
    insert(&things, "{_id: 500, u: 500}").await.unwrap();
    things.delete_one(matching("{_id: 500}")).await.unwrap();
    let increment = things.update_one(matching("{_id: 50}"), Modification::new(doc("{$inc: {n: 1}}")));
    let (increment, duplicate, ()) =
        tokio::join!(increment, insert(&things, "{_id: 501, u: 215}"), hold.release());
    commit.await.unwrap().unwrap();
    assert_eq!((increment.unwrap().modified, code(duplicate)), (1, Some(Code::DuplicateKey)));
    assert!(is_applied(&things).await && count(&things, "{n: 1, state: 'new'}").await == 1);
}

#[tokio::test]
async fn it_gives_way_to_a_write_that_came_first_and_leaves_no_mark() {
    for rival in ["{_id: 220, u: -1}", "{_id: -1, u: 220}"] {
        let target = Target::empty().await;
        let (store, things) = filled(&target).await;
        let transaction = staged(&store, &things).await.unwrap();
        insert(&things, rival).await.unwrap();
        assert_eq!(code(transaction.commit().await), Some(Code::WriteConflict));
        assert_eq!((count(&things, "{state: 'old'}").await, marks(&target).await), (DOCUMENTS, 0));
    }
}

#[tokio::test]
async fn it_costs_at_most_four_times_its_plain_writes() {
    let mut random = fastrand::Rng::with_seed(1);
    for bytes in [0, 900, 5000] {
        let target = Target::planned(json!({"partition_key": ["_id"]})).await;
        let (store, things, meter) = target.open_metered().await;
        let mut documents = |ids: std::ops::Range<u64>| {
            let padded =
                |id| numbered(id..id + 1, &String::from_iter((0..bytes).map(|_| random.alphanumeric())));
            Vec::from_iter(ids.flat_map(padded))
        };
        let touch = || Modification::new(doc("{$set: {state: 'new'}}"));
        things.insert_many(documents(0..150), false).await.unwrap();
        let inserts = meter.take().write_units;
        things.update_many(Query::default(), touch()).await.unwrap();
        let updates = meter.take().write_units;

        let transaction = store.begin();
        things.clone().within(&transaction).insert_many(documents(150..300), true).await.unwrap();
        transaction.commit().await.unwrap();
        assert!(meter.take().write_units <= 4.0 * inserts, "{bytes}");
        let transaction = store.begin();
        things.clone().within(&transaction).update_many(matching("{state: 'old'}"), touch()).await.unwrap();
        transaction.commit().await.unwrap();
        assert!(meter.take().write_units <= 4.0 * updates, "{bytes}");
    }
}

#[tokio::test]
async fn many_separate_reads_cost_in_proportion_to_their_number() {
    let target = Target::planned(json!({"partition_key": ["_id"]})).await;
    let (store, things, meter) = target.open_metered().await;
    things.insert_many(numbered(0..600, ""), false).await.unwrap();
    let (transaction, mut units) = (store.begin(), Vec::new());
    for ids in [0..300, 300..600] {
        for id in ids {
            assert!(
                things
                    .clone()
                    .within(&transaction)
                    .find_one(matching(&format!("{{_id: {id}}}")))
                    .await
                    .unwrap()
                    .is_some()
            );
        }
        units.push(meter.take().read_units);
    }
    assert!(units[1] <= 600.0, "{units:?}");
}
