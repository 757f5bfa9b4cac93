//! What a follower shows: its lag, whether a cut-over could be made, and how near the oplog's end it is.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use dynaport_mongo::{Replica, Token};
use tokio::time::Instant;

use crate::{Context, Error};

const SHOW_INTERVAL: Duration = Duration::from_secs(1);
const WINDOW_INTERVAL: Duration = Duration::from_secs(30);

/// A warning comes when the changes not yet applied take half of the oplog, and at each further tenth.
const FIRST_WARNING_TENTHS: u8 = 5;

pub(super) struct FollowMonitor<'a> {
    context: &'a Context,
    replica: &'a Replica,
    shown_at: Cell<Option<Instant>>,
    watched_at: Cell<Option<Instant>>,
    used_tenths: Cell<u8>,
    /// Unset while a verification has the progress bar.
    readiness: RefCell<Option<String>>,
}

impl<'a> FollowMonitor<'a> {
    pub fn new(context: &'a Context, replica: &'a Replica) -> Self {
        let readiness = RefCell::new(Some(String::new()));
        Self {
            context,
            replica,
            shown_at: Cell::new(None),
            watched_at: Cell::new(None),
            used_tenths: Cell::new(0),
            readiness,
        }
    }

    pub fn set_verifying(&self) {
        self.readiness.replace(None);
    }

    pub fn set_readiness(&self, obstacle: Option<String>) {
        self.readiness
            .replace(Some(format!(" | {}", obstacle.as_deref().unwrap_or("verified, ready for cutover"))));
    }

    pub fn advance(&self, events: u64) {
        if self.readiness.borrow().is_some() {
            self.context.observer.advance(events);
        }
    }

    pub async fn show(&self, position: &Token) -> Result<(), Error> {
        if is_due(&self.shown_at, SHOW_INTERVAL) {
            let lag = self.replica.now().await?.seconds_since(position.moment());
            let readiness = self.readiness.borrow().clone().unwrap_or_default();
            self.context.observer.throttle_reason(&format!("lag {lag} s{readiness}"));
            self.context.observer.lag(Duration::from_secs(lag));
            self.watch_window(position).await;
        }
        Ok(())
    }

    pub async fn watch_window(&self, position: &Token) {
        if is_due(&self.watched_at, WINDOW_INTERVAL)
            && let Some(used) = self.replica.oplog_use(position).await
        {
            let tenths = (used * 10.0).min(10.0) as u8;
            if self.used_tenths.replace(tenths) < tenths && tenths >= FIRST_WARNING_TENTHS {
                self.context.observer.warn(&format!(
                    "the oplog window is closing: the changes not yet applied fill about {tenths}0% of it. \
                     Enlarge it with replSetResizeOplog, or give the target more capacity"
                ));
            }
        }
    }

    /// For as long as a copy lasts.
    pub async fn keep_watching_window(&self, position: &Token) -> std::convert::Infallible {
        loop {
            self.watch_window(position).await;
            tokio::time::sleep(WINDOW_INTERVAL).await;
        }
    }
}

/// Whether the interval has passed. If so, it begins again.
pub(crate) fn is_due(last: &Cell<Option<Instant>>, interval: Duration) -> bool {
    let is_due = last.get().is_none_or(|last| last.elapsed() >= interval);
    if is_due {
        last.set(Some(Instant::now()));
    }
    is_due
}
