//! Requests for items, sent past the SDK's pipeline.
//!
//! For each request the SDK assembles its plugins, resolves the endpoint and looks up credentials anew, which
//! would be a third of a gateway's work. So only one request a second goes through it. That one leaves a `template`,
//! and the others of that second are signed from it and go out on the SDK's own connections. The SDK still sees
//! enough replies to learn of the server's clock.
//! [`Dynamo::with_sdk_requests`](crate::Dynamo::with_sdk_requests) sends them all through it.

mod pipeline;
mod reply;
mod signer;
mod template;
#[cfg(test)]
mod tests;

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{ConnectorError, ErrorMetadata, SdkError};
use aws_smithy_runtime_api::client::connection::CaptureSmithyConnection;
use aws_smithy_runtime_api::client::http::HttpConnector;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_types::byte_stream::ByteStream;
use serde::de::DeserializeOwned;

use crate::Clock;
use crate::body::Body;
use crate::connection::REQUEST_TIMEOUT;
use crate::deadline::LastByteCheck;
use crate::regions::{Fence, Fenced};
use crate::request::{Operation, RequestLabel};
pub(crate) use reply::{BatchReply, CancellationReason, ErrorDetails, Reply};
pub(crate) use template::LIFETIME as TEMPLATE_LIFETIME;
use template::{LatestTemplate, RequestTemplate};

/// In the SDK's terms, so that one function classifies the failures of every request.
pub(crate) type Failure = SdkError<ErrorMetadata>;

/// Which way a client's requests for items go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sending {
    Direct,
    ThroughSdk,
}

#[derive(Debug)]
pub(crate) struct Direct {
    client: Client,
    /// That which the client's pipeline consults.
    fence: Option<Fence>,
    template: LatestTemplate,
}

impl Direct {
    pub fn new(client: &Client, clock: &Clock, fence: Option<Fence>) -> Self {
        Self { client: client.clone(), fence, template: LatestTemplate::new(clock) }
    }

    /// One attempt. `Found` is the form of the reply's `Responses`, if it has any.
    pub async fn attempt<Found: DeserializeOwned>(
        &self,
        request: RequestLabel<'_>,
        body: &Body,
        sending: Sending,
    ) -> Result<Reply<Found>, Failure> {
        let response = self.response(request, body, sending).await?;
        reply::read(&response).map_err(|error| SdkError::service_error(error, response))
    }

    async fn response(
        &self,
        request: RequestLabel<'_>,
        body: &Body,
        sending: Sending,
    ) -> Result<HttpResponse, Failure> {
        let latest = (sending == Sending::Direct).then_some(&self.template);
        let Some(template) = latest.and_then(LatestTemplate::fresh) else {
            // The SDK's future is large, and every request's would otherwise hold one.
            return Box::pin(pipeline::send(&self.client, request, body, latest)).await;
        };
        let late = |_| SdkError::timeout_error(format!("no reply in {} s", REQUEST_TIMEOUT.as_secs()));
        tokio::time::timeout(REQUEST_TIMEOUT, self.exchange(&template, request.operation, body))
            .await
            .map_err(late)?
    }

    async fn exchange(
        &self,
        template: &RequestTemplate,
        operation: Operation,
        body: &Body,
    ) -> Result<HttpResponse, Failure> {
        let mut request = template.signed(operation, body).map_err(SdkError::construction_failure)?;
        LastByteCheck::put_in(&mut request);
        let connection = CaptureSmithyConnection::new();
        request.add_extension(connection.clone());

        let fenced = |why: Fenced| SdkError::dispatch_failure(ConnectorError::other(why.into(), None));
        let fence = self.fence.as_ref().filter(|_| operation.writes_items());
        let admitted = fence.map(Fence::admit).transpose().map_err(fenced)?;
        let mut response = template.connector.call(request).await.map_err(SdkError::dispatch_failure)?;
        if let Some((fence, admitted)) = fence.zip(admitted) {
            fence.confirm(&admitted).map_err(fenced)?;
        }

        close_if_failing(&response, Some(&connection));
        match ByteStream::new(response.take_body()).collect().await {
            Ok(whole) => *response.body_mut() = whole.into_bytes().into(),
            Err(cause) => return Err(SdkError::response_error(cause, response)),
        }
        Ok(response)
    }
}

/// The next attempt should not reach the same failing server.
fn close_if_failing(response: &HttpResponse, connection: Option<&CaptureSmithyConnection>) {
    if response.status().is_server_error() {
        connection.and_then(CaptureSmithyConnection::get).inspect(|connection| connection.poison());
    }
}
