//! Connecting to a target.

use std::sync::atomic::AtomicU64;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use aws_config::SdkConfig;
use aws_config::environment::{EnvironmentVariableCredentialsProvider, EnvironmentVariableRegionProvider};
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::meta::region::RegionProviderChain;
use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::config::timeout::TimeoutConfig;
use aws_sdk_dynamodb::config::{
    Credentials, Region, SharedCredentialsProvider, StalledStreamProtectionConfig,
};
use dynaport_local::Local;

use crate::deadline::LastByteCheck;
use crate::direct::Direct;
use crate::lease::ObservedLeases;
use crate::regions::{AwaitedEpoch, Regions};
use crate::retry::History;
use crate::target::is_loopback;
use crate::{Error, Lease, RequestObserver, RetryPolicy, Target};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

/// Signing needs a Region even where the endpoint has none.
const ANY_REGION: &str = "us-east-1";

/// A connection to DynamoDB. Clones share it.
#[derive(Clone, Debug)]
pub struct Dynamo {
    /// Use [`sdk`](Self::sdk), which knows of Regions.
    pub(crate) client: Client,
    /// Likewise, use [`direct`](Self::direct).
    pub(crate) direct: Arc<Direct>,
    /// Set once the connection heeds an epoch.
    pub(crate) regions: Arc<OnceLock<Regions>>,
    pub(crate) awaited_epoch: Option<Arc<AwaitedEpoch>>,
    /// Few commands need a client for Streams.
    pub(crate) streams: Arc<aws_sdk_dynamodbstreams::Config>,
    pub(crate) history: Arc<History>,
    pub(crate) name: Arc<str>,
    pub(crate) observer: Option<Arc<dyn RequestObserver>>,
    pub(crate) retry_policy: RetryPolicy,
    pub(crate) lease_length: Duration,
    pub(crate) observed_leases: Arc<ObservedLeases>,
    /// Counts those that were sent under a lease.
    pub(crate) unanswered_batches: Arc<AtomicU64>,
}

impl Dynamo {
    /// Sends nothing yet: a wrong address or wrong credentials show at the first request.
    pub async fn connect(target: &Target) -> Result<Self, Error> {
        let shared = match target {
            Target::Local(path) => embedded_config(&Local::open(path)?),
            Target::Endpoint(url) if is_loopback(url) => loopback_config().await,
            Target::Endpoint(_) => {
                let region = RegionProviderChain::default_provider().or_else(ANY_REGION);
                aws_config::from_env().region(region).load().await
            }
            Target::Aws { region } => {
                let region =
                    RegionProviderChain::first_try(region.clone().map(Region::new)).or_default_provider();
                let shared = aws_config::from_env().region(region).load().await;
                shared.region().ok_or(Error::NoRegion)?;
                shared
            }
        };
        let name = target.to_string();
        Ok(Self::new(shared, matches!(target, Target::Endpoint(_)).then_some(&name), &name))
    }

    /// A connection to an embedded DynamoDB in this process.
    pub fn embedded(local: &Local) -> Self {
        Self::new(embedded_config(local), None, "local")
    }

    /// The same connection under another name, which is how the epoch tells Regions apart.
    pub fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// As `--target` names it, with the Region spelled out.
    pub fn region(&self) -> String {
        match self.client.config().region() {
            Some(region) if self.is_aws() => format!("aws:{region}"),
            _ => self.name.to_string(),
        }
    }

    pub(crate) fn is_aws(&self) -> bool {
        self.name.split(':').next() == Some("aws")
    }

    /// Also true of AWS when it is named by an endpoint's URL, as a private one is.
    pub(crate) fn is_real(&self) -> bool {
        let is_amazon = |host: &str| {
            [".amazonaws.com", ".amazonaws.com.cn", ".api.aws"].iter().any(|end| host.ends_with(end))
        };
        self.is_aws() || url::Url::parse(&self.name).is_ok_and(|url| url.host_str().is_some_and(is_amazon))
    }

    /// An `endpoint` wins over any that the environment names.
    pub(crate) fn new(shared: SdkConfig, endpoint: Option<&str>, name: &str) -> Self {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .operation_attempt_timeout(REQUEST_TIMEOUT);
        let shared = shared
            .into_builder()
            .timeout_config(timeouts.build())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .build();
        // The SDK would resend a write whose reply was lost, without knowing whether that is safe. This must
        // be said to each service: DynamoDB's raises the shared setting to four attempts.
        let mut config =
            aws_sdk_dynamodb::config::Builder::from(&shared).retry_config(RetryConfig::disabled());
        let mut streams =
            aws_sdk_dynamodbstreams::config::Builder::from(&shared).retry_config(RetryConfig::disabled());
        if let Some(url) = endpoint {
            (config, streams) = (config.endpoint_url(url), streams.endpoint_url(url));
        }
        let client = Client::from_conf(config.interceptor(LastByteCheck).build());
        Self {
            regions: Arc::default(),
            awaited_epoch: None,
            direct: Direct::new(&client, None).into(),
            client,
            streams: streams.build().into(),
            history: Arc::default(),
            name: name.into(),
            observer: None,
            retry_policy: RetryPolicy::default(),
            lease_length: Lease::DEFAULT_LENGTH,
            observed_leases: Arc::default(),
            unanswered_batches: Arc::default(),
        }
    }
}

fn embedded_config(local: &Local) -> SdkConfig {
    SdkConfig::builder()
        .http_client(local.http_client())
        .endpoint_url("http://localhost")
        .region(Region::new(ANY_REGION))
        .credentials_provider(SharedCredentialsProvider::new(any_credentials()))
        .build()
}

/// Takes what the environment says and looks no further, so that nothing leaves this machine.
async fn loopback_config() -> SdkConfig {
    let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new()).or_else(ANY_REGION);
    let credentials =
        CredentialsProviderChain::first_try("environment", EnvironmentVariableCredentialsProvider::new())
            .or_else("none needed", any_credentials());
    SdkConfig::builder()
        .region(region.region().await)
        .credentials_provider(SharedCredentialsProvider::new(credentials))
        .build()
}

fn any_credentials() -> Credentials {
    Credentials::new("local", "local", None, None, "dynaport")
}
