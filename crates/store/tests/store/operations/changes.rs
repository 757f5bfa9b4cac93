//! The change log's order, under clocks that disagree and requests that land late.

use std::time::Duration;

use dynaport_dynamo::{Clock, Dynamo, Endpoint, Host, Random};
use dynaport_local::{Fault, Faults, Hold, Operation};
use dynaport_store::{ChangeStream, Modification, Prefix, Settings, Store, WatchOptions};

use crate::support::{Target, count, doc, insert, matching, things};

async fn kinds(stream: &mut ChangeStream, count: usize) -> Vec<String> {
    let mut kinds = Vec::new();
    while kinds.len() < count {
        let batch = stream.next_batch(usize::MAX, Duration::from_secs(60)).await.unwrap();
        assert!(!batch.is_empty(), "nothing came after {kinds:?}");
        kinds.extend(
            batch.iter().map(|event| event.get("operationType").unwrap().as_str().unwrap().to_owned()),
        );
    }
    kinds
}

#[tokio::test]
async fn a_documents_events_are_in_order_whatever_the_clocks_say() {
    let target = Target::empty().await;
    let (store, _) = target.open().await;
    let mut stream = store.watch(&things(), WatchOptions::default()).await.unwrap();
    let mut skewed = Vec::new();
    for seconds in [0, -60, 60, 120] {
        let clock = Clock::system();
        let host = Host::new(clock.clone(), Random::system(), None);
        let store = Store::open(
            Dynamo::new(Endpoint::embedded(target.local.clone()), host),
            Prefix::default(),
            Settings::default(),
        );
        skewed.push((store.await.unwrap().collection(things()), clock, seconds));
    }
    // All have joined the writers before their clocks part, so that only the items can tell them of each other.
    for (things, ..) in &skewed {
        insert(things, "{}").await.unwrap();
    }
    let (by_id, change) = (|| matching("{_id: 1}"), || Modification::new(doc("{$inc: {n: 1}}")));
    skewed.iter().for_each(|(_, clock, seconds)| clock.set_skew_millis(seconds * 50));
    insert(&skewed[2].0, "{_id: 1}").await.unwrap();
    skewed[1].0.update_one(by_id(), change()).await.unwrap();
    skewed[3].0.delete_one(by_id()).await.unwrap();
    insert(&skewed[0].0, "{_id: 1}").await.unwrap();
    skewed[1].0.update_one(by_id(), change()).await.unwrap();
    assert_eq!(kinds(&mut stream, 9).await[4..], ["insert", "update", "delete", "insert", "update"]);
}

#[tokio::test]
async fn a_write_cannot_land_behind_the_readers() {
    for is_dead in [true, false] {
        let (target, hold) = (Target::empty().await, Hold::default());
        let (store, collection) = target.open().await;
        insert(&collection, "{_id: 0}").await.unwrap();
        let mut stream = store.watch(&things(), WatchOptions::default()).await.unwrap();
        let (_stalled, its_things, local) = target.open_apart().await;
        local.set_faults(Faults::default().on(Operation::TransactWriteItems, 1, Fault::Hold(hold.clone())));
        let write = tokio::spawn(async move { insert(&its_things, "{_id: 1}").await });
        hold.wait_for(1).await;
        if is_dead {
            local.set_faults(Faults::always(Fault::Throttle));
        }
        write.abort();

        collection.delete_one(matching("{_id: 0}")).await.unwrap();
        assert_eq!(kinds(&mut stream, 1).await, ["delete"]);
        hold.release().await;
        assert_eq!(count(&collection, "{}").await, 0);
    }
}

#[tokio::test]
async fn only_a_watched_collection_pays_and_only_until_its_watch_has_run_out() {
    let target = Target::planned(serde_json::json!({"partition_key": ["_id"]})).await;
    let (store, collection, meter) = target.open_metered().await;
    store.watch(&"shop.other".parse().unwrap(), WatchOptions::default()).await.unwrap();
    let units_of_insert = async || {
        meter.take();
        insert(&collection, "{}").await.unwrap();
        meter.take().write_units
    };
    assert_eq!(units_of_insert().await, 1.0);
    store.watch(&things(), WatchOptions::default()).await.unwrap();
    assert_eq!(units_of_insert().await, 8.0);

    let contents = target.catalog.contents().await.unwrap();
    let expired =
        contents.watches.values().map(|watch| dynaport_catalog::Watch { until: 0, ..watch.clone() });
    let expired = expired.map(|watch| dynaport_catalog::Amendment::Watch(watch.scope.clone(), Some(watch)));
    target.catalog.amend(&contents, expired.collect()).await.unwrap().unwrap();
    while !target.catalog.contents().await.unwrap().watches.is_empty() {
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    target.catalog.publish().await.unwrap();
    assert_eq!(units_of_insert().await, 1.0);
}
