//! Batch writes, sent past the SDK's pipeline.
//!
//! For each request the SDK assembles its plugins, resolves the endpoint and looks up credentials anew, which
//! would be a quarter of a copy's work. So the SDK builds a `template` once a second, and the batches of that second
//! are signed from it and go out on the SDK's own connections. It does not see their replies, so it learns
//! of the server's clock, and of a token that expired early, only from other requests.
//! [`Dynamo::with_sdk_batches`](crate::Dynamo::with_sdk_batches) switches all this off.

mod reply;
mod template;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{ConnectorError, ErrorMetadata, SdkError};
use aws_smithy_runtime_api::client::connection::CaptureSmithyConnection;
use aws_smithy_runtime_api::client::http::HttpConnector;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_types::byte_stream::ByteStream;

use crate::Clock;
use crate::body::Body;
use crate::connection::REQUEST_TIMEOUT;
use crate::deadline::LastByteCheck;
use crate::regions::{Fence, Fenced};
pub(crate) use reply::BatchReply;
use template::RequestTemplate;

/// In the SDK's terms, so that one function classifies the failures of every request.
type Failure = SdkError<ErrorMetadata>;

/// One attempt at the same request, through the SDK's pipeline.
pub(crate) async fn batch_write_by_sdk(client: &Client, body: &Body) -> Result<BatchReply, Failure> {
    match client.batch_write_item().customize().interceptor(body.clone()).send().await {
        Ok(output) => Ok(BatchReply::from(output)),
        Err(error) => match error.raw_response().map(reply::read) {
            Some(Ok(throttled @ BatchReply::Throttled(_))) => Ok(throttled),
            _ => Err(error.map_service_error(|error| error.meta().clone())),
        },
    }
}

#[derive(Debug)]
pub(crate) struct Direct {
    client: Client,
    clock: Clock,
    /// The SDK's pipeline would have consulted it.
    fence: Option<Fence>,
    template: Mutex<Option<Arc<RequestTemplate>>>,
}

impl Direct {
    pub fn new(client: &Client, clock: &Clock, fence: Option<Fence>) -> Self {
        Self { client: client.clone(), clock: clock.clone(), fence, template: Mutex::default() }
    }

    /// One attempt.
    pub async fn batch_write(&self, body: &Body) -> Result<BatchReply, Failure> {
        let late = |_| SdkError::timeout_error(format!("no reply in {} s", REQUEST_TIMEOUT.as_secs()));
        let response = tokio::time::timeout(REQUEST_TIMEOUT, self.exchange(body)).await.map_err(late)??;
        reply::read(&response).map_err(|error| SdkError::service_error(error, response))
    }

    async fn exchange(&self, body: &Body) -> Result<HttpResponse, Failure> {
        let template = self.template().await?;
        let mut request = template.signed(body).map_err(SdkError::construction_failure)?;
        LastByteCheck::put_in(&mut request);
        let connection = CaptureSmithyConnection::new();
        request.add_extension(connection.clone());

        let fenced = |why: Fenced| SdkError::dispatch_failure(ConnectorError::other(why.into(), None));
        let admitted = self.fence.as_ref().map(Fence::admit).transpose().map_err(fenced)?;
        let mut response = template.connector.call(request).await.map_err(SdkError::dispatch_failure)?;
        if let Some((fence, admitted)) = self.fence.as_ref().zip(admitted) {
            fence.confirm(&admitted).map_err(fenced)?;
        }

        // The next attempt should not reach the same failing server.
        if response.status().is_server_error() {
            connection.get().inspect(|connection| connection.poison());
        }
        match ByteStream::new(response.take_body()).collect().await {
            Ok(whole) => *response.body_mut() = whole.into_bytes().into(),
            Err(cause) => return Err(SdkError::response_error(cause, response)),
        }
        Ok(response)
    }

    async fn template(&self) -> Result<Arc<RequestTemplate>, Failure> {
        let latest = || self.template.lock().expect("no one panics while holding it");
        if let Some(template) = latest().clone().filter(|template| template.is_fresh(&self.clock)) {
            return Ok(template);
        }
        // The SDK's future is large, and every batch's would otherwise hold one.
        let template = Arc::new(Box::pin(RequestTemplate::capture(&self.client, &self.clock)).await?);
        Ok(latest().insert(template).clone())
    }
}
