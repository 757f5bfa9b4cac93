//! The read cache: what it may answer, for how long, and in how much memory.

use std::time::Duration;

use dynaport_store::{Aggregation, CacheLimits, Collection, Query, Settings, Store};
use futures::TryStreamExt;

use super::{all, ids, update};
use crate::support::{Target, doc, insert, matching};

const BYTES: u64 = 256 * 1024;
const HOUR: Duration = Duration::from_secs(3600);

async fn cached(age: Duration) -> (Store, Collection) {
    let cache = Some(CacheLimits { bytes: BYTES, age });
    let (store, things) =
        Target::empty().await.open_with(Settings { cache, allow_drop: true, ..Settings::default() }).await;
    for (id, name) in ["b", "A", "a", "c"].into_iter().enumerate() {
        insert(&things, &format!("{{_id: {id}, name: '{name}', n: 0}}")).await.unwrap();
    }
    (store, things)
}

fn lagging(query: Query) -> Query {
    Query { accepts_lag: true, ..query }
}

fn hits(store: &Store) -> u64 {
    store.cache_use().unwrap().hits
}

#[tokio::test]
async fn queries_that_differ_in_any_member_keep_their_own_answers() {
    let (store, things) = cached(HOUR).await;
    let by_variable =
        |name| Query { variables: doc(name), ..matching("{$expr: {$eq: ['$name', '$$name']}}") };
    let queries = [
        matching("{}"),
        matching("{}").limited(2),
        Query { skip: 1, ..matching("{}") },
        matching("{}").sorted(doc("{name: -1}")),
        matching("{}").projected(doc("{name: 1}")),
        matching("{name: 'a'}"),
        matching("{name: 'absent'}"),
        by_variable("{name: 'b'}"),
        by_variable("{name: 'c'}"),
    ];
    for query in queries.iter().chain(&queries) {
        assert_eq!(
            all(&things, lagging(query.clone())).await,
            all(&things, query.clone()).await,
            "{query:?}"
        );
    }
    assert_eq!(hits(&store), queries.len() as u64);

    let any_case = Query { collation: Some(doc("{locale: 'en', strength: 1}")), ..matching("{name: 'a'}") };
    assert_eq!(all(&things, lagging(any_case)).await.len(), 2);
    for _ in 0..2 {
        assert_eq!(things.count(lagging(matching("{}"))).await.unwrap(), 4);
        assert_eq!(things.distinct("name", lagging(matching("{}"))).await.unwrap().len(), 4);
        assert_eq!(things.distinct("n", lagging(matching("{}"))).await.unwrap().len(), 1);
    }
    assert_eq!(hits(&store), queries.len() as u64 + 3);
}

#[tokio::test]
async fn an_answer_outlasts_a_write_but_not_its_age_or_a_drop() {
    let age = Duration::from_millis(50);
    let query = || lagging(matching("{n: 0}"));
    let (_store, things) = cached(age).await;
    all(&things, query()).await;
    update(&things, "{_id: 0}", "{$inc: {n: 1}}").await.unwrap();
    tokio::time::sleep(age).await;
    assert_eq!(all(&things, query()).await.len(), 3);

    let (store, things) = cached(HOUR).await;
    all(&things, query()).await;
    update(&things, "{_id: 0}", "{$inc: {n: 1}}").await.unwrap();
    assert_eq!(all(&things, query()).await.len(), 4);
    assert_eq!(all(&things.clone().within(&store.begin()), query()).await.len(), 3);
    assert_eq!(things.delete_many(query()).await.unwrap(), 3);
    store.drop(things.namespace()).await.unwrap();
    assert_eq!(all(&things, query()).await, []);
}

#[tokio::test]
async fn answers_that_are_random_or_unfinished_are_not_kept() {
    let (store, things) = cached(HOUR).await;
    for _ in 0..2 {
        all(&things, lagging(matching("{$expr: {$lt: [{$rand: {}}, 0.5]}}"))).await;
        things.find(lagging(matching("{}"))).await.unwrap().try_next().await.unwrap();
    }
    assert_eq!(hits(&store), 0);

    let pipeline = Aggregation {
        accepts_lag: true,
        ..Aggregation::new([doc("{$match: {n: 0}}"), doc("{$set: {m: {$add: ['$n', 1]}}}")])
    };
    for _ in 0..2 {
        let found: Vec<_> = things.aggregate(pipeline.clone()).await.unwrap().try_collect().await.unwrap();
        assert_eq!(found.len(), 4);
    }
    assert_eq!(hits(&store), 1);
}

#[tokio::test]
async fn it_stays_within_its_size() {
    let (store, things) = cached(HOUR).await;
    insert(&things, &format!("{{_id: 'large', text: '{}'}}", "x".repeat(4000))).await.unwrap();
    for limit in 1..=200 {
        all(&things, lagging(matching("{_id: 'large'}").limited(limit))).await;
    }
    assert!((BYTES / 4..=BYTES).contains(&store.cache_use().unwrap().bytes));
}

#[tokio::test]
async fn a_hinted_order_is_not_taken_for_a_sort_by_the_same_fields() {
    let (_store, things) = cached(HOUR).await;
    insert(&things, "{_id: -1}").await.unwrap();
    let natural = Query { hint: Some(doc("{$natural: 1}").into()), ..matching("{}") };
    assert_eq!(ids(&all(&things, lagging(natural.clone().sorted(doc("{_id: 1}")))).await)[0], -1);
    assert_eq!(ids(&all(&things, lagging(natural)).await)[4], -1);
}
