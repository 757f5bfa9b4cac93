//! A request as the SDK would send it now, lacking only its operation, body and signature.

use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use aws_runtime::auth::PayloadSigningOverride;
use aws_runtime::auth::sigv4::{SCHEME_ID, SigV4Signer};
use aws_sdk_dynamodb::config::timeout::TimeoutConfig;
use aws_sdk_dynamodb::config::{ConfigBag, RuntimeComponents};
use aws_sdk_dynamodb::error::BoxError;
use aws_smithy_runtime_api::client::auth::{AuthScheme, AuthSchemeEndpointConfig, AuthSchemeId, Sign};
use aws_smithy_runtime_api::client::http::{HttpClient, HttpConnectorSettings, SharedHttpConnector};
use aws_smithy_runtime_api::client::identity::{Identity, SharedIdentityResolver};
use aws_smithy_runtime_api::client::orchestrator::HttpRequest;
use aws_smithy_runtime_api::client::runtime_components::GetIdentityResolver;

use aws_smithy_types::body::SdkBody;

use super::signer::Signer;
use crate::Clock;
use crate::body::Body;
use crate::request::Operation;

/// The SDK renews credentials some seconds before they expire, and AWS takes a signature for minutes.
pub(crate) const LIFETIME: Duration = Duration::from_secs(1);

pub(super) struct RequestTemplate {
    blank: HttpRequest,
    signer: Signer,
    /// Not an `Instant`, which stands still while a laptop sleeps.
    made_at: SystemTime,
    pub connector: SharedHttpConnector,
}

impl RequestTemplate {
    pub fn signed(&self, operation: Operation, body: &Body) -> Result<HttpRequest, BoxError> {
        let mut request = self.blank.try_clone().ok_or("the SDK's request cannot be copied")?;
        request.headers_mut().insert("x-amz-target", operation.target());
        let hash = body.put_in(&mut request);
        let authorization = self.signer.authorization(&request, &hash);
        request.headers_mut().insert("authorization", authorization);
        Ok(request)
    }
}

/// It holds credentials.
impl std::fmt::Debug for RequestTemplate {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RequestTemplate").field("uri", &self.blank.uri()).finish_non_exhaustive()
    }
}

/// It is renewed by standing in for the SDK's signer, which alone is shown both a finished request and the credentials.
#[derive(Clone, Debug)]
pub(super) struct LatestTemplate {
    clock: Clock,
    captured: Arc<Mutex<Option<Arc<RequestTemplate>>>>,
}

impl LatestTemplate {
    pub fn new(clock: &Clock) -> Self {
        Self { clock: clock.clone(), captured: Arc::default() }
    }

    pub fn fresh(&self) -> Option<Arc<RequestTemplate>> {
        let latest = self.captured.lock().expect("no one panics while holding it").clone();
        latest.filter(|template| {
            self.clock.now().duration_since(template.made_at).is_ok_and(|age| age < LIFETIME)
        })
    }
}

impl AuthScheme for LatestTemplate {
    fn scheme_id(&self) -> AuthSchemeId {
        SCHEME_ID
    }

    fn identity_resolver(&self, resolvers: &dyn GetIdentityResolver) -> Option<SharedIdentityResolver> {
        resolvers.identity_resolver(SCHEME_ID)
    }

    fn signer(&self) -> &dyn Sign {
        self
    }
}

impl Sign for LatestTemplate {
    fn sign_http_request(
        &self,
        request: &mut HttpRequest,
        identity: &Identity,
        endpoint: AuthSchemeEndpointConfig<'_>,
        components: &RuntimeComponents,
        config: &ConfigBag,
    ) -> Result<(), BoxError> {
        // The endpoint can change the Region to sign for, and the server's clock the time.
        SigV4Signer.sign_http_request(request, identity, endpoint, components, config)?;
        let Some(PayloadSigningOverride::Precomputed(hash)) = config.load::<PayloadSigningOverride>() else {
            return Ok(());
        };
        let Some(signer) = identity.data().and_then(|credentials| Signer::like(request, hash, credentials))
        else {
            return Ok(());
        };
        let mut blank = request.try_clone().ok_or("the SDK's request cannot be copied")?;
        *blank.body_mut() = SdkBody::empty();
        let connector = connector(components, config).ok_or("the SDK has no HTTP client")?;
        let template = RequestTemplate { blank, signer, made_at: self.clock.now(), connector };
        *self.captured.lock().expect("no one panics while holding it") = Some(template.into());
        Ok(())
    }
}

/// The SDK keeps one pool of connections for each set of timeouts.
fn connector(components: &RuntimeComponents, config: &ConfigBag) -> Option<SharedHttpConnector> {
    let (timeouts, mut settings) = (config.load::<TimeoutConfig>()?, HttpConnectorSettings::builder());
    settings.set_connect_timeout(timeouts.connect_timeout()).set_read_timeout(timeouts.read_timeout());
    Some(components.http_client()?.http_connector(&settings.build(), components))
}
