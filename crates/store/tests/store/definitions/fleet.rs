//! The catalog's load under a large fleet, on simulated partitions and simulated time.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use dynaport_dynamo::{Clock, Dynamo, Endpoint, Host, Random};
use dynaport_local::{Conditions, Local, Model, Operation};
use dynaport_store::{Builder, Namespace, Prefix, Query, Settings, Store};
use futures::future::join_all;
use tokio::time::{Instant, sleep};

use crate::support::things;

/// What one partition gives. Only the start of a hundred gateways a second may take more than half of the reads.
const MAX_READS: f64 = 3000.0;
const MAX_WRITES: f64 = 1000.0;

/// Prints and checks the requests a second while the work is done.
async fn bounded<T>(name: &str, most_reads: f64, local: &Local, work: impl Future<Output = T>) -> T {
    let (before, began) = (local.counters(), Instant::now());
    let outcome = work.await;
    let (after, seconds) = (local.counters(), began.elapsed().as_secs_f64());
    let rate = |operation| (after.requests_of(operation) - before.requests_of(operation)) as f64 / seconds;
    let rates =
        BTreeMap::from_iter(after.requests.keys().map(|&operation| (operation, rate(operation).round())));
    println!("{name}: {seconds:.0} s, {} throttled, a second: {rates:?}", after.throttled - before.throttled);
    assert_eq!(after.throttled, 0, "{name}");
    assert!(rate(Operation::GetItem) + rate(Operation::Query) < most_reads, "{name}");
    assert!(rate(Operation::PutItem) < MAX_WRITES, "{name}");
    assert!(rate(Operation::ListTagsOfResource) + rate(Operation::DescribeTimeToLive) < 10.0, "{name}");
    outcome
}

#[tokio::test(start_paused = true)]
async fn a_fleet_starts_rests_and_builds_an_index_within_the_catalogs_partitions() {
    let gateways = if dynaport_testkit::is_thorough() { 1000 } else { 100 };
    let start = UNIX_EPOCH + Duration::from_secs(1_800_000_000);
    let clock = dynaport_local::Clock::starting_at(start);
    let local = Local::simulated(clock.clone()).unwrap();
    let (latency, burst) = (Duration::from_millis(4), Duration::from_secs(1));
    local
        .set_conditions(Conditions {
            model: Some(Model::Today),
            latency,
            burst,
            clock,
            ..Conditions::default()
        })
        .unwrap();
    let host_clock = Clock::starting_at(start);
    let open = async |number: u64| {
        let host = Host::new(host_clock.clone(), Random::seeded(number), None);
        let store = Store::open(
            Dynamo::new(Endpoint::embedded(local.clone()), host),
            Prefix::default(),
            Settings::default(),
        );
        let store = store.await.unwrap();
        store.prepare_log().await.unwrap();
        let document = Builder::new().with("_id", number as i32).with("n", number as i32).finish();
        // The index is built on few documents, so that only the catalog can be throttled.
        let namespace = if number < 20 { things() } else { Namespace::new("test", "others") };
        store.collection(namespace).insert_one(document).await.unwrap();
        store
    };
    let first = open(0).await;
    first.collection(Namespace::new("test", "others")).insert_one(Builder::new().finish()).await.unwrap();
    let starts = (1..gateways).map(async |number| {
        sleep(Duration::from_millis(10 * number)).await;
        open(number).await
    });
    let others = bounded("start", MAX_READS, &local, join_all(starts)).await;
    bounded("rest", MAX_READS / 2.0, &local, sleep(Duration::from_secs(16))).await;
    let index = Builder::new().with("key", Builder::new().with("n", 1).finish()).with("name", "n").finish();
    bounded("build", MAX_READS / 2.0, &local, first.collection(things()).create_indexes(vec![index]))
        .await
        .unwrap();

    let last = others.last().unwrap().collection(things());
    assert_eq!(last.indexes().await.unwrap().len(), 2);
    assert!(last.find_one(Query::matching(Builder::new().with("n", 7).finish())).await.unwrap().is_some());
    assert!(others.iter().all(Store::is_ready));
}
