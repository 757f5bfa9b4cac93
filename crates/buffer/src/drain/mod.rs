//! The consumer's side: one loop for each collection that has a buffer.

mod receipts;
mod window;
mod write;

use std::collections::HashSet;
use std::time::Duration;

use dynaport_store::{Namespace, Store};
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use serde::Serialize;
use tokio::sync::watch;
use tokio::time::{Instant, MissedTickBehavior};

use crate::{Backlog, Redis, Result};
use window::Window;

/// Between looks for new buffers, and after a failure.
const PAUSE: Duration = Duration::from_secs(1);
/// A failure that goes on is logged again after this long.
const LOG_INTERVAL: Duration = Duration::from_secs(60);

/// Writes buffered documents to their collections. Any number may run at once, and any may be killed.
///
/// ```no_run
/// # use dynaport_buffer::{Drain, Redis};
/// # async fn serve(redis: &Redis, store: &dynaport_store::Store) -> dynaport_buffer::Result<()> {
/// let drain = Drain::new(redis, store).only(|namespace| namespace.database == "timeline");
/// let totals = drain.run(async { drop(tokio::signal::ctrl_c().await) }).await?;
/// println!("wrote {} documents", totals.written);
/// # Ok(())
/// # }
/// ```
pub struct Drain {
    redis: Redis,
    store: Store,
    is_selected: Box<dyn Fn(&Namespace) -> bool + Send + Sync>,
    window: usize,
    hold: Duration,
    ends_when_empty: bool,
    keeps_receipts: bool,
    totals: watch::Sender<DrainTotals>,
}

/// What one drain has done with the documents that it took.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct DrainTotals {
    pub written: u64,
    /// Found to be in the collection already, byte for byte, or to have been written by an earlier attempt.
    pub repeated: u64,
    pub dead: u64,
}

impl Drain {
    pub const DEFAULT_WINDOW: usize = 128;
    const DEFAULT_HOLD: Duration = Duration::from_secs(10);

    pub fn new(redis: &Redis, store: &Store) -> Self {
        Self {
            redis: redis.clone(),
            store: store.clone(),
            is_selected: Box::new(|_| true),
            window: Self::DEFAULT_WINDOW,
            hold: Self::DEFAULT_HOLD,
            ends_when_empty: false,
            keeps_receipts: true,
            totals: watch::Sender::default(),
        }
    }

    /// Leaves the buffers of other collections alone.
    pub fn only(self, is_selected: impl Fn(&Namespace) -> bool + Send + Sync + 'static) -> Self {
        Self { is_selected: Box::new(is_selected), ..self }
    }

    /// How many writes may be under way for each collection.
    pub fn with_window(self, writes: usize) -> Self {
        Self { window: writes.max(1), ..self }
    }

    /// How long a taken document is hidden from other drains, and so how long it waits if its drain dies.
    pub fn with_hold(self, hold: Duration) -> Self {
        Self { hold, ..self }
    }

    /// Ends once each buffer has been empty or has failed. Otherwise a drain waits for more documents, and logs and
    /// retries after any failure.
    pub fn until_empty(self) -> Self {
        Self { ends_when_empty: true, ..self }
    }

    /// Writes each document with one PutItem, rather than in a transaction with a receipt. One that the
    /// application deletes just after a drain has written it comes back if that drain then dies.
    pub fn without_receipts(self) -> Self {
        Self { keeps_receipts: false, ..self }
    }

    /// Watches the totals while the drain runs.
    pub fn tally(&self) -> watch::Receiver<DrainTotals> {
        self.totals.subscribe()
    }

    /// The buffers that it drains.
    pub async fn backlogs(&self) -> Result<Vec<Backlog>> {
        let mut backlogs = self.redis.backlogs().await?;
        backlogs.retain(|backlog| (self.is_selected)(backlog.namespace()));
        Ok(backlogs)
    }

    /// Drains until `stop` completes. Dropping this future loses nothing either.
    pub async fn run(&self, stop: impl Future<Output = ()>) -> Result<DrainTotals> {
        let stop = stop.shared();
        if self.ends_when_empty {
            let loops = self.backlogs().await?.into_iter().map(|backlog| self.empty(backlog, stop.clone()));
            join_all(loops).await.into_iter().collect::<Result<()>>()?;
        } else {
            self.empty_all_as_they_appear(stop).await;
        }
        Ok(*self.totals.borrow())
    }

    async fn empty_all_as_they_appear(&self, stop: impl Future<Output = ()> + Clone) {
        let (mut loops, mut known, mut log) =
            (FuturesUnordered::new(), HashSet::new(), FailureLog::default());
        let mut looks = tokio::time::interval(PAUSE);
        looks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let look = async {
                looks.tick().await;
                self.backlogs().await
            };
            let found = tokio::select! {
                () = stop.clone() => break,
                Some(_) = loops.next() => break,
                found = look => found.inspect_err(|error| log.note(error)).unwrap_or_default(),
            };
            let new = found.into_iter().filter(|backlog| known.insert(backlog.namespace().clone()));
            loops.extend(new.map(|backlog| self.empty(backlog, stop.clone())));
        }
        loops.count().await;
    }

    async fn empty(&self, backlog: Backlog, stop: impl Future<Output = ()>) -> Result<()> {
        let (mut window, mut log) = (Window::new(self, backlog), FailureLog::default());
        let turns = async {
            loop {
                match window.turn().await {
                    ended @ (Ok(true) | Err(_)) if self.ends_when_empty => return ended.map(drop),
                    Ok(_) => {}
                    Err(error) => {
                        log.note(&error);
                        tokio::time::sleep(PAUSE).await;
                    }
                }
            }
        };
        let outcome = tokio::select! {
            () = stop => Ok(()),
            outcome = turns => outcome,
        };
        // Whatever could not be given back returns when its hold has run out.
        window.close().await.unwrap_or_else(|error| log.note(&error));
        outcome
    }
}

/// Keeps an outage from filling the log.
#[derive(Default)]
struct FailureLog(Option<Instant>);

impl FailureLog {
    fn note(&mut self, error: &crate::Error) {
        if self.0.is_none_or(|logged| logged.elapsed() > LOG_INTERVAL) {
            tracing::warn!("{error}; the documents stay in the buffer");
            self.0 = Some(Instant::now());
        }
    }
}
