//! `$out` replaces a collection whole, or not at all.

use dynaport_catalog::Phase;
use dynaport_local::{Fault, Faults, Hold, Operation};
use dynaport_store::{Aggregation, Code, Collection, Namespace, Query, Result, Store};

use super::{all, jobs};
use crate::support::{Target, code, count, doc, index, index_names, insert};

/// Writes `{_id: n, n: n % modulus}` to `things`, for each n below `count`.
async fn out(store: &Store, count: u32, modulus: u32) -> Result<()> {
    let stages = [
        format!("{{$documents: {{$map: {{input: {{$range: [0, {count}]}}, in: {{_id: '$$this'}}}}}}}}"),
        format!("{{$set: {{n: {{$mod: ['$_id', {modulus}]}}, name: '$_id'}}}}"),
        "{$out: 'things'}".into(),
    ];
    store
        .without_collection("shop")
        .aggregate(Aggregation::new(stages.iter().map(|stage| doc(stage))))
        .await
        .map(drop)
}

async fn with_old_document() -> (Target, Store, Collection) {
    let target = Target::empty().await;
    let (store, things) = target.open().await;
    index(&things, r#"{"key": {"n": 1}, "unique": true}"#).await.unwrap();
    insert(&things, r#"{"_id": "old"}"#).await.unwrap();
    (target, store, things)
}

/// Holds the second write to the staging collection's tables, which a first `$out` has shown the name of.
async fn hold_filling(target: &Target, store: &Store) -> Hold {
    let spare = target.definition().await.plan.table;
    out(store, 1, 9).await.unwrap();
    let hold = Hold::default();
    let faults = Faults::default().on(Operation::TransactWriteItems, 2, Fault::Hold(hold.clone()));
    target.local.set_faults(faults.in_table(&spare));
    hold
}

async fn staging_phases(target: &Target) -> Vec<Phase> {
    let definitions = target.catalog.definitions().await.unwrap().into_values();
    definitions.filter(|found| found.is_staging()).map(|found| found.phase().clone()).collect()
}

#[tokio::test]
async fn the_target_keeps_its_design_and_indexes_and_alternates_between_two_tables() {
    let target = jobs().await;
    let (store, things) = target.open().await;
    index(&things, r#"{"key": {"n": 1}}"#).await.unwrap();
    let (before, indexes) = (target.definition().await.plan, index_names(&things).await);
    for documents in [3, 0, 5, 4] {
        out(&store, documents, 9).await.unwrap();
        assert_eq!(
            (count(&things, "{}").await, target.audit().await),
            (documents.into(), documents as usize)
        );
    }
    assert_eq!((target.definition().await.plan, index_names(&things).await), (before, indexes));
    assert_eq!(staging_phases(&target).await, [Phase::Dropped]);
}

#[tokio::test]
async fn a_failure_leaves_the_old_documents_or_no_collection() {
    let (target, store, things) = with_old_document().await;
    assert_eq!(code(out(&store, 5, 3).await), Some(Code::DuplicateKey));
    assert_eq!(all(&things, Query::default()).await, [doc(r#"{"_id": "old"}"#)]);
    assert_eq!(staging_phases(&target).await, [Phase::Dropped]);

    let twice = [doc("{$documents: [{_id: 1}, {_id: 1}]}"), doc("{$out: 'fresh'}")];
    assert_eq!(
        code(store.without_collection("shop").aggregate(Aggregation::new(twice)).await),
        Some(Code::DuplicateKey)
    );
    assert_eq!(
        code(store.collection(Namespace::new("shop", "fresh")).indexes().await),
        Some(Code::NamespaceNotFound)
    );
    insert(&store.collection(Namespace::new("shop", "fresh")), "{}").await.unwrap();
    assert_eq!(target.items("shop.fresh").await.len(), 1);
}

#[tokio::test]
async fn nobody_sees_a_part_of_the_result_and_a_new_index_is_not_lost() {
    let (target, store, things) = with_old_document().await;
    let (hold, (other, theirs)) = (hold_filling(&target, &store).await, target.open().await);
    let meanwhile = async {
        hold.wait_for(1).await;
        assert_eq!((count(&theirs, "{}").await, other.collections("shop").await.unwrap().len()), (1, 1));
        assert_eq!(target.catalog.contents().await.unwrap().existing().count(), 1);
        let build = index(&theirs, r#"{"key": {"late": 1}}"#);
        let release = async {
            while target.definition().await.is_at_rest() && index_names(&theirs).await.len() == 2 {
                tokio::task::yield_now().await;
            }
            hold.release().await;
        };
        tokio::join!(build, release).0.unwrap();
    };
    let (outcome, ()) = tokio::join!(out(&store, 5, 9), meanwhile);
    assert_eq!((code(outcome), count(&things, "{}").await), (Some(Code::CommandFailed), 1));
}

#[tokio::test]
async fn what_a_dead_gateway_had_written_is_removed() {
    let (target, store, _) = with_old_document().await;
    let hold = hold_filling(&target, &store).await;
    let mut killed = Box::pin(out(&store, 5, 9));
    tokio::select! {
        outcome = &mut killed => panic!("{outcome:?}"),
        () = hold.wait_for(1) => {}
    }
    hold.release().await;
    // It is never polled again, nor dropped, and its lease ends.
    store.close().await;
    while !target.catalog.leases().gateways().await.unwrap().is_empty() {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }

    let (successor, things) = target.open().await;
    assert_eq!((count(&things, "{}").await, staging_phases(&target).await), (1, vec![Phase::Open]));
    out(&successor, 2, 9).await.unwrap();
    assert_eq!((count(&things, "{}").await, target.audit().await), (2, 2));
    assert_eq!(staging_phases(&target).await, [Phase::Dropped]);
}
