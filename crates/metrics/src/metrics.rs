//! The counters, and how events reach them.

use std::collections::HashSet;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use dynaport_dynamo::{Event, RequestObserver};
use dynaport_store::{Activity, Code};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::hot_keys::HotKeys;
use crate::{KeyVisibility, Labels, Probe, Scrape};

/// Clients choose the shapes, so their number needs a bound. Later ones are counted as `other`.
const MAX_SHAPES: usize = 1000;

pub struct Metrics {
    pub(crate) registry: Registry,
    commands: Family<Labels, Histogram>,
    errors: Family<Labels, Counter>,
    requests: Family<Labels, Histogram>,
    units: Family<Labels, Counter<f64, AtomicU64>>,
    throttles: Family<Labels, Counter>,
    failures: Family<Labels, Counter>,
    shapes: Mutex<HashSet<String>>,
    hot_keys: Mutex<HotKeys>,
    /// A partition key may be a shard, which says nothing of the document that makes it hot.
    hot_items: Mutex<HotKeys>,
    probes: Mutex<Vec<Arc<dyn Probe>>>,
}

impl Metrics {
    pub fn new(keys: KeyVisibility) -> Arc<Self> {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        // From half a millisecond to 16 seconds.
        let timings = || {
            Family::new_with_constructor(
                (|| Histogram::new(exponential_buckets(0.0005, 2.0, 16))) as fn() -> _,
            )
        };
        let mut registry = Registry::with_prefix("dynaport");
        Arc::new(Self {
            commands: add(&mut registry, "command_duration_seconds", "How long commands took", timings()),
            errors: add(&mut registry, "command_errors", "Commands that failed", Family::default()),
            requests: add(&mut registry, "request_duration_seconds", "How long DynamoDB took", timings()),
            units: add(&mut registry, "capacity_units", "What DynamoDB says it consumed", Family::default()),
            throttles: add(&mut registry, "throttles", "Requests that were throttled", Family::default()),
            failures: add(
                &mut registry,
                "request_failures",
                "Errors, clashes and lost replies",
                Family::default(),
            ),
            registry,
            shapes: Mutex::default(),
            hot_keys: Mutex::new(HotKeys::new(keys, Instant::now())),
            hot_items: Mutex::new(HotKeys::new(keys, Instant::now())),
            probes: Mutex::default(),
        })
    }

    /// Times a command, and attributes the requests that it makes to its query shape.
    pub async fn measure<T>(
        &self,
        command: &'static str,
        work: impl Future<Output = T>,
        failure: impl FnOnce(&T) -> Option<Code>,
    ) -> T {
        let (activity, began) = (Activity::new(command), Instant::now());
        let outcome = activity.carry_out(work).await;
        let labels = self.labels(Some(activity));
        self.commands.get_or_create(&labels).observe(began.elapsed().as_secs_f64());
        if let Some(code) = failure(&outcome) {
            self.errors.get_or_create(&with(labels, "code", &code.name())).inc();
        }
        outcome
    }

    /// Adds a probe. A process is ready once it has one, and while none reports that it is not ready.
    pub fn watch(&self, probe: impl Probe + 'static) {
        lock(&self.probes).push(Arc::new(probe));
    }

    pub(crate) async fn scrape(&self) -> Scrape {
        let (mut scrape, probes) = (Scrape::new(), lock(&self.probes).clone());
        if probes.is_empty() {
            scrape.not_ready("starting");
        }
        for probe in probes {
            probe.collect(&mut scrape).await;
        }
        scrape
    }

    pub(crate) fn hot_keys(&self) -> MutexGuard<'_, HotKeys> {
        lock(&self.hot_keys)
    }

    pub(crate) fn hot_items(&self) -> MutexGuard<'_, HotKeys> {
        lock(&self.hot_items)
    }

    /// Work that belongs to no command, such as renewing a lease, has both labels empty.
    fn labels(&self, activity: Option<Activity>) -> Labels {
        let (command, shape) =
            activity.as_ref().map_or(("", ""), |activity| (activity.command, activity.shape()));
        let mut shapes = lock(&self.shapes);
        let is_admitted = shape.is_empty()
            || shapes.contains(shape)
            || shapes.len() < MAX_SHAPES && shapes.insert(shape.into());
        vec![("command", command.into()), ("shape", if is_admitted { shape } else { "other" }.into())]
    }
}

impl RequestObserver for Metrics {
    fn see(&self, event: Event<'_>) {
        let work = || self.labels(Activity::current());
        match event {
            Event::Addressed { table, partition, sort } => {
                let labels = with(work(), "table", table);
                if let Some(sort) = sort {
                    self.hot_items().count(labels.clone(), &format!("{partition} {sort}"), Instant::now());
                }
                self.hot_keys().count(labels, partition, Instant::now());
            }
            Event::Attempted { operation, took } => {
                self.requests
                    .get_or_create(&with(Vec::new(), "operation", operation))
                    .observe(took.as_secs_f64());
            }
            Event::Read { units } => {
                _ = self.units.get_or_create(&with(work(), "kind", "read")).inc_by(units)
            }
            Event::Wrote { units } => {
                _ = self.units.get_or_create(&with(work(), "kind", "write")).inc_by(units)
            }
            Event::Throttled { reason } => {
                _ = self.throttles.get_or_create(&with(work(), "reason", reason)).inc()
            }
            Event::Failed => _ = self.failures.get_or_create(&work()).inc(),
        }
    }
}

impl fmt::Debug for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Metrics").finish_non_exhaustive()
    }
}

pub(crate) fn with(mut labels: Labels, name: &'static str, value: &str) -> Labels {
    labels.push((name, value.into()));
    labels
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn shapes_past_the_limit_share_one_series() {
        let metrics = Metrics::new(KeyVisibility::Hidden);
        for number in (0..MAX_SHAPES + 50).chain([0]) {
            metrics.measure("find", async { Activity::describe(|| number.to_string()) }, |()| None).await;
        }
        let text = metrics.render().await;
        let counts = Vec::from_iter(
            text.lines().filter_map(|line| line.strip_prefix("dynaport_command_duration_seconds_count")),
        );
        assert_eq!(counts.len(), MAX_SHAPES + 1);
        assert!(counts.contains(&r#"{command="find",shape="other"} 50"#));
        assert!(counts.contains(&r#"{command="find",shape="0"} 2"#));
    }
}
