//! Transactions that take time, as on AWS: each locks all of its items, and then commits them one by one.
//!
//! The file still gets a transaction whole and at once, so no crash can leave half of one. What each item
//! was before is kept here until its turn to commit comes. Until then the item is locked: a write or a
//! transaction that names it is refused, and any other read of it gets that earlier image.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use dynoxide::{Item, Result};
use serde::Deserialize;
use serde_json::{Value, json};

use super::database::Database;
use super::names::Names;
use super::request::Request;
use super::rows::{Reader, Row, Writer};
use super::table::{RowKey, Table};
use super::{Engine, backups, item};
use crate::faults::Split;
use crate::reply::Reply;
use crate::{Clock, Operation};

const ONGOING: &str = "Transaction is ongoing for the item";

/// An item's table, by its stored name, and its key.
type Address = (String, RowKey);

/// What an item was before the transaction that has locked it.
pub(super) struct BeforeImage {
    address: Address,
    row: Option<Row>,
}

pub(super) struct Transactions {
    length: Duration,
    clock: Clock,
    /// Each locked item, and when it commits.
    locks: HashMap<Address, (Duration, Arc<BeforeImage>)>,
    /// The request token of each transaction in progress, and when it ends.
    tokens: HashMap<String, Duration>,
    /// Chooses the order in which a transaction's items commit.
    random: fastrand::Rng,
}

impl Transactions {
    pub fn new(length: Duration, clock: &Clock) -> Transactions {
        let (locks, tokens) = Default::default();
        Transactions { length, clock: clock.clone(), locks, tokens, random: fastrand::Rng::with_seed(0) }
    }

    pub fn execute(&mut self, engine: &Engine, operation: Operation, body: &[u8]) -> Result<Reply> {
        use Operation::*;
        let now = self.clock.now();
        self.locks.retain(|_, (commits, _)| *commits > now);
        self.tokens.retain(|_, ends| *ends > now);
        match operation {
            TransactWriteItems => self.begin(engine, body),
            _ if self.locks.is_empty() => Ok(engine.execute_throttled(operation, body)),
            GetItem | BatchGetItem | Query | Scan => {
                engine.lock()?.before_images = self.locks.values().map(|(_, image)| image.clone()).collect();
                let reply = engine.execute_throttled(operation, body);
                engine.lock()?.before_images.clear();
                Ok(reply)
            }
            PutItem | UpdateItem | DeleteItem | BatchWriteItem | TransactGetItems => {
                let (_, addresses) = addresses(engine, body)?;
                let refusal = self.conflict(engine, operation, body, &addresses);
                Ok(refusal.unwrap_or_else(|| engine.execute_throttled(operation, body)))
            }
            _ => Ok(engine.execute_throttled(operation, body)),
        }
    }

    fn begin(&mut self, engine: &Engine, body: &[u8]) -> Result<Reply> {
        let operation = Operation::TransactWriteItems;
        let (request, addresses) = addresses(engine, body)?;
        let token = request.get("ClientRequestToken").as_str();
        if let Some(token) = token {
            if self.tokens.contains_key(token) {
                let message = "The transaction with the given request token is already in progress";
                return Ok(Reply::error(400, "TransactionInProgressException", message));
            }
            // The repeat of one that has ended changes nothing, so it needs no locks.
            if engine.lock()?.tokens.knows(token) {
                return Ok(engine.execute_throttled(operation, body));
            }
        }
        if let Some(refusal) = self.conflict(engine, operation, body, &addresses) {
            return Ok(refusal);
        }

        let mut images = BeforeImage::of_all(&*engine.lock()?, addresses)?;
        let (now, last_write) = (self.clock.now(), backups::last_write(&*engine.lock()?)?);
        let reply = engine.execute_throttled(operation, body);
        if !reply.is_success() {
            return Ok(reply);
        }
        self.random.shuffle(&mut images);
        let (count, ends) = (images.len() as u32, now.saturating_add(self.length));
        for (turn, image) in (1..).zip(images) {
            let commits = now.saturating_add(self.length / count * turn);
            backups::postpone(&*engine.lock()?, last_write, &image.address, commits - now)?;
            self.locks.insert(image.address.clone(), (commits, Arc::new(image)));
        }
        self.tokens.extend(token.map(|token| (token.to_owned(), ends)));
        Ok(reply.not_before(&self.clock, ends))
    }

