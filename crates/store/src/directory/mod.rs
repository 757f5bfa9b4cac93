//! The catalog as this store knows it: kept in memory, and trusted for as long as a lease lasts.

mod amend;
mod layout;
mod lease;
mod snapshot;
mod validator;
mod written;

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use dynaport_dynamo::{Catalog, Dynamo};
use dynaport_layout::names::Prefix;
use dynaport_mql::raw::DocBuf;
use dynaport_mql::{Code, Error, Namespace};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

pub(crate) use amend::Decision;
pub(crate) use layout::{Entry, Layout, View};
pub(crate) use snapshot::Snapshot;
pub(crate) use validator::Validator;

use crate::Result;
use crate::error::{from_target, in_doubt};

/// How long a request waits for a lease that has lapsed.
const PATIENCE: Duration = Duration::from_secs(30);

/// Clones share it. Its background work ends with the last of them.
#[derive(Clone)]
pub(crate) struct Directory(Arc<Shared>);

pub(crate) struct Shared {
    pub dynamo: Dynamo,
    pub prefix: Prefix,
    pub catalog: Catalog,
    /// The name on its lease.
    pub name: String,
    /// False if its credentials may only read. It then has no lease, and nobody waits for it.
    pub has_lease: bool,
    standing: watch::Sender<Standing>,
    /// Held while the catalog is read or amended, so that an older reading never replaces a newer one.
    reading: tokio::sync::Mutex<()>,
    /// The latest version that every gateway is known to have acknowledged.
    settled: AtomicU64,
    turns: Mutex<HashMap<Namespace, Weak<tokio::sync::Mutex<()>>>>,
    tasks: Mutex<JoinSet<()>>,
}

struct Standing {
    snapshot: Arc<Snapshot>,
    /// Until then, nobody acts on a newer version without this store's acknowledgement.
    trusted_until: Instant,
    /// As long, or longer while no Region takes writes: the catalog cannot change then, nor the lease be renewed.
    readable_until: Instant,
    /// Replaced layouts that still have permits out, each with the last version that had it.
    retired: Vec<(u64, Arc<Layout>)>,
}

/// Leave to write under one layout. No change to that layout takes effect until it is dropped.
pub(crate) struct Permit {
    layout: Arc<Layout>,
    _counted: watch::Receiver<()>,
    standing: watch::Receiver<Standing>,
    /// Then a lapse ends the write: it must not begin in one Region and go on in the other.
    may_change_region: bool,
}

impl std::ops::Deref for Directory {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Directory {
    /// Creates the catalog if the target has none.
    pub async fn open(dynamo: Dynamo, prefix: Prefix, read_only: bool) -> Result<Self> {
        let catalog = match Catalog::open(&dynamo, &prefix).await.map_err(from_target)? {
            Some(catalog) => catalog,
            None => Catalog::create(&dynamo, &prefix).await.map_err(from_target)?,
        };
        let name = bson::oid::ObjectId::new().to_hex();
        let began = Instant::now();
        let is_writable = dynamo.is_writable();
        let has_lease = !read_only && (!is_writable || lease::take(&catalog, &name).await?);
        let contents = catalog.contents().await.map_err(from_target)?;
        let snapshot = Arc::new(Snapshot::new(contents, &prefix, None));
        let readable_until = began + lease::TRUST;
        let trusted_until = if is_writable { readable_until } else { began };
        let standing = Standing { snapshot, trusted_until, readable_until, retired: Vec::new() };
        let directory = Self(Arc::new(Shared {
            dynamo,
            prefix,
            catalog,
            name,
            has_lease,
            standing: watch::Sender::new(standing),
            reading: tokio::sync::Mutex::default(),
            settled: AtomicU64::default(),
            turns: Mutex::default(),
            tasks: Mutex::default(),
        }));
        directory.spawn(lease::keep(Arc::downgrade(&directory.0)));
        Ok(directory)
    }

    /// Stops its background work, lets the writes under way finish, and gives up the lease.
    pub async fn close(&self) {
        let mut tasks = std::mem::take(&mut *self.tasks.lock().expect("no holder panics"));
        tasks.shutdown().await;
        let now = Instant::now();
        self.standing.send_modify(|standing| (standing.trusted_until, standing.readable_until) = (now, now));
        let mut layouts: Vec<_> = self.snapshot().layouts().cloned().collect();
        layouts.extend(self.standing.borrow().retired.iter().map(|(_, layout)| layout.clone()));
        let release = async {
            futures::future::join_all(layouts.iter().map(|layout| layout.permits.closed())).await;
            self.catalog.release_gateway(&self.name).await
        };
        // Failing that, the lease runs out by itself.
        if self.has_lease && !matches!(tokio::time::timeout(lease::TRUST, release).await, Ok(Ok(()))) {
            tracing::warn!("the lease on the catalog could not be given up");
        }
    }

    /// Runs a task until it ends or the directory closes.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        let mut tasks = self.tasks.lock().expect("no holder panics");
        while tasks.try_join_next().is_some() {}
        tasks.spawn(task);
    }

    /// `None` if there is no such collection or view.
    pub async fn entry(&self, namespace: &Namespace) -> Result<Option<Entry>> {
        self.look(|standing| standing.readable_until, |standing| standing.snapshot.entry(namespace)).await?
    }

