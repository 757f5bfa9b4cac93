//! Reads that other clients' writes come into the middle of.

use std::time::Duration;

use dynaport_dynamo::{Dynamo, StaleReads};
use dynaport_layout::names::Prefix;
use dynaport_local::{Conditions, Fault, Faults, Health, Hold, Operation, Regions};
use dynaport_store::{Batches, Code, Collection, Design, DocBuf, KeyPart, Query, Settings, Store};
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use super::{all, change, ids, number, posts, update, with_posts};
use crate::support::{Target, code, count, doc, drop_index, index, insert, matching, things};

/// Reads as a gateway's cursor does. `between` is given each batch before the next is asked for.
async fn in_batches(
    collection: &Collection,
    query: Query,
    size: usize,
    mut between: impl AsyncFnMut(&[DocBuf]),
) -> Vec<DocBuf> {
    let (batches, mut answer) = (Batches::new(size as u64), Vec::new());
    let mut documents = collection.clone().in_batches(&batches).find(query).await.unwrap();
    loop {
        let batch: Vec<_> = documents.by_ref().take(size).try_collect().await.unwrap();
        answer.extend_from_slice(&batch);
        if batch.len() < size {
            return answer;
        }
        between(&batch).await;
        batches.begin(size as u64, size as u64);
    }
}

fn sorted(mut ids: Vec<i32>) -> Vec<i32> {
    ids.sort_unstable();
    ids
}

/// Keyed by `_id` unless `keys` says otherwise, with one index on `user` and `at`.
async fn indexed(storage: &str, keys: &[&str]) -> Target {
    let mut index = json!({"name": "i", "definition": "{key: {user: 1, at: 1}}", "storage": storage,
        "partition_key": ["user"], "sort_key": ["at"]});
    if storage == "entries" {
        index["scalar"] = json!(["user", "at"]);
    }
    Target::planned(json!({"partition_key": keys[..1], "sort_key": keys[1..], "index": [index]})).await
}

/// Holds the first `count` such requests for the collection's own table until `meanwhile` is done.
async fn racing<T>(
    target: &Target,
    (operation, count): (Operation, u64),
    work: impl Future<Output = T>,
    meanwhile: impl Future<Output = ()>,
) -> T {
    let hold = Hold::default();
    let held = |faults: Faults, nth| faults.on(operation, nth, Fault::Hold(hold.clone()));
    target.local.set_faults((1..=count).fold(Faults::default(), held).in_table("shop.things"));
    let interfere = async {
        hold.wait_for(count as usize).await;
        meanwhile.await;
        hold.release().await;
    };
    tokio::join!(work, interfere).0
}

#[tokio::test]
async fn a_cursor_gives_a_document_once_though_its_key_moves() {
    let cases = [
        (posts().await, "{}", 60),
        (posts().await, "{user: 1}", 12),
        (indexed("entries", &["_id"]).await, "{user: 1}", 12),
        (indexed("lsi", &["user", "_id"]).await, "{user: 1, at: {$gte: 0}}", 12),
    ];
    for (target, filter, matches) in cases {
        with_posts(&target, 60).await;
        // Two `_id`s fit in memory, and the rest go to files.
        let (_store, posts) = target.open_with(Settings { sort_bytes: 512, ..Settings::default() }).await;
        let move_on = async |batch: &[DocBuf]| {
            for post in batch {
                assert!(number(post, "at") < 1000, "it came again");
                update(&posts, &format!("{{_id: {}}}", number(post, "_id")), "{$inc: {at: 1000}}")
                    .await
                    .unwrap();
            }
        };
        assert_eq!(in_batches(&posts, matching(filter), 5, move_on).await.len(), matches, "{filter}");
    }
}

