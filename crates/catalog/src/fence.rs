//! Writes that DynamoDB itself refuses if they arrive late.
//!
//! A lease cannot call back a request. So a fenced write is a transaction that also advances one of the
//! catalog's fence items, by compare-and-swap. No value of a fence item ever recurs, which gives two guarantees:
//!
//! - Once a new holder has replaced every fence item, no request of an earlier holder can be applied.
//! - Once a transaction has been applied, no other attempt at it can be, however long that was on its way.
//!
//! Advancing an item costs the same as a ConditionCheck on it, which would give only the first.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use dynaport_dynamo::{Action, Change, Dynamo, Outcome, Write};
use dynaport_layout::Expression;
use dynaport_mql::Namespace;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;
use tokio::sync::Mutex;

use crate::item::{self, VALUE, text, to_json};
use crate::{Catalog, Error, Kind, Lease};

const KIND: &str = Kind::Fence.name();

/// Transactions that share an item conflict, so this is also how many may be in flight.
const FENCE_ITEMS: usize = 16;

/// A transaction closes once it passes this size. The largest item then still fits in DynamoDB's 4 MB, and a
/// transaction that is throttled wastes little.
const TRANSACTION_BYTES: usize = 512 * 1024;

/// The right to write, until another process raises the fence. Clones share it.
#[derive(Clone, Debug)]
pub struct WriteFence {
    held: Arc<RaisedFence>,
    /// Writes also fail once this collection has a [`Written`](crate::Written) record.
    unwritten: Option<Namespace>,
}

#[derive(Debug)]
struct RaisedFence {
    dynamo: Dynamo,
    table: Arc<str>,
    lease: String,
    /// Each is locked for as long as a transaction is on its way under it.
    items: Vec<Mutex<FenceItem>>,
    next: AtomicUsize,
    /// Set once a transaction has been given up on its way. It could land over a later one.
    is_in_doubt: AtomicBool,
}

/// Puts the fence in doubt, unless it is told of the transaction's outcome before it is dropped.
struct InFlight<'a>(Option<&'a AtomicBool>);

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.0.inspect(|is_in_doubt| is_in_doubt.store(true, Relaxed));
    }
}

#[derive(Debug)]
struct FenceItem {
    name: String,
    /// The value that it is known to have.
    stored: Option<String>,
    /// The last value that was sent, whether or not it was applied.
    sent: Sequence,
}

#[derive(Debug, Serialize)]
struct Sequence {
    /// Random.
    holder: u64,
    transaction: u64,
}

impl Catalog {
    /// Shuts out every earlier holder's writes, and gives the same catalog with all of its own writes fenced.
    ///
    /// It must always be raised under the same lease. Whatever the writes will
    /// rest on must be read afterwards: until then, an earlier holder's request may change it.
    pub async fn raise_fence(&self, lease: &Lease) -> Result<Self, Error> {
        self.raise_fence_over("", FENCE_ITEMS, lease).await
    }

    /// The same for a fence of another name, which lets so many transactions be in flight. Whoever raises it must have
    /// the sole right to write what it guards, for as long as the lease lasts.
    pub async fn raise_fence_over(&self, scope: &str, width: usize, lease: &Lease) -> Result<Self, Error> {
        loop {
            let found = self.items(KIND, scope).await?;
            let found = BTreeMap::from_iter(found.iter().map(|found| (item::name(found), found)));
            // The lease is still held after the read, so no successor has written these values.
            lease.confirm().await?;
            let holder = self.dynamo.random().u64();
            let mut items =
                Vec::from_iter((0..width).map(|number| format!("{scope}{number}")).map(|name| FenceItem {
                    stored: found.get(&*name).map(|item| text(item, VALUE).to_owned()),
                    name,
                    sent: Sequence { holder, transaction: 0 },
                }));
            let swaps = Vec::from_iter(items.iter_mut().map(|item| item.advance(&self.table)));
            if let Outcome::Applied(_) = self.dynamo.transact(&swaps).await? {
                items.iter_mut().for_each(FenceItem::confirm);
                let held = RaisedFence {
                    dynamo: self.dynamo.clone(),
                    table: self.table.clone(),
                    lease: lease.holder().lease.clone(),
                    items: items.into_iter().map(Mutex::new).collect(),
                    next: AtomicUsize::default(),
                    is_in_doubt: AtomicBool::default(),
                };
                return Ok(Self {
                    fence: Some(WriteFence { held: held.into(), unwritten: None }),
                    ..self.clone()
                });
            }
        }
    }

