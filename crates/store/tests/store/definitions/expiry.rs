//! Expired documents and orphaned parts.

use std::time::SystemTime;

use dynaport_catalog::{Expiry, ExpiryStream, Lifecycle, PendingScrub, StagedDocument, StagedParts};
use dynaport_dynamo::Write;
use dynaport_layout::side::Overflow;
use dynaport_layout::{Observed, Revision};
use dynaport_local::{Fault, Faults, Operation};
use dynaport_store::{Modification, Scans};
use serde_json::json;

use super::*;

const PAST: &str = r#"{"$date": "2001-01-01T00:00:00Z"}"#;
const FUTURE: &str = r#"{"$date": "2999-01-01T00:00:00Z"}"#;
const HOURLY: &str = r#"{"key": {"at": 1}, "name": "ttl", "expireAfterSeconds": 3600}"#;

fn seconds_ago(seconds: u64) -> String {
    format!(r#"{{"$date": {}}}"#, 1000 * (SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - seconds))
}

fn verified(lifecycle: &mut Lifecycle) {
    lifecycle.copy_mut().unwrap().expiry = Expiry::Swept;
}

/// Verified, with DynamoDB's TTL switched on.
async fn with_native_ttl() -> Target {
    let target = without_entries().await;
    target.transition(verified).await;
    target.dynamo.tables().start_expiry("shop.things").await.unwrap();
    target
}

/// A TTL index with no storage, as on a table that DynamoDB's TTL can serve.
async fn without_entries() -> Target {
    let definition = r#"{"key": {"at": 1}, "expireAfterSeconds": 3600}"#;
    Target::planned(json!({"partition_key": ["_id"], "index": [{"name": "ttl", "definition": definition, "storage": "none"}]})).await
}

#[tokio::test]
async fn the_sweeper_deletes_what_mongodb_would_through_the_index() {
    let target = Target::empty().await;
    let (store, things) = target.open().await;
    let mixed = format!("[{FUTURE}, {PAST}]");
    for (at, kind) in [(PAST, 1), (&mixed, 1), (PAST, 2), (FUTURE, 1), ("5", 1), (r#""2001""#, 1)] {
        insert(&things, &format!(r#"{{"at": {at}, "kind": {kind}}}"#)).await.unwrap();
    }
    index(&things, r#"{"key": {"at": 1}, "expireAfterSeconds": 0, "partialFilterExpression": {"kind": 1}}"#)
        .await
        .unwrap();
    assert_eq!(target.audit().await, 6);

    let scans = || target.local.counters().requests_of(dynaport_local::Operation::Scan);
    let before = scans();
    assert_eq!((store.remove_expired().await.unwrap(), scans()), (2, before));
    assert_eq!((count(&things, "{}").await, target.audit().await), (4, 3));
}

#[tokio::test]
async fn a_hidden_index_goes_on_expiring_documents_without_a_scan() {
    let target = Target::empty().await;
    let (store, things) = target.open().await;
    insert(&things, &format!(r#"{{"at": {PAST}}}"#)).await.unwrap();
    index(&things, r#"{"key": {"at": 1}, "expireAfterSeconds": 0, "hidden": true}"#).await.unwrap();
    let scans = || target.local.counters().requests_of(Operation::Scan);
    let before = scans();
    assert_eq!((store.remove_expired().await.unwrap(), scans()), (1, before));
}

#[tokio::test]
async fn nothing_expires_before_a_copy_is_verified_and_writable() {
    let target = without_entries().await;
    let (store, things) = target.open_with(Settings { scans: Scans::Deny, ..Settings::default() }).await;
    insert(&things, &format!(r#"{{"at": {PAST}}}"#)).await.unwrap();
    assert_eq!(store.remove_expired().await, Ok(0));
    target.transition(Lifecycle::follow).await;
    target.transition(verified).await;
    assert_eq!(store.remove_expired().await, Ok(0));
    target.transition(Lifecycle::unfollow).await;
    target.transition(Lifecycle::resume).await;
    assert_eq!(store.remove_expired().await, Ok(1));
}

#[tokio::test]
async fn dynamodbs_own_ttl_obeys_a_changed_index_and_yields_to_entries() {
    let target = with_native_ttl().await;
    let (store, things) = target.open().await;
    // One has only just expired, so that MongoDB may still have it. The other must not come back.
    insert(&things, &format!(r#"{{"at": {}}}"#, seconds_ago(3601))).await.unwrap();
    insert(&things, &format!(r#"{{"at": {}}}"#, seconds_ago(86_400))).await.unwrap();

    let longer = doc(r#"{"index": {"name": "ttl", "expireAfterSeconds": 999999}}"#);
    store.modify(things.namespace(), longer.as_doc()).await.unwrap();
    assert_eq!((target.local.delete_expired().await.unwrap(), target.audit().await), (0, 0));
    assert_eq!(count(&things, "{}").await, 1);
    drop_index(&things, "ttl").await;
    assert!(!target.dynamo.tables().is_expiring("shop.things").await.unwrap());
    assert_eq!(target.audit().await, 0);

    index(&things, HOURLY).await.unwrap();
    assert_eq!(target.local.delete_expired().await.unwrap(), 0);
    assert_eq!((store.remove_expired().await.unwrap(), target.audit().await), (1, 0));
}

#[tokio::test]
async fn a_date_that_is_long_past_still_expires() {
    let target = with_native_ttl().await;
    let (_, things) = target.open().await;
    for millis in [0, -1, i64::MIN] {
        insert(&things, &format!(r#"{{"at": {{"$date": {{"$numberLong": "{millis}"}}}}}}"#)).await.unwrap();
    }
    assert_eq!(target.local.delete_expired().await.unwrap(), 3);
}

#[tokio::test]
async fn a_document_that_dynamodb_has_yet_to_delete_counts_as_deleted() {
    let target = with_native_ttl().await;
    let (_, things) = target.open().await;
    for (id, at) in [(1, PAST), (2, PAST), (3, PAST), (4, FUTURE)] {
        insert(&things, &format!(r#"{{"_id": {id}, "at": {at}, "n": 0}}"#)).await.unwrap();
    }
    let (one, increment) =
        (|id| matching(&format!("{{_id: {id}}}")), Modification::new(doc("{$inc: {n: 1}}")));
    assert_eq!((count(&things, "{}").await, things.find_one(one(1)).await), (1, Ok(None)));
    assert_eq!(things.update_one(one(1), increment.clone()).await.unwrap().matched, 0);
    assert_eq!(things.delete_one(one(1)).await, Ok(0));

    insert(&things, "{_id: 2}").await.unwrap();
    things.update_one(one(3), increment.or_insert()).await.unwrap();
    assert_eq!(things.find_one(one(3)).await, Ok(Some(doc("{_id: 3, n: 1}"))));
    assert_eq!(code(insert(&things, "{_id: 4}").await), Some(Code::DuplicateKey));
}

#[tokio::test]
async fn an_index_is_built_though_dynamodbs_ttl_goes_on_and_expired_values_are_free() {
    let target = with_native_ttl().await;
    let (_, things) = target.open().await;
    for (u, at) in [(1, PAST), (1, FUTURE), (2, &seconds_ago(3601))] {
        insert(&things, &format!(r#"{{"u": {u}, "at": {at}}}"#)).await.unwrap();
    }
    index(&things, r#"{"key": {"u": 1}, "unique": true}"#).await.unwrap();
    assert!(target.catalog.get::<ExpiryStream>("shop.things").await.unwrap().is_some());
    assert_eq!(target.local.delete_expired().await.unwrap(), 1);
    insert(&things, r#"{"u": 2}"#).await.unwrap();
    assert_eq!(target.audit().await, 2);

    // A second TTL index is one for gateways to expire by.
    let too_soon = Fault::refuse("ValidationException", "Time to live has been modified multiple times");
    target.local.set_faults(Faults::default().on(Operation::UpdateTimeToLive, 1, too_soon));
    index(&things, r#"{"key": {"seen": 1}, "expireAfterSeconds": 1}"#).await.unwrap();
    assert_eq!(target.catalog.list::<PendingScrub>("ttl/").await.unwrap().len(), 1);
}

#[tokio::test]
async fn dynamodbs_own_ttl_is_off_once_a_change_stream_is_open() {
    let target = with_native_ttl().await;
    let (store, things) = target.open().await;
    let _stream = store.watch(things.namespace(), dynaport_store::WatchOptions::default()).await.unwrap();
    assert!(!target.dynamo.tables().is_expiring("shop.things").await.unwrap());
}

#[tokio::test]
async fn a_ttl_index_whose_build_fails_expires_nothing() {
    let planned = json!({"name": "ttl", "definition": r#"{"key": {"at": 1}}"#, "proposed": true, "storage": "lsi", "sort_key": ["at"]});
    let target =
        Target::planned(json!({"partition_key": ["u"], "sort_key": ["_id"], "index": [planned]})).await;
    target.transition(verified).await;
    let (_, things) = target.open().await;
    for _ in 0..2 {
        insert(&things, &format!(r#"{{"u": 1, "v": 1, "at": {PAST}}}"#)).await.unwrap();
    }
    let built = things.create_indexes(vec![doc(HOURLY), doc(r#"{"key": {"v": 1}, "unique": true}"#)]).await;
    assert_eq!((code(built), count(&things, "{}").await), (Some(Code::DuplicateKey), 2));
}

#[tokio::test]
async fn only_old_parts_that_nothing_points_to_are_collected_and_with_no_scan() {
    let target = Target::planned(json!({"partition_key": ["_id"]})).await;
    let plan = target.definition().await.plan;
    let (table, tables) = (Table::new(&plan).unwrap(), tables(&plan));
    let lately = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() - 900;
    for (id, at, name, has_item) in [
        (1, 1, "kept", true),
        (1, 1, "replaced", false),
        (2, 1, "deleted", false),
        (3, lately, "slow", false),
    ] {
        let large = doc(&format!(r#"{{"_id": {id}, "text": "{}"}}"#, "x".repeat(410_000)));
        let parts_id = format!("{at:x}-{name}");
        let stored =
            table.store_as(large.as_bytes(), &Revision::copied(Default::default()), Some(&parts_id)).unwrap();
        let staged = StagedDocument {
            table: tables.main.to_string(),
            owner: (stored.item.key.partition.clone(), None),
            parts: Overflow::of(&stored.item.to_item()).unwrap().unwrap(),
        };
        let staged = StagedParts { at, documents: vec![staged] };
        target.catalog.update(name, |_| Some(staged.clone())).await.unwrap();
        let parts = stored.parts.into_iter().map(|part| Write::put(&tables.side, part));
        let item = has_item.then(|| Write::put(&tables.main, stored.item));
        target.dynamo.write_all(&Vec::from_iter(parts.chain(item))).await.unwrap();
    }
    let (store, things) = target.open().await;
    target.local.set_faults(Faults::default().starting_at(
        Operation::Scan,
        1,
        Fault::refuse("AccessDeniedException", "no"),
    ));
    store.remove_orphans().await.unwrap();
    target.local.set_faults(Faults::default());
    assert_eq!(target.items(&tables.side).await.len(), 4);
    assert_eq!(target.catalog.list::<StagedParts>("").await.unwrap().len(), 1);
    assert_eq!(count(&things, r#"{"text": {"$exists": true}}"#).await, 1);
}

#[tokio::test]
async fn a_write_of_parts_leaves_a_record_only_if_it_fails_to_clean_up() {
    let target = Target::planned(json!({"partition_key": ["_id"]})).await;
    let (_store, things) = target.open().await;
    let staged = async || target.catalog.list::<StagedParts>("").await.unwrap().len();
    insert(&things, &format!("{{_id: 1, text: '{}'}}", "x".repeat(410_000))).await.unwrap();
    assert_eq!(staged().await, 0);
    target.local.set_faults(Faults::default().starting_at(
        Operation::BatchWriteItem,
        1,
        Fault::refuse("AccessDeniedException", "no"),
    ));
    assert_eq!((things.delete_one(matching("{_id: 1}")).await, staged().await), (Ok(1), 1));
}

/// Keyed by `token`, with an id map and an index on `user`, as after a verification.
async fn with_native_ttl_and_entries() -> Target {
    let index =
        |name, definition, storage| json!({"name": name, "definition": definition, "storage": storage});
    let mut by_user = index("user", r#"{"key": {"user": 1}}"#, "entries");
    by_user["partition_key"] = json!(["user"]);
    let ttl = index("ttl", r#"{"key": {"at": 1}, "expireAfterSeconds": 3600}"#, "none");
    let token = index("token", r#"{"key": {"token": 1}, "unique": true}"#, "key");
    let target = Target::planned(json!({"partition_key": ["token"], "index": [ttl, token, by_user]})).await;
    let mut definition = target.definition().await;
    definition.observed = Observed::of_empty(&definition.plan);
    verified(&mut definition.lifecycle);
    target.define(Some(definition)).await;
    ExpiryStream::start(&target.catalog, &target.dynamo, "shop.things").await.unwrap();
    target.dynamo.tables().start_expiry("shop.things").await.unwrap();
    target
}

fn session(id: usize, at: &str) -> String {
    format!(r#"{{"_id": {id}, "token": "t{id}", "user": "ann", "at": {at}}}"#)
}

#[tokio::test]
async fn the_entries_of_what_dynamodb_expires_go_too_unless_the_document_is_back() {
    let target = with_native_ttl_and_entries().await;
    let (store, things) = target.open().await;
    for (id, at) in [(1, PAST), (2, PAST), (3, PAST), (4, FUTURE)] {
        insert(&things, &session(id, at)).await.unwrap();
    }
    assert_eq!(target.local.delete_expired().await.unwrap(), 3);
    assert_eq!((count(&things, "{user: 'ann'}").await, count(&things, "{_id: 1}").await), (1, 0));
    // One comes back as it was, and another's `_id` is taken by a document with another key.
    insert(&things, &session(2, FUTURE)).await.unwrap();
    insert(&things, &session(3, FUTURE).replace("t3", "other")).await.unwrap();

    assert!(target.items("shop.things--side").await.len() > 2 * 3);
    assert_eq!((store.remove_expired().await, target.audit().await), (Ok(0), 2 * 3));
    assert_eq!(count(&things, "{user: 'ann'}").await, 3);
}

#[tokio::test]
async fn what_expired_while_the_stream_was_lost_is_left_to_a_scrub() {
    let target = with_native_ttl_and_entries().await;
    let (store, things) = target.open().await;
    insert(&things, &session(1, PAST)).await.unwrap();
    assert_eq!(target.local.delete_expired().await.unwrap(), 1);
    let trimmed = Fault::refuse("TrimmedDataAccessException", "beyond the trim horizon");
    target.local.set_faults(Faults::default().on(Operation::GetRecords, 1, trimmed));
    store.remove_expired().await.unwrap();
    assert!(target.catalog.get::<PendingScrub>("ttl/shop.things").await.unwrap().is_some());

    store.remove_expired().await.unwrap();
    assert_eq!(target.audit().await, 0);
}

#[tokio::test]
async fn a_session_is_renewed_by_one_request_and_its_time_of_expiry_follows_any_value() {
    let target = with_native_ttl_and_entries().await;
    let (_, things) = target.open().await;
    insert(&things, &session(1, &seconds_ago(10))).await.unwrap();
    let renew = async |at: &str| {
        let update = Modification::new(doc(&format!(r#"{{"$set": {{"at": {at}}}}}"#)));
        assert_eq!(things.update_one(matching("{token: 't1'}"), update).await.unwrap().modified, 1);
        target.audit().await;
    };
    renew(&seconds_ago(5)).await;
    let updates = || target.local.counters().requests_of(Operation::UpdateItem);
    let before = updates();
    renew(FUTURE).await;
    assert_eq!(updates(), before + 1);
    for at in ["null", FUTURE, &format!("[{FUTURE}]"), r#""text""#, PAST] {
        renew(at).await;
    }
    assert_eq!(target.local.delete_expired().await.unwrap(), 1);
}