#[tokio::test]
async fn a_cursor_does_not_lose_documents_that_move_to_keys_which_it_has_passed() {
    let target = posts().await;
    let ((_store, posts), (_other, elsewhere)) = (with_posts(&target, 40).await, target.open().await);
    let shuffle = async |_: &[DocBuf]| {
        elsewhere.update_many(Query::default(), change("{$inc: {at: -100, user: 1}}")).await.unwrap();
    };
    let found = in_batches(&posts, Query::default(), 7, shuffle).await;
    assert_eq!(sorted(ids(&found)), Vec::from_iter(0..40));
}

#[tokio::test]
async fn a_write_of_many_follows_a_document_that_moves_after_it_was_read() {
    let target = posts().await;
    let ((_store, posts), (_other, elsewhere)) = (with_posts(&target, 5).await, target.open().await);
    let marking = posts.update_many(matching("{user: 1}"), change("{$inc: {marks: 1}}"));
    let moving = async { drop(update(&elsewhere, "{_id: 1}", "{$set: {at: -5}}").await.unwrap()) };
    assert_eq!(racing(&target, (Operation::PutItem, 1), marking, moving).await.unwrap().modified, 1);
    assert_eq!(count(&posts, "{at: -5, marks: 1}").await, 1);
}

#[tokio::test]
async fn each_batch_sees_the_writes_before_it_on_every_kind_of_route() {
    let many_users = format!("{{user: {{$in: {:?}}}}}", Vec::from_iter(0..20));
    let listed = format!("{{_id: {{$in: {:?}}}}}", Vec::from_iter(0..30));
    let cases = [
        (Target::empty().await, "{}", "{}"),
        (Target::empty().await, &listed, "{}"),
        (posts().await, "{}", "{}"),
        (posts().await, &many_users, "{}"),
        (posts().await, &many_users, "{at: -1}"),
        (indexed("entries", &["_id"]).await, "{user: {$in: [1, 2]}}", "{at: 1}"),
        (indexed("lsi", &["user", "_id"]).await, "{user: 1}", "{at: -1}"),
    ];
    for (target, filter, sort) in cases {
        let ((_store, posts), query) = (with_posts(&target, 30).await, matching(filter).sorted(doc(sort)));
        let (mut expected, mut rounds) = (ids(&all(&posts, query.clone()).await), 0);
        let doomed = expected.remove(2);
        let write = async |_: &[DocBuf]| {
            rounds += 1;
            posts.delete_one(matching(&format!("{{_id: {doomed}}}"))).await.unwrap();
            if rounds == 1 {
                posts.update_many(Query::default(), change("{$set: {pad: 1}}")).await.unwrap();
            }
        };
        let found = in_batches(&posts, query, 2, write).await;
        assert_eq!(ids(&found), expected, "{filter} {sort}");
        assert!(found[2..].iter().all(|post| number(post, "pad") == 1), "{filter} {sort}");
    }
}

#[tokio::test]
async fn a_sorted_cursor_stays_in_order_when_documents_are_inserted_behind_it() {
    let (_store, posts) = with_posts(&Target::empty().await, 20).await;
    let insert_behind = async |batch: &[DocBuf]| {
        for post in &batch[..batch.len() - 1] {
            insert(&posts, &format!("{{_id: {}.5}}", number(post, "_id"))).await.unwrap();
        }
    };
    let found = in_batches(&posts, Query::default().sorted(doc("{_id: 1}")), 6, insert_behind).await;
    assert_eq!(ids(&found), Vec::from_iter(0..20));
}

#[tokio::test]
async fn reading_in_batches_costs_little_more_than_reading_at_once() {
    let by_id = Target::planned(json!({"partition_key": ["_id"]})).await;
    for (target, most) in [(by_id, 1.1), (Target::empty().await, 1.7)] {
        let (_store, posts, meter) = target.open_metered().await;
        let post = |n| doc(&format!("{{_id: {n}, pad: '{}'}}", "x".repeat(900)));
        posts.insert_many((0..1200).map(post).collect(), false).await.unwrap();
        meter.take();
        let whole = all(&posts, Query::default()).await;
        let at_once = meter.take().read_units;
        assert!(in_batches(&posts, Query::default(), 200, async |_| {}).await == whole);
        let batched = meter.take().read_units;
        assert!(batched <= most * at_once, "{batched} RCU against {at_once}");
    }
}

