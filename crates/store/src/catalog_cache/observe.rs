//! Recording what a document is about to show of its collection; see [`Observed`].

use std::sync::atomic::Ordering::Relaxed;

use dynaport_layout::Observed;
use dynaport_mql::Namespace;

use super::{CatalogCache, CollectionMeta};
use crate::Result;
use crate::error::from_target;

impl CatalogCache {
    /// Afterwards the collection has another definition, and [`writable`](Self::writable) waits until all gateways
    /// have it.
    pub async fn observe(&self, namespace: &Namespace, news: &Observed) -> Result<()> {
        let _turn = self.observing.lock().await;
        let Some(known) = self.snapshot().definition(namespace).map(|found| found.observed.clone()) else {
            return Ok(());
        };
        let mut merged = known.clone();
        merged.merge(news);
        if merged != known {
            if news.has_large_commits {
                self.prepare_log().await?;
            }
            self.catalog.observe(namespace, news).await.map_err(from_target)?;
            self.refresh().await?;
        }
        Ok(())
    }

    /// Must precede whatever sends gateways to the log's table.
    pub async fn prepare_log(&self) -> Result<()> {
        self.target.log.prepare().await.map_err(|cause| {
            let error = from_target(cause);
            let table = self.prefix.log();
            let message =
                format!("retryable writes, transactions and change streams need the table {table}: {error}");
            dynaport_mql::Error { message, ..error }
        })
    }

    pub(super) fn is_known_to_all(&self, meta: &CollectionMeta) -> bool {
        meta.definition.observed_at <= self.settled.load(Relaxed)
    }
}
