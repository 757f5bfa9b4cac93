//! The cursors that are waiting for a `getMore`. They belong to a user and a session, not to a connection.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use dynaport_mql::{Code, Error, Namespace};
use tokio::time::Instant;

use crate::batch::Cursor;
use crate::client::Owner;
use crate::request::Request;
use crate::sessions::{SessionId, TransactionId};
use crate::{Limits, Result};

pub struct Cursors {
    limits: Limits,
    slots: Mutex<HashMap<i64, Slot>>,
}

struct Slot {
    owner: Owner,
    session: Option<SessionId>,
    transaction_number: Option<i64>,
    last_used: Instant,
    idle_limit: Duration,
    /// Unset while it is on loan.
    cursor: Option<Cursor>,
}

/// Closes a borrowed cursor unless it is given back, as after a failure its place in the results is lost.
pub struct Loan<'a> {
    cursors: &'a Cursors,
    id: i64,
    is_returned: bool,
}

impl Cursors {
    pub fn new(limits: Limits) -> Self {
        Self { limits, slots: Mutex::default() }
    }

    /// Gives the cursor's id.
    pub fn keep(&self, request: &Request<'_>, cursor: Cursor) -> Result<i64> {
        let mut slots = self.lock();
        if slots.len() >= self.limits.cursors {
            let message = format!(
                "the gateway's limit of {} open cursors is reached; close cursors, or raise --max-cursors",
                self.limits.cursors
            );
            return Err(Error::new(Code::OperationFailed, message));
        }
        // Random, so that another gateway never takes it for one of its own.
        let mut ids = std::iter::repeat_with(|| request.gateway.store.host().random.u64().cast_signed());
        let id = ids.find(|id| *id > 0 && !slots.contains_key(id)).expect("the ids never end");
        let slot = Slot {
            owner: request.client.owner(),
            session: request.session.clone(),
            transaction_number: request.transaction_number,
            last_used: Instant::now(),
            idle_limit: if cursor.has_no_timeout {
                self.limits.session_idle
            } else {
                self.limits.cursor_idle
            },
            cursor: Some(cursor),
        };
        slots.insert(id, slot);
        Ok(id)
    }

    pub fn borrow(
        &self,
        request: &Request<'_>,
        id: i64,
        namespace: &Namespace,
    ) -> Result<(Cursor, Loan<'_>)> {
        let mut slots = self.lock();
        let slot =
            slots.get_mut(&id).filter(|slot| slot.owner == request.client.owner() && !slot.is_expired());
        let slot =
            slot.ok_or_else(|| Error::new(Code::CursorNotFound, format!("cursor id {id} not found")))?;
        let is_other_session = slot.session.is_some() && slot.session != request.session;
        if is_other_session || slot.transaction_number != request.transaction_number {
            let message = format!("cursor id {id} belongs to another session or transaction");
            return Err(Error::new(Code::Unauthorized, message));
        }
        if let Some(cursor) = slot.cursor.as_ref().filter(|cursor| cursor.namespace != *namespace) {
            let message = format!("cursor id {id} belongs to {}, not to {namespace:.300}", cursor.namespace);
            return Err(Error::new(Code::Unauthorized, message));
        }
        let in_use = || Error::new(Code::CursorInUse, format!("cursor id {id} is already in use"));
        Ok((slot.cursor.take().ok_or_else(in_use)?, Loan { cursors: self, id, is_returned: false }))
    }

    /// False if the user has no such cursor.
    pub fn kill(&self, owner: &Owner, id: i64) -> bool {
        let mut slots = self.lock();
        slots.get(&id).is_some_and(|slot| slot.owner == *owner) && slots.remove(&id).is_some()
    }

    pub fn end_sessions(&self, is_chosen: impl Fn(&SessionId) -> bool) {
        self.lock().retain(|_, slot| !slot.session.as_ref().is_some_and(&is_chosen));
    }

    pub fn refresh_sessions(&self, is_chosen: impl Fn(&SessionId) -> bool) {
        for slot in self.lock().values_mut().filter(|slot| slot.session.as_ref().is_some_and(&is_chosen)) {
            slot.last_used = Instant::now();
        }
    }

    pub fn end_transaction(&self, id: &TransactionId) {
        self.lock().retain(|_, slot| {
            slot.transaction_number != Some(id.number) || slot.session.as_ref() != Some(&id.session)
        });
    }

    pub fn count(&self) -> usize {
        self.lock().len()
    }

    pub fn sweep(&self) {
        self.lock().retain(|_, slot| !slot.is_expired());
    }

    fn lock(&self) -> MutexGuard<'_, HashMap<i64, Slot>> {
        self.slots.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Slot {
    fn is_expired(&self) -> bool {
        self.cursor.is_some() && self.last_used.elapsed() >= self.idle_limit
    }
}

impl Loan<'_> {
    pub fn give_back(mut self, cursor: Cursor) {
        self.is_returned = true;
        // It is gone if it was killed meanwhile.
        if let Some(slot) = self.cursors.lock().get_mut(&self.id) {
            (slot.cursor, slot.last_used) = (Some(cursor), Instant::now());
        }
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if !self.is_returned {
            self.cursors.lock().remove(&self.id);
        }
    }
}
