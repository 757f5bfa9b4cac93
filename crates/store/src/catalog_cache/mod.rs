//! The catalog as this store knows it: kept in memory, and trusted for as long as a lease lasts.

mod amend;
mod index_uses;
mod lease;
mod meta;
mod observe;
mod permit;
mod snapshot;
mod switch;
mod validator;
mod written;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use dynaport_catalog::log::Log;
use dynaport_catalog::{Catalog, Lease, RekeyStep};
use dynaport_dynamo::Dynamo;
use dynaport_dynamo::Watched;
use dynaport_layout::names::Prefix;
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Code, Error, Namespace};
use futures::future::OptionFuture;
use tokio::task::JoinSet;
use tokio::time::Instant;

pub(crate) use amend::Decision;
pub(crate) use meta::{CollectionMeta, NamespaceEntry, Target, View};
pub(crate) use permit::{Covered, Permit};
pub(crate) use snapshot::Snapshot;
pub(crate) use validator::Validator;

use crate::Result;
use crate::changes::{ChangeLog, OpeningStreams};
use crate::error::from_target;
use crate::transaction::CommitGate;

/// How long a request waits for a lease that has lapsed.
const LAPSE_TIMEOUT: Duration = Duration::from_secs(30);

/// Clones share it. Its background work ends with the last of them.
#[derive(Clone)]
pub(crate) struct CatalogCache(Arc<CacheState>);

pub(crate) struct CacheState {
    pub dynamo: Dynamo,
    pub prefix: Prefix,
    pub catalog: Catalog,
    pub target: Target,
    pub change_log: ChangeLog,
    pub commit_gate: CommitGate,
    pub opening_streams: OpeningStreams,
    /// The name on its lease.
    pub name: String,
    /// False if its credentials may only read. It then has no lease, and nobody waits for it.
    pub has_lease: bool,
    lease_state: Arc<Watched<LeaseState>>,
    /// Held while the catalog is read or amended, so that an older reading never replaces a newer one.
    reading: tokio::sync::Mutex<()>,
    /// When a store without a lease last began to check the catalog's version for a command.
    checked_at: tokio::sync::Mutex<Instant>,
    /// The latest version that every gateway is known to have acknowledged.
    settled: AtomicU64,
    /// Once set, no command begins.
    is_closed: AtomicBool,
    /// Held while a fact is added to the catalog, so that writers who all find the same one add it once.
    observing: tokio::sync::Mutex<()>,
    /// Set while stale entries that a reader met are being removed.
    pub is_removing_stale: AtomicBool,
    turns: Mutex<HashMap<Namespace, Weak<tokio::sync::Mutex<()>>>>,
    tasks: Mutex<JoinSet<()>>,
}

struct LeaseState {
    snapshot: Arc<Snapshot>,
    /// The lease under which the snapshot was last found current.
    lease: Option<Lease>,
    /// Until then, nobody acts on a newer version without this store's acknowledgement.
    trusted_until: Instant,
    /// As long, or longer while no Region takes writes: the catalog cannot change then, nor the lease be renewed.
    readable_until: Instant,
    /// Replaced definitions that still have permits out, each with the last version that had it.
    retired: Vec<(u64, Arc<CollectionMeta>)>,
}

impl LeaseState {
    /// The lease is asked too, because it also counts the time for which the machine has slept.
    fn is_trusted(&self) -> bool {
        Instant::now() < self.trusted_until && self.lease.as_ref().is_none_or(Lease::is_held)
    }

    fn is_readable(&self) -> bool {
        self.is_trusted() || self.trusted_until < self.readable_until && Instant::now() < self.readable_until
    }
}

impl std::ops::Deref for CatalogCache {
    type Target = CacheState;

    fn deref(&self) -> &CacheState {
        &self.0
    }
}

