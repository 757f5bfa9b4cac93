//! What a running command needs beside its own fields: the gateway, the client, and its session and transaction.

use std::sync::OnceLock;
use tokio::time::Instant;

use dynaport_mql::command::{CommandSpec, CommonOptions, Envelope};
use dynaport_mql::{Code, Error, Namespace};
use dynaport_store::{Collection, Store, Transaction};

use crate::client::Client;
use crate::gateway::Gateway;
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
        }
    }

    pub fn store(&self) -> &'a Store {
        &self.gateway.store
    }

    /// The collection, within the command's transaction and under its options.
    pub fn collection(&self, namespace: Namespace) -> Collection {
        let mut collection = self.store().collection(namespace);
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
