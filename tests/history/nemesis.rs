//! What is done to the gateways while the clients work.

use std::thread::{self, sleep};
use std::time::Duration;

use bson::doc;
use dynaport_local::Operation::{DeleteItem, PutItem, TransactWriteItems, UpdateItem};
use dynaport_local::{Fault, Faults, Hold};
use fastrand::Rng;

use crate::check::{Anomaly, Outcome, Step, keys_of};
use crate::client::{Recorder, append_command};
use crate::cluster::{Cluster, GATEWAYS, LONG_TIMEOUT, block_on};
use crate::collections::{INDEXED, MAIL, PLAIN, id, table_of};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nemesis {
    /// `kill -9`, and a new gateway in its place.
    Kill,
    /// A freeze for part of a lease.
    Pause,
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
        let mut all =
            vec![Nemesis::Kill, Nemesis::Pause, Nemesis::Reindex, Nemesis::Throttle, Nemesis::Freeze(late)];
        random.shuffle(&mut all);
        all.truncate(4);
        all
    }

    /// Afterwards every gateway is running.
    pub fn strike(self, cluster: &Cluster, recorder: &Recorder, random: &mut Rng) -> Result<(), Anomaly> {
        let victim = random.usize(..GATEWAYS);
        match self {
            Nemesis::Kill => {
                cluster.gateways[victim].kill();
                cluster.start(victim);
            }
            Nemesis::Pause => {
                cluster.gateways[victim].signal("STOP");
                sleep(Duration::from_millis(random.u64(50..500)));
                cluster.gateways[victim].signal("CONT");
            }
            Nemesis::Reindex => {
                let create =
                    doc! { "createIndexes": INDEXED, "indexes": [{ "name": "rank", "key": { "rank": 1 } }] };
                cluster.insist(victim, |gateway| gateway.run(create.clone()))?;
                if random.bool() {
                    sleep(Duration::from_millis(200));
                    drop_index(cluster, victim)?;
                }
            }
            Nemesis::Throttle => throttle(cluster, recorder, victim)?,
            Nemesis::Freeze(late) => freeze(cluster, victim, late)?,
        }
        Ok(())
    }
}

fn drop_index(cluster: &Cluster, gateway: usize) -> Result<(), Anomaly> {
    const INDEX_NOT_FOUND: i32 = 27;
    cluster.insist(gateway, |gateway| match gateway.run(doc! { "dropIndexes": INDEXED, "index": "rank" }) {
        // An attempt that failed has dropped it all the same.
        Err(failure) if failure.code() == Some(INDEX_NOT_FOUND) => Ok(()),
        outcome => outcome.map(drop),
    })
}

fn on_writes(collection: &str, fault: Fault) -> Faults {
    let writes = [PutItem, UpdateItem, DeleteItem, TransactWriteItems].into_iter();
    writes
        .fold(Faults::default(), |faults, write| faults.starting_at(write, 1, fault.clone()))
        .in_table(&table_of(collection))
}

fn throttle(cluster: &Cluster, recorder: &Recorder, victim: usize) -> Result<(), Anomaly> {
    let gateway = &cluster.gateways[victim];
    gateway.endpoint.local.set_faults(on_writes(PLAIN, Fault::Throttle));
    let (key, element, invoked) =
        (keys_of(recorder.family() + 1).start, recorder.element(0, 0), recorder.now());
    if let Ok(mut impatient) = gateway.connect(Duration::from_millis(150)) {
        // Were it acknowledged, the element would be in the list, which the check reports.
        let _ = impatient.run(append_command(key, element));
    }
    recorder.record(victim, false, invoked, Outcome::Abandoned, vec![Step::Append(key, element)]);
    // By the time that the gateway has served two reads, it has heard of the hang-up, and DynamoDB has refused
    // any attempt that was on its way.
    for _ in 0..2 {
        sleep(Duration::from_millis(100));
        cluster
            .insist(victim, |gateway| gateway.run(doc! { "find": PLAIN, "filter": { "_id": id(key) } }))?;
    }
    gateway.restore_faults();
    Ok(())
}

fn freeze(cluster: &Cluster, victim: usize, late: Late) -> Result<(), Anomaly> {
    let (gateway, builder, hold) = (&cluster.gateways[victim], (victim + 1) % GATEWAYS, Hold::default());
    let count = if late == Late::Unsent { 30 } else { 1 };
    let documents =
        (0..count).map(|n| doc! { "_id": format!("late-{n}"), "address": format!("late-{n}"), "tags": [n] });
    let insert = doc! { "insert": MAIL, "documents": Vec::from_iter(documents), "ordered": false };
    let indexes = doc! { "createIndexes": MAIL, "indexes": [
        { "name": "address", "key": { "address": 1 }, "unique": true },
        { "name": "tags", "key": { "tags": 1 } },
    ] };
    let rival = doc! { "update": MAIL, "updates": [{ "q": { "_id": "rival" }, "u": { "address": "late-0" }, "upsert": true }] };

    gateway.endpoint.local.set_faults(on_writes(MAIL, Fault::Hold(hold.clone())));
    if late == Late::Unsent {
        block_on(hold.release());
    }
    thread::scope(|scope| {
        // Its outcome does not matter: whatever it leaves, the indexes must agree with.
        let sender =
            scope.spawn(|| gateway.connect(LONG_TIMEOUT).map(|mut patient| patient.run(insert).is_ok()));
        while hold.arrived() == 0 && !sender.is_finished() {
            sleep(Duration::from_millis(1));
        }
        gateway.signal("STOP");
        let mut built = cluster.insist(builder, |builder| builder.run(indexes.clone()));
        if late == Late::Duplicate {
            built = built.and_then(|_| cluster.insist(builder, |builder| builder.run(rival.clone())));
        }
        if late == Late::AfterDeath {
            gateway.kill();
        }
        block_on(hold.release());
        gateway.restore_faults();
        if late == Late::AfterDeath {
            cluster.start(victim)
        } else {
            gateway.signal("CONT")
        }
        built.map(drop)
    })
}
