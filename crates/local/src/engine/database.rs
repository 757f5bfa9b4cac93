//! The SQLite connection: opening it, sharing its file, and transactions on it.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, mem, thread};

use dynoxide::Result;
use dynoxide::actions::vector_lifecycle::VectorIndexLifecycle;
use dynoxide::storage::Storage;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use super::lag::Lag;
use super::tokens::Tokens;
use super::transactions::BeforeImage;
use super::{backups, limits, streams};
use crate::{Clock, Error};

/// Marks the file's header as ours.
const APPLICATION_ID: i32 = i32::from_be_bytes(*b"dyna");

/// How long to wait for another process, which may be building an index.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);
const BUSY_PAUSE: Duration = Duration::from_millis(10);

/// A commit reaches the operating system before it returns, so it outlives the process; the disk is
/// flushed only at checkpoints, which are spaced out because each rewrites every index page touched.
/// Without recursive triggers, an item that another replaces would not leave the table's totals.
const SETTINGS: &str = "
    PRAGMA synchronous = NORMAL;
    PRAGMA wal_autocheckpoint = 16384;
    PRAGMA cache_size = -65536;
    PRAGMA recursive_triggers = ON;";

const CACHED_STATEMENTS: usize = 128;

pub(super) struct Database {
    pub storage: Storage,
    pub vector_indexes: VectorIndexLifecycle,
    pub tokens: Tokens,
    pub lag: Option<Lag>,
    /// What the read in hand is to see in place of items whose transaction has yet to commit them.
    pub before_images: Vec<Arc<BeforeImage>>,
    clock: Clock,
    catalog_version: i64,
}

impl Database {
    pub fn in_memory(clock: Clock) -> Result<Database> {
        Database::new(Storage::memory()?, clock)
    }

    pub fn open(path: &Path) -> std::result::Result<Database, Error> {
        let failed = |cause: &dyn ToString| Error::Open { path: path.to_owned(), reason: cause.to_string() };
        // SQLite gives relative names such as `:memory:` and `file:x` meanings of its own.
        let file = std::path::absolute(path).map_err(|cause| failed(&cause))?;
        let name = file.to_str().ok_or_else(|| failed(&"the path is not valid Unicode"))?;
        if file.is_dir() {
            return Err(failed(&"it is a folder; name a file"));
        }
        fs::create_dir_all(file.parent().unwrap_or(&file)).map_err(|cause| failed(&cause))?;

        let mut waited = Duration::ZERO;
        loop {
            match claim(&file).map_err(|cause| (cause.sqlite_error_code(), cause)) {
                Ok(true) => {
                    return Storage::new(name)
                        .and_then(|storage| Database::new(storage, Clock::default()))
                        .map_err(|cause| failed(&cause));
                }
                Ok(false) | Err((Some(ErrorCode::NotADatabase), _)) => {
                    return Err(Error::Foreign { path: path.to_owned() });
                }
                // SQLite does not wait by itself when two processes switch a new file's journal at once.
                Err((Some(ErrorCode::DatabaseBusy), _)) if waited < BUSY_TIMEOUT => {
                    thread::sleep(BUSY_PAUSE);
                    waited += BUSY_PAUSE;
                }
                Err((_, cause)) => return Err(failed(&cause)),
            }
        }
    }

    fn new(storage: Storage, clock: Clock) -> Result<Database> {
        let storage = storage.with_clock(Arc::new(clock.clone()));
        let (vector_indexes, tokens, before_images) = Default::default();
        let database =
            Database { storage, vector_indexes, tokens, lag: None, before_images, clock, catalog_version: 0 };
        let sql = database.sql();
        sql.busy_timeout(BUSY_TIMEOUT)?;
        sql.set_prepared_statement_cache_capacity(CACHED_STATEMENTS);
        sql.execute_batch(SETTINGS)?;
        limits::register(sql)?;
        streams::register(sql)?;
        backups::register(sql, database.clock.clone())?;
        database.write(|| {
            sql.execute_batch(include_str!("schema.sql"))?;
            Ok(streams::compare_writes(sql)?)
        })?;
        Ok(database)
    }

    pub fn sql(&self) -> &Connection {
        self.storage.conn()
    }

    pub fn alias_prefix(&self) -> Result<String> {
        Ok(self.sql().query_row("SELECT alias_prefix FROM _dynaport", [], |row| row.get(0))?)
    }

    /// Runs `work` as one commit. dynoxide's item writes and UpdateTable begin their own, so cannot be in it.
    pub fn write<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let transaction = Transaction::new_unchecked(self.sql(), TransactionBehavior::Immediate)?;
        let outcome = work()?;
        transaction.commit()?;
        Ok(outcome)
    }

    /// Runs `work` on one snapshot, whatever other processes write meanwhile, and undoes what it changed.
    pub fn read<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let behavior = match self.before_images.is_empty() {
            true => TransactionBehavior::Deferred,
            false => TransactionBehavior::Immediate,
        };
        let _snapshot = Transaction::new_unchecked(self.sql(), behavior)?;
        self.before_images.iter().try_for_each(|image| image.restore(self))?;
        work()
    }

    /// Readies the connection for a request, after whatever happened since the last.
    pub fn catch_up(&mut self) -> Result<()> {
        // Only a panic inside dynoxide leaves a transaction open.
        if !self.sql().is_autocommit() {
            self.storage.rollback()?;
        }
        let version = self
            .sql()
            .prepare_cached("SELECT catalog_version FROM _dynaport")?
            .query_row([], |row| row.get(0))?;
        if version != self.catalog_version {
            self.forget_definitions()?;
            self.catalog_version = version;
        }
        self.lag.as_mut().map_or(Ok(()), |lag| lag.catch_up(self.storage.conn()))
    }

    /// dynoxide's cache of table definitions cannot be cleared, so the connection moves to an empty one.
    pub fn forget_definitions(&mut self) -> Result<()> {
        let mut fresh = Storage::memory()?.with_clock(Arc::new(self.clock.clone()));
        mem::swap(fresh.conn_mut(), self.storage.conn_mut());
        self.storage = fresh;
        Ok(())
    }
}

/// Marks an empty file as ours. Returns false, having written nothing, if it is somebody else's.
fn claim(file: &Path) -> rusqlite::Result<bool> {
    let sql = Connection::open(file)?;
    let (id, objects) = sql.query_row(
        "SELECT application_id, (SELECT count(*) FROM sqlite_schema) FROM pragma_application_id",
        [],
        |row| <(i32, i64)>::try_from(row),
    )?;
    match (id, objects) {
        (APPLICATION_ID, _) => {}
        (0, 0) => sql.pragma_update(None, "application_id", APPLICATION_ID)?,
        _ => return Ok(false),
    }
    sql.pragma_update(None, "journal_mode", "WAL")?;
    Ok(true)
}
