//! What a claim costs. `--nocapture` shows the figures.

use std::sync::Arc;

use bson::rawdoc;
use dynaport_catalog::Catalog;
use dynaport_dynamo::{CollectionTables, Consumed, Meter, Write};
use dynaport_layout::{Stamp, Table};
use dynaport_store::Query;
use futures::future::join_all;

use super::*;

const LEASE: Duration = Duration::from_secs(3600);

async fn metered(local: &Local) -> (Store, Arc<Meter>) {
    let meter = Arc::new(Meter::default());
    (store(Dynamo::embedded(local).metered(meter.clone())).await, meter)
}

/// Makes `count` jobs wait. All but the first are its copies, written in batches as a migration would.
async fn backlog(count: u64) -> Local {
    let (local, store, queue) = fresh(Options::default()).await;
    queue.job("0000000").add(due_since(0)).await.unwrap();
    let first = Query::matching(rawdoc! { "scope": "east", "name": "0000000" });
    let mut job: bson::Document =
        store.collection(namespace()).find_one(first).await.unwrap().unwrap().deserialize().unwrap();
    store.close().await;

    let (dynamo, prefix) = (Dynamo::embedded(&local), Default::default());
    let plan = Catalog::open(&dynamo, &prefix)
        .await
        .unwrap()
        .unwrap()
        .definition(&namespace())
        .await
        .unwrap()
        .unwrap()
        .plan;
    let (table, tables) = (Table::new(&plan).unwrap(), CollectionTables::new(&prefix, &plan.table));
    for numbers in Vec::from_iter(1..count).chunks(25) {
        let copy = |number: &u64| {
            job.insert("_id", bson::oid::ObjectId::new());
            job.insert("name", format!("{number:07}"));
            job.insert("next_available_at", bson::DateTime::from_millis(*number as i64));
            Write::put(&tables.main, table.store(&job.to_vec().unwrap(), Stamp::default()).unwrap().item)
        };
        dynamo.write_all(&Vec::from_iter(numbers.iter().map(copy))).await.unwrap();
    }
    local
}

#[tokio::test]
async fn a_claim_costs_the_same_however_many_jobs_wait() {
    const CLAIMS: u64 = 20;
    let most = size("DYNAPORT_BACKLOG", 2000);
    for waiting in [(most / 1000).max(CLAIMS), most] {
        let (store, meter) = metered(&backlog(waiting).await).await;
        let queue = open(&store, leasing(LEASE)).await;
        for _ in 0..CLAIMS {
            meter.take();
            queue.claim().await.unwrap().unwrap();
            // One item read. It is then written in the table, and moved in the index.
            assert_eq!(
                meter.take(),
                Consumed { requests: 2, read_units: 1.0, write_units: 3.0 },
                "{waiting} waiting"
            );
        }
    }
}

/// The workers do nothing but claim, which is when they are most in each other's way.
#[tokio::test]
async fn sixteen_workers_average_under_three_requests_a_claim() {
    let each = size("DYNAPORT_JOBS", 320) / 16;
    // They stop short of the last jobs, so that there is always a backlog.
    let (store, meter) = metered(&backlog(16 * each + 64).await).await;
    let work = async |_| {
        let queue = open(&store, leasing(LEASE)).await;
        for _ in 0..each {
            queue.claim().await.unwrap().unwrap();
        }
    };
    join_all((0..16).map(work)).await;
    let (consumed, claims) = (meter.take(), (16 * each) as f64);
    let requests = consumed.requests as f64 / claims;
    println!(
        "{claims} claims: {requests:.2} requests and {:.2} read units each",
        consumed.read_units / claims
    );
    assert!(requests < 3.0, "{requests}");
}
