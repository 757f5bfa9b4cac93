//! Running a command so that it holds up no other, and ends with its time limit or its client.
//!
//! A command that waits is ended by dropping its future. One that computes is ended from within, at the
//! evaluator's checkpoints ([`dynaport_mql::work`]), which is also where it gives up its worker thread.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::task::Poll;
use std::time::Duration;

use dynaport_dynamo::{Admission, Deadline};
use dynaport_mql::command::Category;
use dynaport_mql::work::{self, Supervisor};
use dynaport_mql::{Code, Error};
use futures::future::Either;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::time::Instant;

use crate::Result;
use crate::context::CommandContext;
use crate::socket::Socket;

/// How long a command may compute before other tasks get a turn.
const TIME_SLICE: Duration = Duration::from_millis(5);
/// The slice doubles up to this. After its first turn a command has given up its worker or has left another free,
/// so later turns matter little, and each costs it a wait.
const MAX_SLICE: Duration = Duration::from_millis(320);
/// How long a command that yields waits for another task to run. The runtime may have no thread to spare.
const MAX_YIELD: Duration = Duration::from_millis(50);

/// How long a retryable write waits for DynamoDB's replies after its client has gone.
const REPLY_GRACE: Duration = Duration::from_secs(2);

/// Runs a command's work until it ends, `maxTimeMS` runs out, its client leaves or the gateway stops.
pub async fn interruptible<T>(
    context: &CommandContext<'_>,
    job: impl Future<Output = Result<T>>,
) -> Result<T> {
    let (client, halted) = (context.client, context.gateway.halted.clone());
    // A read is of no use to a client that has gone, and a write could overwrite what it does next. Any other command
    // runs to its end, as in MongoDB: a commit, an abort, and whatever defines collections and indexes.
    let ends_with_client =
        matches!(context.spec.category, Category::Read | Category::Write | Category::Listing);
    // A client that expects no reply may leave at once, and its write must still be applied.
    let is_watched = client.expects_reply() && ends_with_client;
    let mut socket = is_watched.then(|| client.socket.clone());
    let mut job = pin!(job);
    let job = match socket.take_if(|_| context.retryable.is_some()) {
        Some(socket) => Either::Left(outlasting(socket, job.as_mut())),
        None => Either::Right(job.as_mut()),
    };
    let supervisor: Supervisor = Arc::new({
        let (socket, slot) = (socket.clone(), ends_with_client.then(|| client.slot.clone()));
        move || {
            if slot.as_ref().is_some_and(|slot| slot.is_killed()) {
                Err(Error::new(Code::Interrupted, "operation was interrupted"))
            } else if halted.load(Relaxed) {
                Err(Error::new(Code::InterruptedAtShutdown, "the gateway is stopping"))
            } else if socket.as_ref().is_some_and(Socket::is_closed) {
                Err(Error::new(Code::ClientDisconnect, "the client has closed its connection"))
            } else {
                Ok(())
            }
        }
    });
    let mut job = pin!(yielding(until(context.deadline, job)));
    poll_fn(|task| {
        socket.iter().for_each(|socket| socket.watch(task));
        client.slot.watch(task);
        // Asked before each step, so that no request is sent again for a client that has gone.
        supervisor()?;
        work::supervised(&supervisor, || job.as_mut().poll(task))
    })
    .await
}

/// A retryable write sends nothing more once its client has gone, but awaits the replies to what it has sent. The
/// retry can then be told the outcome.
async fn outlasting<T>(socket: Socket, job: impl Future<Output = Result<T>>) -> Result<T> {
    let deadline = Deadline::new({
        let socket = socket.clone();
        move || if socket.is_closed() { Admission::Expired } else { Admission::Open }
    });
    let gone = async {
        poll_fn(|task| {
            socket.watch(task);
            if socket.is_closed() { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
        tokio::time::sleep(if deadline.has_unanswered_writes() { REPLY_GRACE } else { Duration::ZERO }).await;
    };
    tokio::select! {
        biased;
        outcome = deadline.within(job) => outcome,
        () = gone => Err(Error::new(Code::ClientDisconnect, "the client has closed its connection")),
    }
}

/// Lets other tasks run whenever the work has computed for a [`TIME_SLICE`].
pub async fn yielding<T>(job: impl Future<Output = T>) -> T {
    let slice = Arc::new(Mutex::new(TimeSlice::first()));
    let supervisor: Supervisor = Arc::new({
        let slice = slice.clone();
        move || {
            slice.lock().unwrap_or_else(PoisonError::into_inner).yield_if_spent();
            Ok(())
        }
    });
    let mut job = pin!(job);
    poll_fn(|task| {
        *slice.lock().unwrap_or_else(PoisonError::into_inner) = TimeSlice::first();
        work::supervised(&supervisor, || job.as_mut().poll(task))
    })
    .await
}

/// Ends the work when the time of `maxTimeMS` has run out.
pub async fn until<T>(deadline: Option<Instant>, job: impl Future<Output = Result<T>>) -> Result<T> {
    let mut job = pin!(job);
    let Some(deadline) = deadline else { return job.await };
    let expired = || Error::new(Code::MaxTimeMSExpired, "operation exceeded time limit");
    let was_interrupted = Arc::new(AtomicBool::new(false));
    let supervisor: Supervisor = Arc::new({
        let was_interrupted = was_interrupted.clone();
        move || {
            if Instant::now() < deadline {
                return Ok(());
            }
            was_interrupted.store(true, Relaxed);
            Err(expired())
        }
    });
    let supervised = poll_fn(|task| match work::supervised(&supervisor, || job.as_mut().poll(task)) {
        // A write of several statements would report it as the failure of one, and go on with the next.
        _ if was_interrupted.load(Relaxed) => Poll::Ready(Err(expired())),
        poll => poll,
    });
    tokio::time::timeout_at(deadline, supervised).await.unwrap_or_else(|_| Err(expired()))
}

/// The time that a command has until it must let other tasks run.
struct TimeSlice {
    began: Instant,
    length: Duration,
}

impl TimeSlice {
    fn first() -> Self {
        Self { began: Instant::now(), length: TIME_SLICE }
    }

    fn yield_if_spent(&mut self) {
        if self.began.elapsed() >= self.length {
            yield_worker();
            *self = Self { began: Instant::now(), length: MAX_SLICE.min(2 * self.length) };
        }
    }
}

/// `yield_now` for code that cannot await. It offers this thread's place in the runtime to a spare thread, and
/// returns once the runtime has run a new task. If the place was taken meanwhile, the command computes on as an
/// ordinary thread until it next waits. A runtime of one thread has no such place to offer.
fn yield_worker() {
    let Ok(runtime) = Handle::try_current() else { return };
    if runtime.runtime_flavor() == RuntimeFlavor::MultiThread {
        tokio::task::block_in_place(|| {
            let (sender, receiver) = mpsc::channel();
            runtime.spawn(async move { sender.send(()) });
            receiver.recv_timeout(MAX_YIELD).ok();
        });
    }
}
