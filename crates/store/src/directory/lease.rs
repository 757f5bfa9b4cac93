//! Keeps the lease, and the snapshot up to date.

use std::sync::{Arc, Weak};
use std::time::Duration;

use dynaport_dynamo::{Catalog, Contents, GATEWAY_LEASE};
use tokio::time::{Instant, sleep, timeout};

use super::{Directory, Shared, Snapshot, Standing};
use crate::Result;
use crate::error::from_target;

/// A store stops this long before others take its lease for lost. It has to cover the difference
/// between two machines' clocks, and a request that is already on its way.
pub(super) const MARGIN: Duration = Duration::from_secs(3);
pub(super) const TRUST: Duration = GATEWAY_LEASE.saturating_sub(MARGIN);
const RENEW_AFTER: Duration = Duration::from_secs(2);

const POLL: Duration = Duration::from_millis(500);

/// Changes come in runs, each waiting for this store, so for a while after one it looks more often.
const HURRIED_POLL: Duration = Duration::from_millis(25);
const HURRY: Duration = Duration::from_secs(1);

/// False if the credentials may not write.
pub(super) async fn take(catalog: &Catalog, name: &str) -> Result<bool> {
    match catalog.renew_gateway(name, 0).await {
        Ok(()) => Ok(true),
        Err(error) if error.is_denied() => {
            tracing::warn!("the AWS credentials may not write to the catalog, so only reads are served");
            Ok(false)
        }
        Err(error) => Err(from_target(error)),
    }
}

#[derive(Default)]
struct Keeper {
    /// When the last renewal began, and the version that it acknowledged.
    renewal: Option<(Instant, u64)>,
    hurried_until: Option<Instant>,
}

pub(super) async fn keep(shared: Weak<Shared>) {
    let mut keeper = Keeper::default();
    while let Some(directory) = shared.upgrade().map(Directory) {
        match timeout(TRUST, keeper.round(&directory)).await {
            Ok(Ok(())) => directory.adopt_unfinished(),
            Ok(Err(error)) => tracing::warn!("cannot keep the lease on the catalog: {error}"),
            Err(_) => {
                tracing::warn!("cannot keep the lease on the catalog: DynamoDB does not answer in time")
            }
        }
        drop(directory);
        let is_hurried = keeper.hurried_until.is_some_and(|until| Instant::now() < until);
        sleep(if is_hurried { HURRIED_POLL } else { POLL }).await;
    }
}

impl Keeper {
    async fn round(&mut self, directory: &Directory) -> Result<()> {
        if !directory.dynamo.is_writable() {
            let began = Instant::now();
            directory.refresh().await?;
            directory.standing.send_modify(|standing| standing.readable_until = began + TRUST);
            return Ok(());
        }
        let renewed_at = self.renew(directory).await?;
        let has_changed = directory.refresh().await?;
        // Only now: a version that was raised before the renewal arrived does not wait for this store.
        let until = renewed_at + TRUST;
        directory
            .standing
            .send_modify(|standing| (standing.trusted_until, standing.readable_until) = (until, until));
        if has_changed {
            self.hurried_until = Some(Instant::now() + HURRY);
            self.renew(directory).await?;
        }
        Ok(())
    }

    async fn renew(&mut self, directory: &Directory) -> Result<Instant> {
        let (now, finished) = (Instant::now(), directory.standing.borrow().finished());
        match self.renewal {
            _ if !directory.has_lease => Ok(now),
            Some((at, acknowledged)) if acknowledged == finished && now < at + RENEW_AFTER => Ok(at),
            _ => {
                directory.catalog.renew_gateway(&directory.name, finished).await.map_err(from_target)?;
                self.renewal = Some((now, finished));
                Ok(now)
            }
        }
    }
}

impl Standing {
    /// The latest version such that no write under an earlier one is still going on.
    fn finished(&self) -> u64 {
        let busy = self.retired.iter().filter(|(_, layout)| !layout.permits.is_closed());
        busy.map(|(version, _)| *version).min().unwrap_or(self.snapshot.contents.version)
    }
}

impl Directory {
    /// Reads the catalog again if its version has changed, and says whether it had.
    pub async fn refresh(&self) -> Result<bool> {
        let version = self.catalog.version().await.map_err(from_target)?;
        if version == self.snapshot().contents.version {
            return Ok(false);
        }
        let _reading = self.reading.lock().await;
        let is_news = version != self.snapshot().contents.version;
        if is_news {
            self.install(self.catalog.contents().await.map_err(from_target)?);
        }
        Ok(is_news)
    }

    /// For the holder of `reading`.
    pub(super) fn install(&self, contents: Contents) {
        let old = self.snapshot();
        let new = Arc::new(Snapshot::new(contents, &self.prefix, Some(&old)));
        self.standing.send_modify(|standing| {
            let replaced = old.layouts().filter(|layout| !new.has(layout));
            standing.retired.extend(replaced.map(|layout| (old.contents.version, layout.clone())));
            standing.retired.retain(|(_, layout)| !layout.permits.is_closed());
            standing.snapshot = new;
        });
    }
}
