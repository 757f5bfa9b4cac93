//! Two Regions, of which one takes writes.
//!
//! Eventually consistent global tables check conditions only locally, so a second writing Region would break
//! every unique index and every revision check. The `epoch` names the active one, and lives in a table that is
//! strongly consistent across Regions. Reading it grants a short lease (`watch`, `view`), without which no write
//! leaves this process (`fence`). Whoever changes the active Region waits that lease out.

mod epoch;
mod fence;
mod replicas;
mod view;
mod watch;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{ProvideErrorMetadata, SdkError};
use dynaport_layout::names::Prefix;
use futures::future::select_ok;
use serde::Serialize;
use tokio::sync::watch::Sender;
use tokio::time::timeout;

pub use epoch::{Epoch, EpochTable, RepairState, Switch};
pub(crate) use fence::{Fence, Fenced};
use view::{RegionView, WritePermission};

use crate::connection::Connection;
use crate::request::RequestLabel;
use crate::{Dynamo, Error};

/// How long a request waits for a planned switch to end.
const SWITCH_TIMEOUT: Duration = Duration::from_secs(30);

/// What becomes of reads while they cannot go to a Region that is known to be the active one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StaleReads {
    /// They go to whichever Region answers, and may miss the latest writes.
    Serve,
    /// They wait or fail, as writes do.
    #[default]
    Refuse,
}

/// Where a connection's requests go just now.
#[derive(Clone, Debug, Serialize)]
pub struct Routing {
    pub epoch: Epoch,
    pub reads_from: String,
    /// Set while writes are refused and reads are possibly stale.
    pub obstacle: Option<String>,
    /// How many requests have been sent while that was so.
    pub stale_reads: u64,
}

#[derive(Debug)]
pub(crate) struct Regions {
    /// Fenced, and in the order of the view's names.
    connections: Vec<Connection>,
    view: Arc<Sender<RegionView>>,
    policy: StaleReads,
    stale_reads: AtomicU64,
}

/// What a connection needs in order to heed an epoch that is created while it runs.
#[derive(Debug)]
pub(crate) struct AwaitedEpoch {
    /// The connection as it was, which heeds nothing.
    region: Dynamo,
    prefix: Prefix,
    policy: StaleReads,
}

impl Dynamo {
    /// A connection that writes only to whichever of the two Regions is active, and reads from the other when
    /// that one does not answer. If neither has been active yet, this one becomes so.
    pub async fn with_standby(
        self,
        standby: Self,
        prefix: &Prefix,
        policy: StaleReads,
    ) -> Result<Self, Error> {
        let epoch = self.epoch_with(&standby, prefix).await?;
        let regions = Self::watch_regions(&[self.clone(), standby], prefix, epoch, policy).await;
        Ok(Self { regions: Arc::new(regions.into()), ..self })
    }

    /// The same connection, made to heed the epoch if its Region has one, or gets one later.
    pub async fn heeding_epoch(self, prefix: &Prefix) -> Result<Self, Error> {
        self.heeding_epoch_with(prefix, StaleReads::default()).await
    }

    /// As [`heeding_epoch`](Self::heeding_epoch). A connection that heeds it already keeps its policy.
    pub async fn heeding_epoch_with(self, prefix: &Prefix, policy: StaleReads) -> Result<Self, Error> {
        if self.has_regions() || self.awaited_epoch.is_some() {
            return Ok(self);
        }
        let awaited = AwaitedEpoch { region: self.clone(), prefix: prefix.clone(), policy };
        let heeding = Self { regions: Arc::default(), awaited_epoch: Some(awaited.into()), ..self };
        heeding.look_for_epoch().await.map(|()| heeding)
    }

    /// If an epoch is awaited and is there now, this connection and all its clones heed it from here on.
    pub async fn look_for_epoch(&self) -> Result<(), Error> {
        let awaited = self.awaited_epoch.as_deref().filter(|_| !self.has_regions());
        let Some(AwaitedEpoch { region, prefix, policy }) = awaited else { return Ok(()) };
        if let Some(epoch) = EpochTable::new(region, prefix).read_if_allowed().await? {
            let regions = Self::watch_regions(std::slice::from_ref(region), prefix, epoch, *policy).await;
            self.regions.get_or_init(|| regions);
        }
        Ok(())
    }

    /// The epoch, from whichever of two Regions gives it. If there is none, the first names this Region.
    pub async fn epoch_with(&self, standby: &Self, prefix: &Prefix) -> Result<Epoch, Error> {
        if self.region() == standby.region() {
            return Err(Error::Regions(format!("the target and the standby are both {}", self.region())));
        }
        let tables = [self, standby].map(|region| EpochTable::new(region, prefix));
        let (found, mut readings) = select_ok(tables.each_ref().map(|table| Box::pin(table.read()))).await?;
        // A moment for the other Region, so that two which share nothing still agree on the later epoch.
        let other = async { readings.pop()?.await.ok()? };
        let other = timeout(self.lease_length / 10, other).await.ok().flatten();
        match found.into_iter().chain(other).max_by_key(|epoch| epoch.number) {
            Some(epoch) => Ok(epoch),
            None => {
                match (tables[0].establish(self, prefix).await, tables[1].establish(self, prefix).await) {
                    (Err(Error::Unreachable { .. }), Ok(epoch)) => Ok(epoch),
                    (Ok(epoch), Ok(_) | Err(Error::Unreachable { .. })) => {
                        self.has_new_epoch.store(true, Relaxed);
                        Ok(epoch)
                    }
                    (first, second) => first.and(second),
                }
            }
        }
    }

