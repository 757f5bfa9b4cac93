//! One schedule, from an empty target to the verdict. The seed chooses the design, the faults and each client's
//! commands and, in a simulation, how they all interleave.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;
use std::{fmt, fs};

use bson::doc;
use dynaport_local::{Conditions, Faults};
use fastrand::Rng;
use futures::FutureExt;
use futures::future::{join, join_all, select_all};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use crate::audit;
use crate::check::{Anomaly, Element, Key, Kind, Operation, Outcome, Step, check, keys_of};
use crate::client::{self, Recorder};
use crate::cluster::{Cluster, Deployment, GATEWAYS, LONG_TIMEOUT, Processes, Simulated};
use crate::collections::{self, BALLAST, BALLAST_DOCUMENTS, Design, INDEXED, MAIL, PLAIN};
use crate::nemesis::{Late, Nemesis};
use crate::simulator::{Simulation, Trace};
use crate::watcher::Watcher;

const CLIENTS: usize = 6;
/// So many operations must succeed before each strike and after the last, so no schedule passes by failing.
const PROGRESS: usize = 25;
/// How long gateways get to finish an index, or a scrub, that was cut short.
const SETTLING: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct Schedule {
    seed: u64,
    design: Design,
    transaction_time: Duration,
    faults: String,
    nemeses: Vec<Nemesis>,
    /// Real processes always are.
    is_one_machine: bool,
    is_watched: bool,
    retries: bool,
    rekeys: bool,
}

pub struct Verdict {
    pub history: Vec<Operation>,
    pub failures: BTreeMap<Option<i32>, usize>,
    /// Set if there was an anomaly.
    pub report: Option<String>,
}

impl Schedule {
    /// Each fault is left out of some schedules, since one can hide another: a gateway that has lost a reply, for
    /// example, sends its next writes as transactions.
    pub fn new(seed: u64) -> Schedule {
        let mut random = Rng::with_seed(seed);
        let faults = ["lost=0.03", "error=0.02", "throttle=0.03", "held=0.05,hold=150ms"];
        Schedule {
            seed,
            design: Design::ALL[seed as usize % Design::ALL.len()],
            faults: Vec::from_iter(faults.into_iter().filter(|_| random.u8(..3) > 0)).join(","),
            transaction_time: Duration::from_millis(random.choice([0, 15, 60]).unwrap()),
            nemeses: Nemesis::schedule(&mut random),
            is_one_machine: random.bool(),
            is_watched: random.bool(),
            retries: random.bool(),
            rekeys: false,
        }
    }

    /// The same, beside a re-key. Throttling goes by a table's name, which that changes.
    pub fn rekeying(mut self) -> Schedule {
        self.nemeses.retain(|nemesis| *nemesis != Nemesis::Throttle);
        Schedule { rekeys: true, ..self }
    }

    /// Also gives every request that was sent to DynamoDB.
    pub fn simulate(&self) -> (Verdict, Trace) {
        let (schedule, folder) = (self.clone(), new_folder());
        let path = folder.path().to_owned();
        let (observed, trace) = Simulation::run(self.seed, async move |simulation| {
            schedule.run(Box::new(Simulated::new(simulation, &path, schedule.is_one_machine))).await
        });
        if !observed.anomalies.lock().unwrap().is_empty() {
            fs::write(
                folder.path().join("requests.log"),
                trace.lines().join(
                    "
",
                ),
            )
            .unwrap();
        }
        (self.verdict(observed, folder), trace)
    }

    pub fn run_on_processes(&self) -> Verdict {
        let folder = new_folder();
        let observed = Processes::block_on(self.run(Box::new(Processes::new(folder.path()))));
        self.verdict(observed, folder)
    }

    async fn run(&self, gateways: Box<dyn Deployment>) -> Recorder {
        let mut random = Rng::with_seed(!self.seed);
        let usual_faults =
            std::array::from_fn(|_| format!("{},seed={}", self.faults, random.u64(..)).parse().unwrap());
        let (cluster, recorder) = (Cluster { gateways, usual_faults }, Recorder::new());
        let watchers: &[Watcher] =
            if self.is_watched { &[Watcher::default(), Watcher::default()] } else { &[] };
        let ending = async {
            self.prepare(&cluster, watchers).await?;
            let streams =
                watchers.iter().map(|watcher| watcher.follow(&cluster, random.fork()).boxed_local());
            let streams = select_all(Vec::from_iter(streams.chain([std::future::pending().boxed_local()])));
            let work = async {
                self.race(&cluster, &recorder, random).await?;
                let lists = self.settle(&cluster, &recorder).await?;
                check_ballast(&cluster, &lists).await?;
                check_events(watchers, &lists).await
            };
            tokio::select! {
                biased;
                outcome = work => outcome,
                (anomaly, ..) = streams => Err(anomaly),
            }
        };
        let anomalies =
            ending.await.map_or_else(|anomaly| vec![anomaly], |()| check(&recorder.checked_history()));
        let panics =
            cluster.gateways.panics().into_iter().map(|panic| Anomaly::new(Kind::Unavailable, panic));
        anomalies.into_iter().chain(panics).for_each(|anomaly| recorder.report(anomaly));
        recorder
    }

