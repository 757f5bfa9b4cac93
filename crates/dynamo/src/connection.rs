//! The SDK's clients for one endpoint.

use std::time::Duration;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::StalledStreamProtectionConfig;
use aws_sdk_dynamodb::config::retry::RetryConfig;
use aws_sdk_dynamodb::config::timeout::TimeoutConfig;

use crate::capabilities::DeclaredCapabilities;
use crate::deadline::LastByteCheck;
use crate::direct::Direct;
use crate::regions::Fence;
use crate::{Clock, Endpoint};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(crate) struct Connection {
    pub sdk: Client,
    pub direct: Direct,
    /// Only a configuration, since few commands need a client for Streams.
    pub streams: aws_sdk_dynamodbstreams::Config,
    pub capabilities: DeclaredCapabilities,
    pub aws_region: Option<String>,
}

impl Connection {
    pub fn new(endpoint: Endpoint, clock: &Clock) -> Self {
        let timeouts = TimeoutConfig::builder()
            .connect_timeout(CONNECT_TIMEOUT)
            .operation_attempt_timeout(REQUEST_TIMEOUT);
        let shared = (endpoint.config.into_builder())
            .timeout_config(timeouts.build())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .build();
        let capabilities = DeclaredCapabilities::new(endpoint.capabilities);
        // The SDK would resend a write whose reply was lost, without knowing whether that is safe. This must
        // be said to each service: DynamoDB's raises the shared setting to four attempts.
        let mut config = aws_sdk_dynamodb::config::Builder::from(&shared)
            .retry_config(RetryConfig::disabled())
            .interceptor(LastByteCheck);
        let mut streams =
            aws_sdk_dynamodbstreams::config::Builder::from(&shared).retry_config(RetryConfig::disabled());
        if let Some(url) = &endpoint.url {
            config = config.endpoint_url(url);
        }
        if let Some(url) = &endpoint.streams_url {
            streams = streams.endpoint_url(url);
        }
        if endpoint.capabilities.is_none() {
            (config, streams) =
                (config.interceptor(capabilities.clone()), streams.interceptor(capabilities.clone()));
        }
        let sdk = Client::from_conf(config.build());
        let direct = Direct::new(&sdk, clock, None);
        Self { sdk, direct, streams: streams.build(), capabilities, aws_region: endpoint.aws_region }
    }

    /// The same endpoint, with every write checked against the epoch.
    pub fn fenced(&self, fence: Fence, clock: &Clock) -> Self {
        let sdk = Client::from_conf(self.sdk.config().to_builder().interceptor(fence.clone()).build());
        Self {
            direct: Direct::new(&sdk, clock, Some(fence)),
            sdk,
            streams: self.streams.clone(),
            capabilities: self.capabilities.clone(),
            aws_region: self.aws_region.clone(),
        }
    }
}