impl CatalogCache {
    /// Creates the catalog if the target has none.
    pub async fn open(dynamo: Dynamo, prefix: Prefix, name: String, read_only: bool) -> Result<Self> {
        Catalog::announce_epoch(&dynamo, &prefix).await.map_err(from_target)?;
        let catalog = match Catalog::open(&dynamo, &prefix).await.map_err(from_target)? {
            Some(catalog) => catalog,
            None => Catalog::create(&dynamo, &prefix).await.map_err(from_target)?,
        };
        let is_writable = dynamo.is_writable();
        let lease = if read_only || !is_writable { None } else { lease::take(&catalog, &name).await? };
        let has_lease = !read_only && (!is_writable || lease.is_some());
        let began = Instant::now();
        let trust = lease.as_ref().map_or_else(|| trust(&dynamo), Lease::time_left);
        let contents = catalog.contents().await.map_err(from_target)?;
        let target =
            Target { prefix: prefix.clone(), log: Log::new(&dynamo, &prefix), host: dynamo.host().clone() };
        let snapshot = Arc::new(Snapshot::new(contents, &target, has_lease, None));
        let readable_until = began + trust;
        let trusted_until = if is_writable { readable_until } else { began };
        let lease_state =
            LeaseState { snapshot, lease: lease.clone(), trusted_until, readable_until, retired: Vec::new() };
        let catalog_cache = Self(Arc::new(CacheState {
            change_log: ChangeLog::new(&target),
            commit_gate: CommitGate::new(&target.log),
            dynamo,
            prefix,
            catalog,
            target,
            name,
            has_lease,
            lease_state: Watched::new(lease_state).into(),
            reading: tokio::sync::Mutex::default(),
            checked_at: began.into(),
            settled: AtomicU64::default(),
            is_closed: AtomicBool::default(),
            observing: tokio::sync::Mutex::default(),
            is_removing_stale: AtomicBool::default(),
            opening_streams: OpeningStreams::default(),
            turns: Mutex::default(),
            tasks: Mutex::default(),
        }));
        catalog_cache.spawn(lease::keep(Arc::downgrade(&catalog_cache.0), lease));
        Ok(catalog_cache)
    }

    /// Stops its background work, lets the writes under way finish, and gives up the lease.
    pub async fn close(&self) {
        let mut tasks = std::mem::take(&mut *self.tasks.lock().expect("no holder panics"));
        tasks.shutdown().await;
        let mut metas: Vec<_> = self.snapshot().metas().cloned().collect();
        metas.extend(self.lease_state.borrow().retired.iter().map(|(_, meta)| meta.clone()));
        self.is_closed.store(true, SeqCst);
        let lease = self.lease_state.borrow().lease.clone();
        let release = async {
            futures::future::join_all(metas.iter().map(|meta| meta.permits.out.closed())).await;
            OptionFuture::from(lease.as_ref().map(Lease::remove)).await.transpose()
        };
        let release = async {
            let released = release.await;
            self.change_log.retire().await;
            released
        };
        // Failing that, the lease runs out by itself.
        if !matches!(tokio::time::timeout(self.trust(), release).await, Ok(Ok(_))) {
            tracing::warn!("the lease on the catalog could not be given up");
        }
        let now = Instant::now();
        self.lease_state.modify(|lease_state| {
            (lease_state.lease, lease_state.trusted_until, lease_state.readable_until) = (None, now, now)
        });
    }

    /// Whether it falls to this store to sweep and scrub. That only saves capacity: two at once would be just
    /// as correct. Asking also revokes the leases that have run out.
    pub async fn has_upkeep(&self) -> Result<bool> {
        if !self.has_lease || !self.dynamo.is_writable() {
            return Ok(false);
        }
        self.catalog
            .leases()
            .is_first_gateway(&self.name, self.snapshot().contents.version)
            .await
            .map_err(from_target)
    }

    /// Whether a forced failover has left writes in the other Region that may yet arrive.
    pub fn awaits_replication(&self) -> bool {
        self.dynamo
            .routing()
            .is_some_and(|routing| routing.epoch.aftermath != dynaport_dynamo::RepairState::None)
    }

    fn trust(&self) -> Duration {
        trust(&self.dynamo)
    }

