//! An embedded DynamoDB with AWS's limits, throttling, index lag, conflicts and scripted faults.
//!
//! A request comes in through the SDK's `client` or the HTTP `server`, meets its latency and its
//! fault, if it has one, in `service`, and is run by the `engine`: dynoxide on SQLite, with what
//! dynoxide lacks.

#![cfg_attr(not(test), deny(clippy::disallowed_methods))]

mod client;
mod clock;
mod conditions;
mod counters;
mod engine;
mod error;
mod faults;
mod operation;
mod regions;
mod reply;
mod server;
mod service;

use std::path::Path;
use std::sync::Arc;
use std::{fmt, io};

use aws_smithy_runtime_api::client::http::SharedHttpClient;
pub use dynaport_layout::partition::Model;
use tokio::net::TcpListener;

pub use crate::clock::{Clock, ManualClock};
pub use crate::conditions::Conditions;
pub use crate::counters::Counters;
use crate::engine::Engine;
pub use crate::error::Error;
pub use crate::faults::{Fault, Faults, Hold, ParseFaultsError};
pub use crate::operation::Operation;
pub use crate::regions::{Health, Regions};
use crate::service::Service;

/// A DynamoDB inside this process. Clones share its tables, conditions, faults and counters.
#[derive(Clone)]
pub struct Local {
    service: Arc<Service>,
}

impl Local {
    /// A database that lasts as long as this value and its clones.
    pub fn in_memory() -> Result<Local, Error> {
        Engine::in_memory(Clock::default()).map(Local::new).map_err(Error::storage)
    }

    /// A database in memory that tells the time by `clock`, and runs each request on the thread that polls it. On a
    /// paused runtime, the same requests then always get the same replies at the same times.
    pub fn simulated(clock: Clock) -> Result<Local, Error> {
        let engine = Engine::in_memory(clock.clone()).map_err(Error::storage)?;
        Ok(Local { service: Arc::new(Service::inline(Arc::new(engine), clock)) })
    }

    /// The database in a file, which is created, with its folder, if need be. Processes may share it.
    pub fn open(path: &Path) -> Result<Local, Error> {
        Engine::open(path).map(Local::new)
    }

    fn new(engine: Engine) -> Local {
        Local { service: Arc::new(Service::new(Arc::new(engine), None)) }
    }

    /// Another way to the same tables, whose faults, latency and count of requests are its own.
    pub fn connect(&self) -> Local {
        Local { service: Arc::new(self.service.sibling()) }
    }

    /// Replaces the faults. Scripted calls are numbered from here.
    pub fn set_faults(&self, faults: Faults) {
        self.service.set_faults(faults);
    }

    /// Replaces the conditions. Every table starts with its whole burst, every index up to date, and
    /// every transaction ended.
    pub fn set_conditions(&self, conditions: Conditions) -> Result<(), Error> {
        self.service.set_conditions(conditions)
    }

    /// A transport for the AWS SDK that needs no socket. It ignores the endpoint and the credentials.
    pub fn http_client(&self) -> SharedHttpClient {
        SharedHttpClient::new(self.clone())
    }

    /// Answers DynamoDB's JSON protocol, and deletes expired items, until `shutdown` completes.
    pub async fn serve(
        &self,
        listener: TcpListener,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<()> {
        server::serve(self.service.clone(), listener, shutdown).await
    }

    /// Deletes the items whose time to live ran out at least `ttl_delay` ago, and returns how many there were.
    pub async fn delete_expired(&self) -> Result<u64, Error> {
        self.service.delete_expired().await
    }

    /// Gives each later request to this value and its clones, with its JSON, until the receiver is dropped.
    pub fn record_requests(&self) -> std::sync::mpsc::Receiver<(Operation, Vec<u8>)> {
        self.service.record_requests()
    }

    /// What this value and its clones have been asked to do so far.
    pub fn counters(&self) -> Counters {
        self.service.counters()
    }
}

impl fmt::Debug for Local {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Local").field("counters", &self.counters()).finish_non_exhaustive()
    }
}
