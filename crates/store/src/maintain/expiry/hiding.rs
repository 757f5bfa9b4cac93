//! Documents that MongoDB would have deleted by now, and that are still in their table.
//!
//! MongoDB deletes a document within about a minute of its time. DynamoDB's TTL can take days, and a sweep by
//! scan an hour. Until then the store treats the document as deleted: no read or write finds it, and it is
//! deleted on the spot if it holds a key or a unique value that a write needs.

use dynaport_catalog::{Definition, Lifecycle};
use dynaport_dynamo::Clock;
use dynaport_layout::names::EXPIRY;
use dynaport_layout::plan::Storage;
use dynaport_layout::{Attribute, Expression, Table};
use dynaport_mql::IndexSpec;
use dynaport_mql::raw::Doc;

use crate::catalog_cache::CollectionMeta;

/// The period of MongoDB's TTL monitor.
const GRACE_MILLIS: i64 = 60_000;

/// Who deletes a collection's expired documents.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Deleter {
    /// MongoDB does, and a copy or a follower carries that over.
    Source,
    /// The sweeper does, within seconds where an index has entries.
    Sweeper,
    /// Perhaps nobody: the copy is not verified, or this store only reads.
    Unknown,
}

impl Deleter {
    pub fn of(Definition { lifecycle, .. }: &Definition, has_lease: bool) -> Self {
        match lifecycle {
            Lifecycle::Serving(_) if has_lease && lifecycle.may_expire() => Self::Sweeper,
            Lifecycle::Serving(_) | Lifecycle::AwaitingLateBatches { .. } => Self::Unknown,
            _ => Self::Source,
        }
    }

    /// The TTL indexes whose documents may outlive their time by more than they would in MongoDB.
    pub fn slow_indexes(self, table: &Table) -> Vec<IndexSpec> {
        let is_slow = |storage| self == Self::Unknown || self == Self::Sweeper && storage != Storage::Entries;
        let expiring = table.indexes().iter().filter(|index| index.spec.expire_after_seconds.is_some());
        expiring.filter(|index| is_slow(index.storage)).map(|index| index.spec.clone()).collect()
    }
}

impl CollectionMeta {
    pub fn hides_expired(&self) -> bool {
        !self.slow_expiry.is_empty()
    }

    /// Whether the document counts as deleted.
    pub fn has_expired(&self, doc: Doc<'_>) -> bool {
        self.slow_expiry
            .iter()
            .any(|index| index.expiry(doc).is_some_and(|expiry| expiry <= cutoff(&self.host.clock)))
    }

    /// For a write with no read before it: also requires that the item does not count as deleted.
    pub fn unless_expired(&self, mut condition: Expression) -> Expression {
        if self.hides_expired() {
            let name = condition.name(EXPIRY);
            let cutoff =
                condition.value(Attribute::Number((cutoff(&self.host.clock) / 1000 + 1).to_string()));
            condition.require(format!("(attribute_not_exists({name}) OR {name} > {cutoff})"));
        }
        condition
    }
}

fn cutoff(clock: &Clock) -> i64 {
    clock.unix_millis() - GRACE_MILLIS
}
