//! A handle on one collection. Its reads, writes and indexes each have a module of their own.

use std::sync::Arc;

use dynaport_layout::Stamp;
use dynaport_mql::pipeline::Budget;
use dynaport_mql::{Namespace, Scope};

use crate::{Batches, Store, Trace, Transaction, TransactionKey};

/// Cheap to make and to clone.
#[derive(Clone)]
pub struct Collection {
    pub(crate) store: Store,
    pub(crate) namespace: Namespace,
    pub(crate) transaction: Option<Transaction>,
    /// `$$NOW`, for the statements of one command.
    pub(crate) command_time: Option<i64>,
    pub(crate) validates: bool,
    pub(crate) keeps_empty_timestamps: bool,
    /// Set while it writes for a `$merge`, whose collation, variables and time its updates then share.
    pub(crate) scope: Option<Arc<Scope>>,
    /// False for the store's own work, which may scan whatever the settings say.
    pub(crate) limits_scans: bool,
    /// Set while it reads for a cursor.
    pub(crate) batches: Option<Batches>,
    /// True for the sweeper, which deletes what others take for deleted already.
    pub(crate) sees_expired: bool,
    pub(crate) allows_disk_use: bool,
    /// The stamp and the ObjectId for the one document that is inserted through it, if those were taken beforehand.
    pub(crate) reserved_place: Option<(Stamp, [u8; 12])>,
    /// The retryable write that it serves, and the position of the statement.
    pub(crate) retryable: Option<(TransactionKey, usize)>,
    /// Rules out an answer from entries or counters alone.
    pub(crate) reads_items: bool,
    pub(crate) trace: Option<Trace>,
}

impl Collection {
    pub(crate) fn new(store: Store, namespace: Namespace) -> Self {
        Self {
            store,
            namespace,
            transaction: None,
            command_time: None,
            validates: true,
            keeps_empty_timestamps: false,
            scope: None,
            limits_scans: true,
            batches: None,
            sees_expired: false,
            allows_disk_use: true,
            reserved_place: None,
            retryable: None,
            reads_items: false,
            trace: None,
        }
    }

    pub fn namespace(&self) -> &Namespace {
        &self.namespace
    }

    /// The same collection, with its reads and writes made in a transaction.
    pub fn within(self, transaction: &Transaction) -> Self {
        Self { transaction: Some(transaction.clone()), ..self }
    }

    /// The same collection, with one `$$NOW` for all that is done through it: the time of this call.
    pub fn with_fixed_time(self) -> Self {
        Self { command_time: Some(self.store.host().clock.unix_millis()), ..self }
    }

    /// The same collection, with writes that skip its validator.
    pub fn unvalidated(self) -> Self {
        Self { validates: false, ..self }
    }

    /// The same collection, with writes that do not put the time in place of an empty timestamp.
    pub fn keeping_empty_timestamps(self) -> Self {
        Self { keeps_empty_timestamps: true, ..self }
    }

    /// The same collection, with sorts and groups that fail at their limit of memory, and do not spill.
    pub fn without_disk_use(self) -> Self {
        Self { allows_disk_use: false, ..self }
    }

    /// The same collection, for one insert or upsert that runs beside others. Its document has its place in the order
    /// of insertion by the time of this call.
    pub fn reserving_place(self) -> Self {
        let host = self.store.host();
        Self { reserved_place: Some((Stamp(host.next_micros()), host.object_id())), ..self }
    }

    /// The same collection, with reads that see all that any earlier read has seen. DynamoDB commits an item and its
    /// entries one by one, so these take each document from its item.
    pub fn linearizable(self) -> Self {
        Self { reads_items: true, ..self }
    }

    /// The same collection, with what it does noted there.
    pub fn traced(self, trace: &Trace) -> Self {
        Self { trace: Some(trace.clone()), ..self }
    }

    pub(crate) fn budget(&self) -> Budget {
        Budget::within(&self.store.0.memory, self.store.settings().sort_bytes, self.allows_disk_use)
    }

    pub(crate) fn in_scope(self, scope: Scope) -> Self {
        Self { scope: Some(scope.into()), ..self }
    }

    /// Another collection of the same database, in the same transaction.
    pub(crate) fn sibling(&self, name: &str) -> Self {
        Self { namespace: Namespace::new(&self.namespace.database, name), ..self.clone() }
    }
}
