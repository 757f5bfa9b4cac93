//! Interrupting evaluation.
//!
//! Evaluation is synchronous, and a small command can ask for hours of it. So the evaluator counts its work,
//! and every so often calls the [`Supervisor`] of its thread, which may let other work run or end this one.
//!
//! Work is counted in bytes. An estimate that is too high costs only an early call; one that is too low delays
//! the interruption. So every loop whose length the input decides must `charge` at least what it does, unless
//! it is one pass over a value that has been charged for.
//!
//! ```
//! # use std::sync::Arc;
//! # use dynaport_mql::{Code, Error, Expression, Scope, json, work};
//! let slow = json::parse_value("{$size: {$range: [0, 1000000]}}")?;
//! let impatient: work::Supervisor = Arc::new(|| Err(Error::new(Code::MaxTimeMSExpired, "too slow")));
//! let outcome = work::supervised(&impatient, || Expression::parse(slow.as_value(), &Scope::default()));
//! assert_eq!(outcome.unwrap_err().code, Code::MaxTimeMSExpired);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::cell::{Cell, RefCell};
use std::cmp::Ordering;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::Duration;

use crate::{Code, Error};

/// The work between two calls of the supervisor: well under a millisecond's.
const INTERVAL: usize = 64 * 1024;
/// What any step counts as, besides its bytes.
const STEP: usize = 64;

/// Its error ends the evaluation, and must be one for which [`Error::is_interruption`] holds. Once it has
/// failed, it must keep failing.
pub type Supervisor = Arc<dyn Fn() -> Result<(), Error> + Send + Sync>;

thread_local! {
    static SUPERVISORS: RefCell<Vec<Supervisor>> = const { RefCell::new(Vec::new()) };
    /// The work that is left until they are called.
    static CREDIT: Cell<usize> = const { Cell::new(INTERVAL) };
    /// Set when one of them has failed in code that cannot stop, so that the next `charge` asks again.
    static IS_INTERRUPTED: Cell<bool> = const { Cell::new(false) };
    static IS_SHIELDED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `job` under a supervisor, besides any that the thread has already.
pub fn supervised<T>(supervisor: &Supervisor, job: impl FnOnce() -> T) -> T {
    SUPERVISORS.with_borrow_mut(|all| all.push(supervisor.clone()));
    CREDIT.set(INTERVAL);
    let _restore = OnDrop(|| {
        SUPERVISORS.with_borrow_mut(Vec::pop);
        IS_INTERRUPTED.set(false);
    });
    job()
}

/// Runs `job` to its end. Whoever keeps an outcome for later commands, or takes a failure for an answer, needs
/// this: an interruption says nothing about the input. The supervisors are still called.
pub fn uninterrupted<T>(job: impl FnOnce() -> T) -> T {
    let was_shielded = IS_SHIELDED.replace(true);
    let _restore = OnDrop(|| IS_SHIELDED.set(was_shielded));
    job()
}

/// Counts a step over so many bytes, and fails if the evaluation is to end.
#[inline]
pub(crate) fn charge(bytes: usize) -> Result<(), Error> {
    if spend(bytes) && !IS_INTERRUPTED.get() { Ok(()) } else { checkpoint() }
}

/// `charge`, for code that cannot fail. Other work gets its turn, and the next `charge` fails in its place.
#[inline]
pub fn count(bytes: usize) {
    if !spend(bytes) {
        checkpoint().ok();
    }
}

#[inline]
fn spend(bytes: usize) -> bool {
    CREDIT.get().checked_sub(bytes.saturating_add(STEP)).map(|left| CREDIT.set(left)).is_some()
}

/// Calls the supervisors now, for a step whose work is not known.
pub(crate) fn checkpoint() -> Result<(), Error> {
    CREDIT.set(INTERVAL);
    // Each is called, because one may give others their turn while another has failed.
    let mut outcome = Ok(());
    SUPERVISORS.with_borrow(|all| {
        all.iter().filter_map(|next| next().err()).for_each(|failure| outcome = Err(failure))
    });
    IS_INTERRUPTED.set(outcome.is_err());
    if IS_SHIELDED.get() { Ok(()) } else { outcome }
}

/// Runs a job that may go long without a `charge`, as foreign code does. Under a supervisor it gets a thread
/// of its own, so that the caller can be interrupted; the job then ends at its next `charge`.
pub(crate) fn detached<T: Send + 'static>(
    job: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    if SUPERVISORS.with_borrow(Vec::is_empty) {
        return job();
    }
    let (caller, (sender, receiver)) = (Arc::new(()), mpsc::channel());
    let is_awaited = Arc::downgrade(&caller);
    let supervisor: Supervisor = Arc::new(move || match is_awaited.strong_count() {
        0 => Err(Error::new(Code::Interrupted, "the command has ended")),
        _ => Ok(()),
    });
    let thread = thread::Builder::new().spawn(move || sender.send(supervised(&supervisor, job)).ok());
    thread.map_err(|error| Error::new(Code::Interrupted, format!("cannot start a thread: {error}")))?;
    loop {
        match receiver.recv_timeout(Duration::from_millis(1)) {
            Ok(outcome) => return outcome,
            Err(RecvTimeoutError::Timeout) => checkpoint()?,
            Err(RecvTimeoutError::Disconnected) => {
                return Err(Error::new(Code::InternalError, "an evaluation panicked"));
            }
        }
    }
}

/// A stable merge sort that, unlike the standard one, can be interrupted.
pub(crate) fn sort_by<T: Copy>(items: &mut [T], compare: &impl Fn(T, T) -> Ordering) -> Result<(), Error> {
    if items.len() < 2 {
        return Ok(());
    }
    let middle = items.len() / 2;
    sort_by(&mut items[..middle], compare)?;
    sort_by(&mut items[middle..], compare)?;
    let (left, mut from_left, mut from_right) = (items[..middle].to_vec(), 0, middle);
    while from_left < middle {
        charge(0)?;
        let place = from_left + from_right - middle;
        if from_right < items.len() && compare(left[from_left], items[from_right]).is_gt() {
            (items[place], from_right) = (items[from_right], from_right + 1);
        } else {
            (items[place], from_left) = (left[from_left], from_left + 1);
        }
    }
    Ok(())
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
