//! Tells the catalog of a partition key that keeps being throttled, so that `status` can name it.

use std::sync::Weak;
use std::time::Duration;

use dynaport_catalog::HotKey;

use crate::store::Shared;

const INTERVAL: Duration = Duration::from_secs(5);
/// Fewer throttled requests than this in an interval are a burst.
const MIN_THROTTLED: u64 = 10;

pub(crate) async fn report(shared: Weak<Shared>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let Some(catalog_cache) = shared.upgrade().map(|store| store.catalog_cache.clone()) else { return };
        for key in catalog_cache.dynamo.take_throttled_keys() {
            // If all keys are throttled alike, the table lacks capacity and no key is to blame.
            let is_hot = key.throttled >= MIN_THROTTLED && 4 * key.throttled >= key.of_table;
            if !is_hot || !catalog_cache.has_lease || !catalog_cache.catalog.is_volunteer() {
                continue;
            }
            let at = catalog_cache.dynamo.clock().unix_seconds();
            let hot =
                HotKey { partition_key: key.partition, throttled: key.throttled / INTERVAL.as_secs(), at };
            if let Err(error) = catalog_cache.catalog.update(&key.table, |_| Some(hot.clone())).await {
                tracing::debug!("a hot key of {} was not reported: {error}", key.table);
            }
        }
    }
}
