//! Keeps a target equal to a source that is in use, until the cut-over.

mod adapt;
mod audit;
mod follower;
mod monitor;
mod moves;
mod start;
mod state;
mod sync;
mod turn;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::pin::pin;
use std::time::Duration;

use dynaport_catalog::{Catalog, LateBatches, Lease, Lifecycle};
use dynaport_mongo::{Replica, Selection};
use dynaport_mql::Namespace;
use futures::FutureExt;
use serde::Serialize;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

pub(crate) use audit::Rechecked;
pub(crate) use follower::{Follower, LiveMigration};
pub(crate) use monitor::is_due;
pub use start::migrate_live;
pub(crate) use start::{FollowStart, abandon, is_followed, laid_out, prepared};
pub(crate) use state::{
    FollowState, followed, load_state, obstacles, require_scope, selection_of, stall_obstacle, starting_at,
};
pub(crate) use turn::{TURN, in_turn};

use crate::{Context, Error, OnDifference, Report, reverse, verify};
use monitor::FollowMonitor;

/// How often the follower looks whether someone waits for a turn.
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// How often changed documents are read back and compared. A longer interval reads a busy document fewer times.
const RECHECK_INTERVAL: Duration = Duration::from_secs(2);

/// How often the follower looks for collections that a sharded cluster has moved.
const MOVES_INTERVAL: Duration = Duration::from_secs(15);

/// How often the follower looks whether the time for a copy's late batches has passed.
const LATE_BATCH_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default)]
pub struct FollowOptions {
    /// Empty means what `migrate --follow` was given.
    pub selection: Selection,
    /// Follow from now on, and repair whatever changed before.
    pub resync: bool,
    /// Delete from the target a collection that the source has dropped or renamed.
    pub allow_drop: bool,
    /// End once caught up and verified.
    pub once: bool,
}

/// The result of `follow` and `migrate --follow`.
#[derive(Clone, Debug, Serialize)]
pub struct Following {
    pub source: String,
    pub ended: Ending,
    /// How many change events this process applied as the follower.
    pub events: u64,
    /// Set if this run copied.
    pub copy: Option<Report>,
    /// The last that this run made.
    pub verification: Option<Report>,
    /// What keeps a cut-over from being made.
    pub obstacles: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Ending {
    CaughtUp,
    Stopped,
    CutOver,
}

impl Following {
    pub fn is_clean(&self) -> bool {
        self.ended != Ending::CaughtUp || self.obstacles.is_empty()
    }
}

/// Applies the source's changes until `stop` completes or the target is cut over. It verifies, and repairs,
/// each collection that has not been verified.
pub async fn follow(
    context: &Context,
    replica: Replica,
    options: &FollowOptions,
    stop: impl Future<Output = ()>,
) -> Result<Following, Error> {
    let context = &context.heeding_epoch().await?;
    let catalog = context.catalog().await?;
    if options.resync {
        start::resync(context, &catalog, &replica, options).await?;
    }
    let state = load_state(&catalog).await?.ok_or(Error::NotFollowing)?;
    require_scope(&state, &replica, &options.selection)?;
    let live = LiveMigration::open(context, catalog, replica, options.allow_drop).await?;
    let run = FollowRun {
        monitor: FollowMonitor::new(context, &live.replica),
        live: &live,
        events: Cell::new(0),
        verification: Cell::new(None),
        unverified: Notify::new(),
        streamed: Cell::default(),
    };

    let stop = pin!(stop);
    let stop = stop.shared();
    let outcome = match options.once {
        true => tokio::select! { biased; outcome = run.once() => outcome, () = stop => Ok(Ending::Stopped) },
        false => run.until(stop).await,
    };
    let (ended, obstacles) = match outcome {
        Err(Error::AlreadyCutOver { .. }) => (Ending::CutOver, Vec::new()),
        ended => (ended?, live.obstacles().await?),
    };
    let (source, events) = (live.replica.describe().into(), run.events.get());
    Ok(Following { source, ended, events, copy: None, verification: run.verification.take(), obstacles })
}

/// A second follower stands by until the first has ended.
pub(crate) async fn acquire_or_stand_by(
    context: &Context,
    catalog: &Catalog,
    name: &str,
) -> Result<Lease, Error> {
    if let Some(lease) = Lease::try_acquire(catalog, name).await? {
        return Ok(lease);
    }
    context.observer.warn("another follower may be running; this one takes over when that has ended");
    Ok(Lease::acquire(catalog, name).await?)
}

struct FollowRun<'a> {
    live: &'a LiveMigration<'a>,
    monitor: FollowMonitor<'a>,
    events: Cell<u64>,
    verification: Cell<Option<Report>>,
    unverified: Notify,
    /// The collections whose tables are known to have a stream.
    streamed: Cell<BTreeSet<Namespace>>,
}

