//! Two stores race on one target. Contention never reaches a caller.

use std::collections::BTreeSet;
use std::time::Duration;

use dynaport_local::Conditions;
use dynaport_store::{Code, Collection, Return};
use futures::future::join_all;

use super::{all, change, jobs, number, only, posts, update, with_posts};
use crate::support::{Target, code, count, doc, index, insert, matching};

const RIVALS: usize = 8;
const UNIQUE_EMAIL: &str = r#"{"key": {"email": 1}, "name": "email", "unique": true}"#;

/// Runs rivals on two stores. With latency, each has read before any writes.
async fn race<T>(target: &Target, rival: impl AsyncFn(&Collection, usize) -> T) -> Vec<T> {
    let stores = [target.open().await, target.open().await];
    target
        .local
        .set_conditions(Conditions { latency: Duration::from_millis(2), ..Conditions::default() })
        .unwrap();
    join_all((0..RIVALS).map(|number| rival(&stores[number % 2].1, number))).await
}

#[tokio::test]
async fn no_update_is_lost_between_the_fast_path_and_the_general_one() {
    let target = Target::empty().await;
    let (_store, things) = target.open().await;
    insert(&things, r#"{"_id": 1, "n": 0, "log": []}"#).await.unwrap();
    race(&target, async |things, rival| {
        let edit = [r#"{"$inc": {"n": 1}}"#, r#"{"$inc": {"n": 1}, "$push": {"log": 1}}"#][rival / 2 % 2];
        for _ in 0..10 {
            assert_eq!(update(things, r#"{"_id": 1}"#, edit).await.unwrap().modified, 1);
        }
    })
    .await;
    assert_eq!(number(&only(&things, r#"{"log": {"$size": 40}}"#).await, "n"), 80);
}

#[tokio::test]
async fn racing_upserts_on_one_unique_key_all_succeed() {
    let target = Target::empty().await;
    let (_store, things) = target.open().await;
    index(&things, UNIQUE_EMAIL).await.unwrap();
    let upserted = race(&target, async |things, _| {
        let visit = change(r#"{"$inc": {"n": 1}}"#).or_insert();
        things.update_one(matching(r#"{"email": "a"}"#), visit).await.unwrap().upserted
    })
    .await;
    assert_eq!(upserted.iter().flatten().count(), 1);
    assert_eq!((number(&only(&things, "{}").await, "n"), target.audit().await), (RIVALS as i32, 1));
}

#[tokio::test]
async fn one_of_many_gets_a_unique_value() {
    let target = Target::empty().await;
    let (_store, things) = target.open().await;
    index(&things, UNIQUE_EMAIL).await.unwrap();
    let codes = race(&target, async |things, rival| {
        insert(things, &format!(r#"{{"_id": {rival}, "email": {rival}}}"#)).await.unwrap();
        code(update(things, &format!(r#"{{"_id": {rival}}}"#), r#"{"$set": {"email": "wanted"}}"#).await)
    })
    .await;
    assert_eq!(Vec::from_iter(codes.into_iter().flatten()), [Code::DuplicateKey; RIVALS - 1]);
    assert_eq!((count(&things, r#"{"email": "wanted"}"#).await, target.audit().await), (1, RIVALS));
}

#[tokio::test]
async fn each_due_job_is_claimed_once_and_the_earliest_first() {
    let in_entries = Target::empty().await;
    index(&in_entries.open().await.1, r#"{"key": {"site": 1, "due": 1}, "name": "due"}"#).await.unwrap();
    for target in [jobs().await, in_entries] {
        let (_store, jobs) = target.open().await;
        for job in 0..50 {
            insert(&jobs, &format!(r#"{{"site": "a", "owner": "o", "name": {job}, "due": {job}}}"#))
                .await
                .unwrap();
        }
        let claims = race(&target, async |jobs, _| {
            let due = matching(r#"{"site": "a", "due": {"$lt": 40}}"#).sorted(doc(r#"{"due": 1}"#));
            let claim =
                || jobs.find_and_update(due.clone(), change(r#"{"$set": {"due": 99}}"#), Return::Before);
            let mut claimed = Vec::new();
            while let Some(job) = claim().await.unwrap().document {
                claimed.push(number(&job, "due"));
            }
            claimed
        })
        .await;
        assert!(claims.iter().all(|claimed| claimed.is_sorted()));
        assert_eq!((claims.concat().len(), BTreeSet::from_iter(claims.concat())), (40, (0..40).collect()));
        target.audit().await;
    }
}

#[tokio::test]
async fn a_reader_sees_each_document_once_while_writers_move_it_in_the_index() {
    let target = Target::empty().await;
    let (_store, things) = target.open().await;
    index(&things, r#"{"key": {"kind": 1, "rank": 1}, "name": "rank"}"#).await.unwrap();
    for id in 0..6 {
        insert(&things, &format!(r#"{{"_id": {id}, "kind": "a", "rank": {id}}}"#)).await.unwrap();
    }
    race(&target, async |things, rival| {
        for round in 1..10 {
            if rival < 6 {
                let moved = format!(r#"{{"$set": {{"rank": {}}}}}"#, round * 10 + rival);
                update(things, &format!(r#"{{"_id": {rival}}}"#), &moved).await.unwrap();
            } else {
                let found = all(things, matching(r#"{"kind": "a"}"#).sorted(doc(r#"{"rank": 1}"#))).await;
                let mut ids = Vec::from_iter(found.iter().map(|thing| number(thing, "_id")));
                ids.sort();
                assert_eq!(ids, [0, 1, 2, 3, 4, 5]);
                assert!(found.iter().map(|thing| number(thing, "rank")).is_sorted());
            }
        }
    })
    .await;
}

#[tokio::test]
async fn an_update_of_many_does_not_meet_a_document_again_where_it_put_it() {
    let target = jobs().await;
    let (_store, jobs) = target.open().await;
    let job = |name| doc(&format!(r#"{{"site": "a", "owner": "o", "name": {name}, "due": {name}}}"#));
    jobs.insert_many((0..150).map(job).collect(), false).await.unwrap();
    let later = change(r#"{"$inc": {"due": 1000, "name": 1000}}"#);
    let updated = jobs.update_many(matching(r#"{"site": "a", "due": {"$gte": 0}}"#), later).await.unwrap();
    assert_eq!((updated.modified, count(&jobs, r#"{"due": {"$gte": 1000, "$lt": 1150}}"#).await), (150, 150));
}

#[tokio::test]
async fn a_sorted_update_by_key_still_finds_its_document_after_a_lost_race() {
    let target = Target::empty().await;
    let (_store, things) = target.open().await;
    // A double is never added to in place, so each attempt there fails and feeds the general path.
    insert(&things, r#"{"_id": 1, "n": 0, "x": 0.5}"#).await.unwrap();
    race(&target, async |things, rival| {
        insert(things, &format!(r#"{{"_id": {}, "n": 0, "x": 0}}"#, rival + 2)).await.unwrap();
        let first = matching(r#"{"_id": 1}"#).sorted(doc(r#"{"n": 1}"#));
        let found = things.find_and_update(first, change(r#"{"$inc": {"n": 1, "x": 1}}"#), Return::After);
        assert!(found.await.unwrap().document.is_some());
    })
    .await;
    assert_eq!(number(&only(&things, r#"{"_id": 1}"#).await, "n"), RIVALS as i32);
}

#[tokio::test]
async fn an_update_starts_from_a_document_just_read_and_is_right_if_that_has_changed() {
    let target = posts().await;
    let (_store, other) = with_posts(&target, 1).await;
    let (_store, posts) = target.open().await;
    let reads = || target.local.counters().requests_of(dynaport_local::Operation::GetItem);
    // A slow moment, or a look at the catalog, can add a read.
    let mut fewest = u64::MAX;
    for _ in 0..10 {
        only(&posts, "{user: 0}").await;
        let before = reads();
        update(&posts, "{_id: 0}", "{$push: {seen: 1}}").await.unwrap();
        fewest = fewest.min(reads() - before);
    }
    assert_eq!(fewest, 0);

    // Each would be a no-op, fail, or lose the other's write, if it went by the document as last seen.
    for (theirs, ours) in [
        ("{$set: {seen: 'text'}}", "{$max: {seen: []}}"),
        ("{$set: {seen: 1}}", "{$mul: {seen: 2}}"),
        ("{$set: {seen: 5}}", "{$mul: {seen: 2}}"),
    ] {
        update(&other, "{_id: 0}", theirs).await.unwrap();
        assert_eq!(update(&posts, "{_id: 0}", ours).await.unwrap().modified, 1);
    }
    assert_eq!(number(&only(&other, "{_id: 0}").await, "seen"), 10);
}

/// DynamoDB commits a transaction's items one by one, in any order.
#[tokio::test]
async fn a_document_that_was_seen_inserted_or_moved_is_never_seen_as_before() {
    let target = posts().await;
    let (_store, writer) = with_posts(&target, 1).await;
    let (_store, reader) = target.open().await;
    target
        .local
        .set_conditions(Conditions { transaction_time: Duration::from_millis(150), ..Conditions::default() })
        .unwrap();
    for id in 1..=8 {
        let (by_id, old, new) =
            (format!("{{_id: {id}}}"), format!("{{user: 9, at: {id}}}"), format!("{{user: 9, at: -{id}}}"));
        let write = async {
            insert(&writer, &format!("{{_id: {id}, user: 9, at: {id}}}")).await.unwrap();
            update(&writer, &by_id, &format!("{{$set: {{at: -{id}}}}}")).await.unwrap();
        };
        let read = async {
            while all(&reader, matching(&old)).await.is_empty()
                && all(&reader, matching(&new)).await.is_empty()
            {}
            assert_eq!(all(&reader, matching(&by_id)).await.len(), 1);
            while all(&reader, matching(&new)).await.is_empty() {}
            let (left, found) = tokio::join!(all(&reader, matching(&old)), only(&reader, &by_id));
            assert_eq!((left.len(), number(&found, "at")), (0, -id));
        };
        tokio::join!(write, read);
    }
}
