//! The log's table: what gateways must share to act as one replica set.
//!
//! It is apart from the catalog because it is written as often as documents are, and must not starve the leases.
//! Nearly every item has a time of expiry, and DynamoDB deletes it for free.
//!
//! | Partition key | Holds |
//! |---|---|
//! | `session/…`, `handover/…` | A [session](SessionRecord)'s last write, and the outcomes of its transactions |
//! | `commits` | The [large transactions](CommitRecord) that are being committed |
//! | `changes/…` | The [entries](Entry) of the change log |
//! | `writers` | How far each [writer](WriterState) of that log has come |
//! | `fence/…`, `freed/…`, `once/…` | What keeps late, reordered and repeated entries out of it |
//! | `prepared` | The sign that the table is dynaport's, and has its TTL on |
//! | `blob/…` | The pieces of what is too long for one item |

mod blobs;
mod changes;
mod commits;
mod redo;
mod sessions;
mod writers;

use std::sync::Arc;
use std::time::Duration;

use dynaport_dynamo::{Action, Consistency, Dynamo, Outcome, Presence};
use dynaport_layout::names::{EXPIRY, Prefix};
use dynaport_layout::{Attribute, Expression, Item, ItemKey, Scalar, Schema, WireItem};
use tokio::sync::OnceCell;

pub use blobs::Blob;
pub use changes::{Entry, FENCE_SLOTS, Fence, Payload, Position, RETENTION};
pub use commits::{CommitRecord, CommitState, Commits};
pub use redo::{Redo, RedoStep};
pub use sessions::{SessionKey, SessionRecord, TransactionKey};
pub use writers::{WriterState, Writers};

use crate::Error;

const DAY: Duration = Duration::from_secs(86_400);
/// The sort key of an item that is alone in its partition.
const ONLY: &str = "#";

/// Clones share it.
#[derive(Clone, Debug)]
pub struct Log {
    dynamo: Dynamo,
    table: Arc<str>,
    prefix: Prefix,
    is_prepared: Arc<OnceCell<()>>,
}

impl Log {
    /// Sends nothing.
    pub fn new(dynamo: &Dynamo, prefix: &Prefix) -> Self {
        let table = prefix.log().into();
        Self { dynamo: dynamo.clone(), table, prefix: prefix.clone(), is_prepared: Arc::default() }
    }

    /// Creates the table unless it is there. It must precede the first write, and sends nothing the second time.
    pub async fn prepare(&self) -> Result<(), Error> {
        let prepare = async || {
            // The questions about a table's tags and TTL are limited to ten a second for the whole account.
            if self.get(&self.prepared_key()).await.is_ok_and(|found| found.is_some()) {
                return Ok(());
            }
            let tables = self.dynamo.tables();
            if tables.inspect(&self.table, &self.prefix).await? == Presence::Absent {
                tables.create_for_serving(&self.table, &Schema::SORTED, &self.prefix).await?;
            }
            if !tables.is_expiring(&self.table).await? {
                tables.start_expiry(&self.table).await?;
            }
            let prepared = WireItem::of_text(self.prepared_key(), &[]);
            self.write(Action::put(&self.table, prepared, Expression::default())).await.map(drop)
        };
        self.is_prepared.get_or_try_init(|| Box::pin(prepare())).await.copied()
    }

    pub fn is_prepared(&self) -> bool {
        self.is_prepared.initialized()
    }

    /// It names the table, so a restored copy is prepared anew.
    fn prepared_key(&self) -> ItemKey {
        crate::item::key("prepared", &self.table)
    }

    fn expiry(&self, lifetime: Duration) -> u64 {
        self.dynamo.clock().unix_seconds() + lifetime.as_secs()
    }

    fn item(&self, key: ItemKey, lifetime: Duration, attributes: &[(&str, Scalar<'_>)]) -> WireItem {
        WireItem::of_scalars(key, &[attributes, &[(EXPIRY, Scalar::Integer(self.expiry(lifetime)))]].concat())
    }

    /// Has an update renew the item's life.
    fn expiring(&self, mut update: Expression, lifetime: Duration) -> Expression {
        update.assign(EXPIRY, Attribute::integer(self.expiry(lifetime)));
        update
    }

    async fn get(&self, key: &ItemKey) -> Result<Option<Item>, Error> {
        Ok(Box::pin(self.dynamo.unmetered().get(&self.table, key, Consistency::Strong)).await?)
    }

    /// For a write that can be repeated. If it is refused, gives the item that is there, which is empty if none is.
    async fn write(&self, action: Action) -> Result<Result<(), Item>, Error> {
        Ok(refusal(Box::pin(self.dynamo.unmetered().apply_idempotent(action)).await?))
    }
}

fn refusal(outcome: Outcome) -> Result<(), Item> {
    match outcome {
        Outcome::Refused(mut refusals) => Err(refusals.remove(0).found.unwrap_or_default()),
        _ => Ok(()),
    }
}
