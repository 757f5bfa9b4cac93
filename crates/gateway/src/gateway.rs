//! What all connections share.

use std::time::Instant;

use dynaport_store::Store;
use tokio::sync::Semaphore;

use crate::auth::random;
use crate::cursors::Cursors;
use crate::sessions::Sessions;
use crate::{Limits, Recorder, Users};

pub struct Gateway {
    pub store: Store,
    /// Unset means that nobody has to log in.
    pub users: Option<Users>,
    pub limits: Limits,
    pub cursors: Cursors,
    pub sessions: Sessions,
    /// Tells this gateway from the others behind a load balancer.
    pub service_id: [u8; 12],
    /// One permit for each further connection.
    pub room: Semaphore,
    pub started: Instant,
    pub recorder: Option<Recorder>,
}

impl Gateway {
    pub fn new(store: Store, users: Option<Users>, limits: Limits) -> Self {
        let (cursors, sessions) = (Cursors::new(limits), Sessions::new(limits));
        let room = Semaphore::new(limits.connections);
        Self {
            store,
            users,
            limits,
            cursors,
            sessions,
            service_id: random(),
            room,
            started: Instant::now(),
            recorder: None,
        }
    }

    /// Forgets the cursors and transactions that their clients have abandoned.
    pub fn sweep(&self) {
        self.cursors.sweep();
        self.sessions.sweep();
    }
}