#[tokio::test]
async fn a_read_through_entries_finds_a_document_that_moves_before_its_item_is_fetched() {
    for (keys, sort, to) in [
        (&["_id"][..], "{}", "{at: -1}"),
        (&["_id"], "{at: 1}", "{at: -1}"),
        (&["_id"], "{at: 1}", "{at: 99}"),
        (&["_id"], "{at: -1}", "{user: 1}"),
        (&["at"], "{at: 1}", "{at: -1}"),
    ] {
        let target = indexed("entries", keys).await;
        let (_store, posts) = with_posts(&target, 20).await;
        let (filter, ranges) = if keys == ["at"] { ("{user: 2}", 1) } else { ("{user: {$in: [1, 2]}}", 2) };
        // Ranges that are merged have their items fetched together.
        let ranges = if sort == "{}" { ranges } else { 1 };
        let query = matching(filter).sorted(doc(sort));
        let moving = async { drop(update(&posts, "{_id: 12}", &format!("{{$set: {to}}}")).await.unwrap()) };
        let found =
            racing(&target, (Operation::BatchGetItem, ranges), all(&posts, query.clone()), moving).await;
        let (found, expected) = (ids(&found), ids(&all(&posts, query).await));
        assert!(expected.contains(&12));
        assert_eq!(sorted(found.clone()), sorted(expected.clone()), "{keys:?} {sort} {to}");
        assert!(sort == "{}" || found == expected, "{keys:?} {sort} {to}: {found:?}");
    }
}

