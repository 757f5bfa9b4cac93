//! Indexes that an application declares with no plan, and the kinds of entry.

use dynaport_local::{Fault, Faults, Hold, Operation};
use dynaport_store::Aggregation;

use super::*;
use crate::support::{count, index, insert};

/// `{user: 'u', tag, at}` with about 1 KB of padding, under indexes on `{user, at}`, `at` and `tag`.
async fn events(target: &Target, documents: i32) -> (Store, Collection) {
    let (store, events) = target.open().await;
    for key in ["{user: 1, at: -1}", "{at: 1}", "{tag: 1}"] {
        index(&events, &format!("{{key: {key}}}")).await.unwrap();
    }
    let event = |n| doc(&format!("{{user: 'u', tag: 't{}', at: {n}, pad: '{}'}}", n % 5, "x".repeat(900)));
    assert_eq!(events.insert_many((0..documents).map(event).collect(), true).await.unwrap().failures, []);
    (store, events)
}

fn sorted(filter: &str, sort: &str) -> Query {
    Query { sort: doc(sort), ..matching(filter) }.limited(10)
}

#[tokio::test]
async fn a_read_costs_what_it_answers_however_many_documents_there_are() {
    let mut costs = Vec::new();
    for documents in [200, 1000] {
        let target = Target::empty().await;
        events(&target, documents).await.0.close().await;
        let (_store, events, meter) = target.open_metered().await;
        let mut units = Vec::new();
        meter.take();
        for (query, first) in [
            (sorted("{user: 'u'}", "{at: -1}"), documents - 1),
            (sorted("{}", "{at: -1}"), documents - 1),
            (sorted("{}", "{_id: -1}"), documents - 1),
            (matching("{user: 'u', at: {$gte: 20, $lt: 30}}"), 29),
            (matching("{at: {$lt: 10}}"), 0),
        ] {
            let found = all(&events, query).await;
            assert_eq!((found.len(), number(&found[0], "at")), (10, first));
            units.push(meter.take().read_units);
        }
        assert_eq!(events.distinct("tag", Query::default()).await.unwrap().len(), 5);
        units.push(meter.take().read_units);
        let stages = [doc("{$set: {z: 1}}"), doc("{$match: {at: 7}}")];
        let found = events.aggregate(Aggregation::new(stages.iter().map(DocBuf::as_doc))).await.unwrap();
        assert_eq!(found.try_collect::<Vec<_>>().await.unwrap().len(), 1);
        units.push(meter.take().read_units);
        costs.push(units);

        assert_eq!([count(&events, "{user: 'u'}").await, count(&events, "{}").await], [documents as u64; 2]);
        assert!(meter.take().read_units < f64::from(documents) / 6.0, "the counts read documents");
    }
    assert!(costs[0].iter().zip(&costs[1]).all(|(few, many)| *many < 1.5 * few && *many < 30.0), "{costs:?}");
}

#[tokio::test]
async fn a_document_may_have_more_entries_than_a_transaction_holds() {
    let target = Target::empty().await;
    let (_store, things) = target.open().await;
    index(&things, "{key: {words: 1}}").await.unwrap();
    let words = |range: std::ops::Range<i32>| format!("{:?}", Vec::from_iter(range));
    insert(&things, &format!("{{_id: 1, words: {}}}", words(0..300))).await.unwrap();
    update(&things, "{_id: 1}", &format!("{{$set: {{words: {}}}}}", words(200..500))).await.unwrap();
    for (word, expected) in [(0, 0), (250, 1), (499, 1)] {
        assert_eq!(count(&things, &format!("{{words: {word}}}")).await, expected);
    }
    assert_eq!(target.audit().await, 300);
    assert_eq!((things.delete_one(matching("{}")).await, target.audit().await), (Ok(1), 0));
}

async fn with_entries(kind: serde_json::Value) -> Target {
    let mut index = json!({"name": "a", "definition": "{key: {a: 1}}", "storage": "entries", "partition_key": ["a"], "sort_key": ["$natural"]});
    index.as_object_mut().unwrap().extend(kind.as_object().unwrap().clone());
    Target::planned(json!({"partition_key": ["_id"], "index": [index]})).await
}

#[tokio::test]
async fn a_value_that_goes_a_b_a_keeps_its_checked_entry_however_late_the_first_removal_lands() {
    let target = with_entries(json!({"checked": true})).await;
    let ((_first_store, first), (_second_store, second)) = (target.open().await, target.open().await);
    insert(&first, "{_id: 1, a: 'A'}").await.unwrap();
    let hold = Hold::default();
    target.local.set_faults(
        Faults::default()
            .on(Operation::DeleteItem, 1, Fault::Hold(hold.clone()))
            .in_table("shop.things--side"),
    );
    let to_b = tokio::spawn(async move { update(&first, "{_id: 1}", "{$set: {a: 'B'}}").await });
    hold.wait_for(1).await;
    assert_eq!([count(&second, "{a: 'A'}").await, count(&second, "{a: 'B'}").await], [0, 1]);

    update(&second, "{_id: 1}", "{$set: {a: 'A'}}").await.unwrap();
    hold.release().await;
    to_b.await.unwrap().unwrap();
    assert_eq!([count(&second, "{a: 'A'}").await, count(&second, "{a: 'B'}").await], [1, 0]);
    assert_eq!(target.audit().await, 1);
}

#[tokio::test]
async fn covering_entries_answer_alone_and_follow_the_fields_that_they_carry() {
    let target = with_entries(json!({"omit": ["body"]})).await;
    let (_store, things, meter) = target.open_metered().await;
    insert(&things, &format!("{{_id: 1, a: 1, title: 'old', body: '{}'}}", "x".repeat(100_000)))
        .await
        .unwrap();
    update(&things, "{_id: 1}", "{$set: {title: 'new'}}").await.unwrap();
    meter.take();
    let listed = all(&things, Query { projection: doc("{body: 0}"), ..matching("{a: 1}") }).await;
    assert_eq!(listed, [doc("{_id: 1, a: 1, title: 'new'}")]);
    assert!(meter.take().read_units < 10.0);
    assert!(only(&things, "{a: 1}").await.get("body").is_some());
}