    /// Runs a task until it ends or the cache is closed.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.tasks.lock().expect("no holder panics");
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task);
    }

    /// `None` if there is no such collection or view.
    pub async fn entry(&self, namespace: &Namespace) -> Result<Option<NamespaceEntry>> {
        // With a lease, a readable snapshot is current.
        if !self.has_lease {
            self.catch_up().await?;
        }
        self.look(LeaseState::is_readable, |lease_state| lease_state.snapshot.entry(namespace)).await?
    }

    /// `None` if the collection does not exist, and `create` is false.
    pub async fn writable(&self, namespace: &Namespace, create: bool) -> Result<Option<Permit>> {
        self.opening_streams.wait(namespace).await;
        loop {
            let permit = self.trusted(|lease_state| -> Result<_> {
                self.require_write_owner(&lease_state.snapshot, namespace)?;
                match lease_state.snapshot.entry(namespace)? {
                    Some(NamespaceEntry::Collection(meta)) => Ok(Some(Permit::new(self, meta))),
                    Some(NamespaceEntry::View(_)) => Err(is_a_view(namespace)),
                    None => Ok(None),
                }
            });
            match permit.await?? {
                Some(permit) if !self.is_known_to_all(permit.meta()) && permit.meta().takes_writes()? => {
                    let observed_at = permit.meta().definition.observed_at;
                    drop(permit);
                    Box::pin(self.settle(observed_at)).await?;
                    continue;
                }
                Some(permit) if permit.meta().takes_writes()? => {
                    return self.note_written(permit.meta()).await.map(|()| Some(permit));
                }
                None if !create => return Ok(None),
                Some(permit)
                    if let Some(RekeyStep::Switching { millis }) = permit.meta().definition.keying.step =>
                {
                    let meta = permit.meta().clone();
                    drop(permit);
                    Box::pin(self.await_switch(&meta, Duration::from_millis(millis))).await?;
                    continue;
                }
                Some(opening) => drop(opening),
                None => drop(Box::pin(self.create(namespace, &DocBuf::default())).await?),
            }
            Box::pin(self.await_opening(namespace)).await?;
        }
    }

    /// A permit for each collection. `None` if one of them does not exist.
    ///
    /// Waiting for other gateways while holding a permit could wait for that very permit, so all are taken at once.
    pub async fn all_writable(
        &self,
        namespaces: &BTreeSet<Namespace>,
    ) -> Result<Option<BTreeMap<Namespace, Permit>>> {
        if namespaces.is_empty() {
            return Ok(Some(BTreeMap::new()));
        }
        loop {
            let mut metas = Vec::new();
            for namespace in namespaces {
                let Some(permit) = self.writable(namespace, false).await? else { return Ok(None) };
                metas.push(permit.meta().clone());
            }
            let permit =
                |meta: &Arc<CollectionMeta>| (meta.namespace.clone(), Permit::new(self, meta.clone()));
            let permits = self.trusted(|state| {
                metas.iter().all(|meta| state.snapshot.has(meta)).then(|| metas.iter().map(permit).collect())
            });

            if let Some(permits) = permits.await? {
                return Ok(Some(permits));
            }
        }
    }

    /// A permit for work on a collection in any phase, unless its definition has been replaced.
    pub async fn permit_for(&self, meta: &Arc<CollectionMeta>) -> Result<Option<Permit>> {
        self.trusted(|lease_state| lease_state.snapshot.has(meta).then(|| Permit::new(self, meta.clone())))
            .await
    }

    /// The name of its lease, once that is held. It changes only if others may have taken this store for dead.
    pub async fn lease_name(&self) -> Result<Option<String>> {
        self.trusted(|state| state.lease.as_ref().map(|lease| lease.holder().lease.clone())).await
    }

    /// Gives the catalog's version once that is another than this. The future does not keep the cache alive.
    pub fn version_after(&self, known: u64) -> impl Future<Output = u64> + use<> {
        let lease_state = self.lease_state.clone();
        async move {
            lease_state
                .wait_map(|state| Some(state.snapshot.contents.version).filter(|now| *now != known))
                .await
        }
    }

    /// Returns once the collection has another definition than this.
    pub async fn replacement_of(&self, meta: &Arc<CollectionMeta>) {
        self.lease_state.wait_for(|lease_state| !lease_state.snapshot.has(meta)).await;
    }

    pub async fn trusted_snapshot(&self) -> Result<Arc<Snapshot>> {
        self.look(LeaseState::is_readable, |lease_state| lease_state.snapshot.clone()).await
    }

    pub fn is_readable(&self) -> bool {
        !self.is_closed.load(SeqCst) && self.lease_state.borrow().is_readable()
    }

    /// What was last read, however long ago.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.lease_state.borrow().snapshot.clone()
    }

    /// Looks at the `LeaseState`, once it is safe to write by it.
    async fn trusted<T>(&self, look: impl FnOnce(&LeaseState) -> T) -> Result<T> {
        self.dynamo.until_writable().await.map_err(from_target)?;
        self.look(LeaseState::is_trusted, |lease_state| {
            (!self.is_closed.load(SeqCst)).then(|| look(lease_state))
        })
        .await?
        .ok_or_else(lapsed)
    }

    async fn look<T>(
        &self,
        is_fit: fn(&LeaseState) -> bool,
        look: impl FnOnce(&LeaseState) -> T,
    ) -> Result<T> {
        let mut look = Some(look);
        let found = self.lease_state.wait_map(|state| Some(look.take_if(|_| is_fit(state))?(state)));
        tokio::time::timeout(LAPSE_TIMEOUT, found).await.map_err(|_| lapsed())
    }
}

/// How long a reading of the catalog is acted on. A lease keeps its last quarter for requests to land.
fn trust(dynamo: &Dynamo) -> Duration {
    dynamo.lease_length().mul_f64(0.75)
}

pub(crate) fn is_a_view(namespace: &Namespace) -> Error {
    Error::new(Code::CommandNotSupportedOnView, format!("Namespace {namespace} is a view, not a collection"))
}

fn lapsed() -> Error {
    let message =
        "the lease on the catalog has lapsed, because DynamoDB does not answer or the store is closed";
    Error::new(Code::HostUnreachable, message)
}
