//! Batch writes, sent past the SDK's pipeline.
//!
//! For each request the SDK assembles its plugins, resolves the endpoint and looks up credentials anew, which
//! would be a quarter of a copy's work. So it fills in a `form` once a second, and the batches of that second
//! are signed from it and go out on the SDK's own connections. It does not see their replies, so it learns
//! of the server's clock, and of a token that expired early, only from other requests.

mod form;
mod reply;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex};

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::error::{ConnectorError, ErrorMetadata, SdkError};
use aws_smithy_runtime_api::client::connection::CaptureSmithyConnection;
use aws_smithy_runtime_api::client::http::HttpConnector;
use aws_smithy_runtime_api::client::orchestrator::HttpResponse;
use aws_smithy_types::byte_stream::ByteStream;

use crate::body::Body;
use crate::client::REQUEST_TIMEOUT;
use crate::deadline::LastByteCheck;
use crate::regions::{Fence, Fenced};
use form::RequestTemplate;
pub(crate) use reply::BatchReply;

/// In the SDK's terms, so that one function judges the failures of every request.
type Failure = SdkError<ErrorMetadata>;

#[derive(Debug)]
pub(crate) struct Direct {
    client: Client,
    /// The SDK's pipeline would have consulted it.
    fence: Option<Fence>,
    form: Mutex<Option<Arc<RequestTemplate>>>,
}

impl Direct {
    pub fn new(client: &Client, fence: Option<Fence>) -> Self {
        Self { client: client.clone(), fence, form: Mutex::default() }
    }

    /// One attempt.
    pub async fn batch_write(&self, body: &Body) -> Result<BatchReply, Failure> {
        let late = |_| SdkError::timeout_error(format!("no reply in {} s", REQUEST_TIMEOUT.as_secs()));
        let response = tokio::time::timeout(REQUEST_TIMEOUT, self.exchange(body)).await.map_err(late)??;
        reply::read(&response).map_err(|error| SdkError::service_error(error, response))
    }

    async fn exchange(&self, body: &Body) -> Result<HttpResponse, Failure> {
        let form = self.form().await?;
        let mut request = form.signed(body).map_err(SdkError::construction_failure)?;
        LastByteCheck::put_in(&mut request);
        let connection = CaptureSmithyConnection::new();
        request.add_extension(connection.clone());

        let fenced = |why: Fenced| SdkError::dispatch_failure(ConnectorError::other(why.into(), None));
        let admitted = self.fence.as_ref().map(Fence::admit).transpose().map_err(fenced)?;
        let mut response = form.connector.call(request).await.map_err(SdkError::dispatch_failure)?;
        if let Some((fence, admitted)) = self.fence.as_ref().zip(admitted) {
            fence.confirm(&admitted).map_err(fenced)?;
        }

        // The next attempt should not reach the same ailing server.
        if response.status().is_server_error() {
            connection.get().inspect(|connection| connection.poison());
        }
        match ByteStream::new(response.take_body()).collect().await {
            Ok(whole) => *response.body_mut() = whole.into_bytes().into(),
            Err(cause) => return Err(SdkError::response_error(cause, response)),
        }
        Ok(response)
    }

    async fn form(&self) -> Result<Arc<RequestTemplate>, Failure> {
        let latest = || self.form.lock().expect("no one panics while holding it");
        if let Some(form) = latest().clone().filter(|form| form.is_fresh()) {
            return Ok(form);
        }
        // The SDK's future is large, and every batch's would otherwise hold one.
        let form = Arc::new(Box::pin(RequestTemplate::fill_in(&self.client)).await?);
        Ok(latest().insert(form).clone())
    }
}
