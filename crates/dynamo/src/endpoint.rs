//! Where requests go, and how they get there.

use aws_config::SdkConfig;
use aws_config::environment::{EnvironmentVariableCredentialsProvider, EnvironmentVariableRegionProvider};
use aws_config::meta::credentials::CredentialsProviderChain;
use aws_config::meta::region::RegionProviderChain;
use aws_sdk_dynamodb::config::{Credentials, HttpClient, Region, SharedCredentialsProvider};

use crate::target::is_loopback;
use crate::{Capabilities, Error, Target};

/// Signing needs a Region even where the endpoint has none.
const ANY_REGION: &str = "us-east-1";

/// A DynamoDB to make a [`Dynamo`](crate::Dynamo) for: an HTTP client, an address, credentials and capabilities.
#[derive(Clone, Debug)]
pub struct Endpoint {
    pub(crate) name: String,
    pub(crate) config: SdkConfig,
    /// It wins over any that the environment names.
    pub(crate) url: Option<String>,
    /// Likewise for Streams, which is a service of its own.
    pub(crate) streams_url: Option<String>,
    /// Set for AWS's own endpoint of a Region.
    pub(crate) aws_region: Option<String>,
    pub(crate) capabilities: Option<Capabilities>,
}

impl Endpoint {
    /// Reads the SDK's configuration. [`Target::Local`] needs this crate's feature `local`.
    pub async fn resolve(target: &Target) -> Result<Self, Error> {
        let name = target.to_string();
        let (config, aws_region) = match target {
            Target::Local(path) => return Ok(Self { name, ..Self::open_local(path)? }),
            Target::Endpoint(url) if is_loopback(url) => (loopback_config().await, None),
            Target::Endpoint(_) => {
                let region = RegionProviderChain::default_provider().or_else(ANY_REGION);
                (aws_config::from_env().region(region).load().await, None)
            }
            Target::Aws { region } => {
                let region =
                    RegionProviderChain::first_try(region.clone().map(Region::new)).or_default_provider();
                let config = aws_config::from_env().region(region).load().await;
                let region = config.region().ok_or(Error::NoRegion)?.to_string();
                (config, Some(region))
            }
        };
        let url = aws_region.is_none().then(|| name.clone());
        // A PrivateLink endpoint serves one service. Streams are then where the SDK's configuration says.
        let streams_url = url.clone().filter(|url| !url.contains(".vpce.amazonaws."));
        Ok(Self { name, config, url, streams_url, aws_region, capabilities: None })
    }

    /// An emulator behind an HTTP client that needs no address and no credentials, as `dynaport_local::Local` is.
    pub fn embedded(http_client: impl HttpClient + 'static) -> Self {
        let config = SdkConfig::builder()
            .http_client(http_client)
            .endpoint_url("http://localhost")
            .region(Region::new(ANY_REGION))
            .credentials_provider(SharedCredentialsProvider::new(any_credentials()));
        Self::from_sdk_config("local", config.build()).with_capabilities(Capabilities::EMULATOR)
    }

    /// For a program that configures the SDK itself. The name is for messages, and tells Regions apart.
    pub fn from_sdk_config(name: &str, config: SdkConfig) -> Self {
        Self { name: name.into(), config, url: None, streams_url: None, aws_region: None, capabilities: None }
    }

    pub fn with_streams_url(self, url: &url::Url) -> Self {
        Self { streams_url: Some(url.as_str().trim_end_matches('/').into()), ..self }
    }

    /// Without this, it has those that its replies declare, or else AWS's.
    pub fn with_capabilities(self, capabilities: Capabilities) -> Self {
        Self { capabilities: Some(capabilities), ..self }
    }

    #[cfg(feature = "local")]
    fn open_local(path: &std::path::Path) -> Result<Self, Error> {
        dynaport_local::Local::open(path).map(Self::embedded).map_err(|cause| Error::Local(cause.into()))
    }

    #[cfg(not(feature = "local"))]
    fn open_local(_: &std::path::Path) -> Result<Self, Error> {
        Err(Error::Local(
            "this program was built without the embedded DynamoDB; enable the cargo feature `local`".into(),
        ))
    }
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
