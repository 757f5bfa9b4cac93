//! The client, and how one is made.

use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aws_sdk_dynamodb::config::HttpClient;
use dynaport_layout::{Item, Mark};

use crate::connection::Connection;
use crate::direct::Sending;
use crate::regions::{AwaitedEpoch, Regions};
use crate::retry::History;
use crate::{
    Capabilities, Clock, Endpoint, Error, Host, Random, RequestObserver, RetryPolicy, TableSettings, Target,
};

/// A client of DynamoDB. Clones share its connections.
#[derive(Clone, Debug)]
pub struct Dynamo {
    /// The endpoint that it was made for. Requests go to [`routed`](Self::routed), which knows of Regions.
    pub(crate) home: Arc<Connection>,
    pub(crate) host: Arc<Host>,
    pub(crate) sending: Sending,
    pub(crate) shows_placeholders: bool,
    /// Set once the connection heeds an epoch.
    pub(crate) regions: Arc<OnceLock<Regions>>,
    pub(crate) awaited_epoch: Option<Arc<AwaitedEpoch>>,
    pub(crate) history: Arc<History>,
    pub(crate) name: Arc<str>,
    pub(crate) observer: Option<Arc<dyn RequestObserver>>,
    pub(crate) retry_policy: RetryPolicy,
    pub(crate) lease_length: Duration,
    pub(crate) table_settings: Arc<TableSettings>,
    /// Set from when this connection creates the epoch until the gateways are told of it.
    pub(crate) has_new_epoch: Arc<AtomicBool>,
    /// Counts those that a bulk writer sent.
    pub(crate) unanswered_batches: Arc<AtomicU64>,
}

impl Dynamo {
    pub const DEFAULT_LEASE_LENGTH: Duration = Duration::from_secs(10);

    /// Sends nothing yet: a wrong address or wrong credentials show at the first request.
    pub fn new(endpoint: Endpoint, host: Host) -> Self {
        Self {
            name: endpoint.name.as_str().into(),
            home: Connection::new(endpoint, &host.clock).into(),
            host: host.into(),
            sending: Sending::Direct,
            shows_placeholders: false,
            regions: Arc::default(),
            awaited_epoch: None,
            history: Arc::default(),
            observer: None,
            retry_policy: RetryPolicy::default(),
            lease_length: Self::DEFAULT_LEASE_LENGTH,
            table_settings: Arc::default(),
            has_new_epoch: Arc::default(),
            unanswered_batches: Arc::default(),
        }
    }

    /// A client on this machine for [`Endpoint::resolve`].
    pub async fn connect(target: &Target) -> Result<Self, Error> {
        Ok(Self::new(Endpoint::resolve(target).await?, Host::system()))
    }

    /// A client on this machine for [`Endpoint::embedded`], such as a `dynaport_local::Local`.
    pub fn embedded(emulator: &(impl HttpClient + Clone + 'static)) -> Self {
        Self::new(Endpoint::embedded(emulator.clone()), Host::system())
    }

    /// The same client under another name, which is how the epoch tells Regions apart.
    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sends every request through the SDK's whole pipeline. That takes more CPU, and is the way out should the SDK or
    /// an endpoint ever disagree with the shortcut that requests for items take otherwise.
    pub fn with_sdk_requests(self) -> Self {
        Self { sending: Sending::ThroughSdk, ..self }
    }

    /// Reads give the [placeholders](Mark) of large transactions too. Any other client takes those for absent items.
    pub fn showing_placeholders(self) -> Self {
        Self { shows_placeholders: true, ..self }
    }

    pub(crate) fn shows(&self, item: &Item) -> bool {
        self.shows_placeholders || !Mark::is_placeholder(item)
    }

    /// As a [`Target`] names it, with the Region spelled out.
    pub fn region(&self) -> String {
        self.home.aws_region.as_ref().map_or_else(|| self.name.to_string(), |region| format!("aws:{region}"))
    }

    /// Those of the endpoint that requests go to. An endpoint that declares its own does so with its first reply.
    pub fn capabilities(&self) -> Capabilities {
        self.routed().capabilities.get()
    }

    pub fn host(&self) -> &Host {
        &self.host
    }

    pub fn clock(&self) -> &Clock {
        &self.host.clock
    }

    pub fn random(&self) -> &Random {
        &self.host.random
    }

    /// Sets the length of the leases that are taken through this client: on the epoch, and in the catalog.
    pub fn with_lease_length(self, lease_length: Duration) -> Self {
        Self { lease_length, ..self }
    }

    pub fn lease_length(&self) -> Duration {
        self.lease_length
    }
}