impl FollowRun<'_> {
    async fn once(&self) -> Result<Ending, Error> {
        loop {
            self.live.context.observer.begin("Following", None, 0);
            let caught_up = self.live.turn(async |follower| {
                self.monitor.watch_window(&follower.state.applied).await;
                follower.catch_up(|_, _| self.count(1)).await
            });
            caught_up.await?;
            if !self.verify().await? {
                return Ok(Ending::CaughtUp);
            }
        }
    }

    async fn until(&self, stop: impl Future<Output = ()> + Clone) -> Result<Ending, Error> {
        // Two followers would do no harm, but each would keep ending its turn for the other.
        let lease = tokio::select! {
            biased;
            lease = acquire_or_stand_by(self.live.context, &self.live.catalog, "follow/seat") => lease?,
            () = stop.clone() => return Ok(Ending::Stopped),
        };
        self.live.context.observer.begin("Following", None, 0);
        lease
            .run(async {
                tokio::select! {
                    biased;
                    outcome = self.keep_up(stop) => outcome,
                    outcome = self.keep_verified() => outcome,
                }
            })
            .await
    }

    async fn keep_up(&self, stop: impl Future<Output = ()> + Clone) -> Result<Ending, Error> {
        let (has_turn, is_stopped) = (Cell::new(false), || stop.clone().now_or_never().is_some());
        while !is_stopped() {
            has_turn.set(false);
            let mut turn = pin!(self.live.turn(async |follower| {
                has_turn.set(true);
                self.take_turn(follower, is_stopped).await
            }));
            // A turn ends with its batch, so that the next follower need not wait for the lease to run out.
            tokio::select! {
                biased;
                outcome = &mut turn => outcome?,
                () = stop.clone() => if has_turn.get() { turn.await? },
            }
        }
        Ok(Ending::Stopped)
    }

    async fn take_turn(
        &self,
        follower: &mut Follower<'_>,
        is_stopped: impl Fn() -> bool,
    ) -> Result<(), Error> {
        let (mut polled_at, mut rechecked_at) = (Instant::now(), Instant::now());
        let listed_at = Cell::new(Some(Instant::now()));
        while !is_stopped() {
            if is_due(&listed_at, MOVES_INTERVAL) {
                follower.adapt_to_moves().await?;
            }
            let changes = follower.step().await?;
            self.count(changes.events.len() as u64);
            self.monitor.show(&changes.position).await?;
            if std::mem::take(&mut follower.needs_verification) {
                self.unverified.notify_one();
            }
            if !changes.is_full()
                && rechecked_at.elapsed() >= RECHECK_INTERVAL
                && !follower.recheck(&mut Rechecked::default()).await?.is_full()
            {
                rechecked_at = Instant::now();
            }
            if polled_at.elapsed() >= POLL_INTERVAL {
                polled_at = Instant::now();
                if turn::is_wanted(&self.live.catalog).await? {
                    break;
                }
            }
        }
        Ok(())
    }

    async fn keep_verified(&self) -> Result<Ending, Error> {
        loop {
            _ = timeout(LATE_BATCH_INTERVAL, self.unverified.notified()).await;
            while self.verify().await? {
                self.live.context.observer.begin("Following", None, self.events.get());
            }
            self.monitor.set_readiness(self.live.obstacles().await?.into_iter().next());
        }
    }

    /// Verifies the collections that have not been, or not since a late batch could land. Says whether there
    /// were any.
    async fn verify(&self) -> Result<bool, Error> {
        let mut copies = followed(&self.live.catalog).await?;
        // Before the verification, so that a collection which is ready for the cut-over has its stream.
        let streamed = self.streamed.replace(copies.keys().cloned().collect());
        let new = copies.values().filter(|found| !streamed.contains(&found.plan.namespace));
        reverse::switch_streams_on(self.live.context, &self.live.catalog, new.collect()).await?;
        let (late, now) = (self.live.catalog.all::<LateBatches>().await?, self.live.context.now());
        copies.retain(|namespace, found| {
            let is_due = |late: &LateBatches| late.watch.is_none() && now > late.until;
            matches!(&found.lifecycle, Lifecycle::Following { copy, .. }
                if copy.verification.is_none() || late.get(namespace).is_some_and(is_due))
        });
        if copies.is_empty() {
            return Ok(false);
        }
        self.monitor.set_verifying();
        let unverified: Vec<Namespace> = copies.into_keys().collect();
        self.verification.set(Some(
            Box::pin(verify::run_live(self.live, &Selection::of(unverified), OnDifference::Repair)).await?,
        ));
        Ok(true)
    }

    fn count(&self, events: u64) {
        self.events.set(self.events.get() + events);
        self.monitor.advance(events);
    }
}

impl LiveMigration<'_> {
    /// What keeps a cut-over from being made, each with its remedy.
    pub async fn obstacles(&self) -> Result<Vec<String>, Error> {
        let state = load_state(&self.catalog).await?.ok_or(Error::NotFollowing)?;
        obstacles(&self.catalog, &state).await
    }
}
