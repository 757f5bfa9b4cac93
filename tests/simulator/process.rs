//! A simulated process: a runtime with a paused clock, and its tasks.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::{JoinHandle, LocalSet};
use tokio::time::{advance, sleep};

/// Clones are the same process.
#[derive(Clone)]
pub struct Process(Rc<ProcessState>);

struct ProcessState {
    name: String,
    handle: Handle,
    /// Gone once it is shut down.
    runtime: RefCell<Option<(Runtime, LocalSet)>>,
    /// The simulated time that its clock has reached.
    reached: Cell<Duration>,
    is_frozen: Cell<bool>,
    is_killed: Cell<bool>,
}

impl Process {
    pub(super) fn new(name: &str, now: Duration) -> Process {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        Process(Rc::new(ProcessState {
            name: name.into(),
            handle: runtime.handle().clone(),
            runtime: Some((runtime, LocalSet::new())).into(),
            reached: now.into(),
            is_frozen: false.into(),
            is_killed: false.into(),
        }))
    }

    pub fn spawn<T: 'static>(&self, task: impl Future<Output = T> + 'static) -> JoinHandle<T> {
        self.0.runtime.borrow().as_ref().expect("the process is alive").1.spawn_local(task)
    }

    /// As SIGSTOP and SIGCONT do. Its clock runs on meanwhile, so its timers are overdue when it thaws.
    pub fn set_frozen(&self, is_frozen: bool) {
        self.0.is_frozen.set(is_frozen);
    }

    /// No task of it is polled again. Destructors run, but whatever they spawn or send does not.
    pub fn kill(&self) {
        self.0.is_killed.set(true);
    }

    pub(super) fn name(&self) -> &str {
        &self.0.name
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.0.handle
    }

    /// Runs code that reads this process's clock.
    pub(super) fn enter<T>(&self, code: impl FnOnce() -> T) -> T {
        let _entered = self.0.handle.enter();
        code()
    }

    pub(super) fn run_for(&self, now: Duration, turn: Duration) {
        if self.0.is_killed.get() {
            return self.shut_down();
        }
        if let Some((runtime, tasks)) = self.0.runtime.borrow().as_ref().filter(|_| !self.0.is_frozen.get()) {
            let missed = now.saturating_sub(self.0.reached.replace(now + turn));
            tasks.block_on(runtime, async {
                if !missed.is_zero() {
                    advance(missed).await;
                }
                // A paused clock moves only when no task can run.
                sleep(turn).await;
            });
        }
    }

    /// A runtime cannot be dropped from within another, so this waits for its turn.
    pub(super) fn shut_down(&self) {
        if let Some((runtime, tasks)) = self.0.runtime.take() {
            self.enter(|| drop(tasks));
            drop(runtime);
        }
    }

    pub(super) fn is_shut_down(&self) -> bool {
        self.0.runtime.borrow().is_none()
    }
}