    /// The reply to a request that names a locked item. Of a batch, the other entries are written.
    fn conflict(
        &self,
        engine: &Engine,
        operation: Operation,
        body: &[u8],
        addresses: &[Address],
    ) -> Option<Reply> {
        let is_locked: Vec<bool> = addresses.iter().map(|address| self.locks.contains_key(address)).collect();
        if !is_locked.contains(&true) || addresses.len() > operation.max_entries() {
            return None;
        }
        if matches!(operation, Operation::TransactWriteItems | Operation::TransactGetItems) {
            let reason = |is_locked: &bool| match is_locked {
                true => json!({"Code": "TransactionConflict", "Message": ONGOING}),
                false => json!({"Code": "None"}),
            };
            return Some(Reply::cancellation(is_locked.iter().map(reason).collect()));
        }
        Some(match Split::keeping(operation, body, |entry| !is_locked[entry]) {
            Some(split) => split.report(engine.execute_throttled(operation, split.processed())),
            None => Reply::error(400, "TransactionConflictException", ONGOING),
        })
    }
}

impl BeforeImage {
    fn of_all(database: &Database, addresses: Vec<Address>) -> Result<Vec<BeforeImage>> {
        let mut images = Vec::new();
        for address in addresses {
            let Some(table) = Table::load(database, &address.0)? else { continue };
            let row = match Reader::new(database, &table)?.get(&address.1)? {
                Some((json, size)) => Some(Row { item: item::from_stored(&json)?, json, size }),
                None => None,
            };
            images.push(BeforeImage { address, row });
        }
        Ok(images)
    }

    /// Puts the image back in its table and in the local indexes, for a read that will be rolled back.
    pub fn restore(&self, database: &Database) -> Result<()> {
        let (name, key) = &self.address;
        let Some(mut table) = Table::load(database, name)? else { return Ok(()) };
        table.indexes.retain(|index| index.is_local);
        table.metadata.stream_enabled = false;
        Writer::new(database, &table)?.write(key, self.row.as_ref())
    }
}

/// A request, and the items that it names, in order. An invalid one names none, and the engine refuses it.
fn addresses(engine: &Engine, body: &[u8]) -> Result<(Request, Vec<Address>)> {
    fn inner(wrapper: &Value) -> &Value {
        wrapper.as_object().and_then(|members| members.values().next()).unwrap_or(&Value::Null)
    }
    let mut request = Request::parse(body).unwrap_or_default();
    Names::new(&engine.alias_prefix).alias_all(&mut request);
    let database = engine.lock()?;
    let locate = |table: Option<&str>, item: &Value, key: &Value| {
        let table = Table::load(&database, table?).ok()??;
        let item = Item::deserialize(if item.is_null() { key } else { item }).ok()?;
        Some((table.name().to_owned(), table.locate_item(&item)?))
    };
    let addresses: Option<Vec<Address>> = if let Some(tables) = request.get("RequestItems").as_object() {
        let writes = tables.iter().flat_map(|(table, writes)| {
            writes.as_array().into_iter().flatten().map(move |write| (table, inner(write)))
        });
        writes.map(|(table, write)| locate(Some(table), &write["Item"], &write["Key"])).collect()
    } else if let Some(actions) = request.get("TransactItems").as_array() {
        let actions = actions.iter().map(inner);
        actions.map(|action| locate(action["TableName"].as_str(), &action["Item"], &action["Key"])).collect()
    } else {
        locate(request.get("TableName").as_str(), request.get("Item"), request.get("Key"))
            .map(|one| vec![one])
    };
    Ok((request, addresses.unwrap_or_default()))
}
