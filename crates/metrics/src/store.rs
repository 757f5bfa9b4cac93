//! A store's metrics: its scans, its cache and its Regions.

use dynaport_store::{CacheUse, Store};
use futures::future::BoxFuture;

use crate::{Probe, Scrape};

impl Probe for Store {
    fn collect<'a>(&'a self, scrape: &'a mut Scrape) -> BoxFuture<'a, ()> {
        if !self.is_ready() {
            scrape.not_ready("the catalog in DynamoDB cannot be read");
        }
        scrape.totals("scans", "Reads of a whole table", "shape", self.scans());
        if let Some(CacheUse { hits, misses, bytes }) = self.cache_use() {
            scrape.totals(
                "cache_reads",
                "Reads that accept lag",
                "result",
                [("hit", hits), ("miss", misses)],
            );
            scrape.gauge("cache_bytes", "What the read cache holds", bytes as f64);
        }
        if let Some(routing) = self.routing() {
            let regions = vec![("active", routing.epoch.active), ("reading", routing.reads_from)];
            scrape.gauges(
                "region_epoch",
                "How often writing has moved",
                [(regions, routing.epoch.number as f64)],
            );
            scrape.gauge(
                "region_writable",
                "0 while writes fail and reads may be stale",
                routing.obstacle.is_none().into(),
            );
            scrape.total(
                "stale_reads",
                "Reads that may have missed writes in another Region",
                routing.stale_reads,
            );
        }
        Box::pin(async {})
    }
}
