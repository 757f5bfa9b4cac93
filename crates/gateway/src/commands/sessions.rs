//! The commands that end transactions, and those that look after sessions.

use dynaport_mql::command::{Sessions, TransactionRef};
use dynaport_mql::raw::{Builder, OwnedValue};

use crate::Result;
use crate::request::Request;
use crate::sessions::{SessionId, TransactionId};

const UUID_SUBTYPE: u8 = 4;

pub async fn commit(request: &Request<'_>, transaction: TransactionRef) -> Result<Builder> {
    let id = close_cursors(request, transaction);
    request.gateway.sessions.commit(&id)?.await.map(|()| Builder::new())
}

pub async fn abort(request: &Request<'_>, transaction: TransactionRef) -> Result<Builder> {
    request.gateway.sessions.abort(&close_cursors(request, transaction)).map(|()| Builder::new())
}

fn close_cursors(request: &Request<'_>, transaction: TransactionRef) -> TransactionId {
    let id = TransactionId::new(request.client, transaction);
    request.gateway.cursors.end_transaction(&id);
    id
}

pub async fn start(request: &Request<'_>) -> Result<Builder> {
    let id = Builder::new()
        .with("id", OwnedValue::binary(UUID_SUBTYPE, &request.gateway.store.host().random.bytes::<16>()));
    Ok(Builder::new()
        .with("id", id.finish())
        .with("timeoutMinutes", request.gateway.limits.session_minutes()))
}

pub async fn refresh(request: &Request<'_>, chosen: Sessions) -> Result<Builder> {
    request.gateway.cursors.refresh_sessions(|session| is_among(request, &chosen, session));
    Ok(Builder::new())
}

pub async fn end(request: &Request<'_>, chosen: Sessions) -> Result<Builder> {
    let is_chosen = |session: &SessionId| is_among(request, &chosen, session);
    request.gateway.cursors.end_sessions(is_chosen);
    request.gateway.sessions.end(is_chosen);
    Ok(Builder::new())
}

/// A command reaches only the sessions of its own user.
fn is_among(request: &Request<'_>, chosen: &Sessions, session: &SessionId) -> bool {
    chosen.contains(&session.uuid) && session.owner == request.client.owner()
}
