//! Seeded schedules of outages, partitions, stalled gateways and interrupted switches, under constant writes.
//!
//! `DYNAPORT_SEEDS=200` runs more of them.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bson::rawdoc;
use dynaport_catalog::Catalog;
use dynaport_dynamo::{Dynamo, Epoch, Segment, StaleReads};
use dynaport_layout::names::NATURAL;
use dynaport_layout::names::Prefix;
use dynaport_layout::{ItemKey, Revision, Table, side};
use dynaport_local::{Fault, Faults, Health, Local, Regions};
use dynaport_store::{Collection, Modification, Namespace, Query, Settings, Store};
use dynaport_transfer::{Context, Error, Failover, FailoverOptions, failover};
use futures::{StreamExt, TryStreamExt, future, stream};
use tempfile::TempDir;
use tokio::time::{Instant, sleep, timeout};

use crate::support::block_on;

const NAMES: [&str; 2] = ["east", "west"];
const LEASE: Duration = Duration::from_secs(2);
const LAG: Duration = Duration::from_millis(300);
const TABLE: &str = "app.events";
const STEPS: usize = 3;
const AT_ONCE: usize = 4;

/// What the Regions themselves saw.
#[derive(Default)]
struct Witness {
    active: String,
    /// For each event, whether every Region that took a write of it was the active one at that moment.
    was_rightful: BTreeMap<String, bool>,
}

struct Trial {
    seed: u64,
    regions: Regions,
    /// Each gateway's ways to the two Regions.
    paths: [[Local; 2]; 2],
    events: Vec<Collection>,
    operator: [Context; 2],
    active: Cell<usize>,
    /// Acknowledged since the last forced switch, and ever.
    safe: RefCell<BTreeSet<String>>,
    acknowledged: RefCell<BTreeSet<String>>,
}

#[test]
fn two_regions_never_acknowledge_writes_in_one_epoch() {
    block_on(stream::iter(dynaport_testkit::seeds_or(3)).for_each_concurrent(AT_ONCE, run));
}

async fn run(seed: u64) {
    let (out, witness) = (TempDir::new().unwrap(), Arc::new(Mutex::new(Witness::default())));
    let trial = Trial::new(seed, &out, witness.clone()).await;
    let mut random = fastrand::Rng::with_seed(seed);
    let steps = Vec::from_iter((0..STEPS).map(|_| (random.u8(..6), random.bool(), random.usize(..2))));
    let disturb = async {
        for &(kind, is_interrupted, gateway) in &steps {
            trial.step(kind, is_interrupted, gateway).await;
        }
    };
    tokio::select! {
        () = disturb => {}
        _ = future::join_all((0..2).map(|gateway| trial.write(gateway))) => {}
    }
    trial.audit().await;

    let has_stalled = steps.iter().any(|(kind, ..)| *kind == 1);
    for (event, _) in witness.lock().unwrap().was_rightful.iter().filter(|(_, was_rightful)| !**was_rightful)
    {
        // Nothing can call back a request that was held up on its way; it is never acknowledged.
        assert!(has_stalled && !trial.acknowledged.borrow().contains(event), "seed={seed}: {event}");
    }
}

fn connect(local: &Local, region: usize) -> Dynamo {
    Dynamo::embedded(local).named(NAMES[region]).with_lease_length(LEASE)
}

impl Trial {
    async fn new(seed: u64, out: &TempDir, witness: Arc<Mutex<Witness>>) -> Self {
        let regions = Regions::in_memory(LAG, seed).unwrap();
        regions.on_write(move |region, table, write| {
            let (witness, item) = (&mut *witness.lock().unwrap(), &write["Item"]);
            if let Some(record) = item["record"]["S"].as_str().filter(|_| table == Prefix::default().epoch())
            {
                witness.active = serde_json::from_str::<Epoch>(record).unwrap().active;
            } else if let Some(event) = item["event"]["S"].as_str() {
                *witness.was_rightful.entry(event.into()).or_insert(true) &= witness.active == NAMES[region];
            }
        });
        let paths = [(); 2].map(|()| [0, 1].map(|region| regions.connect(region)));
        let mut events = Vec::new();
        for [east, west] in &paths {
            let prefix = Prefix::default();
            let dynamo = connect(east, 0).with_standby(connect(west, 1), &prefix, StaleReads::Serve).await;
            let store = Store::open(dynamo.unwrap(), prefix, Settings::default()).await.unwrap();
            let collection = store.collection(Namespace::new("app", "events"));
            let unique = rawdoc! { "key": { "event": 1 }, "name": "event", "unique": true, "sparse": true };
            let plain = rawdoc! { "key": { "tags": 1 }, "name": "tags" };
            collection.create_indexes(vec![unique.into(), plain.into()]).await.unwrap();
            events.push(collection);
        }
        while regions.backlog() > 0 {
            sleep(LAG / 10).await;
        }
        let operator = [0, 1].map(|region| Context {
            dynamo: connect(&regions.connect(region), region),
            prefix: Prefix::default(),
            out: out.path().into(),
            observer: Arc::new(()),
        });
        let (active, safe, acknowledged) = Default::default();
        Self { seed, regions, paths, events, operator, active, safe, acknowledged }
    }

