//! The log's table: what gateways must share to act as one replica set.
//!
//! It is apart from the catalog because it is written as often as documents are, and must not starve the leases.
//! Every item but the list of writers has a time of expiry, and DynamoDB deletes it for free.
//!
//! | Partition key | Holds |
//! |---|---|
//! | `session/…`, `handover/…` | A [session](SessionRecord)'s last write, and the outcomes of its transactions |
//! | `commits` | The [large transactions](CommitRecord) that are being committed |
//! | `changes/…` | The [entries](Entry) of the change log |
//! | `writers` | How far each [writer](WriterState) of that log has come |
//! | `fence/…`, `freed/…`, `once/…` | What keeps late, reordered and repeated entries out of it |
//! | `blob/…` | The pieces of what is too long for one item |

mod blobs;
mod changes;
mod commits;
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
            let tables = self.dynamo.tables();
            if tables.inspect(&self.table, &self.prefix).await? == Presence::Absent {
                tables.create(&self.table, &Schema::SORTED, &self.prefix).await?;
            }
            if !tables.is_expiring(&self.table).await? {
                tables.start_expiry(&self.table).await?;
            }
            Ok(())
        };
        self.is_prepared.get_or_try_init(|| Box::pin(prepare())).await.copied()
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