    /// Set if this came from [`raise_fence`](Self::raise_fence).
    pub fn fence(&self) -> Option<&WriteFence> {
        self.fence.as_ref()
    }

    /// The same catalog, whose fenced writes also fail once the application has written to a collection.
    pub fn while_unwritten(&self, namespace: &Namespace) -> Self {
        let fence =
            self.fence.clone().map(|fence| WriteFence { unwritten: Some(namespace.clone()), ..fence });
        Self { fence, ..self.clone() }
    }
}

impl WriteFence {
    /// Applies the writes, in no order and not atomically. Of several to one item, the last wins.
    pub async fn write(&self, writes: &[Write]) -> Result<(), Error> {
        // Every transaction checks the same `Written` record, so those would conflict.
        let concurrency = if self.unwritten.is_some() { 1 } else { self.held.items.len() };
        let commits = Vec::from_iter(transactions(writes).into_iter().map(|actions| self.transact(actions)));
        stream::iter(commits).buffer_unordered(concurrency).map_ok(drop).try_collect().await
    }

    /// It is refused only if one of the actions' own conditions fails.
    pub(crate) async fn transact(&self, mut actions: Vec<Action>) -> Result<Outcome, Error> {
        let RaisedFence { dynamo, table, lease, items, next, is_in_doubt } = &*self.held;
        if is_in_doubt.load(Relaxed) {
            let cause = "nothing more is written until the fence has been raised again".into();
            return Err(
                dynaport_dynamo::Error::InDoubt { request: "an earlier fenced write".into(), cause }.into()
            );
        }
        let mut item = items[next.fetch_add(1, Relaxed) % items.len()].lock().await;
        let swap = actions.len();
        actions.push(item.advance(table));
        let unwritten = |namespace| {
            Action::check(table, item::key(Kind::Written.name(), namespace), Expression::absent())
        };
        actions.extend(self.unwritten.as_ref().map(unwritten));

        let mut in_flight = InFlight(Some(is_in_doubt));
        let outcome = dynamo.transact(&actions).await?;
        in_flight.0.take();
        if let Outcome::Refused(refusals) = &outcome {
            let refusal_of = |action| refusals.iter().find(|refusal| refusal.action == action);
            match (refusal_of(swap), self.unwritten.as_ref().filter(|_| refusal_of(swap + 1).is_some())) {
                (Some(refusal), _) => {
                    // If the new value is there, an earlier attempt was applied, and its request token has expired.
                    let found = refusal.found.as_ref().map(|found| text(found, VALUE));
                    if found != Some(&to_json(&item.sent)) {
                        return Err(Error::LeaseLost(lease.clone()));
                    }
                }
                (None, Some(namespace)) => {
                    let problem =
                        "has appeared: the application has begun to write, so nothing more was changed";
                    let (kind, name) = (Kind::Written.name(), namespace.to_string());
                    return Err(Error::Record { kind, name, problem: problem.into() });
                }
                (None, None) => return Ok(outcome),
            }
        }
        item.confirm();
        Ok(Outcome::Applied(None))
    }
}

impl FenceItem {
    fn advance(&mut self, table: &Arc<str>) -> Action {
        self.sent.transaction += 1;
        let item = item::wire_item(item::key(KIND, &self.name), &[(VALUE, &to_json(&self.sent))]);
        Action::put(table, item, Expression::default().and_text(VALUE, self.stored.as_deref()))
    }

    fn confirm(&mut self) {
        self.stored = Some(to_json(&self.sent));
    }
}

/// Each leaves room for its two conditions, and no two name the same item.
fn transactions(writes: &[Write]) -> Vec<Vec<Action>> {
    let (mut transactions, mut seen) = (Vec::new(), HashSet::with_capacity(writes.len()));
    let (mut actions, mut bytes) = (Vec::new(), 0);
    for write in writes.iter().rev().filter(|write| seen.insert(write.address())) {
        bytes += write.bytes();
        actions.push(match &write.change {
            Change::Put(item) => Action::put(&write.table, item.clone(), Expression::default()),
            Change::Delete(key) => Action::delete(&write.table, key.clone(), Expression::default()),
        });
        if actions.len() == Action::MAX_TRANSACT_ITEMS - 2 || bytes >= TRANSACTION_BYTES {
            transactions.push(std::mem::take(&mut actions));
            bytes = 0;
        }
    }
    transactions.extend((!actions.is_empty()).then_some(actions));
    transactions
}
