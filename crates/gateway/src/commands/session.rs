//! The commands that end transactions, and those that look after sessions.

use std::collections::HashSet;

use dynaport_mql::raw::{Builder, OwnedValue, Value};
use dynaport_mql::{Code, Error};

use crate::request::Request;
use crate::sessions::{SessionId, TransactionId};
use crate::{Access, Command, InTransaction, Options, Result};

const UUID_SUBTYPE: u8 = 4;

pub const COMMIT: Command = Command {
    names: &["commitTransaction"],
    access: Access::Read,
    in_transaction: InTransaction::Ends,
    options: Options { ignored: &["recoveryToken"], ..Options::NONE },
    run: |request| Box::pin(commit(request)),
};

pub const ABORT: Command =
    Command { names: &["abortTransaction"], run: |request| Box::pin(abort(request)), ..COMMIT };

pub const START: Command = Command {
    names: &["startSession"],
    access: Access::Read,
    in_transaction: InTransaction::Refused,
    options: Options::NONE,
    run: |request| Box::pin(start(request)),
};

pub const REFRESH: Command =
    Command { names: &["refreshSessions"], run: |request| Box::pin(refresh(request)), ..START };

pub const END: Command =
    Command { names: &["endSessions", "killSessions"], run: |request| Box::pin(end(request)), ..START };

/// It reaches only the sessions of the user who asks.
pub const KILL_ALL: Command =
    Command { names: &["killAllSessions"], run: |request| Box::pin(end(request)), ..START };

async fn commit(request: &Request<'_>) -> Result<Builder> {
    let id = ending(request)?;
    request.gateway.sessions.commit(&id)?.await.map(|()| Builder::new())
}

async fn abort(request: &Request<'_>) -> Result<Builder> {
    request.gateway.sessions.abort(&ending(request)?).map(|()| Builder::new())
}

/// Closes the transaction's cursors.
fn ending(request: &Request<'_>) -> Result<TransactionId> {
    request.require_admin_database()?;
    let message = || format!("{} must be run within a transaction", request.command.name());
    let id = request.transaction_id().ok_or_else(|| Error::new(Code::InvalidOptions, message()))?;
    request.gateway.cursors.end_transaction(&id);
    Ok(id)
}

async fn start(request: &Request<'_>) -> Result<Builder> {
    let id = Builder::new()
        .with("id", OwnedValue::binary(UUID_SUBTYPE, &request.gateway.store.host().random.bytes::<16>()));
    Ok(Builder::new()
        .with("id", id.finish())
        .with("timeoutMinutes", request.gateway.limits.session_minutes()))
}

async fn refresh(request: &Request<'_>) -> Result<Builder> {
    let listed = listed(request)?;
    request.gateway.cursors.refresh_sessions(|session| listed.contains(session));
    Ok(Builder::new())
}

/// To the commands that kill, an empty list means every session.
async fn end(request: &Request<'_>) -> Result<Builder> {
    let (listed, owner) = (listed(request)?, request.client.owner());
    let takes_all = listed.is_empty() && request.arguments.body().get("endSessions").is_none();
    let is_chosen = |session: &SessionId| listed.contains(session) || (takes_all && session.owner == owner);
    request.gateway.cursors.end_sessions(is_chosen);
    request.gateway.sessions.end(is_chosen);
    Ok(Builder::new())
}

fn listed(request: &Request<'_>) -> Result<HashSet<SessionId>> {
    let mismatch =
        || Error::new(Code::TypeMismatch, format!("{} takes an array of sessions", request.command.name()));
    let parse = |lsid: Value<'_>| SessionId::parse(request.client, lsid.as_document().ok_or_else(mismatch)?);
    request.arguments.subject().as_array().ok_or_else(mismatch)?.values().map(parse).collect()
}
