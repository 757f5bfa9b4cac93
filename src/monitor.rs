//! `--metrics`, and what a follower and a drain show there.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use dynaport_buffer::{Depth, Drain, DrainTotals};
use dynaport_dynamo::Dynamo;
use dynaport_metrics::{KeyVisibility, Metrics, Probe, Scrape};
use dynaport_transfer::Context;
use futures::future::BoxFuture;
use tokio::net::TcpListener;

use crate::args::socket_address;
use crate::outcome::{Exit, Outcome};
use crate::progress::Progress;

/// A follower reports its lag every second. After this long without a report, it is stuck.
const MAX_LAG_AGE: Duration = Duration::from_secs(30);
/// Shorter than a scraper's timeout.
const REDIS_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, Args)]
pub struct MonitorArgs {
    /// Answer /metrics, /healthz and /readyz over HTTP on this address and port
    #[arg(long, value_name = "ADDR", value_parser = socket_address)]
    metrics: Option<SocketAddr>,

    /// Name the hottest partition keys in the metrics, though they are the application's data
    #[arg(long, requires = "metrics")]
    show_keys: bool,
}

/// Does nothing without `--metrics`.
pub struct Monitor(pub Option<Arc<Metrics>>);

impl MonitorArgs {
    pub async fn start(&self, progress: &Progress) -> Result<Monitor, Outcome> {
        let Some(address) = self.metrics else { return Ok(Monitor(None)) };
        let failed = |error| Outcome::failure(Exit::Failed, format!("cannot listen on {address}: {error}"));
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        progress.note(&format!("Metrics are at http://{}/metrics", listener.local_addr().map_err(failed)?));
        let metrics = Metrics::new(if self.show_keys { KeyVisibility::Shown } else { KeyVisibility::Hidden });
        tokio::spawn(metrics.clone().serve(listener));
        Ok(Monitor(Some(metrics)))
    }

    /// The same context, with its requests and its lag in the metrics.
    pub async fn follow(&self, context: Context, progress: &Arc<Progress>) -> Result<Context, Outcome> {
        let monitor = self.start(progress).await?;
        monitor.watch(FollowerProbe(progress.clone()));
        Ok(Context { dynamo: monitor.metered(context.dynamo), ..context })
    }
}

impl Monitor {
    pub fn metered(&self, dynamo: Dynamo) -> Dynamo {
        match &self.0 {
            Some(metrics) => dynamo.metered(metrics.clone()),
            None => dynamo,
        }
    }

    pub fn watch(&self, probe: impl Probe + 'static) {
        if let Some(metrics) = &self.0 {
            metrics.watch(probe);
        }
    }
}

struct FollowerProbe(Arc<Progress>);

impl Probe for FollowerProbe {
    fn collect<'a>(&'a self, scrape: &'a mut Scrape) -> BoxFuture<'a, ()> {
        scrape.totals(
            "progress",
            "The documents or changes that each phase has done",
            "phase",
            self.0.totals(),
        );
        match self.0.last_lag() {
            None => scrape.not_ready("not following yet"),
            Some((lag, age)) => {
                // With its age, so that a follower which is stuck does not go on showing its last good figure.
                let lag = lag.as_secs() + age.as_secs();
                scrape.gauge("lag_seconds", "How far behind the changes that were applied are", lag as f64);
                if age > MAX_LAG_AGE {
                    scrape.not_ready(format!("no change has been applied for {} s", age.as_secs()));
                }
            }
        }
        Box::pin(async {})
    }
}

pub struct DrainProbe(pub Arc<Drain>);

impl Probe for DrainProbe {
    fn collect<'a>(&'a self, scrape: &'a mut Scrape) -> BoxFuture<'a, ()> {
        let DrainTotals { written, repeated, dead } = *self.0.tally().borrow();
        let fates = [("written", written), ("repeated", repeated), ("dead", dead)];
        scrape.totals("drained_documents", "What this drain did with what it took", "fate", fates);
        let depths = async {
            let mut depths = Vec::new();
            for backlog in self.0.backlogs().await? {
                let Depth { waiting, taken, dead } = backlog.depth().await?;
                depths.extend([("waiting", waiting), ("taken", taken), ("dead", dead)].map(
                    |(state, count)| {
                        (
                            vec![("namespace", backlog.namespace().to_string()), ("state", state.into())],
                            count as f64,
                        )
                    },
                ));
            }
            Ok::<_, dynaport_buffer::Error>(depths)
        };
        Box::pin(async {
            match tokio::time::timeout(REDIS_TIMEOUT, depths).await {
                Ok(Ok(depths)) => scrape.gauges("buffer_documents", "What each buffer holds", depths),
                Ok(Err(error)) => scrape.not_ready(error.to_string()),
                Err(_) => scrape.not_ready("Redis does not answer"),
            }
        })
    }
}
