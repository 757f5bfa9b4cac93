//! Deadlines: until when a task's writes may leave this process.
//!
//! A request cannot be called back, and a process can freeze between deciding to write and writing. So the last
//! byte of each write is kept back until the connection asks for it, and the deadline is checked then. DynamoDB
//! does nothing with a request that lacks its last byte, so one that is withheld is known not to be applied.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, Ordering::SeqCst};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use aws_sdk_dynamodb::config::interceptors::BeforeTransmitInterceptorContextMut;
use aws_sdk_dynamodb::config::{ConfigBag, Intercept, RuntimeComponents};
use aws_sdk_dynamodb::error::BoxError;
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_types::body::SdkBody;
use bytes::Bytes;
use http_body::{Frame, SizeHint};

tokio::task_local! {
    static DEADLINE: Deadline;
    static TRANSMISSION: Arc<Transmission>;
}

/// Whether a write may be sent now. Of nested deadlines the strictest holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Admission {
    Open,
    /// Not now, as while a lease is being renewed. The write waits and is tried again.
    Paused,
    /// Never again. The write fails with [`Error::Expired`](crate::Error::Expired).
    Expired,
}

/// Governs the writes of items that a task makes [`within`](Self::within) it, and counts what became of them.
#[derive(Clone)]
pub struct Deadline(Arc<DeadlineState>);

struct DeadlineState {
    outer: Option<Deadline>,
    admission: Box<dyn Fn() -> Admission + Send + Sync>,
    shed_after: Option<Duration>,
    is_cancelled: AtomicBool,
    unanswered: AtomicU32,
    /// Those that were sent, less those that DynamoDB said it did not apply.
    perhaps_applied: AtomicU32,
}

impl Deadline {
    /// `admission` is asked as the last byte of each write goes to the socket, from any thread.
    pub fn new(admission: impl Fn() -> Admission + Send + Sync + 'static) -> Self {
        Self::inside_current(Box::new(admission), None)
    }

    /// One that only counts.
    pub fn open() -> Self {
        Self::new(|| Admission::Open)
    }

    /// A request that is throttled for this long fails with [`Error::Overloaded`](crate::Error::Overloaded),
    /// unless a write has been applied by then: work that is half done is better finished.
    pub fn shedding_after(throttled: Duration) -> Self {
        Self::inside_current(Box::new(|| Admission::Open), Some(throttled))
    }

    fn inside_current(
        admission: Box<dyn Fn() -> Admission + Send + Sync>,
        shed_after: Option<Duration>,
    ) -> Self {
        Self(Arc::new(DeadlineState {
            outer: Self::current(),
            admission,
            shed_after,
            is_cancelled: AtomicBool::default(),
            unanswered: AtomicU32::default(),
            perhaps_applied: AtomicU32::default(),
        }))
    }

    /// Tasks that the work spawns are not covered.
    pub fn within<Work: Future>(&self, work: Work) -> impl Future<Output = Work::Output> + use<Work> {
        DEADLINE.scope(self.clone(), work)
    }

    /// No write leaves after this, so the counts can no longer rise.
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, SeqCst);
    }

    /// Whether a write has left and had no reply, so that it may yet be applied.
    pub fn has_unanswered_writes(&self) -> bool {
        self.0.unanswered.load(SeqCst) > 0
    }

    /// False if it is certain that no write was or will be applied.
    pub fn may_have_written(&self) -> bool {
        self.0.perhaps_applied.load(SeqCst) > 0
    }

    pub(crate) fn current() -> Option<Self> {
        DEADLINE.try_with(Self::clone).ok()
    }

    pub(crate) fn sheds(&self, throttled: Duration) -> bool {
        let sheds = |state: &DeadlineState| {
            state.shed_after.is_some_and(|limit| throttled >= limit)
                && state.perhaps_applied.load(SeqCst) == 0
        };
        self.nested().any(sheds)
    }

    /// For a reply which says that the task's latest write changed nothing, or nothing that a reader could see.
    pub fn note_unapplied() {
        for state in Self::current().iter().flat_map(Self::nested) {
            lower(&state.perhaps_applied);
        }
    }

    fn admission(&self) -> Admission {
        let own = |state: &DeadlineState| match state.is_cancelled.load(SeqCst) {
            true => Admission::Expired,
            false => (state.admission)(),
        };
        self.nested().map(own).max().unwrap_or(Admission::Open)
    }

    fn nested(&self) -> impl Iterator<Item = &DeadlineState> {
        std::iter::successors(Some(&*self.0), |state| state.outer.as_ref().map(|outer| &*outer.0))
    }
}

