//! What a running command needs beside its own fields: the gateway, the client, and its session and transaction.

use std::sync::OnceLock;
use std::sync::atomic::AtomicI64;
use tokio::time::Instant;

use dynaport_mql::command::{CommandSpec, CommonOptions, Envelope};
use dynaport_mql::raw::Builder;
use dynaport_mql::{Code, Error, Namespace};
use dynaport_store::{Collection, Store, Trace, Transaction};

use crate::client::Client;
use crate::clock;
use crate::gateway::Gateway;
use crate::retry::RetryableWrite;
use crate::sessions::SessionId;

pub struct CommandContext<'a> {
    pub gateway: &'a Gateway,
    pub client: &'a Client,
    pub spec: &'static CommandSpec,
    pub database: &'a str,
    pub options: CommonOptions,
    pub session: Option<SessionId>,
    pub transaction_number: Option<i64>,
    /// Set once the command has joined it.
    pub transaction: Option<Transaction>,
    /// When `maxTimeMS` runs out.
    pub deadline: Option<Instant>,
    /// The first failure of a statement, which a write reports inside a reply that is `ok`.
    pub statement_failure: OnceLock<Code>,
    /// Set if the command is a retryable write.
    pub retryable: Option<RetryableWrite>,
    /// Set if it reads from a snapshot outside any transaction of the client's, to that snapshot's time.
    pub snapshot_time: Option<u64>,
    /// The id of the cursor that it has left open, or zero.
    pub opened_cursor: AtomicI64,
    pub trace: Trace,
}

impl<'a> CommandContext<'a> {
    pub fn new(
        gateway: &'a Gateway,
        client: &'a Client,
        envelope: &Envelope<'a>,
        options: CommonOptions,
    ) -> Self {
        Self {
            gateway,
            client,
            spec: envelope.spec,
            database: envelope.database,
            options,
            session: envelope.session.map(|uuid| SessionId::new(client, uuid)),
            transaction_number: envelope.transaction.map(|transaction| transaction.number),
            transaction: None,
            deadline: envelope.time_limit.and_then(|limit| Instant::now().checked_add(limit)),
            statement_failure: OnceLock::new(),
            retryable: None,
            snapshot_time: None,
            opened_cursor: AtomicI64::default(),
            trace: Trace::default(),
        }
    }

    /// The gateway's address, as the client reached it.
    pub fn host(&self) -> String {
        self.client.socket.local_address().map(|address| address.to_string()).unwrap_or_default()
    }

    pub fn store(&self) -> &'a Store {
        &self.gateway.store
    }

    /// The collection, within the command's transaction and under its options.
    pub fn collection(&self, namespace: Namespace) -> Collection {
        let mut collection = self.store().collection(namespace).traced(&self.trace);
        if let Some(retryable) = &self.retryable {
            collection = collection.retryable(retryable.key);
        }
        if self.options.read.is_monotonic() {
            collection = collection.linearizable();
        }
        if let Some(transaction) = &self.transaction {
            collection = collection.within(transaction);
        }
        if self.options.bypasses_validation {
            collection = collection.unvalidated();
        }
        if self.options.keeps_empty_timestamps {
            collection = collection.keeping_empty_timestamps();
        }
        if self.options.forbids_disk_use {
            collection = collection.without_disk_use();
        }
        collection
    }

    /// A session's later snapshot reads ask for that time.
    pub fn with_snapshot_time(&self, fields: Builder) -> Builder {
        self.snapshot_time
            .into_iter()
            .fold(fields, |fields, time| fields.with("atClusterTime", clock::timestamp(time)))
    }

    /// Where the disk may be used, only what cannot spill reaches the limit, and MongoDB has another code for that.
    pub fn with_memory_code(&self, error: Error) -> Error {
        match error.code {
            Code::QueryExceededMemoryLimitNoDiskUseAllowed if !self.options.forbids_disk_use => {
                Error { code: Code::ExceededMemoryLimit, ..error }
            }
            _ => error,
        }
    }
}
