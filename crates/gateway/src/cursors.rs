//! The cursors that are waiting for a `getMore`. They belong to a user and a session, not to a connection.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dynaport_mql::raw::{Builder, DocBuf, OwnedValue};
use dynaport_mql::{Code, Error, Namespace};
use tokio::time::Instant;

use crate::batch::Cursor;
use crate::client::Owner;
use crate::context::CommandContext;
use crate::sessions::{SessionId, TransactionId};
use crate::{Limits, Result};

pub struct Cursors {
    limits: Limits,
    open: Mutex<HashMap<i64, OpenCursor>>,
}

struct OpenCursor {
    owner: Owner,
    session: Option<SessionId>,
    transaction_number: Option<i64>,
    last_used: Instant,
    idle_limit: Duration,
    /// Unset while a `getMore` has checked it out.
    cursor: Option<Cursor>,
}

/// Closes a cursor that was checked out, unless it is checked in again. After a failure its position is unknown.
pub struct CursorGuard<'a> {
    cursors: &'a Cursors,
    id: i64,
    is_returned: bool,
}

impl Cursors {
    pub fn new(limits: Limits) -> Self {
        Self { limits, open: Mutex::default() }
    }

    /// Gives the cursor's id.
    pub fn register(&self, context: &CommandContext<'_>, cursor: Cursor) -> Result<i64> {
        let mut open = self.lock();
        if open.len() >= self.limits.cursors {
            let message = format!(
                "the gateway's limit of {} open cursors is reached; close cursors, or raise --max-cursors",
                self.limits.cursors
            );
            return Err(Error::new(Code::OperationFailed, message));
        }
        // Random, so that another gateway never takes it for one of its own.
        let mut ids = std::iter::repeat_with(|| context.gateway.store.host().random.u64().cast_signed());
        let id = ids.find(|id| *id > 0 && !open.contains_key(id)).expect("the ids never end");
        let entry = OpenCursor {
            owner: context.client.owner(),
            session: context.session.clone(),
            transaction_number: context.transaction_number,
            last_used: Instant::now(),
            idle_limit: if cursor.has_no_timeout {
                self.limits.session_idle
            } else {
                self.limits.cursor_idle
            },
            cursor: Some(cursor),
        };
        open.insert(id, entry);
        Ok(id)
    }

    pub fn check_out(
        &self,
        context: &CommandContext<'_>,
        id: i64,
        namespace: &Namespace,
    ) -> Result<(Cursor, CursorGuard<'_>)> {
        let mut open = self.lock();
        let entry =
            open.get_mut(&id).filter(|entry| entry.owner == context.client.owner() && !entry.is_expired());
        let entry =
            entry.ok_or_else(|| Error::new(Code::CursorNotFound, format!("cursor id {id} not found")))?;
        let is_other_session = entry.session.is_some() && entry.session != context.session;
        if is_other_session || entry.transaction_number != context.transaction_number {
            let message = format!("cursor id {id} belongs to another session or transaction");
            return Err(Error::new(Code::Unauthorized, message));
        }
        if let Some(cursor) = entry.cursor.as_ref().filter(|cursor| cursor.namespace != *namespace) {
            let message = format!("cursor id {id} belongs to {}, not to {namespace:.300}", cursor.namespace);
            return Err(Error::new(Code::Unauthorized, message));
        }
        let in_use = || Error::new(Code::CursorInUse, format!("cursor id {id} is already in use"));
        Ok((entry.cursor.take().ok_or_else(in_use)?, CursorGuard { cursors: self, id, is_returned: false }))
    }

    /// False if the user has no such cursor.
    pub fn kill(&self, owner: &Owner, id: i64) -> bool {
        let mut open = self.lock();
        open.get(&id).is_some_and(|entry| entry.owner == *owner) && open.remove(&id).is_some()
    }

    pub fn end_sessions(&self, is_chosen: impl Fn(&SessionId) -> bool) {
        self.lock().retain(|_, entry| !entry.session.as_ref().is_some_and(&is_chosen));
    }

    pub fn refresh_sessions(&self, is_chosen: impl Fn(&SessionId) -> bool) {
        for entry in self.lock().values_mut().filter(|entry| entry.session.as_ref().is_some_and(&is_chosen)) {
            entry.last_used = Instant::now();
        }
    }

    pub fn end_transaction(&self, id: &TransactionId) {
        self.lock().retain(|_, entry| {
            entry.transaction_number != Some(id.number) || entry.session.as_ref() != Some(&id.session)
        });
    }

    /// A user's cursors that no `getMore` is using, as `$currentOp` gives them.
    pub fn describe_idle(&self, owner: &Owner, host: &str, now: i64) -> Vec<DocBuf> {
        let describe = |(id, entry): (&i64, &OpenCursor)| {
            let cursor = entry.cursor.as_ref().filter(|_| entry.owner == *owner && !entry.is_expired())?;
            let details = (Builder::new().with("cursorId", *id))
                .with("lastAccessDate", OwnedValue::date(now - entry.last_used.elapsed().as_millis() as i64))
                .with("noCursorTimeout", cursor.has_no_timeout)
                .with("awaitData", cursor.awaits_data());
            let described = (Builder::new().with("type", "idleCursor").with("host", host))
                .with("ns", &*cursor.namespace.to_string());
            let described =
                entry.session.iter().fold(described, |all, session| all.with("lsid", session.to_doc()));
            Some(described.with("cursor", details.finish()).finish())
        };
        self.lock().iter().filter_map(describe).collect()
    }

    pub fn count(&self) -> usize {
        self.lock().len()
    }

    pub fn sweep(&self) {
        self.lock().retain(|_, entry| !entry.is_expired());
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<i64, OpenCursor>> {
        self.open.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl OpenCursor {
    fn is_expired(&self) -> bool {
        self.cursor.is_some() && self.last_used.elapsed() >= self.idle_limit
    }
}

impl CursorGuard<'_> {
    pub fn check_in(mut self, cursor: Cursor) {
        self.is_returned = true;
        // It is gone if it was killed meanwhile.
        if let Some(entry) = self.cursors.lock().get_mut(&self.id) {
            (entry.cursor, entry.last_used) = (Some(cursor), Instant::now());
        }
    }
}

impl Drop for CursorGuard<'_> {
    fn drop(&mut self) {
        if !self.is_returned {
            self.cursors.lock().remove(&self.id);
        }
    }
}