    fn verdict(&self, recorder: Recorder, folder: TempDir) -> Verdict {
        let (history, anomalies) =
            (recorder.history.into_inner().unwrap(), recorder.anomalies.into_inner().unwrap());
        let report = (!anomalies.is_empty()).then(|| self.report(folder, &history, anomalies));
        Verdict { history, failures: recorder.failures.into_inner().unwrap(), report }
    }

    async fn prepare(&self, cluster: &Cluster, watchers: &[Watcher]) -> Result<(), Anomaly> {
        if self.design != Design::Gateway {
            cluster.gateways.migrate(self.design).await;
        }
        cluster.gateways.start(0).await;
        let indexes = doc! { "createIndexes": INDEXED, "indexes": collections::indexes().to_vec() };
        for command in
            [indexes, doc! { "create": PLAIN }, doc! { "create": MAIL }, doc! { "create": BALLAST }]
        {
            cluster.run(0, command).await?;
        }
        for (watcher, collection) in watchers.iter().zip([INDEXED, PLAIN]) {
            cluster
                .run(0, doc! { "collMod": collection, "changeStreamPreAndPostImages": { "enabled": true } })
                .await?;
            cluster.insist(0, async |gateway| watcher.open(gateway).await).await?;
        }
        join_all((1..GATEWAYS).map(|gateway| cluster.gateways.start(gateway))).await;
        cluster
            .gateways
            .set_conditions(Conditions { transaction_time: self.transaction_time, ..Conditions::default() });
        (0..GATEWAYS).for_each(|gateway| cluster.restore_faults(gateway));
        Ok(())
    }

    async fn race(&self, cluster: &Cluster, recorder: &Recorder, mut random: Rng) -> Result<(), Anomaly> {
        let habits = client::Habits {
            retries: self.retries,
            has_covering_entries: self.design == Design::CoveringEntries,
        };
        let clients = join_all((0..CLIENTS).map(|_| client::work(cluster, recorder, habits, random.fork())));
        let rekey_random = self.rekeys.then(|| random.fork());
        let rekeying = async {
            let Some(random) = rekey_random else { return Ok(()) };
            await_progress(recorder).await?;
            crate::rekey::run(cluster, self.design, &self.faults, random).await
        };
        let strikes = async {
            for nemesis in &self.nemeses {
                await_progress(recorder).await?;
                // A re-key takes longer than the strikes would.
                if self.rekeys {
                    sleep(Duration::from_millis(random.u64(..1500))).await;
                }
                nemesis.strike(cluster, recorder, &mut random).await?;
            }
            Ok(())
        };
        let strikes = async {
            let (struck, rekeyed) = join(strikes, rekeying).await;
            struck.and(rekeyed)?;
            await_progress(recorder).await
        };
        let nemesis = strikes.inspect(|_| recorder.is_over.store(true, Relaxed));
        join(clients, nemesis).await.1
    }

    /// Ends the faults, audits the indexes, and reads every list for the last time.
    async fn settle(&self, cluster: &Cluster, recorder: &Recorder) -> Result<Lists, Anomaly> {
        (0..GATEWAYS).for_each(|gateway| cluster.set_faults(gateway, Faults::default()));
        // The scrub for a dead gateway's write runs only when AWS would no longer accept that write, a quarter of an
        // hour on. `repair` is the same scrub, now. Every other schedule must come right by itself.
        if self.nemeses.contains(&Nemesis::Freeze(Late::AfterDeath))
            && let Err(said) = cluster.gateways.repair().await
        {
            recorder.report(Anomaly::new(Kind::Unavailable, format!("repair failed: {said}")));
        }
        let deadline = Instant::now() + SETTLING;
        let (dynamo, mut earlier) = (cluster.gateways.dynamo(), None);
        loop {
            let mut anomalies = audit::in_tables(&dynamo).await;
            for (gateway, collection) in [INDEXED, PLAIN, MAIL].into_iter().enumerate() {
                anomalies.extend(
                    cluster
                        .insist(gateway % GATEWAYS, async |it| audit::through_gateway(it, collection).await)
                        .await?,
                );
            }
            // Two reads that agree show that no transaction was committing during the first.
            let lists = read_all(cluster, recorder).await?;
            if (anomalies.is_empty() && earlier.as_ref() == Some(&lists)) || Instant::now() > deadline {
                anomalies.into_iter().for_each(|anomaly| recorder.report(anomaly));
                return Ok(lists);
            }
            earlier = Some(lists);
            sleep(self.transaction_time + Duration::from_millis(if anomalies.is_empty() { 0 } else { 500 }))
                .await;
        }
    }

