//! What clients may take. docs/reference/gateway.md lists these.

use std::time::Duration;

/// As in MongoDB. Drivers learn it from `hello`, and split their batches to fit.
pub(crate) const MESSAGE_BYTES: usize = 48_000_000;
/// Enough for a handshake and a login.
pub(crate) const ANONYMOUS_MESSAGE_BYTES: usize = 16 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub connections: usize,
    pub cursors: usize,
    /// Only a session that has run a transaction or a retryable write takes any room.
    pub sessions: usize,
    pub cursor_idle: Duration,
    pub session_idle: Duration,
    /// How long a transaction may wait for its next command.
    pub transaction_lifetime: Duration,
    /// How long a connection that has not logged in may be silent. Drivers' monitors never log in.
    pub anonymous_idle: Duration,
    /// How long a message or a reply may take once it has begun.
    pub transfer: Duration,
    /// How long a write that has changed nothing yet waits for a throttled request.
    pub throttled: Duration,
    /// How long running commands get to finish when the server stops.
    pub drain: Duration,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 10_000,
            cursors: 10_000,
            sessions: 100_000,
            cursor_idle: Duration::from_mins(10),
            session_idle: Duration::from_mins(30),
            transaction_lifetime: Duration::from_mins(1),
            anonymous_idle: Duration::from_mins(2),
            transfer: Duration::from_mins(2),
            throttled: Duration::from_secs(15),
            // Container platforms kill a process 30 seconds after they signal it.
            drain: Duration::from_secs(25),
        }
    }
}

impl Limits {
    pub(crate) fn session_minutes(&self) -> i32 {
        (self.session_idle.as_secs() / 60) as i32
    }
}
