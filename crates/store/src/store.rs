//! A connection to the collections of one target.

use std::sync::Arc;

use dynaport_dynamo::{Dynamo, Routing};
use dynaport_layout::names::Prefix;
use dynaport_mql::Namespace;

use crate::directory::Directory;
use crate::error::from_target;
use crate::read::{MoveNotes, ReadCache, ScanLog};
use crate::write::{Caution, Recent, Rivals};
use crate::{CacheLimits, Collection, Result, define, expiry, scrub};

/// Clones share it. Any number of stores, in any number of processes, may serve one target.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    pub dynamo: Dynamo,
    pub directory: Directory,
    pub settings: Settings,
    pub recent: Recent,
    pub caution: Caution,
    pub rivals: Rivals,
    pub scans: ScanLog,
    pub move_notes: MoveNotes,
    pub cache: Option<Arc<ReadCache>>,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub scans: Scans,
    /// The memory that one sort, or one blocking stage of a pipeline, may take.
    pub sort_bytes: usize,
    /// How many items one operation may read without returning them.
    pub scanned_items: u64,
    /// Whether a collection that exists may be dropped or replaced.
    pub allow_drop: bool,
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
            scanned_items: 10_000_000,
            allow_drop: false,
            read_only: false,
            cache: None,
        }
    }
}

impl Store {
    /// Creates the catalog if the target has none. For two Regions, see [`Dynamo::with_standby`].
    pub async fn open(dynamo: Dynamo, prefix: Prefix, settings: Settings) -> Result<Self> {
        let dynamo = dynamo.heeding_epoch(&prefix).await.map_err(from_target)?;
        let name = bson::oid::ObjectId::new().to_hex();
        let directory = Directory::open(dynamo.clone(), prefix, name, settings.read_only).await?;
        let shared = Arc::new(Shared {
            dynamo,
            directory,
            cache: settings.cache.map(|limits| ReadCache::new(limits).into()),
            settings,
            recent: Recent::default(),
            caution: Caution::default(),
            rivals: Rivals::default(),
            scans: ScanLog::default(),
            move_notes: MoveNotes::default(),
        });
        shared.directory.spawn(expiry::keep_house(Arc::downgrade(&shared)));
        shared.directory.spawn(define::remove_abandoned_staging(Arc::downgrade(&shared)));
        shared.directory.spawn(scrub::run_scheduled(Arc::downgrade(&shared)));
        Ok(Self(shared))
    }

    /// Lets the writes under way finish, and gives up the store's lease. Without this, changes of
    /// definition on other stores wait for the lease to run out.
    pub async fn close(&self) {
        self.0.directory.close().await;
    }

    /// The collection need not exist: the first write creates it.
    pub fn collection(&self, namespace: Namespace) -> Collection {
        Collection::new(self.clone(), namespace)
    }

    /// False while the catalog cannot be read, so that commands would wait and then fail, and once closed.
    pub fn is_ready(&self) -> bool {
        self.0.directory.is_readable()
    }

    /// Which Region is active, and whether reads may be stale. `None` if there is only one.
    pub fn routing(&self) -> Option<Routing> {
        self.0.dynamo.routing()
    }

    pub fn settings(&self) -> &Settings {
        &self.0.settings
    }
}
