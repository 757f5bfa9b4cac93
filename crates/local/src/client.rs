//! The in-process transport: the SDK hands its request straight to the service.

use std::fmt;
use std::sync::Arc;

use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::byte_stream::ByteStream;

use crate::service::Service;

pub(crate) fn in_process(service: Arc<Service>) -> SharedHttpClient {
    let connector = SharedHttpConnector::new(InProcess(service));
    http_client_fn(move |_, _| connector.clone())
}

struct InProcess(Arc<Service>);

impl HttpConnector for InProcess {
    fn call(&self, mut request: HttpRequest) -> HttpConnectorFuture {
        let service = self.0.clone();
        HttpConnectorFuture::new(async move {
            let body = ByteStream::new(request.take_body()).collect().await.map_err(broken)?;
            let target = request.headers().get("x-amz-target").unwrap_or_default();
            let reply = service.respond(target, body.into_bytes()).await.map_err(broken)?;
            HttpResponse::try_from(reply.into_http::<SdkBody>()).map_err(broken)
        })
    }
}

fn broken(cause: impl std::error::Error + Send + Sync + 'static) -> ConnectorError {
    ConnectorError::io(cause.into())
}

impl fmt::Debug for InProcess {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("InProcess").finish_non_exhaustive()
    }
}