    /// True once after this connection has created the epoch. Gateways that are running must then be told of it.
    pub fn take_new_epoch(&self) -> bool {
        self.has_new_epoch.swap(false, Relaxed)
    }

    /// `None` for a connection to a single Region.
    pub fn routing(&self) -> Option<Routing> {
        let regions = self.regions.get()?;
        let view = regions.view.borrow();
        Some(Routing {
            epoch: view.epoch.clone(),
            reads_from: view.names[view.route()].clone(),
            obstacle: (view.write_permission() != WritePermission::Given).then(|| view.obstacle()),
            stale_reads: regions.stale_reads.load(Relaxed),
        })
    }

    pub fn has_regions(&self) -> bool {
        self.regions.get().is_some()
    }

    pub fn is_writable(&self) -> bool {
        self.regions
            .get()
            .is_none_or(|regions| regions.view.borrow().write_permission() == WritePermission::Given)
    }

    /// Waits for a planned switch to end, and fails at once for any other reason that writes cannot be made.
    pub async fn until_writable(&self) -> Result<(), Error> {
        let Some(regions) = self.regions.get().filter(|_| !self.is_writable()) else { return Ok(()) };
        let mut view = regions.view.subscribe();
        let _ =
            timeout(SWITCH_TIMEOUT, view.wait_for(|view| view.write_permission() != WritePermission::Soon))
                .await
                .map(drop);
        let view = view.borrow();
        if view.write_permission() == WritePermission::Given {
            Ok(())
        } else {
            Err(Error::NoActiveRegion(view.obstacle()))
        }
    }

    /// Waits or fails as a write would, if reads that may be stale are refused.
    pub async fn admit_read(&self) -> Result<(), Error> {
        match self.regions.get() {
            Some(regions) if regions.policy == StaleReads::Refuse => Box::pin(self.until_writable()).await,
            _ => Ok(()),
        }
    }

    /// Sends a read of items. Its last attempt decides whether it may be stale: a retry can change Region.
    pub(crate) async fn send_read<T, E, Reply>(
        &self,
        request: RequestLabel<'_>,
        attempt: impl Fn() -> Reply,
    ) -> Result<T, Error>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        Reply: Future<Output = Result<T, SdkError<E>>> + Send,
    {
        let may_be_stale = AtomicBool::default();
        let attempt = || {
            may_be_stale.store(!self.is_writable(), Relaxed);
            attempt()
        };
        loop {
            self.admit_read().await?;
            let reply = self.send(request, &attempt).await?;
            match self.regions.get().filter(|_| may_be_stale.load(Relaxed)) {
                Some(regions) if regions.policy == StaleReads::Refuse => continue,
                Some(regions) => _ = regions.stale_reads.fetch_add(1, Relaxed),
                None => {}
            }
            return Ok(reply);
        }
    }

    /// The SDK's client for the Region that requests go to.
    pub(crate) fn sdk(&self) -> &Client {
        &self.routed().sdk
    }

    /// Which of the Regions requests go to.
    fn route(&self) -> usize {
        self.regions.get().map_or(0, |regions| regions.view.borrow().route())
    }

    pub(crate) fn routed(&self) -> &Connection {
        self.regions.get().map_or(&self.home, |regions| &regions.connections[regions.view.borrow().route()])
    }

    /// Ready once the Region that requests now go to is found not to answer.
    pub(crate) async fn region_lost(&self) {
        let Some(regions) = self.regions.get() else { return std::future::pending().await };
        let mut view = regions.view.subscribe();
        let used = view.borrow().route();
        let _ = view.wait_for(|view| !view.is_answering[used] && view.route() != used).await;
    }

    async fn watch_regions(regions: &[Self], prefix: &Prefix, epoch: Epoch, policy: StaleReads) -> Regions {
        let names = regions.iter().map(|region| region.region()).collect();
        let view =
            RegionView { epoch: epoch.clone(), lease: None, names, is_answering: vec![true; regions.len()] };
        let view = Arc::new(Sender::new(view));
        let start = |(number, region): (usize, &Self)| {
            tokio::spawn(watch::watch(number, EpochTable::new(region, prefix), Arc::downgrade(&view)));
            region.home.fenced(Fence { region: number, view: view.subscribe() }, region.clock())
        };
        let connections = regions.iter().enumerate().map(start).collect();
        let mut news = view.subscribe();
        let is_known = |view: &RegionView| view.lease.is_some() || view.epoch.switch.is_some();
        let _ = timeout(epoch.lease() / 5, news.wait_for(is_known)).await.map(drop);
        tokio::spawn(watch::log_changes(news));

        regions[0].history.note_answer();
        Regions { connections, view, policy, stale_reads: AtomicU64::default() }
    }
}
