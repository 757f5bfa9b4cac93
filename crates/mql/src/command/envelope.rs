//! What every command has around its own fields: a database, a session, a transaction and a time limit.

use std::time::Duration;

use super::arguments::{Arguments, Sequence};
use super::body::{Command, CommonOptions};
use super::concerns::{self, ReadOptions};
use super::parser::{CommandParser, check_database};
use super::sessions::{self, SessionUuid, TransactionRef};
use super::spec::{Category, CommandSpec};
use super::{Result, stable_api};
use crate::raw::Doc;
use crate::{Code, Error};

/// A command whose own fields have not been looked at yet.
#[derive(Clone, Copy, Debug)]
pub struct Envelope<'a> {
    pub spec: &'static CommandSpec,
    pub database: &'a str,
    pub session: Option<SessionUuid>,
    pub transaction: Option<TransactionRef>,
    /// The `txnNumber` of a retryable write.
    pub write_number: Option<i64>,
    /// The latest that the client has heard of, as a timestamp's bits.
    pub cluster_time: Option<u64>,
    /// `maxTimeMS`, which means something else to a `getMore`.
    pub time_limit: Option<Duration>,
    /// The longest that a cache could make a read lag, if it accepts lag. A read preference with a smaller
    /// `maxStalenessSeconds` then counts as `primary`.
    pub cache_age: Option<Duration>,
    arguments: Arguments<'a>,
}

impl<'a> Envelope<'a> {
    pub fn parse(
        spec: &'static CommandSpec,
        database: &'a str,
        body: Doc<'a>,
        sequences: &'a [Sequence<'a>],
    ) -> Result<Self> {
        let arguments = Arguments::new(spec.name(), body).with_sequences(sequences);
        check_database(database)?;
        let session = arguments.document("lsid")?.map(sessions::uuid_in).transpose()?;
        let time_limit = arguments.time_limit()?;
        let transaction = TransactionRef::parse(arguments, session)?;
        let write_number = arguments.integer("txnNumber")?.filter(|_| transaction.is_none());
        if write_number.is_some() && spec.category != Category::Write {
            let message =
                "txnNumber may only be provided for multi-document transactions and retryable write commands";
            return Err(Error::new(Code(50768), message));
        }
        let cluster_time =
            arguments.document("$clusterTime")?.map(|gossip| concerns::timestamp(gossip, "clusterTime"));
        Ok(Self {
            spec,
            database,
            session,
            transaction,
            write_number,
            cluster_time: cluster_time.transpose()?.flatten(),
            time_limit: time_limit.filter(|_| spec.name() != "getMore"),
            cache_age: None,
            arguments,
        })
    }

    /// The command, or the error that the gateway answers it with.
    pub fn open(&self) -> Result<Command> {
        self.check()?;
        self.read_unchecked()
    }

    /// Refuses the options that are unknown, unsupported or out of place.
    pub fn check(&self) -> Result<()> {
        stable_api::check(self.spec, self.arguments)?;
        self.spec.check_options(self.arguments)?;
        concerns::check_placement(self.spec, self.arguments, self.transaction)
    }

    /// Passes over the options that [`check`](Self::check) refuses. It is for describing a refused command: to run
    /// the result could give a wrong answer.
    pub fn read_unchecked(&self) -> Result<Command> {
        self.read(None)
    }

    /// `explaining` is set for the command inside an `explain`, and holds the read options of that.
    pub(super) fn read(&self, explaining: Option<ReadOptions>) -> Result<Command> {
        let Self { spec, database, transaction, cache_age, arguments, .. } = *self;
        let forbids_disk_use = arguments.strict_boolean("allowDiskUse")? == Some(false);
        let read = ReadOptions::parse(arguments, explaining.unwrap_or_default())?;
        let touches_documents = matches!(spec.category, Category::Read | Category::Write);
        let options = CommonOptions {
            read,
            in_transaction: transaction.is_some(),
            write_concern_error: concerns::write_concern_error(arguments)?,
            forbids_disk_use,
            bypasses_validation: touches_documents && arguments.flag("bypassDocumentValidation")?,
            keeps_empty_timestamps: touches_documents && arguments.flag("bypassEmptyTsReplacement")?,
        };
        let is_explained = explaining.is_some();
        let parser = CommandParser { spec, database, arguments, transaction, read, cache_age, is_explained };
        Ok(Command { spec, options, body: (spec.parse)(&parser)? })
    }
}

impl Command {
    /// Takes all the steps at once, for a command as a driver sends it.
    pub fn parse(database: &str, body: Doc<'_>) -> Result<Self> {
        Envelope::parse(CommandSpec::named(body)?, database, body, &[])?.open()
    }
}
