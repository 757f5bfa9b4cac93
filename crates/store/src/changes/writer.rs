//! Gives commits their times, and tells readers how far they may go.
//!
//! Invariant: a writer never publishes a `resolved` time at or past that of a commit which can still land. One whose
//! reply is lost is first fenced off.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::Duration;

use dynaport_catalog::log::{FENCE_SLOTS, Fence, Log, WriterState, Writers};
use dynaport_dynamo::{Deadline, Host};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use super::ChangeLog;
use crate::Result;
use crate::catalog_cache::Target;
use crate::error::from_target;

/// Most of an event's delay is the wait for this, and for the reader's poll.
pub(super) const HEARTBEAT: Duration = Duration::from_millis(50);
/// A writer that has been idle for this long retires, so that it costs nothing and nobody waits for it.
const RETIRE_AFTER: Duration = Duration::from_secs(1);
/// A heartbeat that hangs is overtaken by the next.
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(1);

pub(super) struct LogWriter {
    pub log: Log,
    pub host: Host,
    slots: Arc<Semaphore>,
    /// Held while a term begins.
    joining: tokio::sync::Mutex<()>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    term: Option<Term>,
    /// The latest time that any writer is known to have given an entry.
    last: u64,
    /// The writers that were last seen retired. This one's next update removes them.
    retired: Vec<u64>,
}

/// From joining the writers until retiring, or being taken for dead.
struct Term {
    id: u64,
    beat: u64,
    /// By slot, the times of the commits that can still land.
    under_way: BTreeMap<usize, u64>,
    generations: [u64; FENCE_SLOTS],
    used_at: Instant,
}

/// The right to add one entry, at this time and behind this fence. Readers wait until it is dropped.
pub(crate) struct Ticket {
    pub time: u64,
    pub fence: Fence,
    /// The commit must be sent within it, which counts its requests.
    pub deadline: Deadline,
    /// Set if the commit has been applied. No repeat of its request can then do anything.
    pub is_applied: bool,
    writer: Arc<LogWriter>,
    slot: Option<OwnedSemaphorePermit>,
}

impl ChangeLog {
    pub async fn ticket(&self) -> Result<Ticket> {
        let writer = &self.writer;
        let slot = writer.slots.clone().acquire_owned().await.ok();
        loop {
            if let Some((time, fence)) = writer.draw() {
                let deadline = Deadline::open();
                return Ok(Ticket { time, fence, deadline, is_applied: false, writer: writer.clone(), slot });
            }
            let _turn = writer.joining.lock().await;
            if writer.state().term.is_none() {
                // In a task of its own: a join that was cut short would leave a writer that never beats.
                tokio::spawn(writer.clone().join()).await.expect("it does not panic")?;
            }
        }
    }

    /// For a commit that its fence has refused: a reader has taken this writer for dead.
    pub fn note_fenced(&self, fence: Fence) {
        self.writer.state().term.take_if(|term| term.id == fence.writer);
    }

    /// Otherwise readers wait for this store until they take it for dead.
    pub async fn retire(&self) {
        if let Some(last_words) = self.writer.next_beat(None, Duration::ZERO) {
            self.writer.publish(last_words, false, None).await.ok();
        }
    }
}

impl LogWriter {
    pub fn new(Target { log, host, .. }: &Target) -> Self {
        let (slots, (joining, state)) = (Semaphore::new(FENCE_SLOTS).into(), Default::default());
        Self { log: log.clone(), host: host.clone(), slots, joining, state }
    }

    pub fn own_id(&self) -> Option<u64> {
        self.state().term.as_ref().map(|term| term.id)
    }

    pub fn last(&self) -> u64 {
        self.state().last
    }

    pub fn learn(&self, writers: &Writers) {
        self.host.observe_micros(writers.clock());
        let mut state = self.state();
        (state.last, state.retired) = (state.last.max(writers.last()), writers.retired());
    }

    /// Publishes the time, which every writer then passes, and gives it.
    pub async fn announce_time(&self) -> Result<u64> {
        self.announce(None).await
    }

    /// Keeps a writer that has stopped beating from adding anything, and takes it off the list.
    pub async fn evict(&self, writer: u64) -> Result<()> {
        self.log.close_fences(writer).await.map_err(from_target)?;
        // It may have written entries that it never announced.
        let latest = self.log.latest_time().await.map_err(from_target)?;
        self.host.observe_micros(latest);
        {
            let mut state = self.state();
            state.last = state.last.max(latest);
        }
        self.announce(Some(writer)).await.map(drop)
    }

