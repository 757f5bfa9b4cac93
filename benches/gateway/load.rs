//! The gateway's memory with many connections, and along one long cursor.

use std::time::Instant;

use bson::doc;
use futures::future::join_all;

use crate::Goal;
use crate::patterns::{DEPLOYMENTS, DESIGN, Pattern, job};
use crate::servers::Servers;

const CONNECTIONS: usize = 1000;
const READS_EACH: usize = 20;
const DOCUMENTS: usize = 1_000_000;
/// "Flat" leaves room for the allocator's whims. Keeping 100 bytes of each document is past it.
const MAX_GROWTH: f64 = 1.5;

pub async fn connections() -> Goal {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let servers = Servers::start(DESIGN, (0..CONNECTIONS).map(|round| job(DEPLOYMENTS[1], round)));
    let jobs = servers
        .collection(&format!(
            "maxPoolSize={CONNECTIONS}&minPoolSize={CONNECTIONS}&maxConnecting={CONNECTIONS}"
        ))
        .await;
    let admin = jobs.client().database("admin");
    let read = async |round| {
        for _ in 0..READS_EACH {
            Pattern::Get.through_gateway(&jobs, round).await;
        }
    };
    let connected = async || {
        let status = admin.run_command(doc! { "serverStatus": 1 }).await.unwrap();
        status
            .get_document("connections")
            .unwrap()
            .get("current")
            .unwrap()
            .to_string()
            .parse::<usize>()
            .unwrap()
    };
    // The driver fills its pool in the background.
    let filling = Instant::now();
    while connected().await < CONNECTIONS && filling.elapsed().as_secs() < 60 {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
    let began = Instant::now();
    join_all((0..CONNECTIONS).map(read)).await;
    let rate = (CONNECTIONS * READS_EACH) as f64 / began.elapsed().as_secs_f64();

    let open = connected().await;
    let goal = format!(
        "it holds {CONNECTIONS} busy connections: {open} open, {rate:.0} reads a second, {:.0} MB",
        servers.gateway.resident_mb()
    );
    (goal, open >= CONNECTIONS)
}

pub async fn cursor() -> Goal {
    let servers = Servers::start("partition_key = ['_id']", (0..DOCUMENTS).map(|round| job("all", round)));
    let mut cursor = servers.collection("").await.find(doc! {}).await.unwrap();
    let (began, mut read, mut megabytes) = (Instant::now(), 0, Vec::new());
    while cursor.advance().await.unwrap() {
        read += 1;
        if read % (DOCUMENTS / 100) == 0 {
            megabytes.push(servers.gateway.resident_mb());
        }
    }
    assert_eq!(read, DOCUMENTS);
    let [early, all] = [&megabytes[..10], &megabytes].map(|sizes| sizes.iter().copied().fold(0.0, f64::max));
    let goal = format!(
        "a cursor over {DOCUMENTS} documents takes at most {MAX_GROWTH}x the memory of its first tenth: \
         {early:.0} MB, then {all:.0} MB, at {:.0} documents a second",
        DOCUMENTS as f64 / began.elapsed().as_secs_f64()
    );
    (goal, all <= MAX_GROWTH * early)
}
