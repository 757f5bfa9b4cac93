//! All that a transaction sees is one state of the database, or it fails with a conflict.

use std::time::Duration;

use dynaport_local::{Conditions, Fault, Faults, Hold, Operation};
use dynaport_store::{Aggregation, Code, Collection, DocBuf, Namespace, Query, Result, Return, Store};
use futures::TryStreamExt;
use serde_json::json;
use tokio::time::sleep;

use super::{change, number, only, update};
use crate::support::{Target, code, count, doc, index, insert, matching};

const CONFLICT: Option<Code> = Some(Code::WriteConflict);
const FLAG: &str = r#"{"_id": "flag"}"#;
const BUMP: &str = r#"{"$inc": {"n": 1}}"#;

/// Keyed by `_id` alone, with a plain index on `tag` and a unique one on `seat`.
async fn things_with(documents: &[&str]) -> (Target, Store, Collection) {
    let target = Target::planned(json!({"partition_key": ["_id"]})).await;
    let (store, things) = target.open().await;
    index(&things, r#"{"key": {"tag": 1}}"#).await.unwrap();
    index(&things, r#"{"key": {"seat": 1}, "unique": true, "sparse": true}"#).await.unwrap();
    for document in documents {
        insert(&things, document).await.unwrap();
    }
    (target, store, things)
}

async fn find(collection: &Collection, filter: &str) -> Result<Vec<DocBuf>> {
    collection.find(matching(filter)).await?.try_collect().await
}

/// Reads what matches in each way that there is.
async fn read(way: usize, things: &Collection, filter: &str) -> Result<()> {
    let pipeline = async |stage: String| {
        things
            .aggregate(Aggregation::new([doc(r#"{"$match": {"_id": "other"}}"#), doc(&stage)]))
            .await?
            .try_collect::<Vec<_>>()
            .await
    };
    match way {
        0 => find(things, filter).await.map(drop),
        1 => things.find_one(matching(filter)).await.map(drop),
        2 => things.count(matching(filter)).await.map(drop),
        3 => things.distinct("n", matching(filter)).await.map(drop),
        4 => update(things, filter, BUMP).await.map(drop),
        5 => things.update_many(matching(filter), change(BUMP)).await.map(drop),
        6 => things.delete_many(matching(filter)).await.map(drop),
        7 => things.find_and_update(matching(filter), change(BUMP), Return::After).await.map(drop),
        _ => {
            let stage = format!("{{$lookup: {{from: 'things', pipeline: [{{$match: {filter}}}], as: 'j'}}}}");
            pipeline(stage).await.map(drop)
        }
    }
}

#[tokio::test]
async fn an_absence_is_validated_however_it_was_read() {
    let (_target, store, things) = things_with(&[FLAG, r#"{"_id": "other"}"#]).await;
    let phantom = r#"{"_id": 1, "tag": 1, "seat": 1, "plain": 1}"#;
    for filter in [r#"{"_id": 1}"#, r#"{"tag": 1}"#, r#"{"seat": 1}"#, r#"{"plain": 1}"#] {
        for way in 0..9 {
            let inside = things.clone().within(&store.begin());
            read(way, &inside, filter).await.unwrap();
            insert(&things, phantom).await.unwrap();
            update(&things, FLAG, BUMP).await.unwrap();
            assert_eq!(code(find(&inside, FLAG).await), CONFLICT, "{filter} read in way {way}");
            things.delete_one(matching(r#"{"_id": 1}"#)).await.unwrap();
        }
    }
}

#[tokio::test]
async fn a_miss_after_a_change_is_a_conflict() {
    let (_target, store, things) = things_with(&[r#"{"_id": 1, "n": 0}"#, r#"{"_id": "other"}"#]).await;
    for way in 0..9 {
        let inside = things.clone().within(&store.begin());
        let seen = number(&only(&inside, r#"{"_id": 1}"#).await, "n");
        update(&things, r#"{"_id": 1}"#, BUMP).await.unwrap();
        assert_eq!(code(read(way, &inside, &format!("{{_id: 1, n: {seen}}}")).await), CONFLICT, "way {way}");
    }
}

#[tokio::test]
async fn writes_that_a_transaction_would_not_see_do_not_disturb_it() {
    let (_target, store, things) = things_with(&[FLAG, r#"{"_id": 1, "plain": 1}"#, r#"{"_id": 2}"#]).await;
    let transaction = store.begin();
    let inside = things.clone().within(&transaction);
    for filter in [r#"{"plain": 1}"#, r#"{"_id": 2, "plain": 1}"#, r#"{"seat": 5}"#, FLAG] {
        find(&inside, filter).await.unwrap();
        update(&things, r#"{"_id": 2}"#, BUMP).await.unwrap();
        insert(&things, "{}").await.unwrap();
    }
    update(&inside, FLAG, BUMP).await.unwrap();
    transaction.commit().await.unwrap();
}

#[tokio::test]
async fn the_first_of_an_order_is_a_range() {
    let (_target, store, things) = things_with(&[FLAG, r#"{"_id": 5, "tag": 5}"#]).await;
    for (tag, expected) in [(9, None), (1, CONFLICT)] {
        let inside = things.clone().within(&store.begin());
        inside.find_one(matching(r#"{"tag": {"$gt": 0}}"#).sorted(doc(r#"{"tag": 1}"#))).await.unwrap();
        insert(&things, &format!("{{tag: {tag}}}")).await.unwrap();
        assert_eq!(code(find(&inside, FLAG).await), expected);
    }
}

#[tokio::test]
async fn a_sorted_read_goes_on_past_what_the_transaction_has_deleted() {
    let (_target, store, things) = things_with(&["{_id: 1, n: 1}", "{_id: 2, n: 2}", "{_id: 3, n: 3}"]).await;
    let transaction = store.begin();
    let inside = things.clone().within(&transaction);
    for expected in 1..=3 {
        let taken = inside.find_and_delete(Query::default().sorted(doc("{n: 1}"))).await.unwrap();
        assert_eq!(number(&taken.unwrap(), "n"), expected);
    }
    transaction.commit().await.unwrap();
}

#[tokio::test]
async fn a_value_that_was_taken_after_the_snapshot_is_a_conflict_and_no_duplicate() {
    let (_target, store, things) = things_with(&[]).await;
    for taken in [r#"{"_id": 1}"#, r#"{"seat": 1}"#] {
        let inside = things.clone().within(&store.begin());
        assert_eq!(count(&inside, taken).await, 0);
        insert(&things, taken).await.unwrap();
        assert_eq!(code(insert(&inside, taken).await), CONFLICT);
        assert_eq!(
            code(insert(&things.clone().within(&store.begin()), taken).await),
            Some(Code::DuplicateKey)
        );
    }
}

#[tokio::test]
async fn a_collection_that_was_absent_or_is_gone_is_validated_too() {
    let (_target, store, things) = things_with(&[FLAG]).await;
    let later = store.collection(Namespace::new("shop", "later"));
    let transaction = store.begin();
    assert_eq!(later.clone().within(&transaction).delete_many(Query::default()).await.unwrap(), 0);
    insert(&later, "{}").await.unwrap();
    assert_eq!(code(find(&things.clone().within(&transaction), FLAG).await), CONFLICT);

    let transaction = store.begin();
    only(&later.clone().within(&transaction), "{}").await;
    store.rename(later.namespace(), &Namespace::new("shop", "renamed"), false).await.unwrap();
    assert_eq!(code(find(&things.within(&transaction), FLAG).await), CONFLICT);
}

/// Runs the statement, with `meanwhile` just before its first request of this kind lands.
async fn interrupted<T>(
    target: &Target,
    operation: Operation,
    statement: impl Future<Output = T>,
    meanwhile: impl Future<Output = ()>,
) -> T {
    let hold = Hold::default();
    let faults = Faults::default().on(operation, 1, Fault::Hold(hold.clone()));
    target.local.set_faults(faults.in_table("shop.things"));
    let rival = async {
        hold.wait_for(1).await;
        meanwhile.await;
        hold.release().await;
    };
    tokio::join!(statement, rival).0
}

#[tokio::test]
async fn a_document_that_comes_and_goes_between_reads_hides_nothing() {
    let (target, store, things) = things_with(&[FLAG]).await;
    let inside = things.clone().within(&store.begin());
    assert_eq!(count(&inside, r#"{"plain": 1}"#).await, 0);
    // The flag has this value only while the document exists.
    insert(&things, r#"{"_id": 1, "plain": 1}"#).await.unwrap();
    update(&things, FLAG, BUMP).await.unwrap();
    let undo = async {
        update(&things, FLAG, BUMP).await.unwrap();
        things.delete_one(matching(r#"{"_id": 1}"#)).await.unwrap();
    };
    assert_eq!(code(interrupted(&target, Operation::Scan, find(&inside, FLAG), undo).await), CONFLICT);
}

#[tokio::test]
async fn a_token_that_dodges_every_lookup_is_not_found_absent() {
    let [a, b] = [r#"{"_id": "a"}"#, r#"{"_id": "b"}"#];
    let (target, store, things) = things_with(&[b]).await;
    let pass = async |from, to| {
        insert(&things, to).await.unwrap();
        things.delete_one(matching(from)).await.unwrap();
    };
    let inside = things.clone().within(&store.begin());
    assert_eq!(count(&inside, a).await, 0);
    pass(b, a).await;
    let second = interrupted(&target, Operation::TransactGetItems, find(&inside, b), pass(a, b));
    assert_eq!(code(second.await), CONFLICT);
}

#[tokio::test]
async fn half_of_another_transaction_is_never_shown() {
    let (target, store, things) = things_with(&[]).await;
    let ids = [1, 2, 3, 4].map(|id| format!("{{_id: {id}}}"));
    things.insert_many(ids.iter().map(|id| doc(id)).collect(), true).await.unwrap();
    let slow = Conditions { transaction_time: Duration::from_secs(1), ..Conditions::default() };
    target.local.set_conditions(slow).unwrap();

    let writer = store.begin();
    things.clone().within(&writer).update_many(Query::default(), change(BUMP)).await.unwrap();
    let bumped = r#"{"_id": {"$in": [1, 2, 3, 4]}, "n": 1}"#;
    let reader = async {
        while count(&things, bumped).await == 0 {
            sleep(Duration::from_millis(5)).await;
        }
        let (by_keys, by_scan) =
            (things.clone().within(&store.begin()), things.clone().within(&store.begin()));
        let all = async {
            Ok(find(&by_scan, "{}").await?.iter().filter(|doc| doc.get("n").is_some()).count() as u64)
        };
        tokio::join!(by_keys.count(matching(bumped)), all)
    };
    let (committed, (by_keys, by_scan)) = tokio::join!(writer.commit(), reader);
    committed.unwrap();
    for seen in [by_keys, by_scan] {
        assert!(seen == Ok(4) || code(seen.clone()) == CONFLICT, "{seen:?}");
    }
}

#[tokio::test]
async fn a_commit_that_keeps_meeting_another_is_a_conflict() {
    let (target, store, things) = things_with(&[FLAG]).await;
    let [first, second] = [store.begin(), store.begin()];
    for transaction in [&first, &second] {
        update(&things.clone().within(transaction), FLAG, BUMP).await.unwrap();
    }
    let endless = Conditions { transaction_time: Duration::from_secs(3600), ..Conditions::default() };
    target.local.set_conditions(endless).unwrap();
    let commits = || target.local.counters().requests_of(Operation::TransactWriteItems);
    let before = commits();
    // Whichever comes first holds the item, and does not return.
    let loser = tokio::select! { outcome = first.commit() => outcome, outcome = second.commit() => outcome };
    assert_eq!((code(loser), commits() - before), (CONFLICT, 1 + 6));
}

#[tokio::test]
async fn reads_cost_no_writes_and_keyed_writes_no_validation() {
    let (target, store, things) = things_with(&[]).await;
    let ids = Vec::from_iter((0..120).map(|id| format!("{{_id: {id}}}")));
    things.insert_many(ids.iter().map(|id| doc(id)).collect(), false).await.unwrap();
    let sent = || target.local.counters().requests_of(Operation::TransactGetItems);
    // The catalog is read with it too.
    let before = sent();
    let validations = || sent() - before;

    let transaction = store.begin();
    for id in &ids[..50] {
        update(&things.clone().within(&transaction), id, BUMP).await.unwrap();
    }
    transaction.commit().await.unwrap();
    assert_eq!(validations(), 0);

    // One validation of two requests for all the lookups, and none for reading the same again.
    let inside = things.clone().within(&store.begin());
    let join = doc("{$lookup: {from: 'things', localField: '_id', foreignField: '_id', as: 'j'}}");
    let joined: Vec<_> =
        inside.aggregate(Aggregation::new([join])).await.unwrap().try_collect().await.unwrap();
    for id in &ids[..10] {
        only(&inside, id).await;
    }
    assert_eq!((joined.len(), validations()), (120, 2));

    let meter = std::sync::Arc::new(dynaport_dynamo::Meter::default());
    let dynamo = target.dynamo.metered(meter.clone());
    let store = Store::open(dynamo, Default::default(), Default::default()).await.unwrap();
    let transaction = store.begin();
    let inside = store.collection(things.namespace().clone()).within(&transaction);
    find(&inside, "{_id: {$in: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]}}").await.unwrap();
    update(&inside, &ids[0], BUMP).await.unwrap();
    meter.take();
    transaction.commit().await.unwrap();
    // A renewal of the lease may fall in between. Ten ConditionChecks would be 20 units.
    assert!((2.0..10.0).contains(&meter.take().write_units));
}

#[tokio::test]
async fn a_collection_is_created_by_the_commit() {
    let target = Target::empty().await;
    let (store, things) = target.open().await;
    for commits in [false, true] {
        let transaction = store.begin();
        let inside = things.clone().within(&transaction);
        inside.insert_many(vec![doc("{_id: 1}"), doc("{_id: 2}")], true).await.unwrap();
        inside.update_one(matching("{_id: 3}"), change(BUMP).or_insert()).await.unwrap();
        assert_eq!(inside.update_many(Query::default(), change(BUMP)).await.unwrap().modified, 3);
        assert_eq!(code(insert(&inside, "{_id: 1}").await), Some(Code::DuplicateKey));
        assert_eq!((count(&inside, "{n: 1}").await, store.collections("shop").await.unwrap().len()), (2, 0));
        if commits {
            transaction.commit().await.unwrap();
        }
    }
    assert_eq!(count(&things, "{}").await, 3);
}

#[tokio::test]
async fn a_cursor_sees_what_its_transaction_writes_ahead_of_it() {
    let (_target, store, things) = things_with(&["{_id: 1}", "{_id: 2}", "{_id: 3}", "{_id: 4}"]).await;
    let things = things.within(&store.begin());
    insert(&things, "{_id: 5}").await.unwrap();
    let query = Query { sort: doc("{_id: 1}"), ..matching("{done: null}") };
    let mut cursor = things.clone().in_batches(&dynaport_store::Batches::new(1)).find(query).await.unwrap();
    assert_eq!(cursor.try_next().await, Ok(Some(doc("{_id: 1}"))));

    update(&things, "{_id: 2}", BUMP).await.unwrap();
    update(&things, "{_id: 3}", "{$set: {done: true}}").await.unwrap();
    assert_eq!(things.delete_many(matching("{_id: {$in: [4, 5]}}")).await, Ok(2));
    assert_eq!(cursor.try_collect::<Vec<_>>().await, Ok(vec![doc("{_id: 2, n: 1}")]));
}

#[tokio::test]
async fn a_random_field_does_not_excuse_a_query_from_validation() {
    let (_target, store, things) = things_with(&["{_id: 1, tag: 'a'}", "{_id: 2}"]).await;
    let within = things.clone().within(&store.begin());
    let query = Query { projection: doc("{r: {$rand: {}}}"), ..matching("{tag: 'a'}") };
    assert_eq!(within.find(query).await.unwrap().try_collect::<Vec<_>>().await.unwrap().len(), 1);
    insert(&things, "{_id: 3, tag: 'a'}").await.unwrap();
    assert_eq!(code(find(&within, "{_id: 3}").await), CONFLICT);
}

#[tokio::test]
async fn pages_do_not_overlap_when_the_transaction_updates_each() {
    for sort in ["{}", "{tag: 1}"] {
        let documents = Vec::from_iter((0..6).map(|id| format!("{{_id: {id}, tag: 'a'}}")));
        let (_target, store, things) =
            things_with(&Vec::from_iter(documents.iter().map(String::as_str))).await;
        let things = things.within(&store.begin());
        for skip in [0, 2, 4] {
            let page = Query { sort: doc(sort), skip, ..Query::default().limited(2) };
            for found in super::all(&things, page).await {
                update(&things, &format!("{{_id: {}}}", number(&found, "_id")), BUMP).await.unwrap();
            }
        }
        assert_eq!(count(&things, "{n: 1}").await, 6, "{sort}");
    }
}
