//! One schedule, from an empty target to the verdict. The seed chooses the design, the faults and each client's
//! commands, but not how they interleave.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use bson::doc;
use dynaport_local::{Conditions, Faults};
use fastrand::Rng;

use crate::audit;
use crate::check::{Anomaly, Kind, Operation, Outcome, Step, check, keys_of};
use crate::client::{self, Recorder};
use crate::cluster::{Cluster, GATEWAYS, LONG_TIMEOUT, block_on};
use crate::collections::{self, Design, INDEXED, MAIL, PLAIN};
use crate::nemesis::{Late, Nemesis};

const CLIENTS: usize = 6;
/// So many operations must succeed before each strike and after the last, so no schedule passes by failing.
const PROGRESS: usize = 25;
/// How long gateways get to finish an index, or a scrub, that was cut short.
const SETTLING: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub struct Schedule {
    seed: u64,
    design: Design,
    transaction_time: Duration,
    faults: String,
    nemeses: Vec<Nemesis>,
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
        }
    }

    pub fn run(&self) -> Verdict {
        let mut random = Rng::with_seed(!self.seed);
        let mut cluster =
            Cluster::new(|| format!("{},seed={}", self.faults, random.u64(..)).parse().unwrap());
        let recorder = Recorder::new();
        let ending = self.prepare(&cluster).and_then(|()| self.race(&cluster, &recorder, random));
        let ending = ending.and_then(|()| self.settle(&cluster, &recorder));

        let history = recorder.history.into_inner().unwrap();
        let mut anomalies = recorder.anomalies.into_inner().unwrap();
        anomalies.extend(ending.map_or_else(|anomaly| vec![anomaly], |()| check(&history)));
        anomalies.extend(cluster.panics());
        let report = (!anomalies.is_empty()).then(|| self.report(&mut cluster, &history, anomalies));
        Verdict { history, failures: recorder.failures.into_inner().unwrap(), report }
    }

    fn prepare(&self, cluster: &Cluster) -> Result<(), Anomaly> {
        self.design.migrate(cluster);
        cluster.start(0);
        let indexes = doc! { "createIndexes": INDEXED, "indexes": collections::indexes().to_vec() };
        for command in [indexes, doc! { "create": PLAIN }, doc! { "create": MAIL }] {
            cluster.insist(0, |gateway| gateway.run(command.clone()))?;
        }
        (1..GATEWAYS).for_each(|number| cluster.start(number));
        let conditions = Conditions { transaction_time: self.transaction_time, ..Conditions::default() };
        cluster.direct.local.set_conditions(conditions).unwrap();
        cluster.gateways.iter().for_each(|gateway| gateway.restore_faults());
        Ok(())
    }

    fn race(&self, cluster: &Cluster, recorder: &Recorder, mut random: Rng) -> Result<(), Anomaly> {
        thread::scope(|scope| {
            for _ in 0..CLIENTS {
                let random = random.fork();
                scope.spawn(|| client::work(cluster, recorder, random));
            }
            // In a thread of its own, so that the clients are stopped even if it panics.
            let nemesis = scope.spawn(move || {
                for nemesis in &self.nemeses {
                    await_progress(recorder)?;
                    nemesis.strike(cluster, recorder, &mut random)?;
                }
                await_progress(recorder)
            });
            let outcome = nemesis.join();
            recorder.is_over.store(true, Relaxed);
            outcome.unwrap()
        })
    }

    /// Ends the faults, audits the indexes, and reads every list for the last time.
    fn settle(&self, cluster: &Cluster, recorder: &Recorder) -> Result<(), Anomaly> {
        cluster.gateways.iter().for_each(|gateway| gateway.endpoint.local.set_faults(Faults::default()));
        // The scrub for a dead gateway's write runs only when AWS would no longer accept that write, a quarter of an
        // hour on. `repair` is the same scrub, now. Every other schedule must come right by itself.
        if self.nemeses.contains(&Nemesis::Freeze(Late::AfterDeath))
            && let Err(said) = cluster.run(&["repair"])
        {
            recorder.report(Anomaly::new(Kind::Unavailable, format!("repair failed: {said}")));
        }
        let deadline = Instant::now() + SETTLING;
        let mut earlier = None;
        loop {
            let mut anomalies = block_on(audit::in_tables(&cluster.direct.local));
            for (gateway, collection) in [INDEXED, PLAIN, MAIL].into_iter().enumerate() {
                anomalies
                    .extend(cluster.insist(gateway % GATEWAYS, |it| audit::through_gateway(it, collection))?);
            }
            // Two reads that agree show that no transaction was committing during the first.
            let lists = Some(read_all(cluster, recorder)?);
            if (anomalies.is_empty() && lists == earlier) || Instant::now() > deadline {
                anomalies.into_iter().for_each(|anomaly| recorder.report(anomaly));
                return Ok(());
            }
            earlier = lists;
            thread::sleep(
                self.transaction_time + Duration::from_millis(if anomalies.is_empty() { 0 } else { 500 }),
            );
        }
    }

    /// The shortest anomaly of each kind. The folder is kept, with the history and the gateways' logs.
    fn report(&self, cluster: &mut Cluster, history: &[Operation], mut anomalies: Vec<Anomaly>) -> String {
        cluster.folder.disable_cleanup(true);
        let lines = history.iter().enumerate().map(|(number, operation)| format!("#{number} {operation}\n"));
        fs::write(cluster.folder.path().join("history.txt"), lines.collect::<String>()).unwrap();

        anomalies.sort_by_key(|anomaly| (anomaly.kind, anomaly.explanation.len()));
        anomalies.dedup_by_key(|anomaly| anomaly.kind);
        let anomalies = anomalies.iter().map(|anomaly| format!("  {anomaly}\n")).collect::<String>();
        format!("{self}\n{anomalies}  The history and the logs are in {}", cluster.folder.path().display())
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Schedule { seed, design, transaction_time, faults, nemeses } = self;
        write!(
            f,
            "seed={seed} {design:?} {nemeses:?}, transactions take {transaction_time:?}, faults: {faults}"
        )
    }
}

fn await_progress(recorder: &Recorder) -> Result<(), Anomaly> {
    let (goal, deadline) = (recorder.committed() + PROGRESS, Instant::now() + LONG_TIMEOUT);
    while recorder.committed() < goal {
        if Instant::now() > deadline {
            return Err(Anomaly::new(
                Kind::Unavailable,
                format!("hardly anything succeeded in {LONG_TIMEOUT:?}"),
            ));
        }
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Records a scan of the lists, and gives the length of each.
fn read_all(cluster: &Cluster, recorder: &Recorder) -> Result<Vec<usize>, Anomaly> {
    let (invoked, mut lists) = (recorder.now(), BTreeMap::new());
    for collection in [INDEXED, PLAIN] {
        lists.extend(recorder.lists(&cluster.insist(0, |gateway| gateway.all(doc! { "find": collection }))?));
    }
    let keys = 0..keys_of(recorder.family() + 1).end;
    let lists = Vec::from_iter(keys.map(|key| (key, lists.remove(&key).unwrap_or_default())));
    let lengths = lists.iter().map(|(_, list)| list.len()).collect();
    let steps = lists.into_iter().map(|(key, list)| Step::Read(key, list)).collect();
    recorder.record(0, false, invoked, Outcome::Committed, steps);
    Ok(lengths)
}
