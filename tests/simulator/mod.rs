//! Several processes and DynamoDB on one thread and a simulated clock, so that a seed replays a whole run.
//!
//! Each [`Process`] is a tokio runtime of its own whose clock is paused, and they take turns at running one
//! millisecond. So the code under test spawns, sleeps and times out as it does in production. To freeze a process is
//! to skip its turns, and to kill it is to drop its runtime with all of its tasks.
//!
//! A run replays only if nothing in it depends on a thread, the system's clock, an unseeded generator, the order of a
//! `HashMap`, an unbiased `select!`, or the order in which tokio's `watch` wakes its waiters. [`Trace`] finds the
//! first request at which two runs part.

mod network;
mod pipe;
mod process;
mod source;

use std::cell::RefCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::{Mutex, Once};
use std::time::{Duration, SystemTime, UNIX_EPOCH};
use std::{panic, thread};

use dynaport_dynamo::{Clock, Dynamo, Endpoint, Host, Random};
use dynaport_local::{Conditions, Local};
use futures::FutureExt;

use network::Link;
pub use network::Trace;
pub use pipe::Pipe;
pub use process::Process;
pub use source::{ScriptedSource, SourceWrite};

const TICK: Duration = Duration::from_millis(1);
/// A run that lasts this long is stuck.
const MAX_TICKS: u32 = 600_000;
/// The date on which every run begins, since 1970.
const START: Duration = Duration::from_secs(1_800_000_000);

thread_local! {
    /// The panics of the run on this thread. A runtime catches those of its tasks, and tells nobody.
    static PANICS: RefCell<Vec<String>> = RefCell::default();
}

/// Clones are the same simulation.
#[derive(Clone)]
pub struct Simulation {
    /// DynamoDB, without faults. [`Local::connect`] gives a process faults of its own.
    pub local: Local,
    local_clock: dynaport_local::Clock,
    dynamodb: Process,
    processes: Rc<RefCell<Vec<Process>>>,
    random: Random,
    trace: Trace,
}

impl Simulation {
    /// Runs `test` in a process of its own until it ends, and then kills every process.
    pub fn run<T: 'static>(seed: u64, test: impl AsyncFnOnce(Simulation) -> T + 'static) -> (T, Trace) {
        record_panics();
        let (dynamodb, driver) =
            (Process::new("dynamodb", Duration::ZERO), Process::new("test", Duration::ZERO));
        let local_clock = dynamodb.enter(|| dynaport_local::Clock::starting_at(UNIX_EPOCH + START));
        let simulation = Simulation {
            local: dynamodb.enter(|| Local::simulated(local_clock.clone())).unwrap(),
            local_clock,
            processes: Rc::new(vec![driver.clone(), dynamodb.clone()].into()),
            dynamodb,
            random: Random::seeded(seed),
            trace: Trace::default(),
        };
        let shared = simulation.clone();
        let outcome = driver.spawn(async move { test(shared).await });
        (0..MAX_TICKS).take_while(|_| !outcome.is_finished()).for_each(|_| simulation.tick());
        let outcome = outcome.now_or_never();
        simulation.processes.take().iter().for_each(Process::shut_down);
        match outcome.unwrap_or_else(|| panic!("seed={seed} has not ended after {:?}", MAX_TICKS * TICK)) {
            Ok(outcome) => (outcome, simulation.trace),
            Err(error) => {
                println!("seed={seed} failed after {:?}", simulation.trace.now());
                panic::resume_unwind(error.into_panic())
            }
        }
    }

    /// A process with no tasks yet.
    pub fn start(&self, name: &str) -> Process {
        let process = Process::new(name, self.trace.now());
        self.processes.borrow_mut().push(process.clone());
        process
    }

    /// A client for use in `process` alone, which reaches DynamoDB through `local` with a few milliseconds' latency.
    /// Processes that share a `lock_folder` are on one machine.
    pub fn client(&self, process: &Process, local: &Local, lock_folder: Option<PathBuf>) -> Dynamo {
        let link = Link::new(process, &self.dynamodb, local, &self.random, &self.trace);
        process.enter(|| {
            let host =
                Host::new(Clock::starting_at(self.date()), Random::seeded(self.random.u64()), lock_folder);
            Dynamo::new(Endpoint::embedded(link), host)
        })
    }

    /// A client without faults, for the test's own process.
    pub fn test_client(&self) -> Dynamo {
        let driver = self.processes.borrow()[0].clone();
        self.client(&driver, &self.local, None)
    }

    pub fn set_conditions(&self, conditions: Conditions) {
        let conditions = Conditions { clock: self.local_clock.clone(), ..conditions };
        self.dynamodb.enter(|| self.local.set_conditions(conditions)).unwrap();
    }

    /// Moves every clock on at once, as if all processes had been frozen for so long.
    pub async fn skip(&self, time: Duration) {
        self.trace.advance(time);
        // The caller's own clock catches up at its next turn.
        tokio::time::sleep(2 * TICK).await;
    }

    /// The messages of the tasks that have panicked so far, in any process.
    pub fn panics(&self) -> Vec<String> {
        PANICS.with_borrow(Clone::clone)
    }

    fn date(&self) -> SystemTime {
        UNIX_EPOCH + START + self.trace.now()
    }

    fn tick(&self) {
        // A process may start another.
        let processes = self.processes.borrow().clone();
        let now = self.trace.now();
        processes.iter().for_each(|process| process.run_for(now, TICK));
        self.processes.borrow_mut().retain(|process| !process.is_shut_down());
        self.trace.advance(TICK);
    }
}

/// Runs `schedule` for each seed, on as many threads as there are cores. Gives the results in the order of the seeds.
pub fn on_all_cores<T: Send>(
    seeds: std::ops::Range<u64>,
    schedule: impl Fn(u64) -> T + Sync,
) -> Vec<(u64, T)> {
    let (seeds, results) = (Mutex::new(seeds), Mutex::new(Vec::new()));
    let next_seed = || seeds.lock().unwrap().next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while let Some(seed) = next_seed() {
                    let result = schedule(seed);
                    results.lock().unwrap().push((seed, result));
                }
            });
        }
    });
    let mut results = results.into_inner().unwrap();
    results.sort_by_key(|(seed, _)| *seed);
    results
}

fn record_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            PANICS.with_borrow_mut(|panics| panics.push(panic.to_string()));
            print(panic);
        }));
    });
    PANICS.take();
}
