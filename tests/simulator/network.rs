//! The way from a process to DynamoDB, and the record of all that went along it.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_sdk_dynamodb::config::RuntimeComponents;
use aws_sdk_dynamodb::config::http::HttpRequest;
use aws_sdk_dynamodb::error::ConnectorError;
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
};
use aws_smithy_types::byte_stream::ByteStream;
use dynaport_dynamo::Random;
use dynaport_local::Local;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio::time::sleep;

use super::Process;

/// The longest that a request takes to leave its process, to reach DynamoDB, and to come back: each.
const MAX_LEG_MILLIS: u64 = 2;

/// The simulated time, and every request that has been sent. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Trace(Arc<Mutex<(Duration, Vec<SentRequest>)>>);

#[derive(Debug)]
struct SentRequest {
    at: Duration,
    sender: Arc<str>,
    operation: String,
    body: Vec<u8>,
}

impl Trace {
    /// How long the simulation has run.
    pub fn now(&self) -> Duration {
        self.0.lock().unwrap().0
    }

    /// One line for each request. The SDK writes an item's attributes in no set order, so they are sorted.
    pub fn lines(&self) -> Vec<String> {
        let line = |SentRequest { at, sender, operation, body }: &SentRequest| {
            let mut body: Value = serde_json::from_slice(body).unwrap();
            body.sort_all_objects();
            format!("{at:.3?} {sender} {operation} {body}")
        };
        self.0.lock().unwrap().1.iter().map(line).collect()
    }

    /// Fails with the first request at which the two part.
    #[track_caller]
    pub fn assert_same(&self, other: &Trace, seed: u64) {
        let (ours, theirs) = (self.lines(), other.lines());
        if let Some(at) = (0..ours.len().max(theirs.len())).find(|&at| ours.get(at) != theirs.get(at)) {
            let excerpt = |lines: &[String]| {
                let near = lines.iter().skip(at.saturating_sub(3)).take(7);
                near.map(|line| format!("  {line:.700}\n")).collect::<String>()
            };
            panic!(
                "seed={seed} does not replay, from request {at}:\n{}and then:\n{}",
                excerpt(&ours),
                excerpt(&theirs)
            );
        }
    }

    pub(super) fn advance(&self, by: Duration) {
        self.0.lock().unwrap().0 += by;
    }

    fn record(&self, sender: Arc<str>, request: &HttpRequest, body: &[u8]) {
        let target = request.headers().get("x-amz-target").unwrap_or_default();
        let (operation, mut trace) =
            (target.rsplit('.').next().unwrap_or_default().into(), self.0.lock().unwrap());
        let at = trace.0;
        trace.1.push(SentRequest { at, sender, operation, body: body.into() });
    }
}

/// One process's HTTP client.
#[derive(Clone, Debug)]
pub(super) struct Link {
    sender: Arc<str>,
    dynamodb: Handle,
    local: Local,
    random: Random,
    trace: Trace,
}

impl Link {
    pub fn new(sender: &Process, dynamodb: &Process, local: &Local, random: &Random, trace: &Trace) -> Link {
        Link {
            sender: sender.name().into(),
            dynamodb: dynamodb.handle().clone(),
            local: local.clone(),
            random: Random::seeded(random.u64()),
            trace: trace.clone(),
        }
    }
}

impl HttpClient for Link {
    fn http_connector(&self, _: &HttpConnectorSettings, _: &RuntimeComponents) -> SharedHttpConnector {
        SharedHttpConnector::new(self.clone())
    }
}

impl HttpConnector for Link {
    fn call(&self, mut request: HttpRequest) -> HttpConnectorFuture {
        let (Link { sender, dynamodb, local, trace, .. }, mut rng) = (self.clone(), self.random.rng());
        let [leaving, going, returning] = [(); 3].map(|()| Duration::from_millis(rng.u64(..=MAX_LEG_MILLIS)));
        HttpConnectorFuture::new(async move {
            // The sender can freeze or die here, between deciding to write and its last byte's deadline check.
            sleep(leaving).await;
            let body = ByteStream::new(request.take_body()).collect().await;
            let body = body.map_err(|cause| ConnectorError::io(cause.into()))?.to_vec();
            trace.record(sender, &request, &body);
            *request.body_mut() = body.into();
            // From here on it lands, whatever becomes of the sender.
            let exchange = dynamodb.spawn(async move {
                sleep(going).await;
                let reply = local.call(request).await;
                sleep(returning).await;
                reply
            });
            exchange.await.map_err(|cause| ConnectorError::io(cause.into()))?
        })
    }
}