    /// The shortest anomaly of each kind. The folder is kept, with the history and the logs.
    fn report(&self, folder: TempDir, history: &[Operation], mut anomalies: Vec<Anomaly>) -> String {
        let folder = folder.keep();
        let lines = history.iter().enumerate().map(|(number, operation)| format!("#{number} {operation}\n"));
        fs::write(folder.join("history.txt"), lines.collect::<String>()).unwrap();

        anomalies.sort_by_key(|anomaly| (anomaly.kind, anomaly.explanation.len()));
        anomalies.dedup_by_key(|anomaly| anomaly.kind);
        let anomalies = anomalies.iter().map(|anomaly| format!("  {anomaly}\n")).collect::<String>();
        format!("{self}\n{anomalies}  The history and the logs are in {}", folder.display())
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Schedule { seed, design, transaction_time, faults, nemeses, is_watched, retries, .. } = self;
        write!(
            f,
            "seed={seed} {design:?} {nemeses:?}, watched: {is_watched}, retries: {retries}, transactions take {transaction_time:?}, faults: {faults}"
        )
    }
}

fn new_folder() -> TempDir {
    TempDir::with_prefix("dynaport-history-").unwrap()
}

async fn await_progress(recorder: &Recorder) -> Result<(), Anomaly> {
    let (goal, deadline) = (recorder.committed() + PROGRESS, Instant::now() + LONG_TIMEOUT);
    while recorder.committed() < goal {
        if Instant::now() > deadline {
            return Err(Anomaly::new(
                Kind::Unavailable,
                format!("hardly anything succeeded in {LONG_TIMEOUT:?}"),
            ));
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

type Lists = BTreeMap<Key, Vec<Element>>;

/// A large transaction's ballast must be all there if its element is in a list, and otherwise absent.
async fn check_ballast(cluster: &Cluster, lists: &Lists) -> Result<(), Anomaly> {
    let mut counts = BTreeMap::<i32, usize>::new();
    for found in cluster.insist(0, async |gateway| gateway.all(doc! { "find": BALLAST }).await).await? {
        *counts.entry(found.get_i32("element").unwrap()).or_default() += 1;
    }
    let is_listed = |element: i32| lists.values().flatten().any(|listed| listed.0 == element as u32);
    match counts.into_iter().find(|&(element, count)| count != BALLAST_DOCUMENTS || !is_listed(element)) {
        Some((element, count)) => {
            Err(Anomaly::new(Kind::PartialCommit, format!("{element} has {count} documents of ballast")))
        }
        None => Ok(()),
    }
}

async fn check_events(watchers: &[Watcher], lists: &Lists) -> Result<(), Anomaly> {
    let [first, second] = watchers else { return Ok(()) };
    let (expected, deadline) = (lists.values().map(Vec::len).sum(), Instant::now() + LONG_TIMEOUT);
    while watchers.iter().any(|watcher| watcher.events.lock().unwrap().len() < expected)
        && Instant::now() < deadline
    {
        sleep(Duration::from_millis(50)).await;
    }
    first.check(second, lists)
}

/// Records a scan of the lists, and gives them.
async fn read_all(cluster: &Cluster, recorder: &Recorder) -> Result<Lists, Anomaly> {
    let (invoked, mut lists) = (recorder.now(), BTreeMap::new());
    for collection in [INDEXED, PLAIN] {
        lists.extend(recorder.lists(
            &cluster.insist(0, async |gateway| gateway.all(doc! { "find": collection }).await).await?,
        ));
    }
    let keys = 0..keys_of(recorder.family() + 1).end;
    let lists = Lists::from_iter(keys.map(|key| (key, lists.remove(&key).unwrap_or_default())));
    let steps = lists.iter().map(|(key, list)| Step::Read(*key, list.clone())).collect();
    recorder.record(0, false, invoked, Outcome::Committed, steps);
    Ok(lists)
}
