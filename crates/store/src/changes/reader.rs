//! Reads the log as far as it is resolved. All of a store's readers share one poll, and the latest entries.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use dynaport_catalog::log::{Entry, Position, Writers};
use tokio::time::{Instant, sleep_until};

use super::ChangeLog;
use super::writer::HEARTBEAT;
use crate::Result;
use crate::error::from_target;

const POLL: Duration = HEARTBEAT.checked_div(2).expect("two is not zero");
/// While no gateway is writing.
const IDLE_POLL: Duration = Duration::from_millis(75);
/// A writer that misses its heartbeats for this long is evicted. If it is alive, it only has to send its commits again.
const DEAD_AFTER: Duration = Duration::from_secs(2);
/// While nothing is written, resume tokens stay within this many microseconds of the present.
const MAX_IDLE_MICROS: u64 = 30_000_000;
const KEPT_BYTES: usize = 32 * 1024 * 1024;

/// With the position up to which there are no others.
pub(super) type Entries = (Vec<Arc<Entry>>, Position);

#[derive(Default)]
pub(super) struct Tail {
    writers: Writers,
    /// When the request for those was sent.
    polled_at: Option<Instant>,
    /// Each active writer's beat, and since when it has had it.
    beats: BTreeMap<u64, (u64, Instant)>,
    resolved: u64,
    /// All that lie after the start of the span, up to its end.
    entries: VecDeque<Arc<Entry>>,
    span: (Position, Position),
    bytes: usize,
}

impl ChangeLog {
    /// The next entries. It waits for one poll at most.
    pub async fn read(&self, after: Position) -> Result<Entries> {
        let mut tail = self.tail.lock().await;
        if after < tail.span.0 {
            let until = tail.resolved;
            drop(tail);
            if Position::through(until) <= after {
                return self.poll().await.map(|_| (Vec::new(), after));
            }
            return self.fetch(after, until).await;
        }
        if after > tail.span.1 {
            (tail.entries, tail.span, tail.bytes) = (VecDeque::new(), (after, after), 0);
        }
        if after == tail.span.1 {
            if Position::through(tail.resolved) <= after {
                drop(tail);
                self.poll().await?;
                tail = self.tail.lock().await;
            }
            if tail.span.1 == after {
                let (entries, reached) = match Position::through(tail.writers.last()) <= after {
                    _ if Position::through(tail.resolved) <= after => (Vec::new(), after),
                    true => (Vec::new(), Position::through(tail.resolved)),
                    false => self.fetch(after, tail.resolved).await?,
                };
                tail.extend(&entries, reached);
                return Ok((entries, reached));
            }
        }
        if !(tail.span.0..tail.span.1).contains(&after) {
            return Ok((Vec::new(), after));
        }
        let known = tail.entries.partition_point(|entry| entry.position <= after);
        Ok((tail.entries.range(known..).cloned().collect(), tail.span.1))
    }

    async fn fetch(&self, after: Position, until: u64) -> Result<Entries> {
        let (entries, reached) = self.writer.log.entries(after, until).await.map_err(from_target)?;
        Ok((entries.into_iter().map(Arc::new).collect(), reached))
    }

    /// A time that no entry has passed which landed before this was called.
    pub async fn latest(&self) -> Result<u64> {
        // A writer's next heartbeat may have been on its way already, so the one after that is awaited.
        let (mut awaited, own) = (self.poll().await?.0, self.writer.own_id());
        awaited.retain(|id, writer| writer.resolved.is_some() && Some(*id) != own);
        while !awaited.is_empty() {
            let now = self.poll().await?.0;
            awaited.retain(|id, then| {
                now.get(id).is_some_and(|now| now.resolved.is_some() && now.beat < then.beat + 2)
            });
        }
        Ok(self.writer.last())
    }

    /// The present, by every gateway's clock: commits that ended before this call are not later, and those that begin
    /// after it are.
    pub async fn barrier(&self) -> Result<u64> {
        self.latest().await?;
        let now = self.writer.announce_time().await?;
        self.await_resolved(now).await.map(|()| now)
    }

    /// Returns once the log is final up to a time, or without one up to the present. Gives the time.
    pub async fn resolve(&self, time: Option<u64>) -> Result<u64> {
        let Some(time) = time else { return self.barrier().await };
        if self.tail.lock().await.resolved < time {
            self.writer.host.observe_micros(time);
            self.writer.announce_time().await?;
        }
        self.await_resolved(time).await.map(|()| time)
    }

    async fn await_resolved(&self, time: u64) -> Result<()> {
        while self.tail.lock().await.resolved < time {
            self.poll().await?;
        }
        Ok(())
    }

    /// The writers, as read after this was called.
    async fn poll(&self) -> Result<Writers> {
        let asked_at = Instant::now();
        let due = {
            let tail = self.tail.lock().await;
            tail.polled_at.map(|last| last + if tail.beats.is_empty() { IDLE_POLL } else { POLL })
        };
        sleep_until(due.unwrap_or(asked_at)).await;
        let mut tail = self.tail.lock().await;
        if tail.polled_at.is_some_and(|last| last > asked_at) {
            return Ok(tail.writers.clone());
        }
        let (sent_at, writers) = (Instant::now(), self.writer.log.writers().await.map_err(from_target)?);
        self.writer.learn(&writers);
        let dead = tail.note(&writers, sent_at);
        let is_behind =
            tail.beats.is_empty() && writers.clock() + MAX_IDLE_MICROS < self.writer.host.next_micros();
        drop(tail);
        for writer in dead {
            self.writer.evict(writer).await?;
        }
        if is_behind {
            // Credentials that may only read can follow the log all the same.
            self.writer.announce_time().await.ok();
        }
        Ok(writers)
    }
}

impl Tail {
    /// Gives the writers that seem dead. Each is given once for each time that it has seemed so.
    fn note(&mut self, writers: &Writers, sent_at: Instant) -> Vec<u64> {
        let (mut earlier, mut dead) = (std::mem::take(&mut self.beats), Vec::new());
        for (&id, writer) in writers.0.iter().filter(|(_, writer)| writer.resolved.is_some()) {
            let since = earlier.remove(&id).filter(|(beat, _)| *beat == writer.beat).map(|(_, since)| since);
            let is_dead = since.is_some_and(|since| sent_at >= since + DEAD_AFTER);
            dead.extend(is_dead.then_some(id));
            self.beats.insert(id, (writer.beat, since.filter(|_| !is_dead).unwrap_or_else(Instant::now)));
        }
        self.resolved = self.resolved.max(writers.resolved());
        (self.writers, self.polled_at) = (writers.clone(), Some(sent_at));
        dead
    }

    fn extend(&mut self, entries: &[Arc<Entry>], reached: Position) {
        let bytes = |entry: &Entry| entry.events.iter().map(|event| event.as_bytes().len()).sum::<usize>();
        self.bytes += entries.iter().map(|entry| bytes(entry)).sum::<usize>();
        self.entries.extend(entries.iter().cloned());
        self.span.1 = reached;
        while self.bytes > KEPT_BYTES
            && let Some(oldest) = self.entries.pop_front()
        {
            (self.bytes, self.span.0) = (self.bytes - bytes(&oldest), oldest.position);
        }
    }
}
