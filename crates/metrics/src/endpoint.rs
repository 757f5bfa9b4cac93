//! `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;
use std::time::Instant;
use std::{fmt, io};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use prometheus_client::encoding::text::{encode, encode_registry};
use tokio::net::TcpListener;

use crate::Metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

impl Metrics {
    /// Answers HTTP until it is dropped.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> io::Result<()> {
        let routes = Router::new()
            .route("/metrics", get(scrape))
            .route("/healthz", get(async || "alive\n"))
            .route("/readyz", get(readiness));
        axum::serve(listener, routes.with_state(self)).await
    }

    /// Everything, in the OpenMetrics text format.
    pub async fn render(&self) -> String {
        let mut scrape = self.scrape().await;
        scrape.gauge("ready", "1 if /readyz passes", scrape.obstacles.is_empty().into());
        let hot_keys = self.hot_keys().rates(Instant::now());
        scrape.gauges("hot_key_rate", "Reads and writes a second of the busiest keys", hot_keys);
        let hot_items = self.hot_items().rates(Instant::now());
        scrape.gauges("hot_item_rate", "The same of the busiest items that have a sort key", hot_items);
        let mut text = String::new();
        let written: fmt::Result =
            encode_registry(&mut text, &self.registry).and_then(|()| encode(&mut text, &scrape.registry));
        written.expect("writing to memory cannot fail");
        text
    }
}

async fn scrape(State(metrics): State<Arc<Metrics>>) -> impl IntoResponse {
    ([(CONTENT_TYPE, OPEN_METRICS)], metrics.render().await)
}

async fn readiness(State(metrics): State<Arc<Metrics>>) -> (StatusCode, String) {
    match metrics.scrape().await.obstacles.join("\n") {
        obstacles if obstacles.is_empty() => (StatusCode::OK, "ready\n".into()),
        obstacles => (StatusCode::SERVICE_UNAVAILABLE, obstacles + "\n"),
    }
}