    async fn announce(&self, evicted: Option<u64>) -> Result<u64> {
        let state = WriterState { clock: self.host.next_micros(), ..WriterState::default() };
        let id = self.host.random.u64();
        while self.publish((id, state), true, evicted).await?.is_none() {}
        Ok(state.clock)
    }

    async fn join(self: Arc<Self>) -> Result<()> {
        let (id, mut beat) = (self.host.random.u64(), 0);
        loop {
            beat += 1;
            let now = self.host.next_micros();
            // The reply sets this clock past whatever readers have been told is resolved.
            let state = WriterState { beat, clock: now, last: 0, resolved: Some(now) };
            if self.publish((id, state), true, None).await?.is_some() {
                break;
            }
        }
        let term = Term {
            id,
            beat,
            under_way: BTreeMap::new(),
            generations: [0; FENCE_SLOTS],
            used_at: Instant::now(),
        };
        self.state().term = Some(term);
        tokio::spawn(keep_beating(Arc::downgrade(&self), id));
        Ok(())
    }

    /// It takes on the `last` and the `clock` of the writers that it removes.
    async fn publish(
        &self,
        (id, own): (u64, WriterState),
        joins: bool,
        evicted: Option<u64>,
    ) -> Result<Option<Writers>> {
        let (last, removed) = {
            let state = self.state();
            (
                state.last,
                Vec::from_iter(
                    evicted
                        .into_iter()
                        .chain(state.retired.iter().copied().filter(|id| Some(*id) != evicted)),
                ),
            )
        };
        let own = WriterState { last, clock: self.host.next_micros(), ..own };
        let writers = self.log.publish_writer((id, own), joins, &removed).await.map_err(from_target)?;
        writers.iter().for_each(|writers| self.learn(writers));
        Ok(writers)
    }

    fn draw(&self) -> Option<(u64, Fence)> {
        let State { term: Some(term), last, .. } = &mut *self.state() else { return None };
        let slot =
            (0..FENCE_SLOTS).find(|slot| !term.under_way.contains_key(slot)).expect("the semaphore has one");
        let time = self.host.next_micros();
        term.under_way.insert(slot, time);
        (term.used_at, *last) = (Instant::now(), time.max(*last));
        Some((time, Fence { writer: term.id, slot, generation: term.generations[slot] }))
    }

    /// What to publish next, unless the term is over. It ends the term if that has been idle for long enough.
    fn next_beat(&self, id: Option<u64>, retire_after: Duration) -> Option<(u64, WriterState)> {
        let mut state = self.state();
        let term = state.term.as_mut().filter(|term| id.is_none_or(|id| id == term.id))?;
        term.beat += 1;
        let resolved = term.under_way.values().min().map_or_else(|| self.host.next_micros(), |time| time - 1);
        let (id, beat) = (term.id, term.beat);
        let ended =
            state.term.take_if(|term| term.under_way.is_empty() && term.used_at.elapsed() >= retire_after);
        Some((
            id,
            WriterState { beat, resolved: ended.is_none().then_some(resolved), ..WriterState::default() },
        ))
    }

    fn free(&self, fence: Fence, generation: u64) {
        if let Some(term) = self.state().term.as_mut().filter(|term| term.id == fence.writer) {
            term.under_way.remove(&fence.slot);
            term.generations[fence.slot] = generation;
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn keep_beating(writer: Weak<LogWriter>, id: u64) {
    loop {
        sleep(HEARTBEAT).await;
        let Some(writer) = writer.upgrade() else { return };
        let Some(beat) = writer.next_beat(Some(id), RETIRE_AFTER) else { return };
        if let Ok(Ok(Some(before))) = timeout(HEARTBEAT_TIMEOUT, writer.publish(beat, false, None)).await
            && !before.0.contains_key(&id)
        {
            writer.state().term.take_if(|term| term.id == id);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.deadline.cancel();
        let (writer, fence, slot) = (self.writer.clone(), self.fence, self.slot.take());
        if self.is_applied || !self.deadline.may_have_written() {
            return writer.free(fence, fence.generation);
        }
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        runtime.spawn(async move {
            match writer.log.close_fence(fence).await {
                Ok(()) => writer.free(fence, fence.generation + 1),
                // With no more heartbeats, a reader closes all of the term's fences.
                Err(_) => drop(writer.state().term.take_if(|term| term.id == fence.writer)),
            }
            drop(slot);
        });
    }
}
