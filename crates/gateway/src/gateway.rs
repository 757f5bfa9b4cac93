//! What all connections share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Weak};

use dynaport_metrics::{Metrics, Probe, Scrape};
use dynaport_store::Store;
use futures::future::BoxFuture;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::cursors::Cursors;
use crate::operations::Operations;
use crate::profiler::Profiler;
use crate::retry::RetryableWrites;
use crate::sessions::Sessions;
use crate::{Limits, Recorder, Topology, Users};

pub struct Gateway {
    pub store: Store,
    /// Unset means that nobody has to log in.
    pub users: Option<Users>,
    pub limits: Limits,
    pub cursors: Cursors,
    pub sessions: Sessions,
    pub retryable_writes: RetryableWrites,
    pub operations: Operations,
    pub profiler: Profiler,
    pub topology: Topology,
    /// Cancelled when the server begins to stop.
    pub stopping: CancellationToken,
    /// Tells this gateway from the others behind a load balancer.
    pub service_id: [u8; 12],
    /// One permit for each further connection.
    pub connection_permits: Semaphore,
    /// Set when the server waits no longer for the commands that are running.
    pub halted: Arc<AtomicBool>,
    pub started: Instant,
    pub recorder: Option<Recorder>,
    pub metrics: Option<Arc<Metrics>>,
}

/// What the metrics show of a gateway.
pub struct GatewayProbe(pub Weak<Gateway>);

impl Gateway {
    pub fn new(store: Store, users: Option<Users>, limits: Limits) -> Self {
        let (cursors, sessions) = (Cursors::new(limits), Sessions::new(limits));
        let service_id = store.host().random.bytes();
        let connection_permits = Semaphore::new(limits.connections);
        Self {
            store,
            users,
            limits,
            cursors,
            sessions,
            retryable_writes: RetryableWrites::new(limits),
            operations: Operations::default(),
            profiler: Profiler::default(),
            topology: Topology::default(),
            stopping: CancellationToken::new(),
            service_id,
            connection_permits,
            halted: Arc::default(),
            started: Instant::now(),
            recorder: None,
            metrics: None,
        }
    }

    /// Forgets the cursors and transactions that their clients have abandoned.
    pub fn sweep(&self) {
        self.cursors.sweep();
        self.operations.sweep();
        self.sessions.sweep();
        self.retryable_writes.sweep();
    }
}

impl Probe for GatewayProbe {
    fn collect<'a>(&'a self, scrape: &'a mut Scrape) -> BoxFuture<'a, ()> {
        if self.0.upgrade().is_none_or(|gateway| gateway.stopping.is_cancelled()) {
            scrape.not_ready("stopping");
        }
        Box::pin(async {
            let Some(gateway) = self.0.upgrade() else { return };
            let connections = gateway.limits.connections - gateway.connection_permits.available_permits();
            scrape.gauge("connections", "Clients that are connected", connections as f64);
            scrape.gauge("cursors", "Cursors that are open", gateway.cursors.count() as f64);
            gateway.store.collect(scrape).await;
        })
    }
}
