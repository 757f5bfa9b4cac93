//! Building and dropping indexes.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use dynaport_catalog::Phase;
use dynaport_layout::plan::IndexPlan;
use dynaport_local::{Fault, Faults, Hold, Operation};
use dynaport_store::Modification;
use futures::future::join_all;

use super::*;

const DOCUMENTS: u32 = 40;

/// Inserts, changes and deletes at random. Each document's `u` stays its own.
async fn churn(collection: &Collection, seed: u64, is_done: &AtomicBool) {
    let mut random = fastrand::Rng::with_seed(seed);
    while !is_done.load(Relaxed) {
        let (id, n) = (random.u32(..DOCUMENTS), random.u32(..5));
        let fields = format!(r#"{{"u": {}, "n": {n}, "tags": [{n}, {}]}}"#, 10 * id + n, random.u32(..5));
        let one = matching(&format!(r#"{{"_id": {id}}}"#));
        let upsert =
            |update: String| collection.update_one(one.clone(), Modification::new(doc(&update)).or_insert());
        let failure = match random.u32(..4) {
            0 => code(collection.delete_one(one.clone()).await),
            1 => code(upsert(format!(r#"{{"$inc": {{"unindexed": 1}}, "$setOnInsert": {fields}}}"#)).await),
            _ => code(upsert(format!(r#"{{"$set": {fields}}}"#)).await),
        };
        // After a lost reply, a rival's delete can leave no trace of whether the write was applied.
        assert!(matches!(failure, None | Some(Code::NetworkTimeout)), "{failure:?}");
        tokio::time::sleep(Duration::from_millis(2)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn entries_stay_right_under_writers_on_two_stores_and_faults() {
    for seed in dynaport_testkit::seeds() {
        let target = Target::empty().await;
        let (_, here) = target.open().await;
        for id in 0..DOCUMENTS {
            insert(&here, &format!(r#"{{"_id": {id}, "u": {}, "n": 3, "tags": [1, 2]}}"#, 10 * id))
                .await
                .unwrap();
        }
        let (_, there) = target.open().await;
        let faults = format!("throttle=0.05,unprocessed=0.2,error=0.02,lost=0.03,seed={seed}");
        target.local.set_faults(faults.parse().unwrap());

        let is_done = AtomicBool::new(false);
        let define = async {
            let indexes = [
                r#"{"key": {"u": 1}, "unique": true}"#,
                r#"{"key": {"tags": 1, "n": -1}}"#,
                r#"{"key": {"n": 1}, "name": "some", "partialFilterExpression": {"n": {"$gt": 2}}}"#,
            ];
            here.create_indexes(indexes.map(doc).into()).await.unwrap();
            drop_index(&there, "some").await;
            index(&here, r#"{"key": {"tags": 1}, "name": "some", "sparse": true}"#).await.unwrap();
            is_done.store(true, Relaxed);
        };
        tokio::join!(define, churn(&here, 2 * seed, &is_done), churn(&there, 2 * seed + 1, &is_done));

        target.local.set_faults(Faults::default());
        assert!(target.audit_allowing(true).await > DOCUMENTS as usize, "seed={seed}");
        assert_eq!(index_names(&there).await, ["_id_", "u_1", "tags_1_n_-1", "some"]);
    }
}

#[tokio::test]
async fn racing_identical_builds_all_succeed_and_a_repeat_costs_nothing() {
    let target = Target::empty().await;
    let ((_, here), (_, there)) = (target.open().await, target.open().await);
    let create = |collection| {
        Collection::create_indexes(collection, vec![doc(r#"{"key": {"a": 1}, "unique": true}"#)])
    };
    let replies = join_all([&here, &there, &here, &there].map(create)).await;
    let replies: Vec<_> = replies.into_iter().map(Result::unwrap).collect();
    assert_eq!(replies.iter().filter(|reply| reply.created_collection).count(), 1);
    assert_eq!(replies.iter().map(|reply| reply.after - reply.before).sum::<usize>(), 1);

    let before = target.local.counters();
    create(&here).await.unwrap();
    for operation in [Operation::TransactWriteItems, Operation::Scan, Operation::DescribeTable] {
        assert_eq!(target.local.counters().requests_of(operation), before.requests_of(operation));
    }
    insert(&here, r#"{"a": 1}"#).await.unwrap();
    assert_eq!(code(insert(&there, r#"{"a": 1.0}"#).await), Some(Code::DuplicateKey));
}

#[tokio::test]
async fn a_failed_build_leaves_nothing_and_can_be_tried_again() {
    let target = Target::empty().await;
    let (_, things) = target.open().await;
    for (id, name) in ["ann", "bob", "cy", "ANN"].iter().enumerate() {
        insert(&things, &format!(r#"{{"_id": {id}, "name": "{name}", "a": [1], "b": [2]}}"#)).await.unwrap();
    }
    let unique = r#"{"key": {"name": 1}, "unique": true, "collation": {"locale": "en", "strength": 2}}"#;
    let error = things.create_indexes(vec![doc(r#"{"key": {"a": 1}}"#), doc(unique)]).await.unwrap_err();
    assert_eq!(error.code, Code::DuplicateKey);
    assert_eq!(error.details.unwrap().get("keyPattern"), Some(doc(r#"{"name": 1}"#).as_doc().into()));
    assert_eq!(
        code(index(&things, r#"{"key": {"a": 1, "b": 1}}"#).await),
        Some(Code::CannotIndexParallelArrays)
    );
    assert_eq!((index_names(&things).await, target.audit().await), (vec!["_id_".into()], 0));

    things.delete_one(matching(r#"{"_id": 3}"#)).await.unwrap();
    index(&things, unique).await.unwrap();
    assert_eq!(target.audit().await, 3);
}

#[tokio::test]
async fn dropping_an_index_spares_those_whose_names_begin_alike() {
    let target = Target::empty().await;
    let (_, things) = target.open().await;
    insert(&things, &format!(r#"{{"a": 1, "b": 2, "c": {:?}}}"#, Vec::from_iter(0..150))).await.unwrap();
    for (field, name) in [("a", "x"), ("b", "x#1"), ("c", "xy")] {
        index(&things, &format!(r#"{{"key": {{"{field}": 1}}, "name": "{name}"}}"#)).await.unwrap();
    }
    drop_index(&things, "x").await;
    assert_eq!(target.audit().await, 151);
}

#[tokio::test]
async fn a_dropped_index_is_out_of_force_before_its_entries_are_gone() {
    let (target, hold) = (Target::empty().await, Hold::default());
    let ((_, here), (_, there)) = (target.open().await, target.open().await);
    insert(&here, r#"{"u": 1}"#).await.unwrap();
    index(&here, r#"{"key": {"u": 1}, "unique": true}"#).await.unwrap();
    target.local.set_faults(Faults::default().on(Operation::BatchWriteItem, 1, Fault::Hold(hold.clone())));
    drop_index(&here, "u_1").await;
    hold.wait_for(1).await;
    insert(&there, r#"{"u": 1}"#).await.unwrap();
    assert_eq!(index_names(&there).await, ["_id_"]);

    hold.release().await;
    index(&there, r#"{"key": {"u": 1}}"#).await.unwrap();
    assert_eq!(target.audit().await, 2);
}

#[tokio::test]
async fn another_store_finishes_whatever_a_killed_one_began() {
    let on = |field| {
        IndexPlan::unplaced(format!("{field}_1"), format!(r#"{{"key": {{"{field}": 1}}}}"#).parse().unwrap())
            .placed_by_default()
    };
    // The phase that was reached, whether `a_1` is still in the plan, and the entries that there should be.
    let cases = [
        (Phase::Opening, true, 1),
        (Phase::Announcing { indexes: vec![on("a"), on("b")] }, true, 2),
        (Phase::Building { indexes: vec![on("a"), on("b")] }, true, 2),
        (Phase::Retiring { indexes: vec![on("a")] }, false, 0),
        (Phase::Clearing { indexes: vec![on("a")], were_ready: false }, false, 0),
        (Phase::Dropping, false, 0),
    ];
    for (phase, keeps_index, entries) in cases {
        let target = Target::empty().await;
        let (killed, things) = target.open().await;
        index(&things, r#"{"key": {"a": 1}}"#).await.unwrap();
        insert(&things, r#"{"a": 1, "b": 2}"#).await.unwrap();
        killed.close().await;
        let mut left = target.definition().await;
        left.plan.indexes.retain(|_| keeps_index);
        target.define(Some(left.with_phase(phase.clone()))).await;

        let (_heir, things) = target.open().await;
        while !target.definition().await.is_at_rest() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(target.audit().await, entries, "{phase:?}");
        assert_eq!(count(&things, "{}").await, u64::from(phase != Phase::Dropping));
    }
}

#[tokio::test]
async fn of_a_duplicate_and_parallel_arrays_the_fault_in_the_older_index_is_reported() {
    let target = Target::empty().await;
    let (_, things) = target.open().await;
    index(&things, r#"{"key": {"older": 1}, "unique": true}"#).await.unwrap();
    index(&things, r#"{"key": {"a": 1, "b": 1}}"#).await.unwrap();
    index(&things, r#"{"key": {"newer": 1}, "unique": true}"#).await.unwrap();
    insert(&things, r#"{"_id": 1, "older": 1, "newer": 1}"#).await.unwrap();
    insert(&things, r#"{"_id": 2, "older": 2, "newer": 2}"#).await.unwrap();

    let arrays = r#""a": [1], "b": [2]"#;
    let inserted = async |fields| code(insert(&things, &format!("{{{fields}, {arrays}}}")).await);
    assert_eq!(inserted(r#""_id": 1"#).await, Some(Code::DuplicateKey));
    assert_eq!(inserted(r#""older": 1"#).await, Some(Code::DuplicateKey));
    assert_eq!(inserted(r#""newer": 1"#).await, Some(Code::CannotIndexParallelArrays));
    let updated = async |older: u8| {
        let update = Modification::new(doc(&format!(r#"{{"$set": {{"older": {older}, {arrays}}}}}"#)));
        code(things.update_one(matching(r#"{"_id": 2}"#), update).await)
    };
    assert_eq!(updated(1).await, Some(Code::DuplicateKey));
    assert_eq!(updated(2).await, Some(Code::CannotIndexParallelArrays));
    assert_eq!(target.audit().await, 6);
}

#[tokio::test]
async fn parallel_arrays_are_no_duplicate_of_a_later_document_in_their_batch() {
    let target = Target::empty().await;
    let (_, things) = target.open().await;
    index(&things, r#"{"key": {"a": 1, "b": 1}}"#).await.unwrap();
    let pairs = (0..20).flat_map(|id| [format!("{{_id: {id}, a: [1], b: [2]}}"), format!("{{_id: {id}}}")]);
    let inserted = things.insert_many(pairs.map(|text| doc(&text)).collect(), false).await.unwrap();
    assert_eq!(inserted.count, 20);
    let codes = Vec::from_iter(inserted.failures.iter().map(|(_, error)| error.code));
    assert_eq!(codes, [Code::CannotIndexParallelArrays; 20]);
}

#[tokio::test]
async fn a_store_that_has_not_heard_of_an_index_leaves_no_entry_behind() {
    let target = Target::empty().await;
    let (_, here) = target.open().await;
    insert(&here, r#"{"_id": "first"}"#).await.unwrap();
    let (_, there) = target.open().await;
    // Past its first look at the catalog, so that the next is some way off.
    tokio::time::sleep(Duration::from_millis(100)).await;
    let is_done = AtomicBool::new(false);
    let define = async {
        index(&here, r#"{"key": {"u": 1}, "unique": true}"#).await.unwrap();
        is_done.store(true, Relaxed);
    };
    let come_and_go = async {
        for id in (0..).take_while(|_| !is_done.load(Relaxed)) {
            insert(&here, &format!(r#"{{"_id": {id}, "u": {id}}}"#)).await.unwrap();
            assert_eq!(there.delete_one(matching(&format!(r#"{{"_id": {id}}}"#))).await.unwrap(), 1);
        }
    };
    tokio::join!(define, come_and_go);
    assert_eq!(target.audit().await, 1);
}
