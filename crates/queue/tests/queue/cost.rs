//! What a claim costs. `--nocapture` shows the figures.

use std::sync::Arc;

use bson::rawdoc;
use dynaport_dynamo::{Catalog, CollectionTables, Consumed, Meter, Write};
use dynaport_layout::Table;
use dynaport_queue::Outcome;
use dynaport_store::Query;
use futures::future::join_all;

use super::*;

/// A connection of its own, as another process would have.
async fn metered(local: &Local) -> (Queue, Arc<Meter>) {
    let meter = Arc::new(Meter::default());
    let store = store(Dynamo::embedded(local).metered(meter.clone())).await;
    (open(&store, leasing(Duration::from_secs(3600))).await, meter)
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
    let plan =
        Catalog::open(&dynamo, &prefix).await.unwrap().unwrap().get(&namespace()).await.unwrap().unwrap();
    let (table, tables) = (Table::new(&plan).unwrap(), CollectionTables::new(&prefix, &plan.table));
    for numbers in Vec::from_iter(1..count).chunks(25) {
        let copy = |number: &u64| {
            job.insert("name", format!("{number:07}"));
            job.insert("next_available_at", bson::DateTime::from_millis(*number as i64));
            Write::put(&tables.main, table.store(&job.to_vec().unwrap()).unwrap().item)
        };
        dynamo.write_all(&Vec::from_iter(numbers.iter().map(copy))).await.unwrap();
    }
    local
}

#[tokio::test]
async fn a_claim_costs_the_same_however_many_jobs_wait() {
    const CLAIMS: u64 = 20;
    let most = size("DYNAPORT_BACKLOG", 3000);
    for waiting in [(most / 1000).max(CLAIMS), most] {
        let (queue, meter) = metered(&backlog(waiting).await).await;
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

#[tokio::test(flavor = "multi_thread")]
async fn sixteen_workers_average_under_three_requests_a_claim() {
    let jobs = size("DYNAPORT_JOBS", 400);
    // The workers stop short of the last jobs, so that there is always a backlog.
    let local = backlog(jobs + 64).await;
    let work = |(queue, meter): (Queue, Arc<Meter>)| {
        tokio::spawn(async move {
            let mut costs = Vec::new();
            for _ in 0..jobs / 16 {
                meter.take();
                let claim = queue.claim().await.unwrap().unwrap();
                costs.push(meter.take());
                claim.finish(Outcome::Succeeded, "").await.unwrap();
            }
            costs
        })
    };
    let workers = join_all((0..16).map(|_| metered(&local))).await;
    let costs =
        Vec::from_iter(join_all(workers.into_iter().map(work)).await.into_iter().flat_map(Result::unwrap));
    let mean = |of: fn(&Consumed) -> f64| costs.iter().map(of).sum::<f64>() / costs.len() as f64;
    let (requests, read_units) = (mean(|cost| cost.requests as f64), mean(|cost| cost.read_units));
    println!("{} claims: {requests:.2} requests and {read_units:.2} read units each", costs.len());
    assert!(requests < 3.0, "{requests}");
}