#[tokio::test]
async fn a_get_by_id_never_misses_a_document_whose_move_has_half_committed() {
    let target = posts().await;
    let (_store, posts) = with_posts(&target, 1).await;
    let slow = Conditions { transaction_time: Duration::from_millis(40), ..Conditions::default() };
    target.local.set_conditions(slow).unwrap();
    let moving = async {
        for _ in 0..8 {
            update(&posts, "{_id: 0}", "{$inc: {at: 1}}").await.unwrap();
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let reading = async {
        loop {
            assert_eq!(all(&posts, matching("{_id: 0}")).await.len(), 1);
        }
    };
    tokio::select! {
        () = moving => {}
        () = reading => {}
    }
}

#[tokio::test]
async fn only_a_read_that_accepts_lag_goes_through_a_gsi() {
    let target = indexed("gsi", &["_id"]).await;
    let (_store, posts) = with_posts(&target, 10).await;
    let lagging = Conditions { index_lag: Duration::from_secs(3600), ..Conditions::default() };
    target.local.set_conditions(lagging).unwrap();
    insert(&posts, "{_id: 99, user: 1, at: 99}").await.unwrap();

    let query = matching("{user: 1}").sorted(doc("{at: -1}"));
    assert_eq!(ids(&all(&posts, Query { accepts_lag: true, ..query.clone() }).await), [6, 1]);
    assert_eq!(ids(&all(&posts, query).await), [99, 6, 1]);
    assert_eq!(posts.delete_many(Query { accepts_lag: true, ..matching("{user: 1}") }).await.unwrap(), 3);
}

#[tokio::test]
async fn a_cursor_fails_if_its_collection_or_index_is_dropped_and_made_again() {
    let (store, posts) = with_posts(&Target::empty().await, 10).await;
    index(&posts, "{key: {user: 1}, name: 'i'}").await.unwrap();
    let by_index = posts.find(matching("{user: 1}")).await.unwrap();
    drop_index(&posts, "i").await;
    index(&posts, "{key: {at: 1}, name: 'i'}").await.unwrap();
    assert_eq!(code(by_index.try_collect::<Vec<_>>().await), Some(Code::QueryPlanKilled));

    let mut cursors = Vec::new();
    for sort in ["{}", "{pad: 1}"] {
        let mut cursor = posts.find(Query::default().sorted(doc(sort))).await.unwrap();
        cursor.try_next().await.unwrap();
        cursors.push(cursor);
    }
    store.drop(&things()).await.unwrap();
    insert(&posts, "{_id: 50}").await.unwrap();
    for mut cursor in cursors {
        assert_eq!(code(cursor.try_next().await), Some(Code::QueryPlanKilled));
    }
}

#[tokio::test]
async fn a_cursor_fails_if_a_follower_removes_its_collection_and_adds_it_again() {
    let target = Target::planned(serde_json::json!({"partition_key": ["_id"]})).await;
    let (_store, posts) = with_posts(&target, 10).await;
    let mut cursor = posts.find(Query::default()).await.unwrap();
    cursor.try_next().await.unwrap();
    let definition = target.definition().await;
    target.define(None).await;
    target.define(Some(definition)).await;
    assert_eq!(code(cursor.try_next().await), Some(Code::QueryPlanKilled));
}

#[tokio::test]
async fn a_scan_fails_when_reads_change_region_and_a_query_goes_on() {
    let regions = Regions::in_memory(Duration::ZERO, 1).unwrap();
    let [east, west] = [(0, "east"), (1, "west")].map(|(region, name)| {
        Dynamo::embedded(&regions.connect(region)).named(name).with_lease_length(Duration::from_secs(2))
    });
    let dynamo = east.with_standby(west, &Prefix::default(), StaleReads::Serve).await.unwrap();
    let store = Store::open(dynamo, Prefix::default(), Settings::default()).await.unwrap();
    let (partition_key, sort_key) = (vec![KeyPart::field("user")], vec![KeyPart::field("_id")]);
    let design = Design { partition_key, sort_key, index_id: true, indexes: Vec::new() };
    let posts = store.create_designed(&things(), &design).await.unwrap();
    posts.insert_many((0..6).map(|n| doc(&format!("{{_id: {n}, user: 1}}"))).collect(), true).await.unwrap();
    while regions.backlog() > 0 {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }

    let posts = posts.in_batches(&Batches::new(1));
    let mut scan = posts.find(Query::default()).await.unwrap();
    let mut query = posts.find(matching("{user: 1}")).await.unwrap();
    assert!(scan.try_next().await.unwrap().is_some() && query.try_next().await.unwrap().is_some());
    regions.set_health(0, Health::Down);
    while store.routing().unwrap().reads_from != "west" {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(code(scan.try_collect::<Vec<_>>().await), Some(Code::QueryPlanKilled));
    assert_eq!(query.take(5).try_collect::<Vec<_>>().await.map(|rest| ids(&rest)), Ok(vec![1, 2, 3, 4, 5]));
}

#[tokio::test]
async fn a_later_batch_sees_writes_among_keys_that_were_cut() {
    let target = Target::empty().await;
    let (_store, things) = target.open().await;
    for n in 0..6 {
        insert(&things, &format!("{{_id: '{}{n}', n: {n}}}", "x".repeat(1500))).await.unwrap();
    }
    let batches = Batches::new(1);
    let by_id = Query { sort: doc("{_id: 1}"), ..Query::default() };
    let mut cursor = things.clone().in_batches(&batches).find(by_id).await.unwrap();
    assert_eq!(number(&cursor.try_next().await.unwrap().unwrap(), "n"), 0);

    things.delete_many(matching("{n: {$in: [1, 3, 5]}}")).await.unwrap();
    update(&things, "{n: 4}", "{$set: {n: 40}}").await.unwrap();
    batches.begin(10, 1);
    let rest: Vec<_> = cursor.map_ok(|found| number(&found, "n")).try_collect().await.unwrap();
    assert_eq!(rest, [2, 40]);
}
