//! The fields that put a command in a session or a transaction, and the commands that end those.

use std::collections::HashSet;

use super::Result;
use super::arguments::Arguments;
use super::body::Body;
use super::parser::CommandParser;
use super::spec::{Access, Category, CommandSpec, InTransaction, Options};
use crate::raw::{Doc, Value};
use crate::{Code, Error};

pub(super) const COMMIT: CommandSpec = CommandSpec {
    names: &["commitTransaction"],
    category: Category::Other,
    access: Access::Read,
    in_transaction: InTransaction::Ends,
    options: Options { ignored: &["recoveryToken"], ..Options::NONE },
    stable_api: Some(&[]),
    parse: |parser| ended_transaction(parser).map(Body::CommitTransaction),
};

pub(super) const ABORT: CommandSpec = CommandSpec {
    names: &["abortTransaction"],
    parse: |parser| ended_transaction(parser).map(Body::AbortTransaction),
    ..COMMIT
};

pub(super) const REFRESH: CommandSpec = CommandSpec {
    names: &["refreshSessions"],
    in_transaction: InTransaction::Refused,
    options: Options::NONE,
    parse: |parser| Ok(Body::RefreshSessions(SessionSet::Listed(listed(parser)?))),
    ..COMMIT
};

pub(super) const START: CommandSpec =
    CommandSpec { names: &["startSession"], stable_api: None, parse: |_| Ok(Body::StartSession), ..REFRESH };

pub(super) const END: CommandSpec =
    CommandSpec { names: &["endSessions", "killSessions"], parse: end, ..REFRESH };

pub(super) const KILL_ALL: CommandSpec = CommandSpec { names: &["killAllSessions"], parse: end, ..START };

/// The `id` in an `lsid`.
pub type SessionUuid = [u8; 16];

/// Some sessions of the user who asks.
#[derive(Clone, Debug)]
pub enum SessionSet {
    Listed(HashSet<SessionUuid>),
    All,
}

/// The transaction that a command says it is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TransactionRef {
    pub session: SessionUuid,
    pub number: i64,
    /// Whether the command is its first.
    pub starts: bool,
}

impl SessionSet {
    pub fn contains(&self, session: &SessionUuid) -> bool {
        match self {
            Self::Listed(listed) => listed.contains(session),
            Self::All => true,
        }
    }
}

impl TransactionRef {
    pub(super) fn parse(arguments: Arguments<'_>, session: Option<SessionUuid>) -> Result<Option<Self>> {
        let invalid = |message| Err(Error::new(Code::InvalidOptions, message));
        let number = arguments.integer("txnNumber")?;
        match (arguments.strict_boolean("autocommit")?, session.zip(number)) {
            (Some(false), Some((session, number))) => {
                Ok(Some(Self { session, number, starts: arguments.flag("startTransaction")? }))
            }
            (Some(true), _) => invalid("Specifying autocommit=true is not allowed."),
            (Some(false), None) => invalid("'autocommit' requires a session and a transaction number"),
            (None, None) if number.is_some() => {
                invalid("Transaction number requires a session ID to also be specified")
            }
            (None, Some((_, ..0))) => {
                Err(Error::new(Code::BadValue, "Transaction number cannot be negative"))
            }
            (None, _) if arguments.value("startTransaction").is_some() => {
                invalid("'startTransaction' field requires 'autocommit' field to also be specified")
            }
            (None, _) => Ok(None),
        }
    }
}

pub(super) fn uuid_in(lsid: Doc<'_>) -> Result<SessionUuid> {
    let uuid = Arguments::new("lsid", lsid).required("id", Arguments::binary)?.try_into();
    uuid.map_err(|_| Error::new(Code::BadValue, "a session's `id` must be a UUID"))
}

fn ended_transaction(parser: &CommandParser<'_>) -> Result<TransactionRef> {
    parser.require_admin_database()?;
    let message = || format!("{} must be run within a transaction", parser.spec.name());
    parser.transaction.ok_or_else(|| Error::new(Code::CommandFailed, message()))
}

/// To `killSessions` and `killAllSessions`, an empty list means every session.
fn end(parser: &CommandParser<'_>) -> Result<Body> {
    let listed = listed(parser)?;
    let means_all = listed.is_empty() && parser.arguments.body().get("endSessions").is_none();
    Ok(Body::EndSessions(if means_all { SessionSet::All } else { SessionSet::Listed(listed) }))
}

fn listed(parser: &CommandParser<'_>) -> Result<HashSet<SessionUuid>> {
    let mismatch =
        || Error::new(Code::TypeMismatch, format!("{} takes an array of sessions", parser.spec.name()));
    let parse = |lsid: Value<'_>| uuid_in(lsid.as_document().ok_or_else(mismatch)?);
    parser.arguments.subject().as_array().ok_or_else(mismatch)?.values().map(parse).collect()
}
