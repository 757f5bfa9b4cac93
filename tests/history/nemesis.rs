//! What is done to the gateways while the clients work.

use std::pin::pin;
use std::time::Duration;

use bson::doc;
use dynaport_local::Operation::{DeleteItem, PutItem, TransactWriteItems, UpdateItem};
use dynaport_local::{Fault, Faults, Hold};
use fastrand::Rng;
use futures::future::maybe_done;
use tokio::time::sleep;

use crate::check::{Anomaly, Outcome, Step, keys_of};
use crate::client::{Recorder, append_command};
use crate::cluster::{Cluster, GATEWAYS, LONG_TIMEOUT};
use crate::collections::{INDEXED, MAIL, PLAIN, id, table_of};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nemesis {
    /// `kill -9`, and a new gateway in its place.
    Kill,
    /// A freeze for part of a lease.
    Pause,
    /// A gateway's wall clock jumps by up to five minutes, forward or back, and stays wrong.
    Skew,
    /// An index on the lists is built, and sometimes dropped again.
    Reindex,
    /// DynamoDB throttles a write until after its client has hung up.
    Throttle,
    /// A gateway is frozen in the middle of its writes, until another has taken its lease and built indexes.
    Freeze(Late),
}

/// What becomes of a frozen gateway's writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Late {
    /// They have yet to be sent when it thaws.
    Unsent,
    /// They land after the build, and it finds that out when it thaws.
    BeforeThaw,
    /// As `BeforeThaw`, and another document has taken the same unique value meanwhile.
    Duplicate,
    /// They land after the build, and after it has been killed.
    AfterDeath,
}

impl Nemesis {
    /// A second freeze would rebuild the indexes, and so hide what the first did to them.
    pub fn schedule(random: &mut Rng) -> Vec<Nemesis> {
        let late =
            random.choice([Late::Unsent, Late::BeforeThaw, Late::Duplicate, Late::AfterDeath]).unwrap();
        let mut all = vec![
            Nemesis::Kill,
            Nemesis::Pause,
            Nemesis::Skew,
            Nemesis::Reindex,
            Nemesis::Throttle,
            Nemesis::Freeze(late),
        ];
        random.shuffle(&mut all);
        all.truncate(5);
        all
    }

    /// Afterwards every gateway is running.
    pub async fn strike(
        self,
        cluster: &Cluster,
        recorder: &Recorder,
        random: &mut Rng,
    ) -> Result<(), Anomaly> {
        let victim = random.usize(..GATEWAYS);
        match self {
            Nemesis::Kill => {
                cluster.gateways.kill(victim);
                cluster.gateways.start(victim).await;
            }
            Nemesis::Pause => {
                cluster.gateways.set_frozen(victim, true);
                sleep(Duration::from_millis(random.u64(50..500))).await;
                cluster.gateways.set_frozen(victim, false);
            }
            Nemesis::Skew => cluster.gateways.skew(victim, random.i64(-300_000..=300_000)),
            Nemesis::Reindex => {
                let create =
                    doc! { "createIndexes": INDEXED, "indexes": [{ "name": "rank", "key": { "rank": 1 } }] };
                cluster.run(victim, create).await?;
                if random.bool() {
                    sleep(Duration::from_millis(200)).await;
                    drop_index(cluster, victim).await?;
                }
            }
            Nemesis::Throttle => throttle(cluster, recorder, victim).await?,
            Nemesis::Freeze(late) => freeze(cluster, victim, late).await?,
        }
        Ok(())
    }
}

async fn drop_index(cluster: &Cluster, gateway: usize) -> Result<(), Anomaly> {
    const INDEX_NOT_FOUND: i32 = 27;
    cluster
        .insist(gateway, async |gateway| {
            match gateway.run(doc! { "dropIndexes": INDEXED, "index": "rank" }).await {
                // An attempt that failed has dropped it all the same.
                Err(failure) if failure.code() == Some(INDEX_NOT_FOUND) => Ok(()),
                outcome => outcome.map(drop),
            }
        })
        .await
}

fn on_writes(collection: &str, fault: Fault) -> Faults {
    let writes = [PutItem, UpdateItem, DeleteItem, TransactWriteItems].into_iter();
    writes
        .fold(Faults::default(), |faults, write| faults.starting_at(write, 1, fault.clone()))
        .in_table(&table_of(collection))
        // Where a re-key takes it.
        .in_table(&format!("{}-k2", table_of(collection)))
}

async fn throttle(cluster: &Cluster, recorder: &Recorder, victim: usize) -> Result<(), Anomaly> {
    cluster.set_faults(victim, on_writes(PLAIN, Fault::Throttle));
    let (key, element, invoked) =
        (keys_of(recorder.family() + 1).start, recorder.element(0, 0), recorder.now());
    if let Ok(mut impatient) = cluster.connect(victim, Duration::from_millis(150)).await {
        // Were it acknowledged, the element would be in the list, which the check reports.
        let _ = impatient.run(append_command(key, element)).await;
    }
    recorder.record(victim, false, invoked, Outcome::Abandoned, vec![Step::Append(key, element)]);
    // By the time that the gateway has served two reads, it has heard of the hang-up, and DynamoDB has refused
    // any attempt that was on its way.
    for _ in 0..2 {
        sleep(Duration::from_millis(100)).await;
        cluster.run(victim, doc! { "find": PLAIN, "filter": { "_id": id(key) } }).await?;
    }
    cluster.restore_faults(victim);
    Ok(())
}

async fn freeze(cluster: &Cluster, victim: usize, late: Late) -> Result<(), Anomaly> {
    let (builder, hold) = ((victim + 1) % GATEWAYS, Hold::default());
    let count = if late == Late::Unsent { 30 } else { 1 };
    let documents =
        (0..count).map(|n| doc! { "_id": format!("late-{n}"), "address": format!("late-{n}"), "tags": [n] });
    let insert = doc! { "insert": MAIL, "documents": Vec::from_iter(documents), "ordered": false };
    let indexes = doc! { "createIndexes": MAIL, "indexes": [
        { "name": "address", "key": { "address": 1 }, "unique": true },
        { "name": "tags", "key": { "tags": 1 } },
    ] };
    let rival = doc! { "update": MAIL, "updates": [{ "q": { "_id": "rival" }, "u": { "address": "late-0" }, "upsert": true }] };

    cluster.set_faults(victim, on_writes(MAIL, Fault::Hold(hold.clone())));
    if late == Late::Unsent {
        hold.release().await;
    }
    // Its outcome does not matter: whatever it leaves, the indexes must agree with.
    let sending = async { cluster.connect(victim, LONG_TIMEOUT).await.ok()?.run(insert).await.ok() };
    let mut sending = pin!(maybe_done(sending));
    tokio::select! {
        biased;
        () = hold.wait_for(1) => {}
        () = &mut sending => {}
    }
    cluster.gateways.set_frozen(victim, true);
    let mut built = cluster.run(builder, indexes).await;
    if late == Late::Duplicate && built.is_ok() {
        built = cluster.run(builder, rival).await;
    }
    if late == Late::AfterDeath {
        cluster.gateways.kill(victim);
    }
    hold.release().await;
    cluster.restore_faults(victim);
    match late {
        Late::AfterDeath => cluster.gateways.start(victim).await,
        _ => cluster.gateways.set_frozen(victim, false),
    }
    sending.await;
    built
}