fn lower(count: &AtomicU32) {
    _ = count.try_update(SeqCst, SeqCst, |count| count.checked_sub(1));
}

/// One attempt at a write. Dropping it withholds the request, unless that has left.
pub(crate) struct WriteAttempt(Arc<Transmission>);

struct Transmission {
    deadline: Option<Deadline>,
    stage: AtomicU8,
}

const PENDING: u8 = 0;
const SENT: u8 = 1;
const WITHHELD: u8 = 2;

impl WriteAttempt {
    pub fn new() -> Self {
        Self(Arc::new(Transmission { deadline: Deadline::current(), stage: PENDING.into() }))
    }

    pub fn admission(&self) -> Admission {
        self.0.admission()
    }

    pub fn make<RequestLabel: Future>(
        &self,
        request: RequestLabel,
    ) -> impl Future<Output = RequestLabel::Output> + use<RequestLabel> {
        TRANSMISSION.scope(self.0.clone(), request)
    }

    /// Says whether the whole request left. If not, it never will.
    pub fn end(self, is_answered: bool) -> bool {
        let has_left = self.0.withhold() == SENT;
        if has_left && is_answered {
            self.0.states().for_each(|state| lower(&state.unanswered));
        }
        has_left
    }
}

impl Drop for WriteAttempt {
    fn drop(&mut self) {
        self.0.withhold();
    }
}

impl Transmission {
    fn admission(&self) -> Admission {
        self.deadline.as_ref().map_or(Admission::Open, Deadline::admission)
    }

    fn states(&self) -> impl Iterator<Item = &DeadlineState> {
        self.deadline.iter().flat_map(Deadline::nested)
    }

    /// Gives the stage that it was in.
    fn withhold(&self) -> u8 {
        self.stage.compare_exchange(PENDING, WITHHELD, SeqCst, SeqCst).unwrap_or_else(|stage| stage)
    }

    /// Counts the write before it checks, so whoever cancels and then reads the counts misses none.
    fn release(&self) -> bool {
        let counts = || self.states().flat_map(|state| [&state.unanswered, &state.perhaps_applied]);
        counts().for_each(|count| _ = count.fetch_add(1, SeqCst));
        let leaves = self.admission() == Admission::Open
            && self.stage.compare_exchange(PENDING, SENT, SeqCst, SeqCst).is_ok();
        if !leaves {
            counts().for_each(lower);
        }
        leaves
    }
}

/// Puts the check into the SDK's requests.
#[derive(Debug)]
pub(crate) struct LastByteCheck;

impl LastByteCheck {
    /// For a request that is signed and about to be sent. Does nothing outside an [`WriteAttempt`].
    pub fn put_in(request: &mut HttpRequest) {
        if let Ok(transmission) = TRANSMISSION.try_with(Arc::clone) {
            let body = CheckedBody { whole: request.take_body(), last_byte: None, transmission };
            *request.body_mut() = SdkBody::from_body_1_x(body);
        }
    }
}

impl Intercept for LastByteCheck {
    fn name(&self) -> &'static str {
        "dynaport's deadline"
    }

    fn modify_before_transmit(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        _: &RuntimeComponents,
        _: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        Self::put_in(context.request_mut());
        Ok(())
    }
}

struct CheckedBody {
    /// In memory, so it comes as one frame.
    whole: SdkBody,
    last_byte: Option<Bytes>,
    transmission: Arc<Transmission>,
}

impl http_body::Body for CheckedBody {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if let Some(last_byte) = self.last_byte.take() {
            let frame = self.transmission.release().then(|| Frame::data(last_byte));
            return Poll::Ready(Some(frame.ok_or_else(|| "the write's deadline has passed".into())));
        }
        let frame = ready!(Pin::new(&mut self.whole).poll_frame(context));
        let keep_last_byte = |mut bytes: Bytes| {
            self.last_byte = Some(bytes.split_off(bytes.len().saturating_sub(1)));
            bytes
        };
        Poll::Ready(frame.map(|frame| Ok(frame?.map_data(keep_last_byte))))
    }

    fn size_hint(&self) -> SizeHint {
        match &self.last_byte {
            Some(last_byte) => SizeHint::with_exact(last_byte.len() as u64),
            None => http_body::Body::size_hint(&self.whole),
        }
    }
}
