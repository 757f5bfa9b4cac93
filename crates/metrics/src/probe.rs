//! Gauges and readiness, which are collected at each scrape.

use std::sync::atomic::AtomicU64;

use futures::future::BoxFuture;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::Labels;

pub trait Probe: Send + Sync {
    /// Runs for every scrape and every `/readyz`, so it must end soon.
    fn collect<'a>(&'a self, scrape: &'a mut Scrape) -> BoxFuture<'a, ()>;
}

/// What the probes collected in one scrape.
pub struct Scrape {
    pub(crate) registry: Registry,
    pub(crate) obstacles: Vec<String>,
}

impl Scrape {
    pub(crate) fn new() -> Self {
        Self { registry: Registry::with_prefix("dynaport"), obstacles: Vec::new() }
    }

    pub fn gauge(&mut self, name: &str, help: &str, value: f64) {
        let gauge = Gauge::<f64, AtomicU64>::default();
        gauge.set(value);
        self.registry.register(name, help, gauge);
    }

    pub fn gauges(&mut self, name: &str, help: &str, values: impl IntoIterator<Item = (Labels, f64)>) {
        let family = Family::<Labels, Gauge<f64, AtomicU64>>::default();
        values.into_iter().for_each(|(labels, value)| _ = family.get_or_create(&labels).set(value));
        self.registry.register(name, help, family);
    }

    /// A counter. Its name gets `_total`.
    pub fn total(&mut self, name: &str, help: &str, total: u64) {
        let counter = Counter::<u64>::default();
        counter.inc_by(total);
        self.registry.register(name, help, counter);
    }

    /// Totals that differ in one label.
    pub fn totals(
        &mut self,
        name: &str,
        help: &str,
        label: &'static str,
        totals: impl IntoIterator<Item = (impl Into<String>, u64)>,
    ) {
        let family = Family::<Labels, Counter>::default();
        for (value, total) in totals {
            family.get_or_create(&vec![(label, value.into())]).inc_by(total);
        }
        self.registry.register(name, help, family);
    }

    /// Fails `/readyz`, with this reason.
    pub fn not_ready(&mut self, obstacle: impl Into<String>) {
        self.obstacles.push(obstacle.into());
    }
}