    /// `None` if the collection does not exist, and `create` is false.
    pub async fn writable(&self, namespace: &Namespace, create: bool) -> Result<Option<Permit>> {
        loop {
            let permit = self.trusted(|standing| -> Result<_> {
                self.require_custody(&standing.snapshot, namespace)?;
                match standing.snapshot.entry(namespace)? {
                    Some(Entry::Collection(layout)) => Ok(Some(self.permit(layout))),
                    Some(Entry::View(_)) => Err(is_a_view(namespace)),
                    None => Ok(None),
                }
            });
            match permit.await?? {
                Some(permit) if permit.layout.takes_writes()? => {
                    return self.note_written(&permit.layout).await.map(|()| Some(permit));
                }
                None if !create => return Ok(None),
                Some(opening) => drop(opening),
                None => drop(Box::pin(self.create(namespace, &DocBuf::default())).await?),
            }
            Box::pin(self.await_opening(namespace)).await?;
        }
    }

    /// A permit for work on a collection in any phase, unless its layout has been replaced.
    pub async fn permit_for(&self, layout: &Arc<Layout>) -> Result<Option<Permit>> {
        self.trusted(|standing| standing.snapshot.has(layout).then(|| self.permit(layout.clone()))).await
    }

    /// Returns once the collection has another layout than this.
    pub async fn replacement_of(&self, layout: &Arc<Layout>) {
        let mut changes = self.standing.subscribe();
        changes.wait_for(|standing| !standing.snapshot.has(layout)).await.expect("the sender is in `self`");
    }

    pub async fn trusted_snapshot(&self) -> Result<Arc<Snapshot>> {
        self.look(|standing| standing.readable_until, |standing| standing.snapshot.clone()).await
    }

    pub fn is_readable(&self) -> bool {
        Instant::now() < self.standing.borrow().readable_until
    }

    /// What was last read, however long ago.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.standing.borrow().snapshot.clone()
    }

    /// Called with the standing borrowed, so that no permit is given for a layout that is being retired.
    fn permit(&self, layout: Arc<Layout>) -> Permit {
        Permit {
            _counted: layout.permits.subscribe(),
            layout,
            standing: self.standing.subscribe(),
            may_change_region: self.dynamo.has_regions(),
        }
    }

    /// Looks at the standing, once a write can rest on it.
    async fn trusted<T>(&self, look: impl FnOnce(&Standing) -> T) -> Result<T> {
        self.dynamo.until_writable().await.map_err(from_target)?;
        self.look(|standing| standing.trusted_until, look).await
    }

    async fn look<T>(&self, until: fn(&Standing) -> Instant, look: impl FnOnce(&Standing) -> T) -> Result<T> {
        let mut changes = self.standing.subscribe();
        let is_trusted = |standing: &Standing| Instant::now() < until(standing);
        match tokio::time::timeout(PATIENCE, changes.wait_for(is_trusted)).await {
            Ok(Ok(standing)) => Ok(look(&standing)),
            _ => Err(lapsed()),
        }
    }
}

impl Permit {
    pub fn layout(&self) -> &Arc<Layout> {
        &self.layout
    }

    /// Runs a write, but holds its retries while the lease has lapsed: others will soon go on without it. A
    /// mere overload lapses a lease too, so the write goes on if the layout turns out to be unchanged.
    pub async fn cover<T>(&self, write: impl Future<Output = T>) -> Result<T> {
        let (mut write, mut abandoned) = (std::pin::pin!(write), Abandoned(Some(&self.layout)));
        let outcome = loop {
            tokio::select! {
                biased;
                () = self.lapse() => if self.may_change_region || !Box::pin(self.outlasts_lapse()).await {
                    break Err(in_doubt(&lapsed().message));
                },
                outcome = &mut write => break Ok(outcome),
            }
        };
        abandoned.0 = None;
        outcome
    }

    async fn lapse(&self) {
        let trusted_until = || self.standing.borrow().trusted_until;
        while Instant::now() < trusted_until() {
            tokio::time::sleep_until(trusted_until()).await;
        }
    }

    async fn outlasts_lapse(&self) -> bool {
        let mut changes = self.standing.clone();
        let renewed = changes.wait_for(|standing| Instant::now() < standing.trusted_until);
        matches!(tokio::time::timeout(PATIENCE, renewed).await, Ok(Ok(standing)) if standing.snapshot.has(&self.layout))
    }
}

/// A caller may stop waiting for a write, as `maxTimeMS` does, while its request is on its way. An index
/// build that began then could miss the write, so a permit stays out until the request must have arrived.
struct Abandoned<'a>(Option<&'a Layout>);

impl Drop for Abandoned<'_> {
    fn drop(&mut self) {
        if let (Some(layout), Ok(runtime)) = (self.0, tokio::runtime::Handle::try_current()) {
            let counted = layout.permits.subscribe();
            runtime.spawn(async move {
                tokio::time::sleep(lease::MARGIN).await;
                drop(counted);
            });
        }
    }
}

pub(crate) fn is_a_view(namespace: &Namespace) -> Error {
    Error::new(Code::CommandNotSupportedOnView, format!("Namespace {namespace} is a view, not a collection"))
}

fn lapsed() -> Error {
    let message =
        "the lease on the catalog has lapsed, because DynamoDB does not answer or the store is closed";
    Error::new(Code::HostUnreachable, message)
}
