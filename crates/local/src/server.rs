//! The HTTP transport, for any AWS SDK. Signatures are not checked.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use axum::routing::post;
use axum::serve::ListenerExt;
use futures::{TryStreamExt, stream};
use tokio::net::TcpListener;

use crate::service::{MAX_REQUEST_BYTES, Service};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(60);

pub(crate) async fn serve(
    service: Arc<Service>,
    listener: TcpListener,
    shutdown: impl Future<Output = ()> + Send + 'static,
) -> io::Result<()> {
    let listener = listener.tap_io(|socket| {
        if let Err(error) = socket.set_nodelay(true) {
            tracing::debug!("cannot set TCP_NODELAY: {error}");
        }
    });
    let routes = Router::new().route("/", post(handle).get("healthy")).with_state(service.clone());
    tokio::select! {
        stopped = axum::serve(listener, routes).with_graceful_shutdown(shutdown) => stopped,
        never = expire_items(service) => never,
    }
}

async fn expire_items(service: Arc<Service>) -> ! {
    loop {
        if let Err(error) = service.delete_expired().await {
            tracing::warn!("expired items were not deleted: {error}");
        }
        tokio::time::sleep(EXPIRY_INTERVAL).await;
    }
}

async fn handle(
    State(service): State<Arc<Service>>,
    headers: HeaderMap,
    body: Body,
) -> Result<Response, StatusCode> {
    let target = headers.get("x-amz-target").and_then(|target| target.to_str().ok()).unwrap_or_default();
    let body = read(body).await.map_err(|_| StatusCode::BAD_REQUEST)?;
    Ok(match service.respond(target, body).await {
        Ok(reply) => reply.into_http(),
        // A body that fails at once makes the server close the connection before it sends the head.
        Err(lost) => Response::new(Body::from_stream(stream::iter([Err::<Bytes, _>(lost)]))),
    })
}

/// Keeps only enough of an oversized body to show that it is one, but reads it all: a client that is
/// cut off while sending sees a broken connection, which it would retry, instead of the refusal.
async fn read(body: Body) -> Result<Bytes, axum::Error> {
    let mut chunks = body.into_data_stream();
    let mut kept = Vec::new();
    while let Some(chunk) = chunks.try_next().await? {
        if kept.len() <= MAX_REQUEST_BYTES {
            kept.extend_from_slice(&chunk);
        }
    }
    Ok(kept.into())
}