    /// Inserts events, and changes the tags of earlier ones, which rewrites their entries.
    async fn write(&self, gateway: usize) {
        let (events, mut random) =
            (&self.events[gateway], fastrand::Rng::with_seed(self.seed + gateway as u64));
        for number in 0.. {
            let event = format!("{gateway}-{number}");
            if events
                .insert_one(rawdoc! { "_id": event.as_str(), "event": event.as_str(), "tags": [0] })
                .await
                .is_ok()
            {
                self.safe.borrow_mut().insert(event.clone());
                self.acknowledged.borrow_mut().insert(event);
            }
            let notice = Query::matching(rawdoc! { "_id": random.i32(0..4) });
            let tags = rawdoc! { "$set": { "tags": [random.i32(0..9), random.i32(0..9)] } };
            let _ = events.update_one(notice, Modification::new(tags).or_insert()).await;
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn step(&self, kind: u8, is_interrupted: bool, gateway: usize) {
        let (active, paths) = (self.active.get(), &self.paths[gateway]);
        self.await_writes().await;
        match kind {
            0 => {}
            1 => paths.iter().for_each(|path| path.set_faults(Faults::always(Fault::Delay(2 * LEASE)))),
            2 => paths[1 - active].set_faults(Faults::always(Fault::LoseRequest)),
            3 => self.regions.set_health(active, Health::Partitioned),
            4 => self.regions.set_health(active, Health::CutOff),
            _ => self.regions.set_health(active, Health::Down),
        }
        let options = FailoverOptions { force: kind >= 3, ..FailoverOptions::default() };
        if is_interrupted {
            assert!(timeout(LEASE / 2, self.failover(&options)).await.is_err(), "seed={}", self.seed);
        }
        let report =
            self.failover(&options).await.unwrap_or_else(|error| panic!("seed={}: {error}", self.seed));
        assert_eq!(report.epoch.active, NAMES[1 - active], "seed={}", self.seed);
        self.active.set(1 - active);
        if options.force {
            self.safe.borrow_mut().clear();
        }
        let safe = self.safe.borrow().clone();
        assert!(self.stored_events().await.is_superset(&safe), "seed={}", self.seed);
        self.await_writes().await;

        paths.iter().for_each(|path| path.set_faults(Faults::default()));
        self.regions.set_health(active, Health::Up);
    }

    async fn await_writes(&self) {
        let (began, before) = (Instant::now(), self.acknowledged.borrow().len());
        while self.acknowledged.borrow().len() < before + 3 {
            assert!(began.elapsed() < Duration::from_secs(30), "seed={}: writes have not resumed", self.seed);
            sleep(Duration::from_millis(20)).await;
        }
    }

    async fn failover(&self, options: &FailoverOptions) -> Result<Failover, Error> {
        failover(&self.operator[0], &self.operator[1].dynamo, options).await
    }

    async fn items(&self, table: &str) -> Vec<dynaport_layout::Item> {
        self.operator[self.active.get()].dynamo.scan(table, Segment::WHOLE).try_concat().await.unwrap()
    }

    async fn stored_events(&self) -> BTreeSet<String> {
        self.items(TABLE).await.iter().filter_map(|item| Some(item.get("event")?.as_text()?.into())).collect()
    }

    /// With the writers stopped and all replicated, a repair leaves exactly the entries that the items call for.
    async fn audit(&self) {
        sleep(2 * LEASE + 2 * LAG).await;
        let repair =
            self.failover(&FailoverOptions { repair_only: true, ..FailoverOptions::default() }).await;
        assert!(repair.unwrap().is_clean(), "seed={}", self.seed);
        let Context { dynamo, prefix, .. } = &self.operator[self.active.get()];
        let plan =
            Catalog::open(dynamo, prefix).await.unwrap().unwrap().contents().await.unwrap().whole_plan();
        let (table, mut expected) = (Table::new(&plan.collections[0]).unwrap(), BTreeSet::new());
        for item in self.items(TABLE).await {
            let stored = table
                .store(&dynaport_layout::codec::decode(&item).unwrap(), Revision::of(&item).stamp)
                .unwrap();
            expected.extend(stored.entries.into_iter().map(|entry| (entry.key, stored.item.key.clone())));
        }
        let entries = self.items(&prefix.side(TABLE)).await;
        let found = entries.iter().map(|entry| (ItemKey::of(entry).unwrap(), side::owner(entry).unwrap()));
        // The entries for the order of insertion are checked ones, and a failed write's are left for an hour.
        let found = found.filter(|found| expected.contains(found) || !side::is_entry_of(&found.0, NATURAL));
        assert_eq!(BTreeSet::from_iter(found), expected, "seed={}", self.seed);
        let stored = self.stored_events().await;
        assert!(stored.is_superset(&self.acknowledged.borrow()), "seed={}", self.seed);
    }
}
