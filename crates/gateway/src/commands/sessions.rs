//! The commands that end transactions, and those that look after sessions.

use dynaport_mql::command::{SessionSet, TransactionRef};
use dynaport_mql::raw::{Builder, OwnedValue};
use dynaport_mql::{Code, Error};

use crate::Result;
use crate::context::CommandContext;
use crate::reply::with_labels;
use crate::sessions::{SessionId, TransactionId, UUID_SUBTYPE};

/// A commit whose outcome this gateway does not know is settled in DynamoDB: it has been applied, or now never will be.
pub async fn commit(context: &CommandContext<'_>, transaction: TransactionRef) -> Result<Builder> {
    let (id, sessions) = (close_cursors(context, transaction), &context.gateway.sessions);
    if sessions.knows(&id) {
        match sessions.commit(&id)?.await {
            Ok(time) => {
                time.into_iter().for_each(|time| context.trace.note_commit(time));
                return Ok(Builder::new());
            }
            Err(error) if !error.is_outage() && error.code != Code::NetworkTimeout => return Err(error),
            Err(_) => {}
        }
    }
    match context.store().settle_transaction(id.session.key(id.number)).await {
        Ok(true) => Ok(Builder::new()),
        Ok(false) => {
            Err(Error::new(Code::NoSuchTransaction, format!("Transaction {} has been aborted.", id.number)))
        }
        Err(error) => Err(with_labels(error, &["RetryableWriteError"])),
    }
}

pub async fn abort(context: &CommandContext<'_>, transaction: TransactionRef) -> Result<Builder> {
    context.gateway.sessions.abort(&close_cursors(context, transaction)).map(|()| Builder::new())
}

fn close_cursors(context: &CommandContext<'_>, transaction: TransactionRef) -> TransactionId {
    let id = TransactionId::new(context.client, transaction);
    context.gateway.cursors.end_transaction(&id);
    id
}

pub async fn start(context: &CommandContext<'_>) -> Result<Builder> {
    let id = Builder::new()
        .with("id", OwnedValue::binary(UUID_SUBTYPE, &context.gateway.store.host().random.bytes::<16>()));
    Ok(Builder::new()
        .with("id", id.finish())
        .with("timeoutMinutes", context.gateway.limits.session_minutes()))
}

pub async fn refresh(context: &CommandContext<'_>, chosen: SessionSet) -> Result<Builder> {
    context.gateway.cursors.refresh_sessions(|session| is_among(context, &chosen, session));
    Ok(Builder::new())
}

pub async fn end(context: &CommandContext<'_>, chosen: SessionSet) -> Result<Builder> {
    let is_chosen = |session: &SessionId| is_among(context, &chosen, session);
    context.gateway.cursors.end_sessions(is_chosen);
    context.gateway.sessions.end(is_chosen);
    context.gateway.retryable_writes.end(is_chosen);
    Ok(Builder::new())
}

/// A command reaches only the sessions of its own user.
fn is_among(context: &CommandContext<'_>, chosen: &SessionSet, session: &SessionId) -> bool {
    chosen.contains(&session.uuid) && session.owner == context.client.owner()
}
