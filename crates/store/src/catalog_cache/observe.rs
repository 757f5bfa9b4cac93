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
            self.catalog.observe(namespace, news).await.map_err(from_target)?;
            self.refresh().await?;
        }
        Ok(())
    }

    pub(super) fn is_known_to_all(&self, meta: &CollectionMeta) -> bool {
        meta.definition.observed_at <= self.settled.load(Relaxed)
    }
}
