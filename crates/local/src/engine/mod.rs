//! DynamoDB's operations: dynoxide's actions, run on a connection of our own.
//!
//! Every request is first offered to `direct`, which answers the three that a migration is made of
//! (BatchWriteItem, BatchGetItem and Scan) straight from the rows. It takes only plain, valid ones, so
//! dynoxide stays the one judge of what is invalid and of how to say so. The rest go to `dispatch`.
//! Where the conditions name a partition model, `throttle` stands in front of both, and where they give
//! transactions a length, `transactions` stands in front of that.

mod backups;
mod control;
mod creation;
mod database;
mod direct;
mod dispatch;
mod item;
mod lag;
mod limits;
mod names;
mod paging;
mod partiql;
mod request;
mod rows;
mod streams;
mod table;
mod throttle;
mod tokens;
mod transactions;
mod ttl;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use dynoxide::{DynoxideError, Result};

use self::creation::Creations;
use self::database::Database;
use self::lag::Lag;
use self::names::Names;
use self::request::Request;
use self::throttle::Throttle;
use self::transactions::Transactions;
pub(crate) use self::ttl::Sweep;
use crate::reply::Reply;
use crate::{Clock, Conditions, Error, Operation};

/// One database. Its methods block.
pub(crate) struct Engine {
    database: Mutex<Database>,
    /// Held from a request's admission to its charge, and taken before `database`.
    throttle: Mutex<Option<Throttle>>,
    /// Held through each request, and taken before `throttle`.
    transactions: Mutex<Option<Transactions>>,
    /// Held through each request, and taken before `transactions`.
    creations: Mutex<Option<Creations>>,
    alias_prefix: String,
    items_written: AtomicU64,
    throttled: AtomicU64,
}

impl Engine {
    pub fn in_memory(clock: Clock) -> Result<Engine> {
        Engine::new(Database::in_memory(clock)?)
    }

    pub fn open(path: &Path) -> std::result::Result<Engine, Error> {
        Engine::new(Database::open(path)?).map_err(Error::storage)
    }

    fn new(database: Database) -> Result<Engine> {
        let alias_prefix = database.alias_prefix()?;
        let (throttle, transactions, creations, items_written, throttled) = Default::default();
        Ok(Engine {
            database: Mutex::new(database),
            throttle,
            transactions,
            creations,
            alias_prefix,
            items_written,
            throttled,
        })
    }

    pub fn set_conditions(&self, conditions: &Conditions) -> Result<()> {
        let Conditions { transaction_time, table_time, clock, .. } = conditions;
        *self.creations() = (!table_time.is_zero()).then(|| Creations::new(*table_time, clock));
        *self.transactions() =
            (!transaction_time.is_zero()).then(|| Transactions::new(*transaction_time, clock));
        *self.throttle() = conditions.model.map(|model| Throttle::new(model, conditions)).transpose()?;
        let mut database = self.lock()?;
        if let Some(lag) = database.lag.take() {
            lag.stop(database.sql())?;
        }
        if !conditions.index_lag.is_zero() {
            database.lag = Some(Lag::start(database.sql(), conditions.index_lag, &conditions.clock)?);
        }
        Ok(())
    }

    pub fn execute(&self, operation: Operation, body: &[u8]) -> Reply {
        if let Some(creations) = &mut *self.creations() {
            return creations.execute(operation, body, || self.execute_on_active_tables(operation, body));
        }
        self.execute_on_active_tables(operation, body)
    }

    fn execute_on_active_tables(&self, operation: Operation, body: &[u8]) -> Reply {
        if let Some(transactions) = &mut *self.transactions() {
            return transactions.execute(self, operation, body).unwrap_or_else(Reply::from);
        }
        self.execute_throttled(operation, body)
    }

    fn execute_throttled(&self, operation: Operation, body: &[u8]) -> Reply {
        if let Some(throttle) = &mut *self.throttle() {
            return throttle.execute(self, operation, body);
        }
        self.execute_unthrottled(operation, body)
    }

    pub fn execute_unthrottled(&self, operation: Operation, body: &[u8]) -> Reply {
        let mut names = Names::new(&self.alias_prefix);
        let outcome = self.run(operation, body, &mut names).map_err(limits::recognise);
        self.restore(Reply::from(outcome), &names)
    }

    /// Puts the client's names back into a reply.
    fn restore(&self, reply: Reply, names: &Names) -> Reply {
        let look_up = |alias: &str| names::saved(self.lock().ok()?.sql(), alias).ok()?;
        reply.map_body(|body| names.restore(body, look_up))
    }

    fn run(&self, operation: Operation, body: &[u8], names: &mut Names) -> Result<String> {
        if let Some(reply) = direct::answer(self, operation, body, names)? {
            return Ok(reply);
        }
        let mut request = Request::parse(body)?;
        names.alias_all(&mut request);
        dispatch::answer(self, operation, request, names)
    }

    /// Takes a sweep for expired items one stretch further.
    pub fn advance(&self, sweep: Sweep) -> Result<Sweep> {
        sweep.advance(&*self.lock()?)
    }

    pub fn items_written(&self) -> u64 {
        self.items_written.load(Ordering::Relaxed)
    }

    fn count_written(&self, items: usize) {
        self.items_written.fetch_add(items as u64, Ordering::Relaxed);
    }

    pub fn throttled(&self) -> u64 {
        self.throttled.load(Ordering::Relaxed)
    }

    fn count_throttled(&self, entries: usize) {
        self.throttled.fetch_add(entries as u64, Ordering::Relaxed);
    }

    fn throttle(&self) -> MutexGuard<'_, Option<Throttle>> {
        self.throttle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn creations(&self) -> MutexGuard<'_, Option<Creations>> {
        self.creations.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn transactions(&self) -> MutexGuard<'_, Option<Transactions>> {
        self.transactions.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn lock(&self) -> Result<MutexGuard<'_, Database>> {
        let mut database = self.database.lock().unwrap_or_else(PoisonError::into_inner);
        database.catch_up()?;
        Ok(database)
    }
}

fn to_json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(internal)
}

fn internal(cause: impl ToString) -> DynoxideError {
    DynoxideError::InternalServerError(cause.to_string())
}
