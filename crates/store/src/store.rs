//! A connection to the collections of one target.

use std::sync::Arc;

use dynaport_catalog::Restoring;
use dynaport_dynamo::{Dynamo, Host, Routing};
use dynaport_layout::names::Prefix;
use dynaport_mql::Namespace;
use dynaport_mql::pipeline::MemoryPool;

use crate::catalog_cache::CatalogCache;
use crate::error::from_target;
use crate::exec::{MoveNotes, ReadCache, ScanLog};
use crate::maintain::{expiry, hot_keys, scrub};
use crate::sessions::{self, OwnedSessions};
use crate::write::{ContentionLocks, ForceTransactions, ShapeCache, WriteQueues};
use crate::{CacheLimits, Collection, Result, ddl, transaction};

/// Clones share it. Any number of stores, in any number of processes, may serve one target.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub dynamo: Dynamo,
    pub catalog_cache: CatalogCache,
    pub settings: Settings,
    pub shape_cache: ShapeCache,
    pub force_transactions: ForceTransactions,
    pub contention: ContentionLocks,
    pub write_queues: WriteQueues,
    pub memory: Arc<MemoryPool>,
    pub scans: ScanLog,
    pub move_notes: MoveNotes,
    pub cache: Option<Arc<ReadCache>>,
    pub sessions: OwnedSessions,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub scans: Scans,
    /// The memory that one command's sorts and groups may take. Past it they spill to temporary files.
    pub sort_bytes: usize,
    /// The same for all commands and open cursors together.
    pub shared_sort_bytes: usize,
    /// How many items one operation may read without returning them.
    pub scanned_items: u64,
    /// Whether a collection that exists may be dropped or replaced.
    pub allow_drop: bool,
    /// Refuses `$where`, `$function`, `$accumulator` and `mapReduce`.
    pub forbids_javascript: bool,
    /// Refuses writes, holds no lease, and leaves expired documents to other stores.
    pub read_only: bool,
    /// Keeps the answers to reads that accept lag, and gives them again.
    pub cache: Option<CacheLimits>,
}

/// What becomes of an operation that no key or index can answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scans {
    /// It reads the whole table, and each query shape that does so is logged once.
    Warn,
    Deny,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            scans: Scans::Warn,
            sort_bytes: 100 * 1024 * 1024,
            shared_sort_bytes: 256 * 1024 * 1024,
            scanned_items: 10_000_000,
            allow_drop: false,
            forbids_javascript: false,
            read_only: false,
            cache: None,
        }
    }
}

impl Store {
    /// Creates the catalog if the target has none. For two Regions, see [`Dynamo::with_standby`].
    pub async fn open(dynamo: Dynamo, prefix: Prefix, settings: Settings) -> Result<Self> {
        let dynamo = dynamo.heeding_epoch(&prefix).await.map_err(from_target)?;
        let name = dynamo.host().unique_name();
        let catalog_cache = CatalogCache::open(dynamo.clone(), prefix, name, settings.read_only).await?;
        let shared = Arc::new(Shared {
            dynamo,
            catalog_cache,
            cache: settings.cache.map(|limits| ReadCache::new(limits).into()),
            memory: MemoryPool::new(settings.shared_sort_bytes, || Ok(Box::new(tempfile::tempfile()?))),
            write_queues: WriteQueues::default(),
            settings,
            shape_cache: ShapeCache::default(),
            force_transactions: ForceTransactions::default(),
            contention: ContentionLocks::default(),
            scans: ScanLog::default(),
            move_notes: MoveNotes::default(),
            sessions: OwnedSessions::default(),
        });
        shared
            .catalog_cache
            .spawn(expiry::ttl_sweeper(Arc::downgrade(&shared), shared.dynamo.clock().clone()));
        shared.catalog_cache.spawn(ddl::remove_abandoned_staging(Arc::downgrade(&shared)));
        shared.catalog_cache.spawn(scrub::run_scheduled(Arc::downgrade(&shared)));
        shared.catalog_cache.spawn(transaction::finish_interrupted(Arc::downgrade(&shared)));
        shared.catalog_cache.spawn(sessions::hand_over(Arc::downgrade(&shared)));
        shared.catalog_cache.spawn(hot_keys::report(Arc::downgrade(&shared)));
        Ok(Self(shared))
    }

    /// Lets the writes under way finish, and gives up the store's lease. Without this, changes of
    /// definition on other stores wait for the lease to run out.
    pub async fn close(&self) {
        Box::pin(self.close_sessions()).await;
        self.0.catalog_cache.close().await;
    }

    /// Creates the table that retryable writes, large transactions and change streams need. Otherwise the first of
    /// them waits for that.
    pub async fn prepare_log(&self) -> Result<()> {
        let catalog_cache = &self.0.catalog_cache;
        if catalog_cache.has_lease && self.0.dynamo.is_writable() {
            catalog_cache.prepare_log().await
        } else {
            Ok(())
        }
    }

    /// Whether the tables are those of a restore that has not finished. They may hold parts of transactions.
    pub async fn is_being_restored(&self) -> Result<bool> {
        let record = self.0.catalog_cache.catalog.get::<Restoring>(Restoring::NAME).await;
        Ok(record.map_err(from_target)?.is_some())
    }

    /// The collection need not exist: the first write creates it.
    pub fn collection(&self, namespace: Namespace) -> Collection {
        Collection::new(self.clone(), namespace)
    }

    /// False while the catalog cannot be read, so that commands would wait and then fail, and once closed.
    pub fn is_ready(&self) -> bool {
        self.0.catalog_cache.is_readable()
    }

    /// Which Region is active, and whether reads may be stale. `None` if there is only one.
    pub fn routing(&self) -> Option<Routing> {
        self.0.dynamo.routing()
    }

    /// Where it gets the time and randomness.
    pub fn host(&self) -> &Host {
        self.0.dynamo.host()
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }
}
