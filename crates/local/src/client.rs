//! The in-process transport: the SDK hands its request straight to the service.

use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpConnector,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::runtime_components::RuntimeComponents;
use aws_smithy_types::body::SdkBody;
use aws_smithy_types::byte_stream::ByteStream;

use crate::Local;

/// It needs no socket, and ignores the endpoint and the credentials.
impl HttpClient for Local {
    fn http_connector(&self, _: &HttpConnectorSettings, _: &RuntimeComponents) -> SharedHttpConnector {
        SharedHttpConnector::new(self.clone())
    }
}

impl HttpConnector for Local {
    fn call(&self, mut request: HttpRequest) -> HttpConnectorFuture {
        let service = self.service.clone();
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
